//! The `clRetain*` and `clRelease*` calls that do more than count a reference.

use crate::error::Result;
use crate::object::handle::Handle;
use crate::object::{Device, Queue};

pub fn retain_device(device: Handle<Device>) -> Result {
    if device.get()?.parent.is_some() { device.retain() } else { Ok(()) }
}

pub fn release_device(device: Handle<Device>) -> Result {
    if device.get()?.parent.is_some() { device.release() } else { Ok(()) }
}

/// Every release flushes, but only the last sends at once: the background thread soon sends whatever is left. The C++
/// bindings release a queue with each copy of it, and over a network a send costs more than a launch.
pub fn release_queue(handle: Handle<Queue>) -> Result {
    if handle.references() == 1
        && let Ok(queue) = handle.get()
    {
        queue.session.flush();
    }
    handle.release()
}
