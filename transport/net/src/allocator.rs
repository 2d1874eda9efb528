//! The allocator of both ends: the process's `malloc`, with a few blocks kept for reuse.
//!
//! A bulk transfer frees and allocates a block for every message, and under TLS for every record. `malloc` would hand
//! them back to the kernel and fault them in again, and in the library its settings are the program's, not ours to change.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// What a TLS record and its plain text take.
const RECORD_BYTES: usize = 20 << 10;
const FULL_RECORD_BYTES: usize = 16 << 10;

/// The blocks for messages have this size, or a double of it.
const SMALLEST_MESSAGE: usize = 256 << 10;
const MESSAGE_SIZES: usize = 4;

/// The most blocks of one size that are kept.
const DEPTH: usize = 24;

/// What `malloc` gives anyway.
const ALIGNMENT: usize = 2 * size_of::<usize>();

/// Records start on cache lines. With `malloc`'s own spacing, a record's copy often lies a few bytes further into its page
/// than the original, and `memcpy` is then twenty times slower on AMD's processors.
const RECORD_ALIGNMENT: usize = 64;

/// It takes no lock, so a forked child can use it.
pub struct CachingAllocator {
    /// The most bytes that are kept in blocks of each size.
    budget: usize,
    records: [AtomicPtr<u8>; DEPTH],
    messages: [[AtomicPtr<u8>; DEPTH]; MESSAGE_SIZES],
}

impl CachingAllocator {
    pub const fn new(budget: usize) -> Self {
        let records = [const { AtomicPtr::new(null_mut()) }; DEPTH];
        Self { budget, records, messages: [const { [const { AtomicPtr::new(null_mut()) }; DEPTH] }; MESSAGE_SIZES] }
    }

    /// The block that serves `layout`, and the slots where such blocks are kept.
    fn class(&self, layout: Layout) -> Option<(Layout, &[AtomicPtr<u8>])> {
        let (size, alignment, slots) = match layout.size() {
            ..FULL_RECORD_BYTES => return None,
            _ if layout.align() > ALIGNMENT => return None,
            FULL_RECORD_BYTES..=RECORD_BYTES => (RECORD_BYTES, RECORD_ALIGNMENT, &self.records),
            size => {
                let size = size.next_power_of_two();
                (size, ALIGNMENT, self.messages.get((size / SMALLEST_MESSAGE).checked_ilog2()? as usize)?)
            }
        };
        Some((Layout::from_size_align(size, alignment).ok()?, &slots[..DEPTH.min(self.budget / size)]))
    }
}

// SAFETY: every block comes from `System`, with a layout that depends only on the one asked for, and goes back with the
// same. A kept block belongs to the one thread that swaps it out.
unsafe impl GlobalAlloc for CachingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let class = self.class(layout);
        let slots = class.iter().flat_map(|(_, slots)| *slots).filter(|slot| !slot.load(Ordering::Relaxed).is_null());
        let kept = slots.map(|slot| slot.swap(null_mut(), Ordering::Acquire)).find(|block| !block.is_null());
        // SAFETY: neither layout is empty.
        kept.unwrap_or_else(|| unsafe { System.alloc(class.map_or(layout, |(block, _)| block)) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is not empty, and a block has room for it.
        unsafe {
            if self.class(layout).is_none() {
                return System.alloc_zeroed(layout);
            }
            let block = self.alloc(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (layout, slots) = self.class(layout).unwrap_or((layout, &[]));
        let keep =
            |slot: &AtomicPtr<u8>| slot.compare_exchange(null_mut(), block, Ordering::Release, Ordering::Relaxed);
        if !slots.iter().any(|slot| slot.load(Ordering::Relaxed).is_null() && keep(slot).is_ok()) {
            // SAFETY: `System` gave the block with this layout.
            unsafe { System.dealloc(block, layout) };
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises a valid size, and a block of `layout` that it owns.
        unsafe {
            let resized = Layout::from_size_align_unchecked(size, layout.align());
            match (self.class(layout), self.class(resized)) {
                (None, None) => System.realloc(block, layout, size),
                (Some((old, _)), Some((new, _))) if old == new => block,
                _ => {
                    let moved = self.alloc(resized);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[global_allocator]
    static ALLOCATOR: CachingAllocator = CachingAllocator::new(4 << 20);

    #[test]
    fn a_freed_block_serves_the_next_of_its_size() {
        let (allocator, [first, second]) =
            (CachingAllocator::new(1 << 20), [600 << 10, 1 << 20].map(|size| Layout::array::<u8>(size).unwrap()));
        // SAFETY: each block is freed once, with its own layout.
        unsafe {
            let block = allocator.alloc(first);
            allocator.dealloc(block, first);
            assert_eq!(allocator.messages[2][0].load(Ordering::Relaxed), block);
            assert_eq!(allocator.alloc(second), block);
            assert_ne!(allocator.alloc(second), block);
        }
    }

    #[test]
    fn a_reused_block_is_zeros_when_that_is_asked_for() {
        for size in [FULL_RECORD_BYTES, SMALLEST_MESSAGE] {
            drop(std::hint::black_box(vec![1_u8; size]));
            assert!(std::hint::black_box(vec![0_u8; size]).iter().all(|&byte| byte == 0));
        }
    }

    #[test]
    fn contents_survive_growing_and_shrinking_through_every_size() {
        let mut words = Vec::new();
        (0..3 << 20).for_each(|word: u32| words.push(word));
        for length in [3 << 20, 1 << 19, 100_000, 99_000, 5000, 4096, 10] {
            words.truncate(length as usize);
            words.shrink_to_fit();
            assert!(words.iter().copied().eq(0..length));
        }
    }
}
