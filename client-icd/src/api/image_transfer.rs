//! Reading, writing, copying and filling images.

use std::sync::Arc;

use opencl_sys as cl;

use super::command::Command;
use super::transfer::Triple;
use crate::error::Result;
use crate::ffi::pointer::{HostPointer, In};
use crate::layout::Layout;
use crate::object::handle::Handle;
use crate::object::{Image, Memory, MemoryRegion, pixel};

pub fn pixels(
    command: &Command,
    image: Handle<Memory>,
    origin: Triple,
    region: Triple,
) -> Result<(MemoryRegion, Image)> {
    let (memory, image) = command.image(image)?;
    Ok((MemoryRegion::pixels(&memory, &image, origin.require("origin")?, region.require("region")?)?, image))
}

pub fn enqueue_read_or_write(
    command: Command,
    image: Handle<Memory>,
    blocking: u32,
    origin: Triple,
    region: Triple,
    row_pitch: usize,
    slice_pitch: usize,
    host: HostPointer,
) -> Result {
    let (area, Image { image_type, .. }) = pixels(&command, image, origin, region)?;
    let name = image_type.name();
    ensure!(slice_pitch == 0 || image_type.has_slices(), CL_INVALID_VALUE, "an {name} has no slice pitch");
    let host = host.require("ptr")?.region(image_type.lay_out(area.layout.size(), row_pitch, slice_pitch)?);
    command.blocking(blocking).read_or_write(&area, host)
}

pub fn enqueue_copy(
    command: Command,
    source: Handle<Memory>,
    target: Handle<Memory>,
    source_origin: Triple,
    target_origin: Triple,
    region: Triple,
) -> Result {
    let same_format = command.image(source)?.1.format == command.image(target)?.1.format;
    ensure!(same_format, CL_IMAGE_FORMAT_MISMATCH, "the images have different formats");
    let (source, _) = pixels(&command, source, source_origin, region)?;
    let (target, _) = pixels(&command, target, target_origin, region)?;
    command.copy(&source, &target)
}

pub fn enqueue_fill(
    command: Command,
    image: Handle<Memory>,
    colour: In<u32>,
    origin: Triple,
    region: Triple,
) -> Result {
    let (target, image) = pixels(&command, image, origin, region)?;
    let given = colour.list(if image.format.channel_order == cl::CL_DEPTH { 1 } else { 4 }, "fill_color")?;
    let pattern = pixel::encode(image.format, std::array::from_fn(|index| given.get(index).copied().unwrap_or(0)));
    command.fill(&target, pattern.ok_or_else(|| error!(CL_IMAGE_FORMAT_NOT_SUPPORTED, "the format has no colours"))?)
}

/// The bytes of `buffer` from `offset` that hold as much as `pixels`.
fn buffer_side(
    command: &Command,
    buffer: Handle<Memory>,
    offset: usize,
    pixels: &MemoryRegion,
) -> Result<MemoryRegion> {
    let buffer = command.buffer(buffer)?;
    ensure!(
        !pixels.memory.parent().is_some_and(|(parent, _)| Arc::ptr_eq(parent, &buffer)),
        CL_INVALID_MEM_OBJECT,
        "the image was made from this buffer"
    );
    MemoryRegion::bytes(buffer, Layout::linear(offset, pixels.layout.bytes())?)
}

pub fn enqueue_copy_to_buffer(
    command: Command,
    image: Handle<Memory>,
    buffer: Handle<Memory>,
    origin: Triple,
    region: Triple,
    offset: usize,
) -> Result {
    let (source, _) = pixels(&command, image, origin, region)?;
    let target = buffer_side(&command, buffer, offset, &source)?;
    command.copy(&source, &target)
}

pub fn enqueue_copy_from_buffer(
    command: Command,
    buffer: Handle<Memory>,
    image: Handle<Memory>,
    offset: usize,
    origin: Triple,
    region: Triple,
) -> Result {
    let (target, _) = pixels(&command, image, origin, region)?;
    let source = buffer_side(&command, buffer, offset, &target)?;
    command.copy(&source, &target)
}
