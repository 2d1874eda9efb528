//! The one path by which every `clEnqueue*` command reaches a device.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::coherence::HostUses;
use super::heap::{self, Indirect};
use super::results::with_results;
use super::{Access, Event, Queue, Use, callbacks};
use crate::error::Result;
use crate::link::{Submission, Work};

/// The arguments that every `clEnqueue*` call has.
pub struct EnqueueOptions {
    pub command_type: opencl_sys::cl_command_type,
    pub after: Vec<Arc<Event>>,
    pub wants_event: bool,
    /// The unified memory that a kernel may use, beyond what its command lists.
    pub indirect: Indirect,
}

/// Enqueues `work`, after moving the memory that it uses to the queue's device. Returns an event if one is needed.
pub fn enqueue(queue: &Arc<Queue>, options: EnqueueOptions, work: Work, uses: &[Use]) -> Result<Option<Arc<Event>>> {
    let EnqueueOptions { command_type, mut after, wants_event, indirect } = options;
    let placement = queue.context.order_placement();
    queue.context.host_cache.empty();
    // A command that waits for an event may never run, and then the old bytes must still be there.
    let sure_to_run = after.is_empty();
    let mut host = HostUses::default();
    let is_indirect = indirect != Indirect::default();
    let reached = if is_indirect { heap::reached(queue, indirect) } else { Vec::new() };
    let uses = || uses.iter().chain(&reached);
    for used in uses() {
        let overwrite = sure_to_run && used.access == Access::Overwrite;
        let is_in_reached_segment = indirect.reaches_shadows() && used.memory.allocation.is_some();
        if let Some(shadow) = used.memory.prepare_on(&queue.session, &used.layout.range(), overwrite, &mut after)?
            && !is_in_reached_segment
        {
            host.add(shadow, used, &work);
        }
    }
    host.add_transfer(queue, &work);
    let ids = |events: &[Arc<Event>]| events.iter().map(|earlier| earlier.id_on(&queue.session)).collect();
    let mut wait_for: Vec<_> = ids(&after);
    let is_held = !host.is_empty() && !matches!(work, Work::Nothing) && !host.try_upload(queue)?;

    let is_placed =
        |used: &&Use| placement.is_some() && used.access != Access::Read && !used.memory.store.has_shadows();
    let mut written = uses().filter(is_placed).peekable();
    let watched: Vec<_> = uses().filter(|used| used.memory.is_watched()).map(|it| it.memory.clone()).collect();
    let needs_event = wants_event || written.peek().is_some() || !watched.is_empty() || is_held || host.writes();
    let event = needs_event.then(|| Event::new(&queue.context, Some(queue), command_type));

    let (mut last, mut hold) = (Vec::new(), None);
    if is_held {
        // `turn` ends when the command could start, and the command then waits for `gate`.
        let turn = Submission { queue: queue.id, wait_for: std::mem::take(&mut wait_for), ..Submission::default() };
        let (turn, gate) = (Event::submit(&queue.context, &queue.session, turn)?, Event::internal(&queue.context));
        last.push(gate.clone());
        hold = Some((turn, gate));
    }
    host.admit(event.as_ref(), &mut last);
    wait_for.extend(ids(&last));
    let listener = event.clone().map(|event| host.listener(event, &work));
    let submitted = queue.session.submit(Submission { queue: queue.id, wait_for, work, listener });
    let id = submitted.inspect_err(|loss| _ = event.as_ref().map(|event| event.end(Err(loss.clone()))))?;
    queue.newest.fetch_max(id, Ordering::Relaxed);
    uses().for_each(|used| used.memory.last_uses().lock().note(queue, id));
    if is_indirect {
        heap::note_use(queue, id);
    }
    if let Some(event) = &event {
        event.set_home(&queue.session, id);
        written.for_each(|used| used.memory.store.note_write(&queue.session, &used.layout.range(), event));
        if !watched.is_empty() {
            event.when_ended(move |_| drop(watched));
        }
        if let Some((turn, gate)) = hold {
            host.upload_at(&turn, event.clone(), gate);
        }
    }
    drop(placement);
    queue.session.pace();
    Ok(event)
}

/// Enqueues work that the host does, on the callback thread.
pub fn enqueue_on_host(
    queue: &Arc<Queue>,
    options: EnqueueOptions,
    task: impl FnOnce() + Send + 'static,
) -> Result<Option<Arc<Event>>> {
    let wants_event = options.wants_event;
    let turn = enqueue(queue, EnqueueOptions { wants_event: true, ..options }, Work::Nothing, &[])?;
    let done = Event::user(&queue.context);
    let event =
        enqueue(queue, EnqueueOptions { after: vec![done.clone()], wants_event, ..options }, Work::Nothing, &[])?;
    if let Some(turn) = turn {
        let turn = with_results(&turn).clone();
        turn.clone()
            .when_ended(move |_| callbacks::post(move || _ = done.end(turn.result().map(|()| task()).map(|()| None))));
    }
    Ok(event)
}
