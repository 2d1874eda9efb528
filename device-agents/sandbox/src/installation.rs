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
///
/// Of a directory that holds `state_dir` or the user's home, and so holds keys, it may read only the libraries.
pub fn driver_files(library: &Path, state_dir: Option<&Path>) -> BTreeSet<PathBuf> {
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
    for private in state_dir.into_iter().chain(env::home_dir().as_deref()) {
        hide(private, &mut paths);
    }
    paths.extend(library.is_absolute().then(|| library.to_owned()));
    paths
}

/// Replaces each of `paths` that holds `private` with the libraries that are directly in it.
fn hide(private: &Path, paths: &mut BTreeSet<PathBuf>) {
    // It may not have been made yet.
    let existing = |whole: PathBuf| whole.ancestors().find_map(|dir| dir.canonicalize().ok());
    let Some(private) = std::path::absolute(private).ok().and_then(existing) else { return };
    let holds_it = |dir: &&PathBuf| dir.canonicalize().is_ok_and(|dir| private.starts_with(dir));
    let is_library = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        (name.ends_with(".so") || name.contains(".so.")) && file.is_file()
    };
    for dir in Vec::from_iter(paths.iter().filter(holds_it).cloned()) {
        paths.remove(&dir);
        paths.extend(dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_library));
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_directory_that_holds_the_daemons_state_only_the_libraries_are_readable() {
        let dir = tempfile::tempdir().unwrap();
        let [driver, needed, notes] = ["libdriver.so", "libneeded.so.1", "notes"].map(|name| dir.path().join(name));
        [&driver, &needed, &notes].iter().for_each(|file| std::fs::write(file, "").unwrap());
        let state = dir.path().join(".local/state/ferricl");
        let files = driver_files(&driver, Some(&state));
        assert!(files.contains(&driver) && files.contains(&needed), "{files:?}");
        assert!(!files.iter().any(|path| state.starts_with(path) || notes.starts_with(path)), "{files:?}");
    }
}
