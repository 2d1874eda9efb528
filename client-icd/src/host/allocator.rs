//! The library's allocator: the program's `malloc`, with a few large blocks kept for reuse.
//!
//! A bulk transfer frees and allocates a block for every message. `malloc` would hand each back to the kernel and
//! fault it in again, and its settings are the program's, not ours to change.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// The sizes that are kept: this one, and each double of it.
const SMALLEST: usize = 512 << 10;
const SIZES: usize = 3;

/// The most bytes that are kept in blocks of each size: a stream's window, and a little more.
const BUDGET: usize = 12 << 20;
const DEPTH: usize = BUDGET / SMALLEST;

/// What `malloc` gives anyway.
const ALIGNMENT: usize = 2 * size_of::<usize>();

#[global_allocator]
static ALLOCATOR: CachingAllocator = CachingAllocator::new();

/// It takes no lock, so a forked child can use it.
struct CachingAllocator([[AtomicPtr<u8>; DEPTH]; SIZES]);

impl CachingAllocator {
    const fn new() -> Self {
        Self([const { [const { AtomicPtr::new(null_mut()) }; DEPTH] }; SIZES])
    }

    /// The block that serves `layout`, and the slots where such blocks are kept.
    fn class(&self, layout: Layout) -> Option<(Layout, &[AtomicPtr<u8>])> {
        if layout.size() <= SMALLEST / 2 || layout.align() > ALIGNMENT {
            return None;
        }
        let size = layout.size().next_power_of_two();
        let slots = self.0.get((size / SMALLEST).ilog2() as usize)?;
        Some((Layout::from_size_align(size, ALIGNMENT).ok()?, &slots[..BUDGET / size]))
    }
}

// SAFETY: every block comes from `System`, with a layout that depends only on the one asked for, and goes back with the
// same. A kept block belongs to the one thread that swaps it out.
unsafe impl GlobalAlloc for CachingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let class = self.class(layout);
        let slots = class.iter().flat_map(|(_, slots)| *slots);
        let kept = slots.map(|slot| slot.swap(null_mut(), Ordering::Acquire)).find(|block| !block.is_null());
        // SAFETY: neither layout is empty.
        kept.unwrap_or_else(|| unsafe { System.alloc(class.map_or(layout, |(block, _)| block)) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (layout, slots) = self.class(layout).unwrap_or((layout, &[]));
        let keep =
            |slot: &AtomicPtr<u8>| slot.compare_exchange(null_mut(), block, Ordering::Release, Ordering::Relaxed);
        if !slots.iter().any(|slot| keep(slot).is_ok()) {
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

    #[test]
    fn a_freed_block_serves_the_next_of_its_size() {
        let (allocator, [first, second]) =
            (CachingAllocator::new(), [600 << 10, 1 << 20].map(|size| Layout::array::<u8>(size).unwrap()));
        // SAFETY: each block is freed once, with its own layout.
        unsafe {
            let block = allocator.alloc(first);
            allocator.dealloc(block, first);
            assert_eq!(allocator.0[1][0].load(Ordering::Relaxed), block);
            assert_eq!(allocator.alloc(second), block);
            assert_ne!(allocator.alloc(second), block);
        }
    }

    #[test]
    fn contents_survive_growing_and_shrinking_through_every_size() {
        let mut words = Vec::new();
        (0..3 << 20).for_each(|word: u32| words.push(word));
        for length in [3 << 20, 1 << 19, 100_000, 99_000, 10] {
            words.truncate(length as usize);
            words.shrink_to_fit();
            assert!(words.iter().copied().eq(0..length));
        }
    }
}
