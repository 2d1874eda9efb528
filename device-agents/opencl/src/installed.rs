//! Finds the OpenCL drivers that an ICD loader would.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

const VENDORS_DIR: &str = "/etc/OpenCL/vendors";

pub struct Driver {
    /// A path, or a name for the dynamic linker to find.
    pub library: PathBuf,
    /// The library's file name less its version, and its index among those of that name. An upgrade leaves it alone.
    pub name: String,
}

/// In a stable order, and without ferricl's own.
pub fn drivers() -> io::Result<Vec<Driver>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let dir = PathBuf::from(variable("OPENCL_VENDOR_PATH").unwrap_or(VENDORS_DIR.into()));
    let chosen = variable("OCL_ICD_VENDORS").map_or(dir.clone(), PathBuf::from);
    let listed = variable("OCL_ICD_FILENAMES").filter(|_| variable("OCL_ICD_VENDORS").is_none());
    let mut libraries: Vec<_> = listed.iter().flat_map(env::split_paths).collect();
    if chosen.is_dir() {
        let unreadable = |error| io::Error::other(format!("cannot read {}: {error}", chosen.display()));
        let entries = fs::read_dir(&chosen).map_err(unreadable)?;
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|path| is_icd_file(path)).collect();
        files.sort();
        libraries.extend(files.iter().filter_map(|file| library_in(file)));
    } else if is_icd_file(&chosen) {
        libraries.extend(library_in(&dir.join(&chosen)).or_else(|| library_in(&chosen)));
    } else if chosen != dir {
        libraries.push(chosen.clone());
    }
    let (mut drivers, mut seen) = (Vec::new(), Vec::new());
    for library in libraries {
        let is_path = library.components().count() > 1;
        let library = if is_path { std::path::absolute(library)? } else { library };
        let real = library.canonicalize().ok().filter(|_| is_path).unwrap_or_else(|| library.clone());
        // A bare name is taken for the same library as a path that ends in it.
        let is_same = |(other, its_real): &(PathBuf, PathBuf)| {
            *its_real == real || other.ends_with(&library) || library.ends_with(other)
        };
        if !is_ours(&library) && !is_ours(&real) && !seen.iter().any(is_same) {
            let namesakes = seen.iter().filter(|(other, _)| stem(other) == stem(&library)).count();
            let name = format!("{} #{namesakes}", stem(&library));
            seen.push((library.clone(), real));
            drivers.push(Driver { library, name });
        }
    }
    Ok(drivers)
}

fn stem(library: &Path) -> String {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    name.split(".so").next().unwrap_or_default().to_owned()
}

fn is_icd_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "icd")
}

fn library_in(file: &Path) -> Option<PathBuf> {
    let mut text = Vec::new();
    let read = fs::File::open(file).and_then(|file| file.take(4096).read_to_end(&mut text));
    read.inspect_err(|error| eprintln!("cannot read {}: {error}", file.display())).ok()?;
    let name = text.split(|&byte| byte == b'\n').next()?.trim_ascii();
    (!name.is_empty()).then(|| OsStr::from_bytes(name).into())
}

fn is_ours(library: &Path) -> bool {
    library.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libferricl.so"))
}

impl Driver {
    /// Changes when the driver is upgraded, even if the version that it reports does not.
    pub fn stamp(&self) -> Option<(u64, i64)> {
        let places = [self.library.as_path(), Path::new("/etc/ld.so.cache")];
        let file = places.iter().filter(|path| path.is_absolute()).find_map(|path| fs::metadata(path).ok())?;
        Some((file.len(), file.mtime()))
    }
}
