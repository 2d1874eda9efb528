//! Keeps the daemon's secrets out of the directories that a driver may read.
//!
//! Neither Landlock nor a bind mount can allow a directory less one of its files. So a directory that holds a secret is
//! replaced by its other entries. This is done as each process starts, and a file that comes later is never among them.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Visible {
    pub readable: Vec<PathBuf>,
    /// These lead where they usually do, which makes nothing readable.
    pub links: Vec<PathBuf>,
}

impl Visible {
    pub fn without(secrets: &[PathBuf], paths: Vec<PathBuf>) -> Self {
        // A name such as `/dev/fd/63` was one of the daemon's descriptors, and means nothing here.
        let secrets = secrets.iter().filter_map(|secret| real_path(secret)).filter(|path| !path.starts_with("/proc"));
        let (secrets, mut visible) = (Vec::from_iter(secrets), Self::default());
        for path in paths {
            match path.canonicalize() {
                Ok(real) if secrets.iter().any(|secret| secret.starts_with(&real)) => {
                    visible.links.push(path);
                    visible.add_entries(&real, &secrets);
                }
                _ => visible.readable.push(path),
            }
        }
        visible
    }

    /// `dir` is a secret, or holds one.
    fn add_entries(&mut self, dir: &Path, secrets: &[PathBuf]) {
        let is_secret = secrets.iter().any(|secret| secret == dir);
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            // A file that others may not read could be the key's last version, or its next.
            let is_public = !is_secret && metadata.permissions().mode() & 0o004 != 0;
            if metadata.is_symlink() {
                self.links.push(path);
            } else if secrets.iter().any(|secret| secret.starts_with(&path)) {
                if !is_secret {
                    self.add_entries(&path, secrets);
                }
            } else if is_public || is_library(&path) {
                self.readable.push(path);
            }
        }
    }
}

/// Where a file is, or will be when it has been made.
pub fn real_path(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    path.ancestors().find_map(|dir| Some(dir.canonicalize().ok()?.join(path.strip_prefix(dir).ok()?)))
}

pub fn is_library(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    (name.ends_with(".so") || name.contains(".so.")) && file.is_file()
}
