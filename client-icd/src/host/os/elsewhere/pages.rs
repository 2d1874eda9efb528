//! Host memory of the library's own. None of it can be shared, or put at a given address.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::{SharedFile, page_size, unsupported};

/// Zeros. Their block is not aligned, because the C library would then clear it by hand.
pub struct Pages {
    block: usize,
    layout: Layout,
}

impl Pages {
    pub fn new(size: usize) -> io::Result<Self> {
        let layout = Layout::array::<u8>(size.saturating_add(page_size())).map_err(io::Error::other)?;
        // SAFETY: the layout is not empty.
        match unsafe { alloc_zeroed(layout) }.expose_provenance() {
            0 => Err(io::ErrorKind::OutOfMemory.into()),
            block => Ok(Self { block, layout }),
        }
    }

    pub fn huge(size: usize) -> io::Result<Self> {
        Self::new(size)
    }

    pub fn address(&self) -> usize {
        self.block.next_multiple_of(page_size())
    }

    pub fn at(_address: usize, _size: usize) -> io::Result<Self> {
        unsupported()
    }

    pub fn open(&mut self) -> io::Result<()> {
        unsupported()
    }

    pub fn open_huge(&mut self) -> io::Result<()> {
        unsupported()
    }

    pub fn open_in_file(&mut self, _size: usize) -> io::Result<SharedFile> {
        unsupported()
    }

    pub fn in_file(_size: usize) -> io::Result<(Self, SharedFile)> {
        unsupported()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the block was allocated with this layout, and every region within it keeps it alive.
        unsafe { dealloc(std::ptr::with_exposed_provenance_mut(self.block), self.layout) };
    }
}

pub enum Overlay {}

impl Overlay {
    pub fn new(_pages: Arc<Pages>, _offset: usize, _bytes: &[u8]) -> io::Result<Self> {
        unsupported()
    }

    pub fn addresses(&self) -> Range<usize> {
        match *self {}
    }

    pub fn freeze(&self) -> &[u8] {
        match *self {}
    }
}
