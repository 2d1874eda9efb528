//! Where a driver's files are. The dynamic loader says, so every way of installing one that it knows is covered.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What is readable beside a `lib` that holds a driver, or a library that it needs.
const IN_PREFIX: &[&str] = &[
    "amdgcn",
    "bin",
    "etc/compiler",
    "include/clc",
    "lib",
    "lib64",
    "libexec",
    "share/clc",
    "share/drirc.d",
    "share/libdrm",
    "share/pocl",
];

/// What a driver must be able to read. `library` is a path or a bare name. None of the driver's code runs.
pub fn driver_files(library: &Path) -> BTreeSet<PathBuf> {
    let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut paths: BTreeSet<_> = env::split_paths(&searched).collect();
    // A driver opens some libraries by name, such as its compiler.
    let cached = listed_files(Command::new("/sbin/ldconfig").arg("-p"));
    paths
        .extend(cached.iter().filter_map(|file| file.parent()).filter(|dir| prefix(dir).is_some()).map(Path::to_owned));
    let libraries = [library.to_owned()].into_iter().chain(dependencies(library, &searched));
    let names = libraries.flat_map(|name| name.canonicalize().into_iter().chain([name]));
    for dir in names.filter_map(|name| Some(name.parent()?.to_owned())) {
        paths.extend(prefix(&dir).into_iter().flat_map(|prefix| IN_PREFIX.iter().map(|it| prefix.join(it))));
        paths.insert(dir);
    }
    // If the driver is directly in a directory such as `/tmp`, the rest of that directory stays hidden.
    paths.retain(|path| path.is_absolute() && path.components().count() > 2 && path.exists());
    paths.extend(library.is_absolute().then(|| library.to_owned()));
    paths
}

/// The directory above the `lib` that holds `dir`.
fn prefix(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|dir| matches!(dir.file_name().and_then(OsStr::to_str), Some("lib" | "lib64")))?.parent()
}

/// The library and all that it is linked against. The loader lists them, as for `ldd`, and does not run the program.
fn dependencies(library: &Path, searched: &OsStr) -> Vec<PathBuf> {
    // `LD_PRELOAD` cannot hold a path with a space.
    let dirs = library.parent().filter(|_| library.is_absolute()).map(Path::to_owned);
    let dirs = dirs.into_iter().chain(env::split_paths(searched)).filter(|dir| dir.is_absolute());
    let mut loader = Command::new("/proc/self/exe");
    loader.env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_PRELOAD", library.file_name().unwrap_or_default());
    listed_files(loader.env("LD_LIBRARY_PATH", env::join_paths(dirs).unwrap_or_default()))
}

/// The paths in lines of the form `NAME => PATH`, which may end with ` (ADDRESS)`.
fn listed_files(command: &mut Command) -> Vec<PathBuf> {
    use bstr::ByteSlice;
    let listing = command.output().map(|output| output.stdout).unwrap_or_default();
    let paths = listing.lines().filter_map(|line| Some(line.split_once_str(" => ")?.1));
    paths.map(|path| OsStr::from_bytes(path.rsplit_once_str(" (0x").map_or(path, |it| it.0)).into()).collect()
}
