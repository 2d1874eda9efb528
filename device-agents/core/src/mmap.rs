//! Whole pages of address space that are unmapped when dropped.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::{io, ptr};

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::size::page_size;

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// It only owns the pages. Whoever reads or writes them must keep it alive, and answers for any data race.
pub struct Mmap(Range<usize>);

impl Mmap {
    /// At least `size` zeros. A page takes no memory until it is touched.
    pub fn anonymous(size: usize, flags: MapFlags) -> io::Result<Self> {
        Self::at(0, size, flags)
    }

    /// The same, at `address` unless that is zero. It fails if something is already mapped there.
    pub(crate) fn at(address: usize, size: usize, mut flags: MapFlags) -> io::Result<Self> {
        let size = size.max(1).checked_next_multiple_of(page_size()).ok_or(io::ErrorKind::OutOfMemory)?;
        flags.set(MapFlags::FIXED_NOREPLACE, address != 0);
        let flags = flags.difference(MapFlags::FIXED) | MapFlags::PRIVATE;
        // SAFETY: a new mapping, which replaces no other.
        let start = unsafe { mm::mmap_anonymous(ptr::without_provenance_mut(address), size, ACCESS, flags) }?;
        Ok(Self(start.expose_provenance()..start.addr() + size))
    }

    /// The start of a file that another process maps too. An access past the file's end faults.
    pub fn shared(file: BorrowedFd<'_>, size: usize) -> io::Result<Self> {
        Self::shared_from(file, 0, size)
    }

    /// The same, from an offset that is at a page boundary.
    pub fn shared_from(file: BorrowedFd<'_>, offset: u64, size: usize) -> io::Result<Self> {
        // SAFETY: a new mapping, which replaces no other.
        let start = unsafe { mm::mmap(ptr::null_mut(), size, ACCESS, MapFlags::SHARED, file, offset) }?;
        Ok(Self(start.expose_provenance()..start.addr() + size))
    }

    pub fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0.start)
    }

    pub fn addresses(&self) -> Range<usize> {
        self.0.clone()
    }

    /// `offsets` are at page boundaries.
    pub fn protect(&mut self, offsets: Range<usize>, access: MprotectFlags) -> io::Result<()> {
        assert!(offsets.start <= offsets.end && offsets.end <= self.0.len());
        // SAFETY: the pages are this mapping's, and no reference into it is alive.
        Ok(unsafe { mm::mprotect(self.start().add(offsets.start).cast(), offsets.len(), access) }?)
    }
}

impl Drop for Mmap {
    fn drop(&mut self) {
        // SAFETY: the pages are this mapping's.
        let _ = unsafe { mm::munmap(self.start().cast(), self.0.len()) };
    }
}
