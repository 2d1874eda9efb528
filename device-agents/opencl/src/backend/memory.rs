//! Buffers, sub-buffers and images, each an object of the driver's.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ferricl_core::{Failure, Mmap, Reservation, Storage, page_size, require};
use ferricl_ipc::file::Layout;
use opencl_sys as cl;

use crate::driver::{Context, Mem};

/// The most of its client's files that a session pins. The driver copies to and from the rest more slowly.
const MOST_PINNED_BYTES: usize = 4_usize.saturating_mul(1 << 30);

#[derive(Clone)]
pub struct Buffer(Rc<Object>);

struct Object {
    handle: Mem,
    origin: Origin,
    mirror: OnceCell<Mirror>,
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
    fn has_file(&self) -> bool {
        self.in_file().is_some()
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Buffer {
    pub fn new(handle: Mem, reservation: Reservation) -> Self {
        Self(Rc::new(Object { handle, origin: Origin::Own(reservation), mirror: OnceCell::new() }))
    }

    /// An object of the driver's that starts at `offset` in this one's bytes.
    pub fn view(&self, handle: Mem, offset: usize) -> Self {
        let (root, start, _) = self.root();
        Self(Rc::new(Object { handle, origin: Origin::Within(root.clone(), start + offset), mirror: OnceCell::new() }))
    }

    pub fn sub_buffer(&self, bytes: Range<usize>) -> Result<Self, Failure> {
        let (root, start, _) = self.root();
        Ok(self.view(root.handle().sub_buffer(start + bytes.start, bytes.len())?, bytes.start))
    }

    pub fn handle(&self) -> &Mem {
        &self.0.handle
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
