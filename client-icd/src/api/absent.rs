//! Optional features that no device offers, refused in the way that OpenCL 3.0 prescribes.

use std::sync::Arc;

use super::command::Command;
use crate::error::Result;
use crate::ffi::pointer::Opaque;
use crate::object::handle::Handle;
use crate::object::{Context, Device, Memory, Program, Queue};

pub fn create_pipe(context: Handle<Context>, _: u64, _: u32, _: u32, _: Opaque) -> Result<Arc<Memory>> {
    context.get()?;
    bail!(CL_INVALID_OPERATION, "no device supports pipes")
}

pub fn get_pipe_info(_: Handle<Memory>, _: u32, _: usize, _: Opaque, _: Opaque) -> Result {
    bail!(CL_INVALID_MEM_OBJECT, "the memory object is not a pipe: no device supports them")
}

pub fn set_queue_property(queue: Handle<Queue>, _: u64, _: u32, _: Opaque) -> Result {
    queue.get()?;
    bail!(CL_INVALID_OPERATION, "a queue's properties cannot be changed since OpenCL 1.1")
}

pub fn set_default_device_queue(context: Handle<Context>, device: Handle<Device>, _: Handle<Queue>) -> Result {
    ensure!(context.get()?.includes(&*device.get()?), CL_INVALID_DEVICE, "the device is not in the context");
    bail!(CL_INVALID_OPERATION, "no device supports on-device queues")
}

pub fn set_program_release_callback(program: Handle<Program>, _: Opaque, _: Opaque) -> Result {
    program.get()?;
    bail!(CL_INVALID_OPERATION, "no device supports destructors of program-scope variables")
}

pub fn enqueue_native_kernel(_: Command, _: Opaque, _: Opaque, _: usize, _: u32, _: Opaque, _: Opaque) -> Result {
    bail!(CL_INVALID_OPERATION, "no device runs native kernels")
}
