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
use tokio::task::{JoinHandle, spawn_blocking};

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

    pub fn as_bytes(&self) -> &[u8; blake3::OUT_LEN] {
        self.0.as_bytes()
    }
}

#[derive(Default)]
pub struct Cache {
    /// With none, nothing is cached.
    dir: Option<PathBuf>,
    /// A lower limit takes effect at the next write.
    pub limit: AtomicU64,
    /// The directory's size when it was last read, plus what this daemon has added since.
    used: Mutex<Option<u64>>,
    pub hits: Counter,
    pub misses: Counter,
}

impl Cache {
    pub fn new(state_dir: Option<&Path>, limit: u64) -> Self {
        Self { dir: state_dir.map(|dir| dir.join("cache")), limit: limit.into(), ..Self::default() }
    }

    pub async fn get<M: Message + Default>(self: &Arc<Self>, key: Key) -> Option<M> {
        let entry = self.off_thread(move |cache| cache.read(key)).await.ok()?;
        if entry.is_some() { &self.hits } else { &self.misses }.inc();
        M::decode(entry?).ok()
    }

    pub async fn put(self: &Arc<Self>, entries: impl IntoIterator<Item = (Key, impl Message)>) {
        let entries: Vec<_> = entries.into_iter().map(|(key, message)| (key, message.encode_to_vec())).collect();
        let write = move |cache: &Self| entries.iter().try_for_each(|(key, bytes)| cache.write(*key, bytes));
        if let Ok(Err(error)) = self.off_thread(write).await {
            tracing::info!(%error, dir = ?self.dir, "cannot write to the cache");
        }
    }

    pub async fn status(self: &Arc<Self>) -> io::Result<CacheStatus> {
        let entries = self.off_thread(Self::entries).await??;
        let size_bytes = entries.iter().map(|(_, size, _)| size).sum();
        Ok(CacheStatus { entries: entries.len() as u64, size_bytes, limit_bytes: self.limit() })
    }

    pub async fn clear(self: &Arc<Self>) -> io::Result<()> {
        self.off_thread(Self::remove_all).await?
    }

    /// The disk may be slow, and the daemon's one thread must not wait for it.
    fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let cache = Arc::clone(self);
        spawn_blocking(move || work(&cache))
    }

    fn limit(&self) -> u64 {
        self.limit.load(Ordering::Relaxed)
    }

    fn path(&self, key: Key) -> Option<PathBuf> {
        Some(self.dir.as_ref()?.join(key.0.to_hex().as_str()))
    }

    fn read(&self, key: Key) -> Option<Bytes> {
        let (mut file, mut entry) = (File::open(self.path(key)?).ok()?, Vec::new());
        file.read_to_end(&mut entry).ok()?;
        let entry = Bytes::from(entry);
        let (checksum, message) = entry.strip_prefix(MAGIC)?.split_first_chunk()?;
        drop(file.set_modified(SystemTime::now()));
        (key.then(message).0 == *checksum).then(|| entry.slice_ref(message))
    }

    fn write(&self, key: Key, message: &[u8]) -> io::Result<()> {
        let Some((dir, path)) = self.dir.as_ref().zip(self.path(key)) else { return Ok(()) };
        make_private_dir(dir)?;
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(&[MAGIC.as_slice(), key.then(message).0.as_bytes()].concat())?;
        draft.write_all(message)?;
        let added = draft.persist(path)?.metadata()?.len().next_multiple_of(BLOCK_BYTES);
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
        match self.dir.as_ref().map_or(Err(io::ErrorKind::NotFound.into()), fs::read_dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            listing => Ok(listing?.flatten().filter_map(describe).collect()),
        }
    }

    fn remove_all(&self) -> io::Result<()> {
        *self.used.lock() = None;
        self.entries()?.into_iter().try_for_each(|(_, _, path)| match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        })
    }

    /// Makes room if the directory is over its limit, and returns its size.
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
        let cache = Cache::new(Some(dir.path()), DEFAULT_LIMIT_BYTES);
        cache.write(key(1), b"machine code").unwrap();
        assert_eq!(cache.read(key(1)).unwrap(), &b"machine code"[..]);
        let whole = fs::read(cache.path(key(1)).unwrap()).unwrap();
        for place in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[place] ^= 1;
            for damaged in [&flipped, &whole[..place]] {
                fs::write(cache.path(key(1)).unwrap(), damaged).unwrap();
                assert_eq!(cache.read(key(1)), None, "at {place}");
            }
        }
        fs::write(cache.path(key(2)).unwrap(), whole).unwrap();
        assert_eq!(cache.read(key(2)), None, "under another's name");
    }

    #[test]
    fn a_full_cache_drops_what_was_used_longest_ago() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::new(Some(dir.path()), 4 * BLOCK_BYTES);
        for number in 0..4 {
            cache.write(key(number), b"entry").unwrap();
            let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(number.into());
            File::open(cache.path(key(number)).unwrap()).unwrap().set_modified(long_ago).unwrap();
        }
        cache.read(key(0)).unwrap();
        cache.write(key(4), b"entry").unwrap();
        let kept: Vec<_> = (0..5).filter(|&number| cache.read(key(number)).is_some()).collect();
        assert_eq!(kept, [0, 3, 4]);
    }

    #[test]
    fn keys_tell_apart_the_ways_of_cutting_the_same_bytes() {
        assert_ne!(Key::new(b"a").then(b"bc").0, Key::new(b"ab").then(b"c").0);
    }
}
