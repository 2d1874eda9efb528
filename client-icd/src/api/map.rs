//! Mapping. A map reads a region into the host's mirror of the object, and an unmap writes it back. If
//! the mirror is a file shared with the device, the device makes those copies itself. If the mirror is a
//! host pointer that has a shadow, a map or an unmap only waits.

use std::sync::Arc;

use opencl_sys as cl;

use super::command::{Command, EventOut, Events};
use super::image_transfer::pixels;
use super::transfer::Triple;
use crate::error::Result;
use crate::ffi::pointer::{Opaque, Out};
use crate::layout::Layout;
use crate::object::handle::Handle;
use crate::object::{Mapping, Memory, MemoryRegion, Queue};

const WRITES: u64 = cl::CL_MAP_WRITE | cl::CL_MAP_WRITE_INVALIDATE_REGION;

pub fn enqueue_map_buffer(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    blocking: u32,
    flags: u64,
    offset: usize,
    size: usize,
    count: u32,
    list: Events,
    event: EventOut,
) -> Result<Opaque> {
    let command = Command::new(queue, cl::CL_COMMAND_MAP_BUFFER, (count, list, event))?.blocking(blocking);
    let area = MemoryRegion::bytes(command.buffer(buffer)?, Layout::linear(offset, size)?)?;
    ensure!(size > 0, CL_INVALID_VALUE, "size is 0");
    map(command, &area, flags)
}

pub fn enqueue_map_image(
    queue: Handle<Queue>,
    image: Handle<Memory>,
    blocking: u32,
    flags: u64,
    origin: Triple,
    region: Triple,
    row_pitch: Out<usize>,
    slice_pitch: Out<usize>,
    count: u32,
    list: Events,
    event: EventOut,
) -> Result<Opaque> {
    let command = Command::new(queue, cl::CL_COMMAND_MAP_IMAGE, (count, list, event))?.blocking(blocking);
    let (area, image) = pixels(&command, image, origin, region)?;
    ensure!(!row_pitch.is_null(), CL_INVALID_VALUE, "image_row_pitch is NULL");
    ensure!(!slice_pitch.is_null() || !image.image_type.has_slices(), CL_INVALID_VALUE, "image_slice_pitch is NULL");
    row_pitch.set(image.row_pitch);
    slice_pitch.set(image.slice_pitch());
    map(command, &area, flags)
}

pub fn map(command: Command, area: &MemoryRegion, flags: u64) -> Result<Opaque> {
    let discards = flags == cl::CL_MAP_WRITE_INVALIDATE_REGION;
    ensure!(
        discards || flags & !(cl::CL_MAP_READ | cl::CL_MAP_WRITE) == 0,
        CL_INVALID_VALUE,
        "map_flags is {flags:#x}: give CL_MAP_READ, CL_MAP_WRITE or both, or CL_MAP_WRITE_INVALIDATE_REGION alone"
    );
    area.memory.check_host_access(flags & cl::CL_MAP_READ != 0, flags & WRITES != 0)?;
    area.memory.store.share_with_device(&area.memory.context, area.layout.bytes());
    let mirror = area.mirror()?;
    let address = mirror.addresses().start;
    // With no flags at all, the program may do either.
    let writes = flags != cl::CL_MAP_READ;
    let mut mappings = area.memory.store.mappings.lock();
    ensure!(
        flags & WRITES == 0 || !mappings.iter().any(|other| other.writes && other.layout.overlaps(&area.layout)),
        CL_INVALID_OPERATION,
        "part of the region is already mapped for writing"
    );
    mappings.push(Mapping { memory: area.memory.id(), address, region: area.region, layout: area.layout, writes });
    drop(mappings);
    let mapped = match command.has_in_file(area) {
        true => command.read_to_file(area, discards),
        false if command.works_in(area) => command.refresh(area, flags & cl::CL_MAP_READ != 0 || flags == 0, writes),
        false if discards => command.discard(area),
        false => command.read(area, mirror),
    };
    mapped.map(|()| Opaque(address)).inspect_err(|_| drop(take_mapping(&area.memory, address)))
}

pub fn enqueue_unmap(command: Command, memory: Handle<Memory>, pointer: Opaque) -> Result {
    let memory = command.memory(memory)?;
    unmap(command, memory, pointer.0)
}

pub fn unmap(command: Command, memory: Arc<Memory>, address: usize) -> Result {
    let Mapping { region, layout, writes, .. } = take_mapping(&memory, address)?;
    let area = MemoryRegion { memory, region, layout };
    let mirror = area.mirror()?;
    // The device counts a read as done before its bytes are stored here, but a write of that memory waits for them.
    match writes {
        true if command.has_in_file(&area) && !command.queue.session.may_fill(&mirror) => {
            command.write_from_file(&area)
        }
        true => command.write(&area, mirror),
        false => command.pass(),
    }
}

/// Ends the newest mapping at `address`.
fn take_mapping(memory: &Memory, address: usize) -> Result<Mapping> {
    let mut mappings = memory.store.mappings.lock();
    let index = mappings.iter().rposition(|mapping| (mapping.memory, mapping.address) == (memory.id(), address));
    index.map(|index| mappings.remove(index)).ok_or_else(|| error!(CL_INVALID_VALUE, "{address:#x} is not mapped"))
}
