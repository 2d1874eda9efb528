//! A buffer's pages, the guard pages around them, and the page faults that are resumed instead of reported.
//!
//! ```text
//! | guard | margin | usable pages | margin | guard |
//! ```
//!
//! A margin starts as a guard page. Real kernels read a little outside their buffers and ignore the result, so the
//! first fault in a margin turns it into a page of zeros that can be read, and never written.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};
use std::time::Duration;

use ferricl_ipc::file::HUGE_PAGE;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags};

use crate::mmap::Mmap;
use crate::size::page_size;

const MADV_GUARD_INSTALL: libc::c_int = 102;
const MADV_GUARD_REMOVE: libc::c_int = 103;

/// The room that a client leaves between the buffers whose addresses it chooses.
const PLACED_GAP: usize = 64 << 10;

/// Each chunk may take one of a process's 65,530 mappings.
const MOST_CHUNKS: usize = 16 << 10;
const MOST_CHUNKS_OF_A_BUFFER: usize = 1 << 10;
const LEAST_CHUNK_BYTES: usize = 64 << 10;

/// How long a fault waits for another thread, before it looks again.
const PAUSE: Duration = Duration::from_micros(100);

/// Every mapping, by the start of its usable pages.
static MAPPINGS: RwLock<BTreeMap<usize, Entry>> = RwLock::new(BTreeMap::new());
static CHUNKS: AtomicUsize = AtomicUsize::new(0);

/// A signal handler calls [`resume_after_fault`].
static RESUMING: AtomicBool = AtomicBool::new(false);
static STRICT: AtomicBool = AtomicBool::new(false);

struct Entry {
    end: usize,
    /// The size of each margin: a page, or zero where there is no room.
    margins: [usize; 2],
    chunks: Option<Arc<Chunks>>,
}

fn mappings() -> RwLockWriteGuard<'static, BTreeMap<usize, Entry>> {
    MAPPINGS.write().unwrap_or_else(PoisonError::into_inner)
}

/// Promises that this process's handler for `SIGSEGV` calls [`resume_after_fault`].
pub fn expect_resumed_faults() {
    RESUMING.store(true, Relaxed);
}

/// Whether a kernel that writes to protected pages can be made to try again.
pub fn resumes_writes() -> bool {
    RESUMING.load(Relaxed) && !STRICT.load(Relaxed)
}

/// Makes every fault an error, as a debugger needs.
pub(crate) fn check_strictly() {
    STRICT.store(true, Relaxed);
}

/// Why an access that faulted may be tried again.
#[derive(PartialEq, Eq)]
pub enum Resumed {
    /// It was in a margin, which can now be read. If it faults again, it is a write.
    Margin,
    /// It was the first write to a protected chunk, or a write to pages that were moving into a file.
    Write,
}

/// For a signal handler. It never allocates. It waits for another thread that is making or freeing a buffer, but not
/// for ever, because a kernel may have damaged the lock.
pub fn resume_after_fault(address: usize) -> Option<Resumed> {
    let pause = |_: &_| std::thread::sleep(PAUSE);
    let (mappings, page) = ((0..50_000).find_map(|_| MAPPINGS.try_read().inspect_err(pause).ok())?, page_size());
    let (&start, entry) = mappings.range(..=address.checked_add(page)?).next_back()?;
    if (start..entry.end).contains(&address) {
        if let Some(chunks) = &entry.chunks {
            return chunks.unprotect(address).then_some(Resumed::Write);
        }
        // Only a move protects any other usable pages, and it soon replaces them.
        drop(mappings);
        std::thread::sleep(PAUSE);
        return Some(Resumed::Write);
    }
    let is_margin = (start - entry.margins[0]..entry.end + entry.margins[1]).contains(&address);
    let margin = address - address % page;
    let opened = is_margin && !STRICT.load(Relaxed) && protect(margin..margin + page, MprotectFlags::READ);
    opened.then(|| {
        // SAFETY: the page is ours and holds nothing. A kernel without this advice has not installed a guard either.
        unsafe { libc::madvise(pointer(margin), page, MADV_GUARD_REMOVE) };
        Resumed::Margin
    })
}

fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// `pages` are within some [`Mapping`].
fn protect(pages: Range<usize>, access: MprotectFlags) -> bool {
    // SAFETY: a write to usable pages that have lost their access is resumed, and nothing refers to the others.
    unsafe { mm::mprotect(pointer(pages.start), pages.len(), access) }.is_ok()
}

pub struct Mapping {
    _whole: Mmap,
    usable: Range<usize>,
}

