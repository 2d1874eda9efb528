//! Files that must be whole after a crash, and that only their owner may read.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Context;
use tonic::Status;

const LONGEST_NAME: usize = 64;

/// Replaces a file at once, making its directory if need be.
pub fn write(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    let write = || {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(contents)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(dir)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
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
