//! How the program waits for commands, and learns their status.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use opencl_sys::{CL_COMPLETE, CL_RUNNING};

use super::results::with_results;
use super::{Event, Queue};
use crate::error::Result;
use crate::stats;

/// Waits for an event, and returns the reason if it failed.
pub fn for_event(event: &Arc<Event>) -> Result {
    without_acknowledging(event).inspect_err(|_| event.acknowledge())
}

/// Like [`for_event`], but a failure is left for the queue to report too.
fn without_acknowledging(event: &Arc<Event>) -> Result {
    stats::ask();
    let outcome = with_results(event).wait_for_command();
    if let Some((queue, (_, id))) = event.queue.as_ref().filter(|queue| queue.is_in_order()).zip(event.home.get()) {
        queue.note_finished(*id);
    }
    outcome
}

/// Waits for a blocking command. If an earlier one has failed unseen, the result cannot be trusted either.
pub fn for_blocking_command(queue: &Queue, event: &Arc<Event>) -> Result {
    for_event(event).and(check_earlier_commands(queue))
}

/// Fails if a command of `queue` has failed unseen, or its session is lost.
pub fn check_earlier_commands(queue: &Queue) -> Result {
    // Not the earlier command's own code: pyopencl retries after `CL_OUT_OF_RESOURCES`, and would then succeed.
    let inherit =
        |cause| error!(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, "an earlier command failed with {cause}");
    queue.session.take_failure(queue.id).map_err(inherit).and_then(|()| queue.session.check())
}

pub fn finish(queue: &Arc<Queue>) -> Result {
    let mut reached = Ok(());
    if !queue.is_idle() {
        let marker = Event::marker(queue)?;
        // The marker is not the program's command, so a failure that it inherits is not a new one.
        reached =
            without_acknowledging(&marker).or_else(|error| if error.is_inherited() { Ok(()) } else { Err(error) });
        let id = marker.id_on(&queue.session);
        queue.session.acknowledge(queue.id, id, false);
        queue.note_finished(id);
    }
    queue.session.take_failure(queue.id).and(reached).and_then(|()| queue.session.check())
}

/// The status, for a program that polls. On a lost session, it fails the event if that has not happened yet.
pub fn status(event: &Arc<Event>) -> i32 {
    if !event.has_ended() {
        event.want_starts();
        with_results(event);
        event.context.event_loop().poll();
        if let Some(Err(loss)) = event.home.get().map(|(session, _)| session.check()) {
            event.end(Err(loss));
        }
    }
    // Once the program may know of a later command's end, this one must not seem to be still running.
    let is_due = || event.sequence <= event.context.stale.newest_published.load(Ordering::Acquire);
    match event.status() {
        ..=CL_COMPLETE if !with_results(event).has_ended() && !is_due() => {
            event.context.event_loop().poll();
            CL_RUNNING
        }
        ..=CL_COMPLETE => for_event(event).map_or_else(|error| error.code, |()| CL_COMPLETE),
        status => status,
    }
}
