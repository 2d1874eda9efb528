//! Memory with guard pages, for a thread's stacks and its local and private memory.

use std::io;

use ferricl_core::{Mmap, page_size};
use rustix::mm::{MapFlags, MprotectFlags};

/// Memory between two inaccessible stretches, so that running off either end faults.
pub struct Guarded {
    mapping: Mmap,
    size: usize,
}

impl Guarded {
    /// A multiple of every page size.
    const GUARD_BYTES: usize = 1 << 20;

    /// At least `size` bytes.
    pub fn new(size: usize) -> io::Result<Self> {
        let size = size.checked_next_multiple_of(page_size()).ok_or(io::ErrorKind::OutOfMemory)?;
        let end = size.saturating_add(Self::GUARD_BYTES);
        let mut mapping = Mmap::anonymous(end.saturating_add(Self::GUARD_BYTES), MapFlags::NORESERVE)?;
        mapping.protect(0..Self::GUARD_BYTES, MprotectFlags::empty())?;
        mapping.protect(end..end + Self::GUARD_BYTES, MprotectFlags::empty())?;
        Ok(Self { mapping, size })
    }

    pub fn start(&self) -> *mut u8 {
        self.mapping.start().wrapping_add(Self::GUARD_BYTES)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether an address is in the memory or its guards.
    pub fn surrounds(&self, address: usize) -> bool {
        self.mapping.addresses().contains(&address)
    }
}
