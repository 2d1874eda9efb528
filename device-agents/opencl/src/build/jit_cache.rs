//! Carries a build's machine code from the builder's private cache to a worker's.
//!
//! NVIDIA's binary is PTX, and loading it assembles it again, which takes about as long as the rest of the build. That
//! driver keeps the machine code in a cache, with an index. So a worker that is given those files loads the binary at once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Within the process's home.
const DIR: &str = ".nv/ComputeCache";

/// The driver discards a cache that has no index, and may keep this file open.
const INDEX: &str = "index";

/// More might not fit in a message with the binary.
const MOST_BYTES: usize = 24 << 20;

/// Files by their paths within the cache.
type Entries = BTreeMap<String, Vec<u8>>;

pub struct JitCache(PathBuf);

impl JitCache {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join(DIR))
    }

    /// Empties the cache, and returns what it held.
    pub fn take(&self) -> Entries {
        let mut entries = Entries::new();
        self.take_from(&self.0, &mut entries);
        if entries.values().map(Vec::len).sum::<usize>() <= MOST_BYTES { entries } else { Entries::new() }
    }

    fn take_from(&self, dir: &Path, entries: &mut Entries) {
        for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if path.is_dir() {
                self.take_from(&path, entries);
            } else if let Some(name) = path.strip_prefix(&self.0).ok().and_then(Path::to_str) {
                entries.extend(fs::read(&path).map(|bytes| (name.to_owned(), bytes)));
                self.remove(name);
            }
        }
    }

    /// Runs `load` while the cache has these entries. One that cannot be written only makes that slower.
    pub fn with<T>(&self, entries: &Entries, load: impl FnOnce() -> T) -> T {
        let is_inside = |name: &&String| name.split('/').all(|part| !matches!(part, "" | ".."));
        entries.keys().filter(is_inside).for_each(|name| drop(self.write(name, &entries[name])));
        let loaded = load();
        entries.keys().filter(is_inside).for_each(|name| self.remove(name));
        loaded
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
        fs::write(path, bytes)
    }

    fn remove(&self, name: &str) {
        if name != INDEX {
            drop(fs::remove_file(self.0.join(name)));
        }
    }
}
