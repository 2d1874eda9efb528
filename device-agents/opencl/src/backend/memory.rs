//! Buffers, sub-buffers and images, each an object of the driver's.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ferricl_core::host::Changes;
use ferricl_core::{Failure, Mmap, Region, Reservation, Storage, page_size, require};
use ferricl_ipc::file::Layout;
use opencl_sys as cl;

use super::svm::Listed;
use crate::driver::{Block, Context, Mem, SvmAllocation};

/// The most of its client's files that a session pins. The driver copies to and from the rest more slowly.
const MOST_PINNED_BYTES: usize = 4_usize.saturating_mul(1 << 30);

#[derive(Clone)]
pub struct Buffer(Rc<Object>);

struct Object {
    /// A part of shared virtual memory has the handle of the whole, since it may start where no sub-buffer can.
    handle: Rc<Mem>,
    /// Where it starts in that object of the driver's.
    lead: usize,
    /// It is dropped after the handle.
    shared: Option<Rc<Shared>>,
    origin: Origin,
    mirror: OnceCell<Mirror>,
}

/// What the parts of a buffer of shared virtual memory have in common.
pub struct Shared {
    pub svm: Listed,
    /// What the client's copy holds, if it keeps one. Offsets are from the buffer's start.
    pub changes: Option<RefCell<Changes>>,
    pub _padding: Reservation,
}

enum Origin {
    Own(Reservation),
    /// At this offset in an object that has bytes of its own.
    Within(Buffer, usize),
}

/// The file in which the client maps a buffer.
struct Mirror {
    /// The driver's object that pins the file, and the session's count of pinned bytes.
    pinned: Option<(Mem, Rc<Cell<usize>>)>,
    pages: Arc<Mmap>,
    /// How many bytes come before the buffer's.
    lead: usize,
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.pinned.iter().for_each(|(_, total)| total.update(|total| total - self.pages.addresses().len()));
    }
}

/// Recognises a buffer without keeping it alive.
pub struct Identity(Weak<Object>);

impl Storage for Buffer {
    fn address(&self) -> usize {
        self.pointer().map_or(0, |(allocation, offset)| allocation.address() + offset)
    }

    fn has_file(&self) -> bool {
        self.in_file().is_some()
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

/// Where a region is in its object of the driver's.
pub fn block_of(region: &Region<Buffer>) -> Block {
    Block::of(region, region.storage.0.lead)
}

impl Buffer {
    pub fn new(handle: impl Into<Rc<Mem>>, reservation: Reservation) -> Self {
        Self::of(handle.into(), 0, None, Origin::Own(reservation))
    }

    /// `handle` is all of the allocation, in which the buffer starts at `lead`.
    pub fn shared(handle: Mem, lead: usize, shared: Shared, reservation: Reservation) -> Self {
        Self::of(Rc::new(handle), lead, Some(Rc::new(shared)), Origin::Own(reservation))
    }

    fn of(handle: Rc<Mem>, lead: usize, shared: Option<Rc<Shared>>, origin: Origin) -> Self {
        Self(Rc::new(Object { handle, lead, shared, origin, mirror: OnceCell::new() }))
    }

    /// An object of the driver's that starts at `offset` in this one's bytes.
    pub fn view(&self, handle: Mem, offset: usize) -> Self {
        let (root, start, _) = self.root();
        Self::of(Rc::new(handle), 0, None, Origin::Within(root.clone(), start + offset))
    }

    pub fn sub_buffer(&self, bytes: Range<usize>) -> Result<Self, Failure> {
        let Some(shared) = &self.0.shared else { return self.drivers_sub_buffer(bytes) };
        let (root, start, _) = self.root();
        let origin = Origin::Within(root.clone(), start + bytes.start);
        Ok(Self::of(Rc::clone(&self.0.handle), self.0.lead + bytes.start, Some(Rc::clone(shared)), origin))
    }

    /// Its first bytes, as an object of the driver's that starts where they do.
    pub fn without_lead(&self, size: usize) -> Result<Self, Failure> {
        if self.0.lead == 0 { Ok(self.clone()) } else { self.drivers_sub_buffer(0..size) }
    }

    fn drivers_sub_buffer(&self, bytes: Range<usize>) -> Result<Self, Failure> {
        let (root, start, _) = self.root();
        Ok(self.view(root.handle().sub_buffer(root.0.lead + start + bytes.start, bytes.len())?, bytes.start))
    }

    /// Use [`block_of`] to find its bytes there.
    pub fn handle(&self) -> &Mem {
        &self.0.handle
    }

    /// If it is shared virtual memory, its allocation and its offset in that.
    pub fn pointer(&self) -> Option<(&SvmAllocation, usize)> {
        self.0.shared.as_ref().map(|shared| (&*shared.svm.allocation, self.0.lead))
    }

    /// If its client keeps a copy, what that holds, and its own offset in that.
    pub fn changes(&self) -> Option<(&RefCell<Changes>, usize)> {
        Some((self.0.shared.as_ref()?.changes.as_ref()?, self.root().1))
    }

    pub fn reservation(&self) -> &Reservation {
        self.root().2
    }

    pub fn shares_bytes_with(&self, other: &Self) -> bool {
        self.root().0 == other.root().0
    }

    pub fn identity(&self) -> Identity {
        Identity(Rc::downgrade(&self.0))
    }

    pub fn has(&self, identity: &Identity) -> bool {
        Rc::as_ptr(&self.0) == identity.0.as_ptr()
    }

    /// Where it starts in the client's file, which is mapped for as long as this is held.
    pub fn in_file(&self) -> Option<*mut u8> {
        let (root, offset, _) = self.root();
        root.0.mirror.get().map(|mirror| mirror.pages.start().wrapping_add(mirror.lead + offset))
    }

    /// Maps the client's file for this buffer of `size` bytes. With `pinning`, it has the driver pin the file too.
    pub fn mirror(
        &self,
        size: usize,
        file: &OwnedFd,
        pinning: Option<(Context, &Rc<Cell<usize>>)>,
    ) -> Result<(), Failure> {
        require!(matches!(self.0.origin, Origin::Own(_)), cl::CL_INVALID_MEM_OBJECT, "it is not a whole buffer");
        // Its offsets in the driver's object would lead past the file's end.
        require!(self.0.shared.is_none(), cl::CL_INVALID_MEM_OBJECT, "it is shared virtual memory");
        let Layout { length, lead } = Layout::of(size, page_size());
        let pages = Arc::new(Mmap::shared(file.as_fd(), length).map_err(|cause| cannot_map(length, &cause))?);
        let pinned =
            pinning.filter(|(_, total)| length <= MOST_PINNED_BYTES - total.get()).and_then(|(context, total)| {
                let handle = context.buffer_in(Arc::clone(&pages), length).ok()?;
                total.update(|total| total + length);
                Some((handle, Rc::clone(total)))
            });
        drop(self.0.mirror.set(Mirror { pinned, pages, lead }));
        Ok(())
    }

    /// The object that owns the bytes, this one's offset in it, and its reservation.
    fn root(&self) -> (&Self, usize, &Reservation) {
        match &self.0.origin {
            Origin::Own(reservation) => (self, 0, reservation),
            Origin::Within(root, offset) => (root, *offset, root.reservation()),
        }
    }
}

pub fn cannot_map(size: usize, cause: &std::io::Error) -> Failure {
    Failure::new(cl::CL_MEM_OBJECT_ALLOCATION_FAILURE, format!("the server cannot map {size} bytes: {cause}"))
}
