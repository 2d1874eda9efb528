//! Reading, writing, copying and filling buffers.

use std::sync::Arc;

use super::command::Command;
use crate::error::Result;
use crate::ffi::pointer::{HostPointer, In};
use crate::layout::Layout;
use crate::object::handle::Handle;
use crate::object::{Memory, MemoryRegion};

/// The size of the largest type of OpenCL C.
pub const LARGEST_TYPE_BYTES: usize = 128;

pub type Triple = In<[usize; 3]>;

pub fn enqueue_read_or_write(
    command: Command,
    buffer: Handle<Memory>,
    blocking: u32,
    offset: usize,
    size: usize,
    host: HostPointer,
) -> Result {
    let area = MemoryRegion::bytes(command.buffer(buffer)?, Layout::linear(offset, size)?)?;
    let host = host.require("ptr")?.region(Layout::of_range(0..size));
    command.blocking(blocking).read_or_write(&area, host)
}

pub fn enqueue_copy(
    command: Command,
    source: Handle<Memory>,
    target: Handle<Memory>,
    source_offset: usize,
    target_offset: usize,
    size: usize,
) -> Result {
    let (source, target) = (command.buffer(source)?, command.buffer(target)?);
    let source = MemoryRegion::bytes(source, Layout::linear(source_offset, size)?)?;
    command.copy(&source, &MemoryRegion::bytes(target, Layout::linear(target_offset, size)?)?)
}

pub fn enqueue_fill(
    command: Command,
    buffer: Handle<Memory>,
    pattern: In<u8>,
    pattern_size: usize,
    offset: usize,
    size: usize,
) -> Result {
    let target = MemoryRegion::bytes(command.buffer(buffer)?, Layout::linear(offset, size)?)?;
    command.fill(&target, check_pattern(pattern, pattern_size, offset, size)?)
}

/// The pattern that fills `size` bytes from `start`.
pub fn check_pattern(pattern: In<u8>, length: usize, start: usize, size: usize) -> Result<Vec<u8>> {
    ensure!(
        length.is_power_of_two() && length <= LARGEST_TYPE_BYTES,
        CL_INVALID_VALUE,
        "pattern_size is {length}, not a power of two up to {LARGEST_TYPE_BYTES}"
    );
    ensure!(
        start.is_multiple_of(length) && size.is_multiple_of(length),
        CL_INVALID_VALUE,
        "the start {start} and the size {size} are not both multiples of pattern_size, {length}"
    );
    pattern.bytes(length).map(<[u8]>::to_vec).ok_or_else(|| error!(CL_INVALID_VALUE, "pattern is NULL"))
}

/// One side of a rectangular transfer, whose arguments are named after `side`.
fn rectangle(side: &str, origin: Triple, region: Triple, row_pitch: usize, slice_pitch: usize) -> Result<Layout> {
    let origin = origin.get().ok_or_else(|| error!(CL_INVALID_VALUE, "{side}_origin is NULL"))?;
    let size = region.require("region")?;
    ensure!(!size.contains(&0), CL_INVALID_VALUE, "the region {size:?} has a zero");
    let row_pitch = if row_pitch == 0 { size[0] } else { row_pitch };
    ensure!(
        slice_pitch.is_multiple_of(row_pitch),
        CL_INVALID_VALUE,
        "{side}_slice_pitch is {slice_pitch}, not a multiple of the row pitch, {row_pitch}"
    );
    Layout::new(origin, size, row_pitch, if slice_pitch == 0 { row_pitch.saturating_mul(size[1]) } else { slice_pitch })
}

pub fn enqueue_read_or_write_rect(
    command: Command,
    buffer: Handle<Memory>,
    blocking: u32,
    buffer_origin: Triple,
    host_origin: Triple,
    region: Triple,
    buffer_row_pitch: usize,
    buffer_slice_pitch: usize,
    host_row_pitch: usize,
    host_slice_pitch: usize,
    host: HostPointer,
) -> Result {
    let buffer = command.buffer(buffer)?;
    let layout = rectangle("buffer", buffer_origin, region, buffer_row_pitch, buffer_slice_pitch)?;
    let area = MemoryRegion::bytes(buffer, layout)?;
    let host = host.require("ptr")?.region(rectangle("host", host_origin, region, host_row_pitch, host_slice_pitch)?);
    command.blocking(blocking).read_or_write(&area, host)
}

pub fn enqueue_copy_rect(
    command: Command,
    source: Handle<Memory>,
    target: Handle<Memory>,
    source_origin: Triple,
    target_origin: Triple,
    region: Triple,
    source_row_pitch: usize,
    source_slice_pitch: usize,
    target_row_pitch: usize,
    target_slice_pitch: usize,
) -> Result {
    let (source, target) = (command.buffer(source)?, command.buffer(target)?);
    let from = rectangle("src", source_origin, region, source_row_pitch, source_slice_pitch)?;
    let to = rectangle("dst", target_origin, region, target_row_pitch, target_slice_pitch)?;
    ensure!(
        !Arc::ptr_eq(&source, &target) || (from.row_pitch(), from.slice_pitch()) == (to.row_pitch(), to.slice_pitch()),
        CL_INVALID_VALUE,
        "within one buffer, the source and the destination must have the same pitches"
    );
    command.copy(&MemoryRegion::bytes(source, from)?, &MemoryRegion::bytes(target, to)?)
}
