//! The directory of a private daemon, which runs within this process for one command.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Context;
use tempfile::TempDir;

/// A socket's whole path has at most 107 bytes.
const LONGEST_PARENT: usize = 70;

/// A new directory that only this user can enter, with a path that suits a socket and a list of servers.
pub fn scratch_dir() -> anyhow::Result<TempDir> {
    let suits = |dir: &PathBuf| {
        dir.is_absolute()
            && dir.is_dir()
            && dir.to_str().is_some_and(|dir| dir.len() <= LONGEST_PARENT && !dir.contains(','))
    };
    let parent = Some(std::env::temp_dir()).filter(suits).unwrap_or_else(|| "/tmp".into());
    let dir =
        tempfile::Builder::new().prefix("ferricl-").permissions(PermissionsExt::from_mode(0o700)).tempdir_in(&parent);
    dir.with_context(|| format!("cannot make a directory in {}", parent.display()))
}
