//! `clRetain*` and `clRelease*`.

use crate::error::Result;
use crate::object::handle::{Handle, Object};
use crate::object::{Device, Queue};

pub fn retain<T: Object>(handle: Handle<T>) -> Result {
    handle.retain()
}

pub fn release<T: Object>(handle: Handle<T>) -> Result {
    handle.release()
}

pub fn retain_device(device: Handle<Device>) -> Result {
    if device.get()?.parent.is_some() { device.retain() } else { Ok(()) }
}

pub fn release_device(device: Handle<Device>) -> Result {
    if device.get()?.parent.is_some() { device.release() } else { Ok(()) }
}

pub fn release_queue(handle: Handle<Queue>) -> Result {
    if let Ok(queue) = handle.get() {
        queue.session.flush();
    }
    handle.release()
}
