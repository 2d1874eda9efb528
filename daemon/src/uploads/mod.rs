//! Keeps what each user has uploaded, by the hash of its content, so that a slow link need not carry it again.
//!
//! A session takes a [`Lease`] on its user's contents, and its client is told of them. They stay until the session ends,
//! whatever is evicted meanwhile, so a hash from the client never misses. Users share the room and nothing else.

mod file;
mod holds;
mod index;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};

use blake3::Hash;
use bytes::Bytes;
use ferricl_net::pack::{LEAST_CONTENT_BYTES, MOST_KEPT, decompress, hash_prefix};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_blocking};

use self::file::{SealedFile, space_for};
use self::holds::Holds;
use self::index::{Entries, Entry, Index};
use crate::log::Throttle;
use crate::sharing::Budget;

pub const DEFAULT_LIMIT_BYTES: u64 = 4 << 30;

/// The contents that may wait for the disk. Any more are not kept, so a slow disk never slows an upload.
const QUEUED_BYTES: usize = 32 << 20;

/// It takes a few MiB to find that a link is fast. A session that has kept no more than this then leaves nothing.
const TRIAL_BYTES: u64 = 8 << 20;

/// About what a lease takes in memory for each content.
const PIN_BYTES: usize = 96;

/// A compressed content waits as its block, but counts as at least this fraction of itself, for the time to hash it.
const LEAST_QUEUED_SHARE: usize = 8;

type Job = Box<dyn FnOnce() + Send>;

/// A content as it crossed the link.
struct Upload {
    bytes: Vec<u8>,
    /// The size of the content, if the bytes are its LZ4 block.
    expands_to: Option<u32>,
}

pub struct Uploads {
    /// The directory and the limit. With none, nothing is kept.
    place: Mutex<Option<(PathBuf, u64)>>,
    index: Mutex<Index>,
    /// It outlasts the index, as sessions may.
    holds: Mutex<Holds>,
    budget: Budget,
    queued: Arc<Semaphore>,
    /// The thread that hashes and writes contents.
    writer: OnceLock<mpsc::Sender<Job>>,
    failures: Throttle,
}

impl Uploads {
    pub fn new(budget: Budget) -> Self {
        let (place, index, holds, writer, failures) = Default::default();
        Self { place, index, holds, budget, queued: Arc::new(Semaphore::new(QUEUED_BYTES)), writer, failures }
    }

    /// A change empties it. A limit of zero turns it off.
    pub fn configure(&self, dir: PathBuf, limit: u64) {
        self.holds.lock().limit = limit;
        let place = (limit > 0).then_some((dir, limit));
        if std::mem::replace(&mut *self.place.lock(), place.clone()) != place {
            self.clear();
        }
    }

    /// The disk is free again once the sessions that are open have ended.
    pub fn clear(&self) {
        let old = std::mem::take(&mut *self.index.lock());
        // Closing a large file takes a while.
        if old.file.is_some() {
            self.off_thread(Box::new(move || drop(old)));
        }
    }

    pub fn is_on(&self) -> bool {
        self.place.lock().is_some()
    }

    pub fn has_any(&self, owner: &str) -> bool {
        self.index.lock().entries(owner).is_some()
    }

    pub fn used_bytes(&self) -> u64 {
        self.index.lock().space()
    }

    pub fn lease(self: &Arc<Self>, owner: String) -> Lease {
        let mut entries = Vec::from_iter(self.index.lock().entries(&owner).cloned().unwrap_or_default());
        entries.sort_by_cached_key(|(_, entry)| Reverse(entry.last_use()));
        let holder = Holder { uploads: Arc::clone(self), owner, start: index::tick(), pins: Mutex::default() };
        entries.into_iter().for_each(|(hash, entry)| holder.pin(hash, entry));
        Lease(Arc::new(holder))
    }

    fn off_thread(&self, job: Job) {
        let start = || {
            let (sender, jobs) = mpsc::channel::<Job>();
            // With no thread, each job is dropped, and nothing is kept.
            drop(std::thread::Builder::new().name("uploads".into()).spawn(|| jobs.into_iter().for_each(|job| job())));
            sender
        };
        drop(self.writer.get_or_init(start).send(job));
    }

    /// Writes a content of `owner`'s. Returns `None` if there is no room.
    fn store(&self, owner: &str, hash: Hash, upload: Upload) -> io::Result<Option<Arc<Entry>>> {
        let Some(place) = self.place.lock().clone() else { return Ok(None) };
        let existing = self.index.lock().file.clone();
        let file = existing.map_or_else(|| SealedFile::create(&place.0, place.1), Ok)?;
        if self.place.lock().as_ref() != Some(&place) {
            return Ok(None);
        }
        let extent = {
            let mut index = self.index.lock();
            index.file = Some(Arc::clone(&file));
            index.allocate(owner, upload.bytes.len())
        };
        let Some(extent) = extent else { return Ok(None) };
        extent.write(upload.bytes)?;
        let (entry, mut index) = (Entry::new(extent, upload.expands_to), self.index.lock());
        if index.file.as_ref().is_some_and(|current| Arc::ptr_eq(current, &file)) {
            index.insert(owner, hash, Arc::clone(&entry));
        }
        Ok(Some(entry))
    }
}

