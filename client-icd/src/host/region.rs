//! Host memory that a transfer reads or writes.
//!
//! OpenCL has the program keep such memory valid, and leave it alone, until the command completes. That promise is
//! made at the C boundary, and all that is safe here rests on it.

use std::any::Any;
use std::io::{self, Read};
use std::ops::Range;
use std::slice::from_raw_parts_mut;
use std::sync::Arc;

use bytes::Bytes;
use ferricl_ipc::file::HUGE_PAGE;

use super::copy;
use super::os::pages::Pages;
use crate::layout::{Layout, overlap};

/// Something that must live for as long as a region is in use.
pub type Owner = Arc<dyn Any + Send + Sync>;

/// The start of some host memory: the program's `void *`, or pages of our own.
#[derive(Clone)]
pub struct HostMemory {
    address: usize,
    _owner: Option<Owner>,
}

impl HostMemory {
    /// # Safety
    ///
    /// Every region made of this memory must be valid while a command uses it.
    pub unsafe fn borrowed(address: usize) -> Self {
        Self { address, _owner: None }
    }

    pub fn owned(pages: Pages) -> Self {
        Self::shared(Arc::new(pages))
    }

    pub fn shared(pages: Arc<Pages>) -> Self {
        Self { address: pages.address(), _owner: Some(pages) }
    }

    pub fn zeroed(size: usize) -> io::Result<Self> {
        if size >= HUGE_PAGE {
            return Pages::huge(size).map(Self::owned);
        }
        let mut bytes = vec![0_u8; size];
        Ok(Self { address: bytes.as_mut_ptr().expose_provenance(), _owner: Some(Arc::new(bytes)) })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn region(&self, layout: Layout) -> HostRegion {
        HostRegion { memory: self.clone(), layout, _user: None }
    }
}

#[derive(Clone)]
pub struct HostRegion {
    memory: HostMemory,
    layout: Layout,
    _user: Option<Owner>,
}

impl HostRegion {
    /// Keeps `user` alive with the region.
    pub fn keeping(self, user: Owner) -> Self {
        Self { _user: Some(user), ..self }
    }

    pub fn bytes(&self) -> usize {
        self.layout.bytes()
    }

    /// Its box, in a memory where its own starts at `start`.
    pub fn layout_from(&self, start: usize) -> Layout {
        self.layout.moved(start)
    }

    pub fn memory(&self) -> &HostMemory {
        &self.memory
    }

    pub fn addresses(&self) -> Range<usize> {
        let range = self.layout.range();
        self.memory.address.wrapping_add(range.start)..self.memory.address.wrapping_add(range.end)
    }

    /// The bytes `range` of a contiguous region.
    pub fn part(&self, range: Range<usize>) -> Self {
        assert!(self.layout.is_contiguous() && range.end <= self.bytes());
        Self { layout: Layout::of_range(range).moved(self.layout.range().start), ..self.clone() }
    }

    /// A contiguous copy that the program cannot change.
    pub fn snapshot(&self) -> Self {
        let copy = Arc::new(self.copy(0..self.bytes()));
        let memory = HostMemory { address: copy.as_ptr().expose_provenance(), _owner: Some(copy) };
        memory.region(Layout::of_range(0..self.bytes()))
    }

    /// Copies the bytes `packed`, counted row after row.
    pub fn copy(&self, packed: Range<usize>) -> Bytes {
        let mut copy = Vec::with_capacity(packed.len());
        self.append_to(packed, &mut copy);
        copy.into()
    }

    /// The same, to the end of `copy`.
    pub fn append_to(&self, packed: Range<usize>, copy: &mut Vec<u8>) {
        for run in self.layout.runs(packed) {
            // SAFETY: the run lies within the region.
            copy.extend_from_slice(unsafe { std::slice::from_raw_parts(self.pointer(run.start), run.len()) });
        }
    }

    /// As [`Self::copy`], but may refer to the memory itself: the result must be used before the command completes.
    pub fn lend(&self, packed: Range<usize>) -> Bytes {
        struct Lent(HostRegion);
        impl AsRef<[u8]> for Lent {
            fn as_ref(&self) -> &[u8] {
                // SAFETY: the region is contiguous.
                unsafe { std::slice::from_raw_parts(self.0.pointer(self.0.layout.range().start), self.0.bytes()) }
            }
        }
        if self.layout.is_contiguous() { Bytes::from_owner(Lent(self.part(packed))) } else { self.copy(packed) }
    }

    /// Stores `bytes` from the position `at`, counted row after row. What does not fit is left out.
    pub fn store(&self, at: usize, mut bytes: &[u8]) {
        drop(self.store_with(at..at + bytes.len(), |run| bytes.read_exact(run)));
    }

    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// Whether the two are the very same bytes, in the same order.
    pub fn is_same(&self, other: &Self) -> bool {
        self.addresses() == other.addresses() && self.layout.has_shape_of(&other.layout)
    }

    /// Both are contiguous, of one size, and do not overlap.
    pub fn copy_from(&self, source: &Self) {
        let (from, to) = (source.addresses(), self.addresses());
        assert!(source.is_contiguous() && self.is_contiguous() && from.len() == to.len() && !overlap(&from, &to));
        // SAFETY: that has just been checked, and the regions are valid.
        unsafe { copy::between(from.start, to.start, to.len()) };
    }

    /// Has `fill` store the bytes `packed`, one run at a time.
    pub fn store_with<E>(
        &self,
        packed: Range<usize>,
        mut fill: impl FnMut(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        // SAFETY: each run lies within the region.
        self.layout
            .runs(packed)
            .try_for_each(|run| fill(unsafe { from_raw_parts_mut(self.pointer(run.start), run.len()) }))
    }

    fn pointer(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.memory.address.wrapping_add(offset))
    }
}
