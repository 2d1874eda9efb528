//! A command queue, and the one way by which every command reaches a device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferricl_proto::STRICT_BOUNDS_VARIABLE;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{CreateQueue, Marker};
use opencl_sys as cl;

use super::coherence::HostUses;
use super::handle::{Identity, object};
use super::replica::next_id;
use super::{Access, Context, Device, Event, Use, callbacks};
use crate::error::Result;
use crate::link::{Session, Submission, Work};

pub struct Queue {
    identity: Identity,
    pub(super) id: u64,
    pub session: Arc<Session>,
    pub flags: cl::cl_command_queue_properties,
    pub properties: Vec<u64>,
    /// The event id of the newest command.
    newest: AtomicU64,
    /// Every command up to this event id is known to have ended.
    finished: AtomicU64,
    pub device: Arc<Device>,
    pub context: Arc<Context>,
}

object!(Queue, "command queue", CL_INVALID_COMMAND_QUEUE);

/// What every `clEnqueue*` call says about its command, apart from the work itself.
pub struct Order {
    pub command_type: cl::cl_command_type,
    pub after: Vec<Arc<Event>>,
    pub wants_event: bool,
}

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

    /// Enqueues `work`, after bringing the memory that it uses to this device. There is an event if `order` wants one.
    pub fn enqueue(self: &Arc<Self>, order: Order, work: Work, uses: &[Use]) -> Result<Option<Arc<Event>>> {
        let Order { command_type, mut after, wants_event } = order;
        let placement = self.context.order_placement();
        // A command that waits for an event may never run, and then the old bytes must still be there.
        let sure_to_run = after.is_empty();
        let mut host = HostUses::default();
        for used in uses {
            let overwrite = sure_to_run && used.access == Access::Overwrite;
            match used.memory.shadow_on(&self.session, &mut after)? {
                Some(shadow) => host.add(shadow, used, &work),
                None => used.memory.bring(&self.session, &used.layout.range(), overwrite, &mut after)?,
            }
        }
        host.add_transfer(self, &work);
        let ids = |events: &[Arc<Event>]| events.iter().map(|earlier| earlier.id_on(&self.session)).collect();
        let mut wait_for: Vec<_> = ids(&after);
        let is_held = !host.is_empty() && !matches!(work, Work::Nothing) && !host.try_upload(self)?;

        let is_placed =
            |used: &&Use| placement.is_some() && used.access != Access::Read && !used.memory.store.has_shadows();
        let mut written = uses.iter().filter(is_placed).peekable();
        let watched: Vec<_> = uses.iter().filter(|used| used.memory.is_watched()).map(|it| it.memory.clone()).collect();
        let needs_event = wants_event || written.peek().is_some() || !watched.is_empty() || is_held || host.writes();
        let event = needs_event.then(|| Event::new(&self.context, Some(self), command_type));

        let (mut last, mut hold) = (Vec::new(), None);
        if is_held {
            let turn = Submission {
                queue: self.id,
                wait_for: std::mem::take(&mut wait_for),
                work: Work::Nothing,
                listener: None,
            };
            let (turn, gate) = (Event::submit(&self.context, &self.session, turn)?, Event::internal(&self.context));
            last.push(gate.clone());
            hold = Some((turn, gate));
        }
        host.admit(event.as_ref(), &mut last);
        wait_for.extend(ids(&last));
        let listener = event.clone().map(|event| host.listener(event, &work));
        let submitted = self.session.submit(Submission { queue: self.id, wait_for, work, listener });
        let id = submitted.inspect_err(|loss| _ = event.as_ref().map(|event| event.end(Err(loss.clone()))))?;
        self.newest.fetch_max(id, Ordering::Relaxed);
        uses.iter().for_each(|used| used.memory.store.last_uses.lock().note(self, id));
        if let Some(event) = &event {
            event.set_home(&self.session, id);
            written.for_each(|used| used.memory.store.note_write(&self.session, &used.layout.range(), event));
            if !watched.is_empty() {
                event.when_ended(move |_| drop(watched));
            }
            if let Some((turn, gate)) = hold {
                host.upload_at(&turn, event.clone(), gate);
            }
        }
        drop(placement);
        self.session.pace();
        Ok(event)
    }

    /// Enqueues work that the host does, on the callback thread.
    pub fn enqueue_on_host(
        self: &Arc<Self>,
        order: Order,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<Option<Arc<Event>>> {
        let Order { command_type, after, wants_event } = order;
        let turn = self.enqueue(Order { command_type, after, wants_event: true }, Work::Nothing, &[])?;
        let done = Event::user(&self.context);
        let event = self.enqueue(Order { command_type, after: vec![done.clone()], wants_event }, Work::Nothing, &[])?;
        if let Some(turn) = turn {
            let turn = turn.with_results().clone();
            turn.clone().when_ended(move |_| {
                callbacks::post(move || _ = done.end(turn.result().map(|()| task()).map(|()| None)))
            });
        }
        Ok(event)
    }

    /// Waits for a blocking command. If an earlier one has failed unseen, the result cannot be trusted either.
    pub fn wait_for(&self, event: &Arc<Event>) -> Result {
        let outcome = event.wait();
        // Not the earlier command's own code: pyopencl retries after `CL_OUT_OF_RESOURCES`, and would then succeed.
        let inherit =
            |cause| error!(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, "an earlier command failed with {cause}");
        outcome.and(self.session.take_failure(self.id).map_err(inherit)).and_then(|()| self.session.check())
    }

    pub fn flush(&self) -> Result {
        self.session.flush();
        self.session.check()
    }

    pub fn finish(self: &Arc<Self>) -> Result {
        let mut reached = Ok(());
        // Another thread's wait may have seen this one's commands end, without fetching their results.
        if !self.has_finished(self.newest.load(Ordering::Relaxed)) || !self.context.stale.is_empty() {
            let marker = self.mark()?;
            // The marker is not the program's command, so what it inherits is no further failure.
            reached =
                marker.wait_unacknowledged().or_else(|error| if error.is_inherited() { Ok(()) } else { Err(error) });
            let id = marker.id_on(&self.session);
            self.session.acknowledge(self.id, id, false);
            self.note_finished(id);
        }
        self.session.take_failure(self.id).and(reached).and_then(|()| self.session.check())
    }

    /// Enqueues a marker that waits for every earlier command.
    pub fn mark(self: &Arc<Self>) -> Result<Arc<Event>> {
        let marker = Event::new(&self.context, Some(self), cl::CL_COMMAND_MARKER);
        let work = Work::Device(Operation::Marker(Marker { barrier: false }));
        let submission = Submission { queue: self.id, wait_for: Vec::new(), work, listener: Some(marker.clone()) };
        marker.set_home(&self.session, self.session.submit(submission)?);
        Ok(marker)
    }

    /// Notes that the program has waited for every command up to this event id.
    pub(super) fn note_finished(&self, event: u64) {
        self.finished.fetch_max(event, Ordering::Relaxed);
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
