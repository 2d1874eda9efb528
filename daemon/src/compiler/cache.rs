//! The compiler's results on disk, one file each, named by a hash of all that they depend on.
//!
//! An entry is written whole and then renamed, and carries a checksum, so any number of daemons may
//! share a cache and any of them may die. No failure here is an error: it is only a miss.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use blake3::{Hash, Hasher};
use bytes::Bytes;
use ferricl_proto::v1::CacheStatus;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prost::Message;
use tokio::task::spawn_blocking;

use crate::host::files::make_private_dir;

/// Opens every entry, and holds the format's version. The checksum and the message follow.
const MAGIC: &[u8; 16] = b"ferricl cache 1\n";

/// Past this size, the entries that were used longest ago are removed.
pub const DEFAULT_LIMIT_BYTES: u64 = 1 << 30;

/// What even the smallest file takes on disk.
const BLOCK_BYTES: u64 = 4096;

/// A hash of a sequence of byte strings.
#[derive(Clone, Copy)]
pub struct Key(Hash);

impl Key {
    pub fn new(first: &[u8]) -> Self {
        Self(blake3::hash(first))
    }

    pub fn then(self, next: &[u8]) -> Self {
        Self(Hasher::new_keyed(self.0.as_bytes()).update(next).finalize())
    }
}

pub struct Cache {
    store: Option<Arc<Store>>,
    pub hits: Counter,
    pub misses: Counter,
}

impl Cache {
    /// With no state directory, nothing is cached.
    pub fn new(state_dir: Option<&Path>, limit: u64) -> Self {
        let store = state_dir.map(|dir| Arc::new(Store::new(dir.join("cache"), limit)));
        Self { store, hits: Counter::default(), misses: Counter::default() }
    }

    /// A lower limit takes effect at the next write.
    pub fn set_limit(&self, bytes: u64) {
        self.store.iter().for_each(|store| store.limit.store(bytes, Ordering::Relaxed));
    }

    pub async fn get<M: Message + Default>(&self, key: Key) -> Option<M> {
        let store = self.store.clone()?;
        let entry = spawn_blocking(move || store.read(key)).await.ok()?;
        if entry.is_some() { &self.hits } else { &self.misses }.inc();
        M::decode(entry?).ok()
    }

    pub async fn status(&self) -> io::Result<CacheStatus> {
        let Some(store) = self.store.clone() else { return Ok(CacheStatus::default()) };
        let limit_bytes = store.limit();
        let entries = spawn_blocking(move || store.entries()).await??;
        let size_bytes = entries.iter().map(|(_, size, _)| size).sum();
        Ok(CacheStatus { entries: entries.len() as u64, size_bytes, limit_bytes })
    }

    pub async fn clear(&self) -> io::Result<()> {
        let Some(store) = self.store.clone() else { return Ok(()) };
        spawn_blocking(move || store.clear()).await?
    }

    pub async fn put(&self, entries: impl IntoIterator<Item = (Key, impl Message)>) {
        let Some(store) = self.store.clone() else { return };
        let entries: Vec<_> = entries.into_iter().map(|(key, message)| (key, message.encode_to_vec())).collect();
        let write = move || {
            if let Err(error) = entries.iter().try_for_each(|(key, bytes)| store.write(*key, bytes)) {
                tracing::info!(%error, dir = ?store.dir, "cannot write to the cache");
            }
        };
        drop(spawn_blocking(write).await);
    }
}

struct Store {
    dir: PathBuf,
    limit: AtomicU64,
    /// The size found by the last look at the directory, plus what this daemon has added since.
    used: Mutex<Option<u64>>,
}

impl Store {
    fn new(dir: PathBuf, limit: u64) -> Self {
        Self { dir, limit: limit.into(), used: Mutex::new(None) }
    }

    fn limit(&self) -> u64 {
        self.limit.load(Ordering::Relaxed)
    }

    fn path(&self, key: Key) -> PathBuf {
        self.dir.join(key.0.to_hex().as_str())
    }

    fn read(&self, key: Key) -> Option<Bytes> {
        let (mut file, mut entry) = (File::open(self.path(key)).ok()?, Vec::new());
        file.read_to_end(&mut entry).ok()?;
        let entry = Bytes::from(entry);
        let (checksum, message) = entry.strip_prefix(MAGIC)?.split_first_chunk()?;
        drop(file.set_modified(SystemTime::now()));
        (key.then(message).0 == *checksum).then(|| entry.slice_ref(message))
    }

    fn write(&self, key: Key, message: &[u8]) -> io::Result<()> {
        make_private_dir(&self.dir)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.dir)?;
        draft.write_all(&[MAGIC.as_slice(), key.then(message).0.as_bytes()].concat())?;
        draft.write_all(message)?;
        let added = draft.persist(self.path(key))?.metadata()?.len().next_multiple_of(BLOCK_BYTES);
        let mut used = self.used.lock();
        *used = Some(match *used {
            Some(before) if before + added <= self.limit() => before + added,
            _ => self.trim()?,
        });
        Ok(())
    }

    /// When each entry was last used, its size and its path.
    fn entries(&self) -> io::Result<Vec<(SystemTime, u64, PathBuf)>> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len().next_multiple_of(BLOCK_BYTES), entry.path()))
        };
        match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            listing => Ok(listing?.flatten().filter_map(describe).collect()),
        }
    }

    fn clear(&self) -> io::Result<()> {
        *self.used.lock() = None;
        self.entries()?.into_iter().try_for_each(|(_, _, path)| match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        })
    }

    /// Makes room if the directory is over its limit, and gives its size.
    fn trim(&self) -> io::Result<u64> {
        let mut entries = self.entries()?;
        let mut used = entries.iter().map(|(_, size, _)| size).sum();
        if used > self.limit() {
            entries.sort_unstable_by(|a, b| b.cmp(a));
            while used > self.limit() / 4 * 3
                && let Some((_, size, path)) = entries.pop()
            {
                drop(fs::remove_file(path));
                used -= size;
            }
        }
        Ok(used)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn key(number: u8) -> Key {
        Key::new(&[number])
    }

    #[test]
    fn an_entry_damaged_anywhere_is_a_miss() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::new(dir.path().into(), DEFAULT_LIMIT_BYTES);
        store.write(key(1), b"machine code").unwrap();
        assert_eq!(store.read(key(1)).unwrap(), &b"machine code"[..]);
        let whole = fs::read(store.path(key(1))).unwrap();
        for place in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[place] ^= 1;
            for damaged in [&flipped, &whole[..place]] {
                fs::write(store.path(key(1)), damaged).unwrap();
                assert_eq!(store.read(key(1)), None, "at {place}");
            }
        }
        fs::write(store.path(key(2)), whole).unwrap();
        assert_eq!(store.read(key(2)), None, "under another's name");
    }

    #[test]
    fn a_full_cache_drops_what_was_used_longest_ago() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::new(dir.path().into(), 4 * BLOCK_BYTES);
        for number in 0..4 {
            store.write(key(number), b"entry").unwrap();
            let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(number.into());
            File::open(store.path(key(number))).unwrap().set_modified(long_ago).unwrap();
        }
        store.read(key(0)).unwrap();
        store.write(key(4), b"entry").unwrap();
        let kept: Vec<_> = (0..5).filter(|&number| store.read(key(number)).is_some()).collect();
        assert_eq!(kept, [0, 3, 4]);
    }

    #[test]
    fn keys_tell_apart_the_ways_of_cutting_the_same_bytes() {
        assert_ne!(Key::new(b"a").then(b"bc").0, Key::new(b"ab").then(b"c").0);
    }
}
