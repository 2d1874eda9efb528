//! Whose contents are kept, and which of them make room for others.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use blake3::Hash;
use bytes::Bytes;
use ferricl_net::pack::decompress;

use super::file::{Extent, SealedFile, space_for};

/// A content lasts for as long as the index or any session holds it.
pub struct Entry {
    pub extent: Extent,
    /// The size of the content, if the extent holds its LZ4 block.
    expands_to: Option<u32>,
    /// How many sessions hold it. It changes only under the lock of `Holds`.
    pub sessions: AtomicUsize,
    last_use: AtomicU64,
}

pub type Entries = HashMap<Hash, Arc<Entry>>;

/// A number that is higher each time.
pub fn tick() -> u64 {
    static TICKS: AtomicU64 = AtomicU64::new(1);
    TICKS.fetch_add(1, Ordering::Relaxed)
}

impl Entry {
    pub fn new(extent: Extent, expands_to: Option<u32>) -> Arc<Self> {
        Arc::new(Self { extent, expands_to, sessions: 0.into(), last_use: tick().into() })
    }

    pub fn size(&self) -> usize {
        self.expands_to.map_or(self.extent.size, |size| size as usize)
    }

    pub fn read(&self) -> io::Result<Bytes> {
        self.expand(self.extent.read()?)
    }

    /// `None` if it would have to wait for the disk.
    pub fn read_if_cached(&self) -> Option<Bytes> {
        self.expand(self.extent.read_if_cached()?).ok()
    }

    fn expand(&self, stored: Bytes) -> io::Result<Bytes> {
        let Some(size) = self.expands_to else { return Ok(stored) };
        decompress(&stored, size).map_err(io::Error::other)
    }

    pub fn touch(&self) {
        self.last_use.store(tick(), Ordering::Relaxed);
    }

    pub fn last_use(&self) -> u64 {
        self.last_use.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub struct Index {
    /// Made for the first content.
    pub file: Option<Arc<SealedFile>>,
    owners: HashMap<String, Owned>,
}

#[derive(Default)]
struct Owned {
    entries: Entries,
    space: u64,
}

impl Index {
    pub fn entries(&self, owner: &str) -> Option<&Entries> {
        self.owners.get(owner).map(|owned| &owned.entries)
    }

    pub fn space(&self) -> u64 {
        self.owners.values().map(|owned| owned.space).sum()
    }

    fn space_of(&self, owner: &str) -> u64 {
        self.owners.get(owner).map_or(0, |owned| owned.space)
    }

    pub fn insert(&mut self, owner: &str, hash: Hash, entry: Arc<Entry>) {
        self.remove(owner, &hash);
        let owned = self.owners.entry(owner.to_owned()).or_default();
        owned.space += space_for(entry.extent.size);
        owned.entries.insert(hash, entry);
    }

    pub fn remove(&mut self, owner: &str, hash: &Hash) {
        let Some(owned) = self.owners.get_mut(owner) else { return };
        owned.space -= owned.entries.remove(hash).map_or(0, |entry| space_for(entry.extent.size));
        if owned.entries.is_empty() {
            self.owners.remove(owner);
        }
    }

    /// Finds room for a content of `owner`'s. It takes room only from those who have more, and no session's.
    ///
    /// Nothing here depends on what anyone else's contents are, so all that it can reveal is how much they have.
    pub fn allocate(&mut self, owner: &str, size: usize) -> Option<Extent> {
        let own = self.space_of(owner) + space_for(size);
        loop {
            if let Some(extent) = self.file.as_ref()?.allocate(size) {
                return Some(extent);
            }
            let mut larger = Vec::from_iter(self.owners.iter().filter(|(_, owned)| owned.space > own));
            larger.sort_unstable_by_key(|(_, owned)| owned.space);
            let (other, hash) = larger.into_iter().rev().find_map(|(other, owned)| {
                let idle = owned.entries.iter().filter(|(_, entry)| Arc::strong_count(entry) == 1);
                Some((other.clone(), *idle.min_by_key(|(_, entry)| entry.last_use())?.0))
            })?;
            self.remove(&other, &hash);
        }
    }

    /// Removes the oldest contents of `owner`'s that have not been used `since`, until `wanted` bytes will be free,
    /// both in the file and in the `allowance` of a session.
    pub fn make_room(&mut self, owner: &str, since: u64, wanted: u64, allowance: u64) {
        let allowed = allowance.saturating_sub(self.space_of(owner));
        let mut missing = wanted.saturating_sub(self.file.as_ref().map_or(0, |file| file.free_bytes()).min(allowed));
        let entries = self.entries(owner).filter(|_| missing > 0).into_iter().flatten();
        let mut unused = Vec::from_iter(entries.map(|(hash, entry)| (entry.last_use(), *hash, entry.extent.size)));
        unused.sort_unstable_by_key(|(last_use, ..)| *last_use);
        for (last_use, hash, size) in unused {
            if missing == 0 || last_use >= since {
                break;
            }
            self.remove(owner, &hash);
            missing = missing.saturating_sub(space_for(size));
        }
    }
}
