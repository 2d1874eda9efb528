//! Anonymous memory, in whole pages.

use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};

use ferricl_core::page_size;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

pub struct Mapping {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: it only owns the pages. Whoever reads or writes them answers for that.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Zeros, which may be read and written. A page costs nothing until it is touched.
    pub fn new(size: usize) -> io::Result<Self> {
        let size = size.max(1).checked_next_multiple_of(page_size()).ok_or(io::ErrorKind::OutOfMemory)?;
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks an address that nothing else uses.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), size, access, flags) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, size })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start().addr()..self.start().addr() + self.size
    }

    /// `offsets` are at page boundaries.
    pub fn protect(&mut self, offsets: Range<usize>, access: MprotectFlags) -> io::Result<()> {
        assert!(offsets.start <= offsets.end && offsets.end <= self.size);
        // SAFETY: the pages are this mapping's, and no reference into it is alive.
        Ok(unsafe { mm::mprotect(self.start().add(offsets.start).cast(), offsets.len(), access) }?)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are this mapping's.
        let _ = unsafe { mm::munmap(self.start().cast(), self.size) };
    }
}

/// Memory between two inaccessible stretches, so that running off either end faults.
pub struct Guarded {
    mapping: Mapping,
    size: usize,
}

impl Guarded {
    /// A multiple of every page size.
    const GUARD_BYTES: usize = 1 << 20;

    /// At least `size` bytes.
    pub fn new(size: usize) -> io::Result<Self> {
        let size = size.checked_next_multiple_of(page_size()).ok_or(io::ErrorKind::OutOfMemory)?;
        let end = size.saturating_add(Self::GUARD_BYTES);
        let mut mapping = Mapping::new(end.saturating_add(Self::GUARD_BYTES))?;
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
