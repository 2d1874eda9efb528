//! Buffers, sub-buffers and images, held to the session's limit, and cleared of what the device last kept there.

use std::cell::{Cell, OnceCell};
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ferricl_core::daemon::{self, Reservation};
use ferricl_core::{Failure, image, page_size, require};
use ferricl_ipc::file::Layout;
use ferricl_proto::v1::{CreateBuffer, CreateImage, CreateSubBuffer, Device, DeviceKind};
use opencl_sys as cl;

use super::lane::{Duty, Lane};
use crate::driver::{Context, HostPages, Mem};

/// On the host's own processor, a buffer this large is cheaper to map than to clear.
const MAPPED_BYTES: usize = 1 << 20;

/// The most of its client's files that a session pins. The driver copies to and from the rest more slowly.
const MOST_PINNED_BYTES: u64 = 4 << 30;

/// Each is a whole object of the driver's, so its `offset` is zero.
pub type Memory = ferricl_core::memory::Memory<Storage>;

#[derive(Clone)]
pub struct Storage(Rc<Object>);

struct Object {
    handle: Mem,
    origin: Origin,
    mirror: OnceCell<Mirror>,
}

/// Where the client maps a buffer.
struct Mirror {
    _pinned: Option<(Mem, Charge)>,
    pages: Arc<HostPages>,
    /// How many bytes come before the buffer's.
    lead: usize,
}

/// Tells one storage from every other, and does not keep it.
pub struct Identity(Weak<Object>);

enum Origin {
    Own {
        _charge: Charge,
        _reservation: Reservation,
    },
    /// At this offset in another, which has bytes of its own.
    Within(Storage, usize),
}

impl ferricl_core::memory::Storage for Storage {
    fn address(&self) -> usize {
        0
    }
}

impl PartialEq for Storage {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Storage {
    fn new(handle: Mem, origin: Origin) -> Self {
        Self(Rc::new(Object { handle, origin, mirror: OnceCell::new() }))
    }

    pub fn handle(&self) -> &Mem {
        &self.0.handle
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
        let (root, offset) = self.root();
        root.0.mirror.get().map(|mirror| mirror.pages.start().wrapping_add(mirror.lead + offset))
    }

    fn root(&self) -> (&Self, usize) {
        match &self.0.origin {
            Origin::Own { .. } => (self, 0),
            Origin::Within(root, offset) => (root, *offset),
        }
    }
}

struct Charge {
    bytes: u64,
    used: Rc<Cell<u64>>,
}

impl Charge {
    fn new(bytes: u64, used: &Rc<Cell<u64>>) -> Self {
        used.set(used.get() + bytes);
        Self { bytes, used: Rc::clone(used) }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.set(self.used.get() - self.bytes);
    }
}

pub struct Allocator {
    context: Context,
    limit: u64,
    used: Rc<Cell<u64>>,
    pinned: Rc<Cell<u64>>,
    /// Clears new objects. Every other lane waits for it.
    setup: Rc<Lane>,
}

impl Allocator {
    pub fn new(context: Context, limit: u64, setup: Rc<Lane>) -> Self {
        Self { context, limit, used: Rc::default(), pinned: Rc::default(), setup }
    }

    pub fn used(&self) -> u64 {
        self.used.get()
    }

    pub fn buffer(&self, create: CreateBuffer, device: &Device) -> Result<Memory, Failure> {
        Memory::buffer_in(create, device, |size| {
            if device.kind() == DeviceKind::Cpu && size >= MAPPED_BYTES {
                let origin = self.charge(size)?;
                return Ok(Storage::new(self.context.buffer_in_fresh_pages(size)?, origin));
            }
            let buffer = self.uncleared(size)?;
            // A wider pattern fills faster. This also makes a lazy driver allocate, or fail, now.
            let pattern = &[0; 16][..1 << size.trailing_zeros().min(4)];
            let event = with_room(|| self.setup.queue.fill(buffer.handle(), pattern, 0, size, true))?;
            self.setup.push_work(event, Duty::hold(buffer.clone()));
            Ok(buffer)
        })
    }

