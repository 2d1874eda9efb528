//! Command queues, markers and barriers.

use std::sync::Arc;

use ferricl_proto::ti;
use ferricl_proto::v1::Marker;
use ferricl_proto::v1::enqueue::Operation;
use opencl_sys as cl;

use super::command::{Command, EventOut, Events};
use super::{event, properties};
use crate::error::Result;
use crate::ffi::info::Info;
use crate::ffi::pointer::{In, Out};
use crate::link::Work;
use crate::object::handle::Handle;
use crate::object::{Context, Device, Queue, wait};

const HOST_FLAGS: u64 = cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | cl::CL_QUEUE_PROFILING_ENABLE | ti::QUEUE_TIMEOUT;

pub fn create(context: Handle<Context>, device: Handle<Device>, flags: u64) -> Result<Arc<Queue>> {
    let (context, device) = (context.get()?, device.get()?);
    ensure!(flags & !HOST_FLAGS == 0, CL_INVALID_VALUE, "properties has the unknown bits {:#x}", flags & !HOST_FLAGS);
    make(context, device, flags, Vec::new())
}

pub fn create_with_properties(context: Handle<Context>, device: Handle<Device>, list: In<u64>) -> Result<Arc<Queue>> {
    let (context, device, list) = (context.get()?, device.get()?, list.properties());
    let (mut flags, mut sized) = (0, false);
    for &[name, value] in properties::pairs(&list, cl::CL_INVALID_VALUE)? {
        match u32::try_from(name) {
            Ok(cl::CL_QUEUE_PROPERTIES) => flags = value,
            Ok(cl::CL_QUEUE_SIZE) => sized = true,
            _ => bail!(CL_INVALID_VALUE, "{name:#x} is not a queue property"),
        }
    }
    let has = |flag| flags & flag != 0;
    let unknown = flags & !(HOST_FLAGS | cl::CL_QUEUE_ON_DEVICE | cl::CL_QUEUE_ON_DEVICE_DEFAULT);
    ensure!(unknown == 0, CL_INVALID_VALUE, "CL_QUEUE_PROPERTIES has the unknown bits {unknown:#x}");
    ensure!(
        has(cl::CL_QUEUE_ON_DEVICE) || !(sized || has(cl::CL_QUEUE_ON_DEVICE_DEFAULT)),
        CL_INVALID_VALUE,
        "CL_QUEUE_SIZE and CL_QUEUE_ON_DEVICE_DEFAULT need CL_QUEUE_ON_DEVICE"
    );
    ensure!(
        !has(cl::CL_QUEUE_ON_DEVICE) || has(cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE),
        CL_INVALID_VALUE,
        "CL_QUEUE_ON_DEVICE needs CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE"
    );
    make(context, device, flags, list)
}

fn make(context: Arc<Context>, device: Arc<Device>, flags: u64, properties: Vec<u64>) -> Result<Arc<Queue>> {
    let missing = flags & !(device.number(cl::CL_DEVICE_QUEUE_ON_HOST_PROPERTIES) & HOST_FLAGS);
    ensure!(missing == 0, CL_INVALID_QUEUE_PROPERTIES, "the device does not support the properties {missing:#x}");
    Queue::new(context, device, flags, properties)
}

pub fn get_info(handle: Handle<Queue>, name: u32) -> Result<Info> {
    let queue = handle.get()?;
    Ok(match name {
        cl::CL_QUEUE_CONTEXT => Info::of(Handle::of(&queue.context)),
        cl::CL_QUEUE_DEVICE => Info::of(Handle::of(&queue.device)),
        cl::CL_QUEUE_REFERENCE_COUNT => Info::of(handle.references()),
        cl::CL_QUEUE_PROPERTIES => Info::of(queue.flags),
        cl::CL_QUEUE_PROPERTIES_ARRAY => Info::list(&queue.properties),
        cl::CL_QUEUE_DEVICE_DEFAULT => Info::of(Handle::<Queue>::NULL),
        cl::CL_QUEUE_SIZE => bail!(CL_INVALID_COMMAND_QUEUE, "only an on-device queue has a CL_QUEUE_SIZE"),
        _ => return Err(Info::unknown(name)),
    })
}

pub fn flush(queue: Handle<Queue>) -> Result {
    queue.get()?.flush()
}

pub fn finish(queue: Handle<Queue>) -> Result {
    wait::finish(&queue.get()?)
}

pub fn enqueue_marker_with_wait_list(command: Command) -> Result {
    command.submit(Work::Device(Operation::Marker(Marker { barrier: false })), &[])
}

pub fn enqueue_barrier_with_wait_list(command: Command) -> Result {
    command.submit(Work::Device(Operation::Marker(Marker { barrier: true })), &[])
}

pub fn enqueue_marker(queue: Handle<Queue>, event: EventOut) -> Result {
    let command = Command::new(queue, cl::CL_COMMAND_MARKER, (0, In::NULL, event))?;
    ensure!(!event.is_null(), CL_INVALID_VALUE, "event is NULL");
    enqueue_marker_with_wait_list(command)
}

pub fn enqueue_barrier(queue: Handle<Queue>) -> Result {
    enqueue_barrier_with_wait_list(Command::new(queue, cl::CL_COMMAND_BARRIER, (0, In::NULL, Out::NULL))?)
}

pub fn enqueue_wait_for_events(queue: Handle<Queue>, count: u32, list: Events) -> Result {
    queue.get()?;
    event::list(count, list)?;
    enqueue_barrier_with_wait_list(Command::new(queue, cl::CL_COMMAND_BARRIER, (count, list, Out::NULL))?)
}
