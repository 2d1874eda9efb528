//! Coarse-grained shared virtual memory.

use super::command::Command;
use super::memory::{self, KERNEL_ACCESS};
use super::transfer::{LARGEST_TYPE_BYTES, check_pattern};
use super::{count, map};
use crate::error::Result;
use crate::ffi::entry::Void;
use crate::ffi::pointer::{HostPointer, In, Opaque};
use crate::layout::{Layout, overlap};
use crate::log;
use crate::object::handle::Handle;
use crate::object::{Access, Context, Device, MemoryRegion, Queue, svm};

/// How many bytes the host fills at a time.
const PIECE_BYTES: usize = 64 << 10;

pub fn alloc(context: Handle<Context>, flags: u64, size: usize, alignment: u32) -> Result<Opaque> {
    let context = context.get()?;
    ensure!(context.any_device(Device::has_svm), CL_INVALID_OPERATION, "no device of the context has SVM");
    ensure!(
        flags & !KERNEL_ACCESS == 0,
        CL_INVALID_VALUE,
        "flags is {flags:#x}, and only coarse-grained SVM is offered"
    );
    memory::check_flags(flags)?;
    let most = context.devices.iter().map(|device| device.description().max_allocation_bytes).min().unwrap_or(0);
    ensure!((1..=most).contains(&(size as u64)), CL_INVALID_VALUE, "size is {size}, not from 1 to {most}");
    ensure!(
        alignment == 0 || (alignment.is_power_of_two() && alignment as usize <= svm::GRAIN),
        CL_INVALID_VALUE,
        "alignment is {alignment}, not a power of two up to {}",
        svm::GRAIN
    );
    svm::allocate(&context, flags, size).map(Opaque)
}

pub fn free(context: Handle<Context>, pointer: Opaque) -> Result<Void> {
    if pointer.0 != 0 {
        svm::free(&*context.get()?, pointer.0)?;
    }
    Ok(Void)
}

fn check_device(command: &Command) -> Result {
    ensure!(command.queue.device.has_svm(), CL_INVALID_OPERATION, "the queue's device has no SVM");
    Ok(())
}

/// The `size` bytes at `address`, if it is shared virtual memory.
fn find(command: &Command, address: usize, size: usize) -> Result<Option<MemoryRegion>> {
    let found = svm::find(&command.queue.context, address);
    found.map(|(memory, offset)| MemoryRegion::bytes(memory, Layout::linear(offset, size)?)).transpose()
}

fn require(command: &Command, address: usize, size: usize) -> Result<MemoryRegion> {
    find(command, address, size)?.ok_or_else(|| error!(CL_INVALID_VALUE, "{address:#x} is not SVM of this context"))
}

pub fn enqueue_free(
    command: Command,
    pointer_count: u32,
    pointers: In<Opaque>,
    free: Option<extern "C" fn(Handle<Queue>, u32, *mut Opaque, Opaque)>,
    user_data: Opaque,
) -> Result {
    check_device(&command)?;
    let mut pointers = pointers.optional_list(pointer_count, "svm_pointers")?;
    let kept = command.queue.clone();
    command.submit_on_host(move || match free {
        Some(free) => free(Handle::of(&kept), count(pointers.len()), pointers.as_mut_ptr(), user_data),
        None => {
            for pointer in pointers.iter().filter(|pointer| pointer.0 != 0) {
                svm::free(&kept.context, pointer.0).unwrap_or_else(log::warn);
            }
        }
    })
}

pub fn enqueue_memcpy(
    command: Command,
    blocking: u32,
    target: HostPointer,
    source: HostPointer,
    size: usize,
) -> Result {
    check_device(&command)?;
    let command = command.blocking(blocking);
    let bytes = Layout::of_range(0..size);
    let (to, from) = (target.require("dst_ptr")?.region(bytes), source.require("src_ptr")?.region(bytes));
    ensure!(!overlap(&to.addresses(), &from.addresses()), CL_MEM_COPY_OVERLAP, "dst_ptr and src_ptr overlap");
    match (find(&command, source.address(), size)?, find(&command, target.address(), size)?) {
        (Some(source), Some(target)) => command.copy(&source, &target),
        (Some(source), None) => command.read(&source, to),
        (None, Some(target)) => command.write(&target, from),
        (None, None) => command.submit_on_host(move || to.store(0, &from.lend(0..size))),
    }
}

pub fn enqueue_fill(
    command: Command,
    target: HostPointer,
    pattern: In<u8>,
    pattern_size: usize,
    size: usize,
) -> Result {
    check_device(&command)?;
    let host = target.require("svm_ptr")?.region(Layout::of_range(0..size));
    let pattern = check_pattern(pattern, pattern_size, target.address(), size)?;
    if let Some(target) = find(&command, target.address(), size)? {
        return command.fill(&target, pattern);
    }
    const { assert!(PIECE_BYTES.is_multiple_of(LARGEST_TYPE_BYTES)) };
    let piece = pattern.repeat(PIECE_BYTES / pattern_size);
    command.submit_on_host(move || (0..size).step_by(PIECE_BYTES).for_each(|at| host.store(at, &piece)))
}

pub fn enqueue_map(command: Command, blocking: u32, flags: u64, pointer: Opaque, size: usize) -> Result {
    check_device(&command)?;
    let command = command.blocking(blocking);
    ensure!(size > 0, CL_INVALID_VALUE, "size is 0");
    let area = require(&command, pointer.0, size)?;
    map::map(command, &area, flags).map(drop)
}

pub fn enqueue_unmap(command: Command, pointer: Opaque) -> Result {
    check_device(&command)?;
    let memory = require(&command, pointer.0, 0)?.memory;
    map::unmap(command, memory, pointer.0)
}

pub fn enqueue_migrate(
    command: Command,
    pointer_count: u32,
    pointers: In<Opaque>,
    sizes: In<usize>,
    flags: u64,
) -> Result {
    check_device(&command)?;
    let ranges =
        pointers.list(pointer_count, "svm_pointers")?.into_iter().zip(sizes.items().chain(std::iter::repeat(0)));
    let uses = ranges.map(|(pointer, size)| {
        let area = require(&command, pointer.0, size)?;
        Ok(if size == 0 { area.memory.used(Access::Read) } else { area.read() })
    });
    let uses = uses.collect::<Result<_>>()?;
    memory::migrate(command, uses, flags)
}
