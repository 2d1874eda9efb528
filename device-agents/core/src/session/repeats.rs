//! Remembers the launches that a client repeats, as a simulation does at every step.
//!
//! Decoding and validating a launch of ten arguments costs a third of what a GPU's driver takes to enqueue it. The same
//! bytes mean the same valid launch until an object is released or a buffer moves.

use std::collections::hash_map::Entry;

use bytes::Bytes;
use foldhash::HashMap;

/// Each keeps the block that it arrived in, which is usually 4 KiB. The session is charged for those.
const MOST_LAUNCHES: usize = 512;
const MOST_BYTES: usize = 2 << 10;

/// Valid launches by their encoding. One that has come only once is `None`, so that it costs no copy.
pub struct Repeats<L>(HashMap<Bytes, Option<L>>);

impl<L> Default for Repeats<L> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<L: Clone> Repeats<L> {
    pub fn get(&self, encoded: &Bytes) -> Option<L> {
        self.0.get(encoded)?.clone()
    }

    /// Notes what these bytes have been found to mean.
    pub fn note(&mut self, encoded: Bytes, launch: &L) {
        if self.0.len() >= MOST_LAUNCHES {
            self.forget();
        }
        match self.0.entry(encoded) {
            Entry::Occupied(mut seen) => *seen.get_mut() = Some(launch.clone()),
            Entry::Vacant(new) if new.key().len() <= MOST_BYTES => _ = new.insert(None),
            Entry::Vacant(_) => {}
        }
    }

    /// Lets go of the launches, and so of their kernels and buffers.
    pub fn forget(&mut self) {
        self.0.clear();
    }
}
