//! The parts of a context's device allocations that the program has touched, which the `paging` module has fetched.
//!
//! The cache is emptied whenever the program and a device may come to depend on each other's writes: before a command is
//! enqueued, before a user event is set, and before the program can learn that a command has ended. Only the bytes that
//! the program has changed go back, so a kernel may meanwhile write their neighbours.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ferricl_proto::CHUNK_BYTES;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{Region, Write};

use crate::host::diff::{self, Precision};
use crate::host::os::pages::Overlay;
use crate::link::{Session, Submission, Work};
use crate::lock::Lock;

/// The size of a part. A part that continues another is twice as long, up to one command's bytes.
const LEAST_PART_BYTES: usize = 64 << 10;

/// Each may take two of a process's 65,530 mappings.
const MOST_PARTS: usize = 8 << 10;

/// A part stays at least this long. Otherwise other threads' commands could take it each time, before the thread that
/// asked for it has woken.
const LEAST_STAY: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct HostCache {
    any: AtomicBool,
    /// By address, each with the time when it came.
    parts: Lock<BTreeMap<usize, (Part, Instant)>>,
}

pub struct Part {
    pub pages: Overlay,
    /// The bytes as they came from the device.
    pub fetched: Vec<u8>,
    pub session: Arc<Session>,
    pub region: Region,
}

impl HostCache {
    /// The addresses to fetch for an access at `address`, in a segment that ends at `end`. `None` if it is there already.
    pub fn missing(&self, address: usize, end: usize) -> Option<Range<usize>> {
        if self.parts.lock().len() >= MOST_PARTS {
            self.empty();
        }
        let (parts, start) = (self.parts.lock(), address - address % LEAST_PART_BYTES);
        let length = match parts.range(..=start).next_back().map(|(_, (part, _))| part.pages.addresses()) {
            Some(before) if before.end > start => return None,
            Some(before) if before.end == start => (2 * before.len()).min(CHUNK_BYTES),
            _ => LEAST_PART_BYTES,
        };
        let next = parts.range(start..).next().map_or(end, |(&next, _)| next);
        Some(start..(start + length).min(next).min(end))
    }

    /// `make` is called under the lock, so no thread can write to a part that [`Self::empty`] would miss.
    pub fn insert<E>(&self, make: impl FnOnce() -> Result<Part, E>) -> Result<(), E> {
        let mut parts = self.parts.lock();
        self.any.store(true, Ordering::SeqCst);
        make().map(|part| drop(parts.insert(part.pages.addresses().start, (part, Instant::now()))))
    }

    /// Sends the program's changes, ahead of any later command. Its next access fetches the bytes again.
    pub fn empty(&self) {
        if !self.any.load(Ordering::SeqCst) {
            return;
        }
        let mut parts = self.parts.lock();
        let age = parts.values().map(|(_, since)| since.elapsed()).min();
        std::thread::sleep(LEAST_STAY.saturating_sub(age.unwrap_or(LEAST_STAY)));
        std::mem::take(&mut *parts).into_values().for_each(|(part, _)| part.write_back());
        self.any.store(false, Ordering::SeqCst);
    }

    /// Drops the parts that lie wholly in memory which has been freed.
    pub fn forget(&self, freed: Range<usize>) {
        let mut parts = self.parts.lock();
        let is_within = |_: &usize, (part, _): &mut (Part, Instant)| part.pages.addresses().end <= freed.end;
        parts.extract_if(freed.clone(), is_within).for_each(drop);
    }
}

impl Part {
    /// The write holds all its bytes and waits for nothing, so the device makes it before it reads the next command.
    fn write_back(mut self) {
        let (mut runs, mut data, mut end) = (Vec::new(), Vec::new(), 0);
        diff::take_changes(0, self.pages.freeze(), &mut self.fetched, Precision::Bytes, &mut runs);
        let mut write = Write { target: Some(self.region), ..Write::default() };
        for run in runs {
            write.runs.extend([run.start - end, run.len()].map(|count| count as u64));
            end = run.end;
            data.extend_from_slice(&self.fetched[run]);
        }
        if !data.is_empty() {
            let work = Work::Device(Operation::Write(Write { data: data.into(), ..write }));
            // If the session is lost, the program's next command says so.
            drop(self.session.submit(Submission { work, ..Submission::default() }));
        }
    }
}
