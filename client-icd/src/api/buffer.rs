//! Creating buffers and sub-buffers.

use std::sync::Arc;

use ferricl_ipc::file::BUFFER_ALIGNMENT;
use ferricl_proto::ti;
use opencl_sys as cl;

use super::memory;
use crate::error::Result;
use crate::ffi::pointer::{HostPointer, In};
use crate::layout::Layout;
use crate::object::handle::Handle;
use crate::object::{Attributes, Backing, Context, Memory, MemoryRegion, svm};

pub fn create(context: Handle<Context>, flags: u64, size: usize, host: HostPointer) -> Result<Arc<Memory>> {
    create_with_properties(context, In::NULL, flags, size, host)
}

pub fn create_with_properties(
    context: Handle<Context>,
    properties: In<u64>,
    flags: u64,
    size: usize,
    host: HostPointer,
) -> Result<Arc<Memory>> {
    let context = context.get()?;
    let properties = memory::check_properties(properties)?;
    let has_on_chip = context.devices.iter().any(|device| device.has_extension(ti::ON_CHIP_EXTENSION));
    memory::check_flags(if has_on_chip { flags & !ti::MEMORY_ON_CHIP } else { flags })?;
    let most = max_allocation(&context);
    ensure!((1..=most).contains(&(size as u64)), CL_INVALID_BUFFER_SIZE, "size is {size}, not from 1 to {most}");
    let backing = memory::backing(flags, host)?;
    let attributes = Attributes { flags, size, image: None, properties };
    if let Some((shared, offset)) = svm::find(&context, host.address()) {
        let room = shared.attributes.size - offset;
        ensure!(size <= room, CL_INVALID_BUFFER_SIZE, "size is {size}, and the allocation has {room} bytes left");
        // A sub-buffer must be aligned. Unified memory that is not is taken as any other host pointer.
        let is_aligned = shared.allocation.is_none() || offset.is_multiple_of(BUFFER_ALIGNMENT);
        if matches!(backing, Backing::Host(_)) && is_aligned {
            return Ok(shared.view(offset, attributes));
        }
    }
    Memory::new(context, attributes, backing)
}

pub fn max_allocation(context: &Context) -> u64 {
    context.devices.iter().map(|device| device.description().max_allocation_bytes).max().unwrap_or(0)
}

pub fn create_sub_buffer(
    buffer: Handle<Memory>,
    flags: u64,
    create_type: u32,
    region: In<cl::cl_buffer_region>,
) -> Result<Arc<Memory>> {
    let buffer = buffer.get()?;
    ensure!(buffer.attributes.image.is_none(), CL_INVALID_MEM_OBJECT, "an image has no sub-buffers");
    ensure!(buffer.parent().is_none(), CL_INVALID_MEM_OBJECT, "a sub-buffer has no sub-buffers");
    let flags = memory::inherit_flags(flags, &buffer)?;
    ensure!(create_type == cl::CL_BUFFER_CREATE_TYPE_REGION, CL_INVALID_VALUE, "{create_type:#x} is not a create type");
    let cl::cl_buffer_region { origin, size } = region.require("buffer_create_info")?;
    MemoryRegion::bytes(buffer.clone(), Layout::linear(origin, size)?)?;
    ensure!(size > 0, CL_INVALID_BUFFER_SIZE, "the region's size is 0");
    ensure!(
        buffer.context.any_device(|device| (origin as u64).is_multiple_of(device.alignment())),
        CL_MISALIGNED_SUB_BUFFER_OFFSET,
        "the origin {origin} is not a multiple of any device's CL_DEVICE_MEM_BASE_ADDR_ALIGN"
    );
    Ok(buffer.view(origin, Attributes { flags, size, ..Attributes::default() }))
}
