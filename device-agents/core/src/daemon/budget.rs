//! The worker's part of the daemon's budget of memory.
//!
//! Pages are charged before they are mapped, so the request that does not fit can fail. The heap is counted as it
//! grows, and charged between commands. The daemon grants a little more than it is asked for, so most charges cost no
//! message.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ferricl_proto::v1::Device;

use super::control;
use crate::failure::{Failure, Fatal};
use crate::size::saturate;

/// The heap that a session is granted as it opens.
const FREE_HEAP_BYTES: usize = 2 << 20;

/// The heap is charged in steps of this size.
const STEP_BYTES: usize = 256 << 10;

/// Commands must be held even when another user has taken the budget, so some heap may go uncharged: a 32nd of the
/// device's memory, within these bounds. The budget's reserve covers it. Past that, the session ends.
const OVERDRAFT_BOUNDS: [usize; 2] = [4 << 20, 32 << 20];

/// What `malloc` adds to each block.
const BLOCK_OVERHEAD_BYTES: usize = 16;

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);
static CHARGED_HEAP_BYTES: AtomicUsize = AtomicUsize::new(FREE_HEAP_BYTES);
static OVERDRAFT_BYTES: AtomicUsize = AtomicUsize::new(OVERDRAFT_BOUNDS[0]);
static CREDIT: Mutex<Credit> = Mutex::new(Credit { unused: 0, spare: 0 });
static FREE_CACHES: OnceLock<fn() -> bool> = OnceLock::new();

struct Credit {
    /// Granted, and not yet charged to anything.
    unused: u64,
    /// How much of that the daemon last said that the worker may keep.
    spare: u64,
}

fn credit() -> MutexGuard<'static, Credit> {
    CREDIT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `free_caches` called before a charge fails. If it returns true, the charge is tried again.
pub(crate) fn on_shortage(free_caches: fn() -> bool) {
    FREE_CACHES.get_or_init(|| free_caches);
}

/// About how much of the budget was free when the worker last asked for some, up to 8 GiB. The daemon's grant tells.
pub(crate) fn free_bytes() -> u64 {
    credit().spare.saturating_mul(1024)
}

fn take(bytes: u64) -> Result<(), Failure> {
    try_take(bytes).or_else(|refusal| match FREE_CACHES.get().is_some_and(|free_caches| free_caches()) {
        true => try_take(bytes),
        false => Err(refusal),
    })
}

fn try_take(bytes: u64) -> Result<(), Failure> {
    let mut credit = credit();
    if bytes > credit.unused {
        credit.spare = control::charge(bytes - credit.unused)?;
        credit.unused = bytes + credit.spare;
    }
    credit.unused -= bytes;
    Ok(())
}

fn give_back(bytes: u64) {
    let mut credit = credit();
    credit.unused += bytes;
    if credit.unused > 2 * credit.spare {
        control::refund(credit.unused - credit.spare);
        credit.unused = credit.spare;
    }
}

/// Some of the server's memory. It goes back when dropped.
#[derive(Default)]
pub struct Charge(u64);

impl Charge {
    pub fn new(bytes: usize) -> Result<Self, Failure> {
        take(bytes as u64).map(|()| Self(bytes as u64))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        give_back(self.0);
    }
}

/// Brings the charge for the heap up to date. It fails if the heap has grown, and the budget has no room.
pub(crate) fn charge_heap() -> Result<(), Failure> {
    let (heap, charged) = (HEAP_BYTES.load(Relaxed).max(FREE_HEAP_BYTES), CHARGED_HEAP_BYTES.load(Relaxed));
    let wanted = heap.next_multiple_of(STEP_BYTES);
    if wanted > charged {
        take((wanted - charged) as u64)?;
    } else if wanted + 4 * STEP_BYTES < charged {
        give_back((charged - wanted) as u64);
    } else {
        return Ok(());
    }
    CHARGED_HEAP_BYTES.store(wanted, Relaxed);
    Ok(())
}

pub(crate) fn size_overdraft(device: &Device) {
    let [least, most] = OVERDRAFT_BOUNDS;
    OVERDRAFT_BYTES.store(saturate(device.global_memory_bytes / 32).clamp(least, most), Relaxed);
}

/// Ends a session that goes on growing though `refusal` says that there is no room.
pub(crate) fn check_overdraft(refusal: &Failure) -> Result<(), Fatal> {
    match HEAP_BYTES.load(Relaxed) > CHARGED_HEAP_BYTES.load(Relaxed) + OVERDRAFT_BYTES.load(Relaxed) {
        true => Err(Fatal::NoMemory(refusal.reason.clone())),
        false => Ok(()),
    }
}

/// The system's allocator, with a count of what it has given out. Each worker makes it the global one.
pub struct CountedHeap;

// SAFETY: every call is passed on to the system's allocator as it came.
unsafe impl GlobalAlloc for CountedHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { System.alloc(layout) }, layout.size() + BLOCK_OVERHEAD_BYTES)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { System.alloc_zeroed(layout) }, layout.size() + BLOCK_OVERHEAD_BYTES)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. The count wraps, so adding this difference also subtracts.
        counted(unsafe { System.realloc(block, layout, size) }, size.wrapping_sub(layout.size()))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size() + BLOCK_OVERHEAD_BYTES, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn counted(block: *mut u8, bytes: usize) -> *mut u8 {
    if !block.is_null() {
        HEAP_BYTES.fetch_add(bytes, Relaxed);
    }
    block
}
