//! Where a driver's files are. The dynamic loader says, so every way of installing one that it knows is covered.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferricl_ipc::libraries;

use crate::secrets::{is_library, real_path};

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
/// Of a directory that holds the user's home, and so holds keys, it may read only the libraries.
pub fn driver_files(library: &Path) -> BTreeSet<PathBuf> {
    let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut paths: BTreeSet<_> = env::split_paths(&searched).collect();
    // A driver opens some libraries by name, such as its compiler.
    let cached = libraries::cached().iter().filter_map(|file| file.parent());
    paths.extend(cached.filter(|dir| prefix(dir).is_some()).map(Path::to_owned));
    let libraries = [library.to_owned()].into_iter().chain(dependencies(library, &searched));
    let names = libraries.flat_map(|name| name.canonicalize().into_iter().chain([name]));
    for dir in names.filter_map(|name| Some(name.parent()?.to_owned())) {
        paths.extend(prefix(&dir).into_iter().flat_map(|prefix| IN_PREFIX.iter().map(|it| prefix.join(it))));
        paths.insert(dir);
    }
    // If the driver is directly in a directory such as `/tmp`, the rest of that directory stays hidden.
    paths.retain(|path| path.is_absolute() && path.components().count() > 2 && path.exists());
    if let Some(home) = env::home_dir().and_then(|home| real_path(&home)) {
        hide(&home, &mut paths);
    }
    paths.extend(library.is_absolute().then(|| library.to_owned()));
    paths
}

/// Replaces each of `paths` that holds `private` with the libraries that are directly in it.
fn hide(private: &Path, paths: &mut BTreeSet<PathBuf>) {
    let holds_it = |dir: &&PathBuf| dir.canonicalize().is_ok_and(|dir| private.starts_with(dir));
    for dir in Vec::from_iter(paths.iter().filter(holds_it).cloned()) {
        paths.remove(&dir);
        let entries = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        paths.extend(entries.filter(|file| is_library(file)));
    }
}

/// The directory above the `lib` that holds `dir`.
fn prefix(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|dir| matches!(dir.file_name().and_then(OsStr::to_str), Some("lib" | "lib64")))?.parent()
}

/// The library and all that it is linked against.
fn dependencies(library: &Path, searched: &OsStr) -> Vec<PathBuf> {
    // `LD_PRELOAD` cannot hold a path with a space.
    let dirs = library.parent().filter(|_| library.is_absolute()).map(Path::to_owned);
    let dirs = dirs.into_iter().chain(env::split_paths(searched)).filter(|dir| dir.is_absolute());
    let mut loader = Command::new("/proc/self/exe");
    loader.env("LD_PRELOAD", library.file_name().unwrap_or_default());
    libraries::linked(loader.env("LD_LIBRARY_PATH", env::join_paths(dirs).unwrap_or_default())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_directory_that_holds_the_home_only_the_libraries_are_readable() {
        let dir = tempfile::tempdir().unwrap();
        let [driver, needed, notes] = ["libdriver.so", "libneeded.so.1", "notes"].map(|name| dir.path().join(name));
        [&driver, &needed, &notes].iter().for_each(|file| std::fs::write(file, "").unwrap());
        let mut paths = BTreeSet::from([dir.path().to_owned()]);
        hide(&real_path(&dir.path().join("home/user")).unwrap(), &mut paths);
        assert_eq!(paths, BTreeSet::from([driver, needed]));
    }
}
