//! Long fills and copies. One core cannot keep the memory busy, so an executor that has threads lends them.

use std::sync::{Mutex, PoisonError};

/// A thread is worth waking for two pieces.
const PIECE_BYTES: usize = 256 << 10;

/// Calls a task once with each index below a count, on up to a number of threads.
pub type ForEach = fn(usize, usize, &(dyn Fn(usize) + Sync));

#[derive(Clone, Copy)]
pub struct Parallel {
    pub for_each: ForEach,
    pub threads: usize,
}

impl Default for Parallel {
    fn default() -> Self {
        Self { for_each: |count, _, task| (0..count).for_each(task), threads: 1 }
    }
}

impl Parallel {
    /// Gives `change` each piece of `bytes` with its offset, which is a multiple of `unit`.
    pub fn change(self, bytes: &mut [u8], unit: usize, change: impl Fn(usize, &mut [u8]) + Sync) {
        let (threads, step) = (self.threads.min(bytes.len() / PIECE_BYTES / 2), PIECE_BYTES.next_multiple_of(unit));
        if threads < 2 {
            return change(0, bytes);
        }
        let pieces: Vec<_> = bytes.chunks_mut(step).map(Mutex::new).collect();
        let task =
            |index: usize| change(index * step, &mut pieces[index].lock().unwrap_or_else(PoisonError::into_inner));
        (self.for_each)(pieces.len(), threads, &task);
    }
}
