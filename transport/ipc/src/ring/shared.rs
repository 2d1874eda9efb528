//! The memory of a ring: a page of positions and status, then each side's bytes.

use std::io;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
pub(super) use std::sync::atomic::fence;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use bytes::BufMut;
use rustix::fs::{self, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

/// The bytes that each direction holds.
pub const CAPACITY: usize = 1 << 20;

/// A long write is published in steps of this size, so that the peer can read while the write goes on.
pub const STEP: usize = CAPACITY / 4;

const STATE_BYTES: usize = 4096;
const TOTAL_BYTES: usize = STATE_BYTES + 2 * CAPACITY;

#[derive(Clone, Copy)]
pub(super) enum Side {
    Creator,
    Attacher,
}

impl Side {
    pub fn peer(self) -> Self {
        match self {
            Self::Creator => Self::Attacher,
            Self::Attacher => Self::Creator,
        }
    }
}

/// What one side tells the other. Positions count bytes since the start.
#[repr(C, align(128))]
pub(super) struct State {
    pub written: AtomicU64,
    pub read: AtomicU64,
    pub closed: AtomicU32,
    /// What this side is waiting for on the doorbell. The peer clears it when it rings.
    pub asleep: AtomicU32,
}

/// The fields of a `StatusPage`.
#[repr(C)]
pub(super) struct Status {
    pub usage: [AtomicU64; 4],
    pub launch: AtomicU64,
    pub activity_requested: AtomicU8,
    /// The running kernel's name. It ends with a zero, unless it is truncated.
    pub kernel: [AtomicU8; 128],
}

pub(super) struct Shared(NonNull<u8>);

// SAFETY: the mapping belongs to this value, and to no thread in particular.
unsafe impl Send for Shared {}
// SAFETY: another process may write anywhere in it at any time, so every access already allows for a race.
unsafe impl Sync for Shared {}

impl Shared {
    pub fn allocate() -> io::Result<OwnedFd> {
        crate::file::sealed("ferricl-ring", TOTAL_BYTES as u64)
    }

    pub fn map(memory: &OwnedFd) -> io::Result<Self> {
        // A file that the peer could shrink would let it raise `SIGBUS` here.
        let sealed = fs::fcntl_get_seals(memory)?.contains(SealFlags::SHRINK);
        if !sealed || usize::try_from(fs::fstat(memory)?.st_size) != Ok(TOTAL_BYTES) {
            return Err(io::Error::other("the ring is unsealed, or from another ferricl release"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choosing.
        let base = unsafe { mm::mmap(ptr::null_mut(), TOTAL_BYTES, access, MapFlags::SHARED, memory, 0) }?;
        NonNull::new(base.cast()).map(Self).ok_or_else(|| io::Error::other("mapped at null"))
    }

    pub fn state(&self, side: Side) -> &State {
        // SAFETY: both states lie in the first page, and atomics are valid whatever is written.
        unsafe { self.0.cast::<State>().add(side as usize).as_ref() }
    }

    pub fn status(&self) -> &Status {
        const { assert!(2 * size_of::<State>() + size_of::<Status>() <= STATE_BYTES) };
        // SAFETY: they follow the states in the first page, and are atomics too.
        unsafe { self.0.cast::<State>().add(2).cast().as_ref() }
    }

    pub fn copy_in(&self, writer: Side, mut position: u64, mut bytes: &[u8], streaming: bool) {
        let copy = if streaming { crate::streaming::copy } else { ptr::copy_nonoverlapping };
        while !bytes.is_empty() {
            let (target, room) = self.run_at(writer, position);
            let (now, later) = bytes.split_at(bytes.len().min(room));
            // SAFETY: `room` bytes at `target` are mapped, and no reference points into them.
            unsafe { copy(now.as_ptr(), target, now.len()) };
            position += now.len() as u64;
            bytes = later;
        }
    }

    pub fn copy_out(&self, writer: Side, mut position: u64, mut count: usize, to: &mut impl BufMut, streaming: bool) {
        let copy = if streaming { crate::streaming::copy } else { ptr::copy_nonoverlapping };
        while count > 0 {
            let (source, room) = self.run_at(writer, position);
            let target = to.chunk_mut();
            let now = count.min(room).min(target.len());
            // SAFETY: `now` bytes are mapped at `source` and writable at `target`, which the copy
            // initialises. A peer that writes meanwhile changes only which bytes are copied.
            unsafe {
                copy(source, target.as_mut_ptr(), now);
                to.advance_mut(now);
            }
            position += now as u64;
            count -= now;
        }
    }

    /// The address of a position, and the number of bytes from there to where the ring wraps.
    pub fn run_at(&self, writer: Side, position: u64) -> (*mut u8, usize) {
        #[expect(clippy::cast_possible_truncation, reason = "only the low bits are used")]
        let offset = position as usize % CAPACITY;
        let start = STATE_BYTES + writer as usize * CAPACITY + offset;
        (self.0.as_ptr().wrapping_add(start), CAPACITY - offset)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and every reference into it borrows `self`.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), TOTAL_BYTES) };
    }
}