impl Mapping {
    /// `usable` bytes of zeros, in whole pages, at `address` if there is one. Before Linux 6.13 a guard takes one of
    /// the process's mappings, and there is none unless `may_split`.
    pub fn new(usable: usize, address: Option<usize>, may_split: bool) -> io::Result<Self> {
        let page = page_size();
        let [before, after] = if address.is_some() && 4 * page > PLACED_GAP { [0, page] } else { [2 * page; 2] };
        let alignment = if usable >= HUGE_PAGE && address.is_none() { HUGE_PAGE } else { page };
        let length = before + usable + after + alignment - page;
        let whole = Mmap::at(address.map_or(0, |address| address.saturating_sub(before)), length, MapFlags::empty())?;
        let base = whole.addresses().start;
        let start = (base + before).next_multiple_of(alignment);
        let mapping = Self { _whole: whole, usable: start..start + usable };
        mappings().insert(start, Entry { end: start + usable, margins: [before.min(page), page], chunks: None });
        // SAFETY: each range lies within the new mapping, to which nothing refers yet.
        unsafe {
            if usable >= HUGE_PAGE {
                let _ = mm::madvise(pointer(start), usable, Advice::LinuxHugepage);
            }
            for guard in [base..start, start + usable..base + length] {
                if libc::madvise(pointer(guard.start), guard.len(), MADV_GUARD_INSTALL) != 0 && may_split {
                    mm::mprotect(pointer(guard.start), guard.len(), MprotectFlags::empty())?;
                }
            }
        }
        Ok(mapping)
    }

    /// The first usable byte.
    pub fn start(&self) -> *mut u8 {
        pointer(self.usable.start).cast()
    }

    /// How many bytes are usable.
    pub fn size(&self) -> usize {
        self.usable.len()
    }

    /// A way to notice writes to the usable pages, which must outlive it. There is none if faults are not resumed.
    pub fn protection(&self) -> Option<Protection> {
        let chunk_bytes =
            self.usable.len().div_ceil(MOST_CHUNKS_OF_A_BUFFER).next_power_of_two().max(LEAST_CHUNK_BYTES);
        let count = self.usable.len().div_ceil(chunk_bytes);
        if !resumes_writes() || count < 2 || CHUNKS.load(Relaxed) + count > MOST_CHUNKS {
            return None;
        }
        let protected = (0..count).map(|_| AtomicBool::new(false)).collect();
        let chunks = Arc::new(Chunks { pages: self.usable.clone(), chunk_bytes, protected });
        mappings().get_mut(&self.usable.start)?.chunks = Some(Arc::clone(&chunks));
        CHUNKS.fetch_add(count, Relaxed);
        Some(Protection(chunks))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        mappings().remove(&self.usable.start);
    }
}

struct Chunks {
    pages: Range<usize>,
    chunk_bytes: usize,
    protected: Box<[AtomicBool]>,
}

impl Chunks {
    fn index_of(&self, address: usize) -> usize {
        (address - self.pages.start) / self.chunk_bytes
    }

    fn addresses(&self, index: usize) -> Range<usize> {
        let start = self.pages.start + index * self.chunk_bytes;
        start..self.pages.end.min(start + self.chunk_bytes)
    }

    fn unprotect(&self, address: usize) -> bool {
        let index = self.index_of(address);
        self.protected[index].store(false, Relaxed);
        protect(self.addresses(index), MprotectFlags::READ | MprotectFlags::WRITE) || self.unprotect_all()
    }

    /// This splits no mapping, so it works even when the process is at Linux's limit on their number.
    fn unprotect_all(&self) -> bool {
        self.protected.iter().for_each(|protected| protected.store(false, Relaxed));
        protect(self.pages.clone(), MprotectFlags::READ | MprotectFlags::WRITE)
    }
}

/// A mapping's usable pages as numbered chunks. Each can be write-protected, and stays so until it is written.
pub struct Protection(Arc<Chunks>);

impl Protection {
    pub fn count(&self) -> usize {
        self.0.protected.len()
    }

    /// The chunks that hold `addresses`, which are not empty.
    pub fn chunks(&self, addresses: Range<usize>) -> Range<usize> {
        self.0.index_of(addresses.start)..self.0.index_of(addresses.end - 1) + 1
    }

    pub fn addresses(&self, chunk: usize) -> Range<usize> {
        self.0.addresses(chunk)
    }

    pub fn is_protected(&self, chunk: usize) -> bool {
        self.0.protected[chunk].load(Relaxed)
    }

    /// Protects neighbours with one call, which leaves their huge pages whole. No kernel may be running.
    pub fn protect(&self, chunks: Range<usize>) {
        let pages = self.addresses(chunks.start).start..self.addresses(chunks.end - 1).end;
        if protect(pages, MprotectFlags::READ) {
            self.0.protected[chunks].iter().for_each(|protected| protected.store(true, Relaxed));
        }
    }
}

impl Drop for Protection {
    fn drop(&mut self) {
        self.0.unprotect_all();
        CHUNKS.fetch_sub(self.count(), Relaxed);
        if let Some(entry) = mappings().get_mut(&self.0.pages.start) {
            entry.chunks = None;
        }
    }
}
