//! Buffers, sub-buffers and images: each is a span of some allocation.

use std::cell::RefCell;
use std::rc::Rc;

use ferricl_proto::v1::{CreateBuffer, CreateImage, CreateSubBuffer, Device};
use opencl_sys::{
    CL_INVALID_BUFFER_SIZE, CL_INVALID_IMAGE_SIZE, CL_INVALID_MEM_OBJECT, CL_INVALID_VALUE,
    CL_MISALIGNED_SUB_BUFFER_OFFSET,
};

use crate::agent::Image;
use crate::failure::{Failure, require};
use crate::image;
use crate::pages::{ALIGNMENT, Allocator, Pages};

/// The alignment of an address that a client chooses: the largest page size.
const PLACEMENT: u64 = 64 << 10;

#[derive(Clone)]
pub struct Memory {
    pub pages: Rc<RefCell<Pages>>,
    /// `offset + size` is within `pages`.
    pub offset: usize,
    pub size: usize,
    pub image: Option<Image>,
}

impl Memory {
    pub fn buffer(create: CreateBuffer, device: &Device, allocator: &Rc<Allocator>) -> Result<Self, Failure> {
        let CreateBuffer { size, address, on_chip, .. } = create;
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
        let pages = allocator.allocate(size, (address != 0).then(|| saturate(address)), on_chip)?;
        Ok(Self { pages: Rc::new(RefCell::new(pages)), offset: 0, size, image: None })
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

    pub fn image(
        create: &CreateImage,
        parent: Option<&Self>,
        device: &Device,
        allocator: &Rc<Allocator>,
    ) -> Result<Self, Failure> {
        let (mut image, bytes) = image::lay_out(create, device)?;
        let most = parent.map_or(saturate(device.max_allocation_bytes), |parent| parent.size);
        require!(
            bytes <= most,
            CL_INVALID_IMAGE_SIZE,
            "an image of {:?} pixels needs {bytes} bytes, and can have {most}",
            image.size
        );
        let storage = match parent {
            Some(parent) => parent.clone(),
            None => Self::buffer(CreateBuffer { size: bytes as u64, ..CreateBuffer::default() }, device, allocator)?,
        };
        image.address = storage.address();
        Ok(Self { image: Some(image), ..storage })
    }

    pub fn address(&self) -> usize {
        self.pages.borrow().address() + self.offset
    }
}

/// A client's number as a size. With saturating arithmetic after it, any overflow gives
/// `usize::MAX`, which is outside every object.
pub fn saturate(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}
