//! Asks the dynamic loader where shared libraries are.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use bstr::ByteSlice;

/// The libraries that `program` would load. As for `ldd`, the loader lists them, and runs none of their code.
pub fn linked(program: &mut Command) -> io::Result<Vec<PathBuf>> {
    listed(program.env("LD_TRACE_LOADED_OBJECTS", "1"))
}

/// The libraries in the loader's cache, when this was first called. Some systems have no cache.
pub fn cached() -> &'static [PathBuf] {
    static CACHED: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        ["/sbin/ldconfig", "ldconfig"].iter().find_map(|it| listed(Command::new(it).arg("-p")).ok()).unwrap_or_default()
    });
    &CACHED
}

/// The paths in lines of the form `NAME => PATH`, which may end with ` (ADDRESS)`.
fn listed(command: &mut Command) -> io::Result<Vec<PathBuf>> {
    let listing = command.output()?.stdout;
    let paths = listing.lines().filter_map(|line| Some(line.split_once_str(" => ")?.1));
    let paths = paths.map(|path| path.rsplit_once_str(" (0x").map_or(path, |(path, _)| path));
    Ok(paths.filter(|path| *path != b"not found").map(|path| OsStr::from_bytes(path).into()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_have_spaces_and_a_missing_library_has_none() {
        let listing = "2 libs found\n\tlibz.so.1 (libc6,x86-64) => /lib/libz.so.1\n\tlibgone.so => not found\n\
                       \tliba.so => /my (old) libs/liba.so (0x00007f00)\n\tlinux-vdso.so.1 (0x00007ffc)";
        let paths = listed(Command::new("echo").arg(listing)).unwrap();
        assert_eq!(paths, ["/lib/libz.so.1", "/my (old) libs/liba.so"].map(PathBuf::from));
    }
}
