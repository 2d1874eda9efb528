//! Shared virtual memory. Its copies and fills serve unified shared memory too.

use opencl_sys as cl;

use super::command::Command;
use super::memory::{self, KERNEL_ACCESS};
use super::transfer::{LARGEST_TYPE_BYTES, check_pattern};
use super::{count, map};
use crate::error::Result;
use crate::ffi::entry::Void;
use crate::ffi::pointer::{HostPointer, In, Opaque};
use crate::host::region::HostRegion;
use crate::layout::{Layout, overlap};
use crate::log;
use crate::object::handle::Handle;
use crate::object::heap::{self, Request};
use crate::object::{Access, Context, Device, MemoryRegion, Queue, svm};

/// How many bytes the host fills at a time.
const PIECE_BYTES: usize = 64 << 10;

pub fn alloc(context: Handle<Context>, flags: u64, size: usize, alignment: u32) -> Result<Opaque> {
    let context = context.get()?;
    ensure!(context.any_device(Device::has_svm), CL_INVALID_OPERATION, "no device of the context has SVM");
    let home = context.devices.iter().find(|device| device.has_usm()).and_then(|device| context.session_of(device));
    let unknown = flags & !(KERNEL_ACCESS | home.map_or(0, |_| cl::CL_MEM_SVM_FINE_GRAIN_BUFFER));
    ensure!(unknown == 0, CL_INVALID_VALUE, "no device of the context has SVM with the flags {unknown:#x}");
    memory::check_flags(flags & KERNEL_ACCESS)?;
    let most = context.devices.iter().map(|device| device.description().max_allocation_bytes).min().unwrap_or(0);
    ensure!((1..=most).contains(&(size as u64)), CL_INVALID_VALUE, "size is {size}, not from 1 to {most}");
    ensure!(
        alignment == 0 || (alignment.is_power_of_two() && alignment as usize <= svm::GRAIN),
        CL_INVALID_VALUE,
        "alignment is {alignment}, not a power of two up to {}",
        svm::GRAIN
    );
    let Some(home) = home.filter(|_| flags & cl::CL_MEM_SVM_FINE_GRAIN_BUFFER != 0) else {
        return svm::allocate(&context, flags, size, alignment as usize).map(Opaque);
    };
    let (kind, alignment) = (cl::CL_MEM_TYPE_UNKNOWN_INTEL, alignment as usize);
    heap::allocate(&context, home, Request { kind, device: None, hints: 0, flags, size, alignment }).map(Opaque)
}

pub fn free(context: Handle<Context>, pointer: Opaque) -> Result<Void> {
    if pointer.0 != 0 {
        heap::free(&context.get()?, pointer.0, true, false)?;
    }
    Ok(Void)
}

fn check_device(command: &Command) -> Result {
    ensure!(command.queue.device.has_svm(), CL_INVALID_OPERATION, "the queue's device has no SVM");
    Ok(())
}

/// The `size` bytes at `address`, unless it is the program's own memory.
fn find(command: &Command, address: usize, size: usize) -> Result<Option<MemoryRegion>> {
    match svm::find(&command.queue.context, address) {
        Some((memory, offset)) => MemoryRegion::bytes(memory, Layout::linear(offset, size)?).map(Some),
        None => svm::check_foreign(address).map(|()| None),
    }
}

/// The same for one side of a copy or a fill. A recorded command runs wholly on the device, so it is given some even for
/// the program's own memory.
fn on_device(command: &Command, host: &HostRegion, access: Access) -> Result<Option<MemoryRegion>> {
    match (find(command, host.addresses().start, host.bytes())?, command.command_buffer()) {
        (None, Some(buffer)) if host.bytes() > 0 => buffer.host_pointer(host, access).map(Some),
        (found, _) => Ok(found),
    }
}

pub fn require(command: &Command, address: usize, size: usize) -> Result<MemoryRegion> {
    find(command, address, size)?
        .ok_or_else(|| error!(CL_INVALID_VALUE, "{address:#x} is in no allocation of this context"))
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
                heap::free(&kept.context, pointer.0, true, false).unwrap_or_else(log::warn);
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
    match (on_device(&command, &from, Access::Read)?, on_device(&command, &to, Access::Write)?) {
        _ if size == 0 => command.pass(),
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
    fill(command, target, check_pattern(pattern, pattern_size, target.address(), size)?, size)
}

pub fn fill(command: Command, target: HostPointer, pattern: Vec<u8>, size: usize) -> Result {
    let host = target.require("the pointer to fill")?.region(Layout::of_range(0..size));
    if size == 0 {
        return command.pass();
    }
    if let Some(target) = on_device(&command, &host, Access::Write)? {
        return command.fill(&target, pattern);
    }
    const { assert!(PIECE_BYTES.is_multiple_of(LARGEST_TYPE_BYTES)) };
    let piece = pattern.repeat(PIECE_BYTES / pattern.len());
    command.submit_on_host(move || (0..size).step_by(PIECE_BYTES).for_each(|at| host.store(at, &piece)))
}

pub fn enqueue_map(command: Command, blocking: u32, flags: u64, pointer: Opaque, size: usize) -> Result {
    check_device(&command)?;
    let command = command.blocking(blocking);
    ensure!(size > 0, CL_INVALID_VALUE, "size is 0");
    let area = require(&command, pointer.0, size)?;
    ensure!(!area.memory.is_only_on_device(), CL_INVALID_VALUE, "a device allocation cannot be mapped");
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
