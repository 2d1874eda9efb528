//! Files that must be whole after a crash. Only their owner may read them, unless they are published.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, ensure};
use tempfile::NamedTempFile;
use tonic::Status;

const LONGEST_NAME: usize = 64;
const LONGEST_FILE: u64 = 1 << 20;

/// Replaces a file at once, making its directory if need be.
pub fn write(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    put(path, contents, |draft| Ok(draft.persist(path)?))
}

/// The same, but fails if anything has that path.
pub fn create(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    put(path, contents, |draft| Ok(draft.persist_noclobber(path)?))
}

/// Replaces a file that anyone may read. A container that has the old one mounted keeps it whole.
#[cfg(unix)]
pub fn publish(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    path.parent().map(fs::create_dir_all).transpose().with_context(|| format!("cannot write {}", path.display()))?;
    put(path, contents, |draft| {
        draft.as_file().set_permissions(PermissionsExt::from_mode(0o644))?;
        Ok(draft.persist(path)?)
    })
}

fn put(path: &Path, contents: &[u8], rename: impl Fn(NamedTempFile) -> io::Result<File>) -> anyhow::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    let write = || {
        make_private_dir(dir)?;
        let mut draft = NamedTempFile::new_in(dir)?;
        draft.write_all(contents)?;
        draft.as_file().sync_all()?;
        rename(draft)?;
        // Windows cannot open a directory so.
        if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn make_private_dir(dir: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    // On Windows, a user's own directories are private already.
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(dir)
}

/// A small file of text, less any byte-order mark. A stray pipe or a huge file cannot stall the daemon.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let file = fs::metadata(path)?;
    ensure!(file.is_file(), "it is not a plain file");
    ensure!(file.len() <= LONGEST_FILE, "it is larger than 1 MiB");
    let bytes = fs::read(path)?;
    ensure!(!bytes.is_empty(), "it is empty");
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

/// Refuses a name that could not stand as it is in a path, a log and a list.
pub fn check_name(name: &str) -> Result<(), Status> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if plain && name.len() <= LONGEST_NAME && name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Ok(());
    }
    Err(Status::invalid_argument(format!(
        "{:?} is not a name: use up to {LONGEST_NAME} letters, digits, dots, hyphens and underscores, starting with a \
         letter or digit",
        format!("{name:.100}")
    )))
}
