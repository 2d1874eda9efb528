//! `cl_khr_command_buffer`. A `clCommand*` call is checked by the function of its `clEnqueue*` call, whose
//! [`Command`] is then recorded and not enqueued.

use std::sync::Arc;

use opencl_sys as cl;

use super::command::{Command, EventOut, Events};
use super::{properties, svm};
use crate::error::{Error, Result};
use crate::ffi::info::Info;
use crate::ffi::pointer::{HostPointer, In, Opaque, Out};
use crate::object::handle::Handle;
use crate::object::{CommandBuffer, Queue};

pub fn create(count: u32, queues: In<Handle<Queue>>, list: In<u64>) -> Result<Arc<CommandBuffer>> {
    ensure!(count == 1, CL_INVALID_VALUE, "num_queues is {count}, and a command buffer has one queue");
    let (queue, list) = (queues.require("queues")?.get()?, list.properties());
    ensure!(
        queue.device.description().records_commands,
        CL_INCOMPATIBLE_COMMAND_QUEUE_KHR,
        "the queue's device has no command buffers"
    );
    for &[name, flags] in properties::pairs(&list, cl::CL_INVALID_VALUE)? {
        ensure!(name == cl::CL_COMMAND_BUFFER_FLAGS_KHR, CL_INVALID_VALUE, "{name:#x} is not a property of it");
        // Earlier versions of the extension need this flag for what is now always allowed.
        let wanted = flags & !cl::CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR;
        let unknown = wanted & !(cl::CL_COMMAND_BUFFER_MUTABLE_KHR | cl::CL_COMMAND_BUFFER_DEVICE_SIDE_SYNC_KHR);
        ensure!(unknown == 0, CL_INVALID_VALUE, "the flags have the unknown bits {unknown:#x}");
        ensure!(wanted == 0, CL_INVALID_PROPERTY, "the device does not support the flags {wanted:#x}");
    }
    Ok(CommandBuffer::new(queue, list))
}

pub fn finalize(buffer: Handle<CommandBuffer>) -> Result {
    buffer.get()?.finalize()
}

/// Checks the arguments that every `clCommand*` call has.
pub fn command(
    (buffer, queue, properties): (Handle<CommandBuffer>, Handle<Queue>, In<u64>),
    (count, wait_list, sync_point, mutable_handle): (u32, In<u32>, Out<u32>, Opaque),
) -> Result<Command> {
    let buffer = buffer.get()?;
    ensure!(queue.is_null(), CL_INVALID_COMMAND_QUEUE, "command_queue is not NULL");
    buffer.check_recording()?;
    ensure!(properties.get().unwrap_or(0) == 0, CL_INVALID_VALUE, "a command has no properties");
    ensure!(mutable_handle.0 == 0, CL_INVALID_VALUE, "mutable_handle is not NULL");
    let invalid = |error| Error { code: cl::CL_INVALID_SYNC_POINT_WAIT_LIST_KHR, ..error };
    for point in wait_list.optional_list(count, "sync_point_wait_list").map_err(invalid)? {
        ensure!(buffer.has_sync_point(point), CL_INVALID_SYNC_POINT_WAIT_LIST_KHR, "there is no sync point {point}");
    }
    Ok(Command::recorded(buffer, sync_point))
}

pub fn record_svm_memcpy(command: Command, target: HostPointer, source: HostPointer, size: usize) -> Result {
    svm::enqueue_memcpy(command, cl::CL_FALSE, target, source, size)
}

pub fn enqueue(
    queue_count: u32,
    queues: In<Handle<Queue>>,
    buffer: Handle<CommandBuffer>,
    count: u32,
    list: Events,
    event: EventOut,
) -> Result {
    let buffer = buffer.get()?;
    let (work, uses, indirect) = buffer.replay()?;
    ensure!(queue_count <= 1, CL_INVALID_VALUE, "num_queues is {queue_count}, and the command buffer has one queue");
    let queue = queues.optional_list(queue_count, "queues")?.pop().unwrap_or_else(|| Handle::of(&buffer.queue));
    let command = Command::new(queue, cl::CL_COMMAND_COMMAND_BUFFER_KHR, (count, list, event))?;
    buffer.queue.context.check_owns("the queue", &command.queue.context)?;
    ensure!(
        Arc::ptr_eq(&command.queue.device, &buffer.queue.device),
        CL_INVALID_DEVICE,
        "the queue has another device"
    );
    command.reaching(indirect).submit(work, &uses)
}

pub fn get_info(handle: Handle<CommandBuffer>, name: u32) -> Result<Info> {
    let buffer = handle.get()?;
    Ok(match name {
        cl::CL_COMMAND_BUFFER_NUM_QUEUES_KHR => Info::of(1_u32),
        cl::CL_COMMAND_BUFFER_QUEUES_KHR => Info::of(Handle::of(&buffer.queue)),
        cl::CL_COMMAND_BUFFER_CONTEXT_KHR => Info::of(Handle::of(&buffer.queue.context)),
        cl::CL_COMMAND_BUFFER_REFERENCE_COUNT_KHR => Info::of(handle.references()),
        cl::CL_COMMAND_BUFFER_PROPERTIES_ARRAY_KHR => Info::list(&buffer.properties),
        cl::CL_COMMAND_BUFFER_STATE_KHR => Info::of(match buffer.check_recording() {
            Ok(()) => cl::CL_COMMAND_BUFFER_STATE_RECORDING_KHR,
            Err(_) => cl::CL_COMMAND_BUFFER_STATE_EXECUTABLE_KHR,
        }),
        _ => return Err(Info::unknown(name)),
    })
}