    /// For bytes that are written before any is read.
    pub fn uncleared(&self, size: usize) -> Result<Storage, Failure> {
        let origin = self.charge(size)?;
        Ok(Storage::new(with_room(|| self.context.buffer(cl::CL_MEM_READ_WRITE, size))?, origin))
    }

    pub fn image(&self, create: &CreateImage, parent: Option<&Memory>, device: &Device) -> Result<Memory, Failure> {
        let (image, size) = image::lay_out(create, parent.map(|parent| parent.size), device)?;
        let flags = match device.image_formats.iter().find(|entry| entry.format == Some(image.format)) {
            Some(entry) if !entry.write => cl::CL_MEM_READ_ONLY,
            Some(entry) if !entry.read => cl::CL_MEM_WRITE_ONLY,
            _ => cl::CL_MEM_READ_WRITE,
        };
        let Some(parent) = parent else {
            let origin = self.charge(size)?;
            let pages = Storage::new(with_room(|| self.context.image(flags, &image, None))?, origin);
            let event = with_room(|| self.setup.queue.clear_image(pages.handle(), image.size, true))?;
            self.setup.push_work(event, Duty::hold(pages.clone()));
            return Ok(Memory { pages, offset: 0, size, image: Some(image) });
        };
        let (root, offset) = parent.pages.root();
        let handle = self.context.image(flags, &image, Some(parent.pages.handle()))?;
        let pages = Storage::new(handle, Origin::Within(root.clone(), offset));
        Ok(Memory { pages, offset: 0, size, image: Some(image) })
    }

    fn charge(&self, size: usize) -> Result<Origin, Failure> {
        let (bytes, free) = (size as u64, self.limit - self.used.get());
        require!(
            bytes <= free,
            cl::CL_MEM_OBJECT_ALLOCATION_FAILURE,
            "{size} bytes do not fit: the device has {free} of its {} bytes free",
            self.limit
        );
        Ok(Origin::Own { _reservation: Reservation::new(bytes)?, _charge: Charge::new(bytes, &self.used) })
    }

    /// Gives a buffer its client's file.
    pub fn mirror(&self, buffer: &Memory, file: &OwnedFd, device: &Device) -> Result<(), Failure> {
        let object = &buffer.pages.0;
        require!(
            matches!(object.origin, Origin::Own { .. }) && buffer.image.is_none() && object.mirror.get().is_none(),
            cl::CL_INVALID_MEM_OBJECT,
            "it is not a whole buffer, or has a file already"
        );
        let Layout { length, lead } = Layout::of(buffer.size, page_size());
        let pages = Arc::new(HostPages::of_file(file, length)?);
        let pins = device.is_discrete() && self.pinned.get() + length as u64 <= MOST_PINNED_BYTES;
        let pinned = pins.then(|| self.context.buffer_in(Arc::clone(&pages)).ok()).flatten();
        let _pinned = pinned.map(|pinned| (pinned, Charge::new(length as u64, &self.pinned)));
        object.mirror.get_or_init(|| Mirror { _pinned, pages, lead });
        Ok(())
    }
}

/// Makes a call for which the driver may allocate, and again each time that a disconnected session gives way.
fn with_room<T>(call: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
    loop {
        match call() {
            Err(Failure { status: cl::CL_MEM_OBJECT_ALLOCATION_FAILURE, .. }) if daemon::make_room() => {}
            outcome => return outcome,
        }
    }
}

pub fn sub_buffer(parent: &Memory, create: &CreateSubBuffer) -> Result<Memory, Failure> {
    let (checked, (root, start)) = (parent.sub_buffer(create)?, parent.pages.root());
    let offset = start + checked.offset;
    let pages = Storage::new(root.handle().sub_buffer(offset, checked.size)?, Origin::Within(root.clone(), offset));
    Ok(Memory { pages, offset: 0, ..checked })
}
