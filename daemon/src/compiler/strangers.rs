//! Lets strangers who count as one user each keep a vendor's compiler warm, and still share that user's cache.
//!
//! A hostile source might take control of its process, and change that process's later results. So a process works for
//! one connection, and each result is cached under the process's [`History`]. Another client gets that result only if it
//! has itself asked for every build in that history, as the next run of the same program has.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::cache::Key;
use crate::auth::Caller;

/// A process that has done this many builds for a stranger ends.
const MOST_HISTORY: usize = 256;

/// How many of a connection's builds are remembered.
const MOST_REMEMBERED: usize = 4096;

type Digest = [u8; blake3::OUT_LEN];

/// One connection to the daemon. Two may have the same address or process id, but never the same allocation of that name.
#[derive(Clone)]
pub struct Connection(Weak<str>);

impl Connection {
    pub fn of(caller: &Caller) -> Self {
        Self(Arc::downgrade(&caller.peer))
    }

    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

/// The builds that a process has done for a stranger, each by the hash of its job and its files.
#[derive(Clone, Default)]
pub struct History(pub Bytes);

impl History {
    /// Where the cache notes the history of the process that last did `job`.
    pub fn key_for(job: Key) -> Key {
        job.then(b"history")
    }

    /// Where the cache has what a process with this history said. `key` is the place for a new process.
    pub fn place(&self, key: Key) -> Key {
        if self.0.is_empty() { key } else { key.then(b"after").then(&self.0) }
    }

    pub fn add(&mut self, build: Key) {
        self.0 = [&self.0[..], build.as_bytes()].concat().into();
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_HISTORY * size_of::<Digest>()
    }
}

/// The builds that each stranger has asked for.
#[derive(Default)]
pub struct Strangers(Mutex<Vec<(Connection, HashSet<Digest>)>>);

impl Strangers {
    pub fn note(&self, stranger: &Connection, build: Key) {
        let mut all = self.0.lock();
        all.retain(|(connection, _)| connection.is_open());
        match all.iter_mut().find(|(connection, _)| connection == stranger) {
            Some((_, builds)) => builds.extend((builds.len() < MOST_REMEMBERED).then_some(build.as_bytes())),
            None => all.push((stranger.clone(), HashSet::from([*build.as_bytes()]))),
        }
    }

    pub fn trusts(&self, stranger: &Connection, history: &History) -> bool {
        let is_own = |builds: &HashSet<Digest>| history.0.as_chunks().0.iter().all(|build| builds.contains(build));
        self.0.lock().iter().any(|(connection, builds)| connection == stranger && is_own(builds))
    }
}
