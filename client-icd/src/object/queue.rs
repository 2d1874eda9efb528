//! A command queue. The `enqueue` module adds commands to it, and `wait` waits for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferricl_proto::STRICT_BOUNDS_VARIABLE;
use ferricl_proto::v1::CreateQueue;
use ferricl_proto::v1::release::Object;
use opencl_sys as cl;

use super::handle::{Identity, object};
use super::replica::next_id;
use super::{Context, Device};
use crate::error::Result;
use crate::link::Session;

pub struct Queue {
    identity: Identity,
    pub id: u64,
    pub session: Arc<Session>,
    pub flags: cl::cl_command_queue_properties,
    pub properties: Vec<u64>,
    /// The event id of the newest command.
    pub(super) newest: AtomicU64,
    /// Every command up to this event id is known to have ended.
    finished: AtomicU64,
    pub device: Arc<Device>,
    pub context: Arc<Context>,
}

object!(Queue, "command queue", CL_INVALID_COMMAND_QUEUE);

impl Queue {
    pub fn new(context: Arc<Context>, device: Arc<Device>, flags: u64, properties: Vec<u64>) -> Result<Arc<Self>> {
        let session = context.session_of(&device).filter(|_| context.includes(&device)).cloned();
        let session = session.ok_or_else(|| error!(CL_INVALID_DEVICE, "the device is not in the context"))?;
        let id = next_id();
        let create = CreateQueue {
            queue: id,
            out_of_order: flags & cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0,
            profiling: flags & cl::CL_QUEUE_PROFILING_ENABLE != 0,
            compute_units: if device.parent.is_some() { device.compute_units } else { 0 },
            strict_bounds: std::env::var_os(STRICT_BOUNDS_VARIABLE)
                .is_some_and(|value| !value.is_empty() && value != "0"),
        };
        let watcher = Arc::downgrade(&context);
        session.create_queue(create, watcher);
        let (identity, newest, finished) = Default::default();
        Ok(Arc::new(Self { identity, id, session, flags, properties, newest, finished, device, context }))
    }

    pub(super) fn is_in_order(&self) -> bool {
        self.flags & cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0
    }

    pub fn flush(&self) -> Result {
        self.session.flush();
        self.session.check()
    }

    /// Notes that the program has waited for every command up to this event id.
    pub(super) fn note_finished(&self, event: u64) {
        self.finished.fetch_max(event, Ordering::Relaxed);
    }

    /// Whether the program has waited for all its commands, and has their results. Another thread's wait may have seen
    /// them end without fetching those.
    pub fn is_idle(&self) -> bool {
        self.has_finished(self.newest.load(Ordering::Relaxed)) && self.context.stale.is_empty()
    }

    pub(super) fn has_finished(&self, event: u64) -> bool {
        event <= self.finished.load(Ordering::Relaxed)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.session.release(Object::Queue(self.id));
    }
}
