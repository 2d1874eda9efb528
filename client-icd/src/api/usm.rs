//! `cl_intel_unified_shared_memory`.

use std::sync::Arc;

use opencl_sys as cl;

use super::command::Command;
use super::{memory, properties, svm};
use crate::error::Result;
use crate::ffi::info::Info;
use crate::ffi::pointer::{HostPointer, In, Opaque};
use crate::object::handle::Handle;
use crate::object::heap::{self, Request};
use crate::object::svm::{GRAIN, find};
use crate::object::{Context, Device};

const PLACEMENTS: u64 = cl::CL_MEM_ALLOC_INITIAL_PLACEMENT_DEVICE_INTEL | cl::CL_MEM_ALLOC_INITIAL_PLACEMENT_HOST_INTEL;

pub fn alloc_host(context: Handle<Context>, list: In<u64>, size: usize, alignment: u32) -> Result<Opaque> {
    alloc(&context.get()?, cl::CL_MEM_TYPE_HOST_INTEL, None, list, size, alignment)
}

pub fn alloc_device(
    context: Handle<Context>,
    device: Handle<Device>,
    list: In<u64>,
    size: usize,
    alignment: u32,
) -> Result<Opaque> {
    alloc(&context.get()?, cl::CL_MEM_TYPE_DEVICE_INTEL, Some(device.get()?), list, size, alignment)
}

pub fn alloc_shared(
    context: Handle<Context>,
    device: Handle<Device>,
    list: In<u64>,
    size: usize,
    alignment: u32,
) -> Result<Opaque> {
    let (context, device) = (context.get()?, (!device.is_null()).then(|| device.get()).transpose()?);
    alloc(&context, cl::CL_MEM_TYPE_SHARED_INTEL, device, list, size, alignment)
}

fn alloc(
    context: &Arc<Context>,
    kind: u32,
    device: Option<Arc<Device>>,
    list: In<u64>,
    size: usize,
    alignment: u32,
) -> Result<Opaque> {
    ensure!(device.iter().all(|it| context.includes(it)), CL_INVALID_DEVICE, "the device is not in the context");
    let named = device.as_ref().map_or(&*context.devices, std::slice::from_ref);
    let capable = || named.iter().filter(|device| device.has_usm());
    let home = capable().next().and_then(|device| context.session_of(device));
    let home = home.ok_or_else(|| error!(CL_INVALID_OPERATION, "no such device has unified shared memory"))?;
    // The extension stops at the size of the largest type, but SYCL programs ask for whole pages.
    ensure!(
        alignment == 0 || (alignment.is_power_of_two() && alignment as usize <= GRAIN),
        CL_INVALID_VALUE,
        "alignment is {alignment}, not a power of two up to {GRAIN}"
    );
    let hints = check_properties(kind, list)?;
    let most = capable().map(|device| device.description().max_allocation_bytes).min().unwrap_or(0);
    ensure!((1..=most).contains(&(size as u64)), CL_INVALID_BUFFER_SIZE, "size is {size}, not from 1 to {most}");
    let request = Request { kind, device, hints, flags: 0, size, alignment: alignment as usize };
    heap::allocate(context, home, request).map(Opaque)
}

/// Returns the value of `CL_MEM_ALLOC_FLAGS_INTEL`.
fn check_properties(kind: u32, list: In<u64>) -> Result<u64> {
    let (list, mut hints) = (list.properties(), 0);
    for &[name, value] in properties::pairs(&list, cl::CL_INVALID_PROPERTY)? {
        ensure!(
            name == cl::CL_MEM_ALLOC_FLAGS_INTEL,
            CL_INVALID_PROPERTY,
            "{name:#x} is not a property of allocations"
        );
        hints = value;
    }
    let known = cl::CL_MEM_ALLOC_WRITE_COMBINED_INTEL | PLACEMENTS;
    ensure!(hints & !known == 0, CL_INVALID_PROPERTY, "the flags have the unknown bits {:#x}", hints & !known);
    ensure!(
        (hints & PLACEMENTS).count_ones() <= u32::from(kind == cl::CL_MEM_TYPE_SHARED_INTEL),
        CL_INVALID_PROPERTY,
        "only a shared allocation has an initial placement, and it has only one"
    );
    Ok(hints)
}

pub fn free(context: Handle<Context>, pointer: Opaque) -> Result {
    context
        .get()
        .and_then(|context| if pointer.0 == 0 { Ok(()) } else { heap::free(&context, pointer.0, false, false) })
}

pub fn free_blocking(context: Handle<Context>, pointer: Opaque) -> Result {
    context.get().and_then(|context| if pointer.0 == 0 { Ok(()) } else { heap::free(&context, pointer.0, false, true) })
}

pub fn get_info(context: Handle<Context>, pointer: Opaque, name: u32) -> Result<Info> {
    let found =
        find(&*context.get()?, pointer.0).filter(|(memory, at)| memory.is_usm() && *at < memory.attributes.size);
    let allocation = found.as_ref().and_then(|(memory, _)| memory.allocation.as_ref());
    Ok(match name {
        cl::CL_MEM_ALLOC_TYPE_INTEL => Info::of(allocation.map_or(cl::CL_MEM_TYPE_UNKNOWN_INTEL, |it| it.kind)),
        cl::CL_MEM_ALLOC_BASE_PTR_INTEL => Info::of(found.as_ref().map_or(0, |(_, offset)| pointer.0 - offset)),
        cl::CL_MEM_ALLOC_SIZE_INTEL => Info::of(found.as_ref().map_or(0, |(memory, _)| memory.attributes.size)),
        cl::CL_MEM_ALLOC_DEVICE_INTEL => {
            Info::of(allocation.and_then(|it| it.device.as_ref()).map_or(Handle::NULL, Handle::of))
        }
        _ if u64::from(name) == cl::CL_MEM_ALLOC_FLAGS_INTEL => Info::of(allocation.map_or(0, |it| it.hints)),
        _ => return Err(Info::unknown(name)),
    })
}

fn check_device(command: &Command) -> Result {
    ensure!(command.queue.device.has_usm(), CL_INVALID_OPERATION, "the queue's device has no unified shared memory");
    Ok(())
}

pub fn enqueue_memcpy(
    command: Command,
    blocking: u32,
    target: HostPointer,
    source: HostPointer,
    size: usize,
) -> Result {
    check_device(&command)?;
    svm::enqueue_memcpy(command, blocking, target, source, size)
}

pub fn enqueue_fill(
    command: Command,
    target: HostPointer,
    pattern: In<u8>,
    pattern_size: usize,
    size: usize,
) -> Result {
    check_device(&command)?;
    svm::enqueue_fill(command, target, pattern, pattern_size, size)
}

/// The extension has dropped this call, but its header keeps it, and older runtimes use it.
pub fn enqueue_memset(command: Command, target: HostPointer, value: i32, size: usize) -> Result {
    check_device(&command)?;
    svm::fill(command, target, vec![value.to_le_bytes()[0]], size)
}

/// Only a hint: an allocation's changes go to a device with the command that uses them.
pub fn enqueue_migrate(command: Command, pointer: Opaque, size: usize, flags: u64) -> Result {
    check_device(&command)?;
    svm::require(&command, pointer.0, size)?;
    memory::migrate(command, Vec::new(), flags)
}

pub fn enqueue_advise(command: Command, pointer: Opaque, size: usize, advice: u32) -> Result {
    check_device(&command)?;
    svm::require(&command, pointer.0, size)?;
    ensure!(advice == 0, CL_INVALID_VALUE, "{advice:#x} is not advice that the device knows");
    command.pass()
}
