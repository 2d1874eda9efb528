//! Buffers, sub-buffers and images, held to the session's limit, and cleared of what the device last kept there.

use std::cell::Cell;
use std::rc::Rc;

use ferricl_core::daemon::Reservation;
use ferricl_core::{Failure, image, require};
use ferricl_proto::v1::{CreateBuffer, CreateImage, CreateSubBuffer, Device, DeviceKind};
use opencl_sys as cl;

use super::lane::{Duty, Lane};
use crate::driver::{Context, Mem};

/// On the host's own processor, a buffer this large is cheaper to map than to clear.
const MAPPED_BYTES: usize = 1 << 20;

/// Each is a whole object of the driver's, so its `offset` is zero.
pub type Memory = ferricl_core::memory::Memory<Storage>;

#[derive(Clone)]
pub struct Storage(Rc<Object>);

struct Object {
    handle: Mem,
    origin: Origin,
}

enum Origin {
    Own {
        _charge: Charge,
    },
    /// At this offset in another, which has bytes of its own.
    Within(Storage, usize),
}

impl ferricl_core::memory::Storage for Storage {
    fn address(&self) -> usize {
        0
    }
}

impl Storage {
    fn new(handle: Mem, origin: Origin) -> Self {
        Self(Rc::new(Object { handle, origin }))
    }

    pub fn handle(&self) -> &Mem {
        &self.0.handle
    }

    pub fn shares_bytes_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.root().0.0, &other.root().0.0)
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
    _reservation: Reservation,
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
    /// Clears new objects. Every other lane waits for it.
    setup: Rc<Lane>,
}

impl Allocator {
    pub fn new(context: Context, limit: u64, setup: Rc<Lane>) -> Self {
        Self { context, limit, used: Rc::default(), setup }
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
            let event = self.setup.queue.fill(buffer.handle(), pattern, 0, size, true)?;
            self.setup.push_work(event, Duty::hold(buffer.clone()));
            Ok(buffer)
        })
    }

    /// For bytes that are written before any is read.
    pub fn uncleared(&self, size: usize) -> Result<Storage, Failure> {
        let origin = self.charge(size)?;
        Ok(Storage::new(self.context.buffer(cl::CL_MEM_READ_WRITE, size)?, origin))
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
            let pages = Storage::new(self.context.image(flags, &image, None)?, origin);
            let event = self.setup.queue.clear_image(pages.handle(), image.size, true)?;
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
        let _reservation = Reservation::new(bytes)?;
        self.used.set(self.used.get() + bytes);
        Ok(Origin::Own { _charge: Charge { bytes, used: Rc::clone(&self.used), _reservation } })
    }
}

pub fn sub_buffer(parent: &Memory, create: &CreateSubBuffer) -> Result<Memory, Failure> {
    let (checked, (root, start)) = (parent.sub_buffer(create)?, parent.pages.root());
    let offset = start + checked.offset;
    let pages = Storage::new(root.handle().sub_buffer(offset, checked.size)?, Origin::Within(root.clone(), offset));
    Ok(Memory { pages, offset: 0, ..checked })
}
