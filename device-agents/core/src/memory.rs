//! Buffers, sub-buffers and images: each is a span of some allocation.

use std::cell::RefCell;
use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use ferricl_proto::v1::{CreateBuffer, CreateImage, CreateSubBuffer, Device};
use opencl_sys::{CL_INVALID_BUFFER_SIZE, CL_INVALID_MEM_OBJECT, CL_INVALID_VALUE, CL_MISALIGNED_SUB_BUFFER_OFFSET};

use crate::agent::Image;
use crate::failure::{Failure, Fatal, require};
use crate::image;
use crate::objects::Objects;
use crate::pages::{ALIGNMENT, Allocator, Pages};

/// The alignment of an address that a client chooses: the largest page size.
const PLACEMENT: u64 = 64 << 10;

/// An allocation, shared by the objects that lie in it.
pub trait Storage: Clone {
    /// Where it starts, or zero if the worker cannot address it.
    fn address(&self) -> usize;
}

impl Storage for Rc<RefCell<Pages>> {
    fn address(&self) -> usize {
        self.borrow().address()
    }
}

#[derive(Clone)]
pub struct Memory<S = Rc<RefCell<Pages>>> {
    pub pages: S,
    /// `offset + size` is within `pages`.
    pub offset: usize,
    pub size: usize,
    pub image: Option<Image>,
}

impl<S: Storage> Memory<S> {
    /// `allocate` is given the size, once the request is known to be valid.
    pub fn buffer_in(
        create: CreateBuffer,
        device: &Device,
        allocate: impl FnOnce(usize) -> Result<S, Failure>,
    ) -> Result<Self, Failure> {
        let CreateBuffer { size, address, .. } = create;
        let most = device.max_allocation_bytes;
        require!((1..=most).contains(&size), CL_INVALID_BUFFER_SIZE, "a buffer has from 1 to {most} bytes, not {size}");
        let shared = device.shared_addresses.unwrap_or_default();
        let end = address.checked_sub(shared.start).map(|offset| offset.saturating_add(size));
        require!(
            address == 0 || (address.is_multiple_of(PLACEMENT) && end.is_some_and(|end| end <= shared.size)),
            CL_INVALID_VALUE,
            "{size} bytes at {address:#x} are misaligned, or outside the device's shared addresses"
        );
        let size = saturate(size);
        Ok(Self { pages: allocate(size)?, offset: 0, size, image: None })
    }

    pub fn sub_buffer(&self, create: &CreateSubBuffer) -> Result<Self, Failure> {
        let (offset, size) = (saturate(create.offset), saturate(create.size));
        require!(self.image.is_none(), CL_INVALID_MEM_OBJECT, "an image has no sub-buffers");
        require!(size > 0, CL_INVALID_BUFFER_SIZE, "a sub-buffer cannot be empty");
        require!(
            offset.saturating_add(size) <= self.size,
            CL_INVALID_VALUE,
            "a sub-buffer of {size} bytes at offset {offset} is outside a buffer of {} bytes",
            self.size
        );
        require!(
            offset.is_multiple_of(ALIGNMENT),
            CL_MISALIGNED_SUB_BUFFER_OFFSET,
            "a sub-buffer's offset, {offset}, is not a multiple of {ALIGNMENT}"
        );
        Ok(Self { offset: self.offset + offset, size, ..self.clone() })
    }

    pub fn address(&self) -> usize {
        self.pages.address() + self.offset
    }
}

impl Memory {
    pub(crate) fn buffer(create: CreateBuffer, device: &Device, allocator: &Rc<Allocator>) -> Result<Self, Failure> {
        let address = (create.address != 0).then(|| saturate(create.address));
        let allocate = |size| {
            let mut pages = allocator.allocate(size, address, create.on_chip)?;
            if create.track_changes {
                pages.track_changes();
            }
            Ok(Rc::new(RefCell::new(pages)))
        };
        Self::buffer_in(create, device, allocate)
    }

    pub(crate) fn image(
        create: &CreateImage,
        parent: Option<&Self>,
        device: &Device,
        allocator: &Rc<Allocator>,
    ) -> Result<Self, Failure> {
        let (mut image, bytes) = image::lay_out(create, parent.map(|parent| parent.size), device)?;
        let storage = match parent {
            Some(parent) => parent.clone(),
            None => Self::buffer(CreateBuffer { size: bytes as u64, ..CreateBuffer::default() }, device, allocator)?,
        };
        image.address = storage.address();
        Ok(Self { image: Some(image), ..storage })
    }
}

impl<S> Objects<Memory<S>> {
    /// Handles `ShareMemory`, by having `give` give the buffer its file.
    pub fn share<E: Display>(
        &self,
        id: u64,
        file: Option<OwnedFd>,
        give: impl FnOnce(&Memory<S>, &OwnedFd) -> Result<(), E>,
    ) -> Result<(), Fatal> {
        let file = file.ok_or_else(|| Fatal::Malformed("no file came with `ShareMemory`".into()))?;
        // If the buffer was never made, whatever uses it will say why.
        let Ok(buffer) = self.get(id) else { return Ok(()) };
        give(buffer, &file).map_err(|cause| Fatal::Malformed(format!("buffer {id} cannot be shared: {cause}")))
    }
}

/// A client's number as a size. With saturating arithmetic after it, any overflow gives
/// `usize::MAX`, which is outside every object.
pub fn saturate(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}