/// One session's hold on its user's contents.
pub struct Lease(Arc<Holder>);

struct Holder {
    uploads: Arc<Uploads>,
    owner: String,
    start: u64,
    pins: Mutex<Pins>,
}

#[derive(Default)]
struct Pins {
    entries: Entries,
    /// The prefixes that the client has not been told of.
    news: Vec<u8>,
    added: Vec<Hash>,
    /// The room that the session's new contents took, or would have.
    wanted: u64,
    is_link_fast: bool,
}

pub enum Fetch {
    Ready(Bytes),
    Reading(JoinHandle<io::Result<Bytes>>),
}

impl Lease {
    /// The value for `Packed.kept`.
    pub fn take_news(&self) -> Bytes {
        std::mem::take(&mut self.0.pins.lock().news).into()
    }

    /// The content with this whole hash, and its size.
    pub fn fetch(&self, hash: &[u8]) -> Option<(Fetch, usize)> {
        let hash = Hash::from_slice(hash).ok()?;
        let (entry, holder) = (Arc::clone(self.0.pins.lock().entries.get(&hash)?), Arc::clone(&self.0));
        entry.touch();
        let (size, cached) = (entry.size(), entry.read_if_cached());
        // The next session sends a damaged content again.
        let read = move || entry.read().inspect_err(|_| holder.uploads.index.lock().remove(&holder.owner, &hash));
        Some((cached.map_or_else(|| Fetch::Reading(spawn_blocking(read)), Fetch::Ready), size))
    }

    /// Starts to keep a content, unless that would mean waiting. If it came as an LZ4 `block`, it is kept as that.
    pub fn keep(&self, content: &[u8], block: Option<&[u8]>) {
        let (holder, uploads) = (Arc::clone(&self.0), &self.0.uploads);
        let (bytes, Ok(size)) = (block.unwrap_or(content), u32::try_from(content.len())) else { return };
        if content.len() < LEAST_CONTENT_BYTES {
            return;
        }
        let weight = bytes.len().max(content.len() / LEAST_QUEUED_SHARE).try_into().unwrap_or(u32::MAX);
        let (turn, account) =
            (Arc::clone(&uploads.queued).try_acquire_many_owned(weight), uploads.budget.account(None));
        if turn.is_ok() && account.ask(|holding| holding.kept = bytes.len() as u64).is_ok() {
            let upload = Upload { bytes: bytes.to_vec(), expands_to: block.map(|_| size) };
            uploads.off_thread(Box::new(move || {
                holder.store(upload);
                drop((turn, account));
            }));
        }
    }

    pub fn note_link(&self, is_fast: bool) {
        self.0.pins.lock().is_link_fast = is_fast;
    }

    pub fn held_bytes(&self) -> usize {
        self.0.pins.lock().entries.len() * PIN_BYTES
    }
}

impl Holder {
    fn pin(&self, hash: Hash, entry: Arc<Entry>) {
        let mut pins = self.pins.lock();
        let is_wanted = pins.entries.len() < MOST_KEPT && !pins.entries.contains_key(&hash);
        if is_wanted && self.uploads.holds.lock().take(&self.owner, &entry) {
            pins.entries.insert(hash, entry);
            pins.news.extend(hash_prefix(&hash));
        }
    }

    fn store(&self, upload: Upload) {
        let Ok(expanded) = upload.expands_to.map(|size| decompress(&upload.bytes, size)).transpose() else { return };
        let (hash, space) = (blake3::hash(expanded.as_deref().unwrap_or(&upload.bytes)), space_for(upload.bytes.len()));
        let known = self.uploads.index.lock().entries(&self.owner).and_then(|entries| entries.get(&hash).cloned());
        if let Some(entry) = known {
            entry.touch();
            return self.pin(hash, entry);
        }
        let is_full = self.pins.lock().entries.len() >= MOST_KEPT;
        let has_room = !is_full && self.uploads.holds.lock().has_room(&self.owner, space);
        let stored = if has_room { self.uploads.store(&self.owner, hash, upload) } else { Ok(None) };
        if let Some(error) = stored.as_ref().err().filter(|_| self.uploads.failures.allows()) {
            tracing::info!(%error, "cannot keep an upload");
        }
        self.pins.lock().wanted += space;
        if let Ok(Some(entry)) = stored {
            self.pins.lock().added.push(hash);
            self.pin(hash, entry);
        }
    }
}

/// A session holds all that it may of its user's contents, so they are evicted only now, to leave the next session as much room as
/// this one wanted.
impl Drop for Holder {
    fn drop(&mut self) {
        let Pins { entries, added, wanted, is_link_fast, .. } = self.pins.get_mut();
        let (mut holds, mut index) = (self.uploads.holds.lock(), self.uploads.index.lock());
        entries.values().for_each(|entry| holds.release(&self.owner, entry));
        if *is_link_fast && *wanted <= TRIAL_BYTES {
            added.iter().for_each(|hash| index.remove(&self.owner, hash));
        } else {
            index.make_room(&self.owner, self.start, *wanted, holds.allowance(&self.owner));
        }
    }
}
