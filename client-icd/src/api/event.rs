//! Events.

use std::sync::Arc;

use opencl_sys as cl;

use super::command::Events;
use crate::error::{Error, Result};
use crate::ffi::info::Info;
use crate::ffi::pointer::Opaque;
use crate::object::handle::Handle;
use crate::object::{Context, Event, callbacks, wait, with_results};

pub fn create_user(context: Handle<Context>) -> Result<Arc<Event>> {
    Ok(Event::user(&context.get()?))
}

pub fn set_user_status(event: Handle<Event>, status: i32) -> Result {
    let event = event.get()?;
    ensure!(event.command_type == cl::CL_COMMAND_USER, CL_INVALID_EVENT, "the event is not a user event");
    ensure!(status <= cl::CL_COMPLETE, CL_INVALID_VALUE, "execution_status is {status}, not CL_COMPLETE or negative");
    let failure = (status < 0).then(|| Error {
        code: status,
        reason: "the program failed this user event".to_owned(),
        is_cancelled: true,
    });
    ensure!(event.set(failure.map_or(Ok(None), Err)), CL_INVALID_OPERATION, "the user event has been set before");
    event.context.event_loop().poll();
    Ok(())
}

/// The events of a list that must not be empty.
pub fn list(count: u32, list: Events) -> Result<Vec<Arc<Event>>> {
    list.list(count, "event_list")?.into_iter().map(Handle::get).collect()
}

pub fn wait(count: u32, events: Events) -> Result {
    let events = list(count, events)?;
    events.iter().try_for_each(|event| events[0].context.check_owns("an event", &event.context))?;
    // The last is likely to end last, and then only one wait is needed.
    let mut outcome = Ok(());
    for event in events.iter().rev() {
        outcome = wait::for_event(event).and(outcome);
    }
    outcome.map_err(|cause| error!(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, "an event failed with {cause}"))
}

pub fn get_info(handle: Handle<Event>, name: u32) -> Result<Info> {
    let event = handle.get()?;
    Ok(match name {
        cl::CL_EVENT_COMMAND_QUEUE => Info::of(event.queue.as_ref().map_or(Handle::NULL, Handle::of)),
        cl::CL_EVENT_CONTEXT => Info::of(Handle::of(&event.context)),
        cl::CL_EVENT_COMMAND_TYPE => Info::of(event.command_type),
        cl::CL_EVENT_REFERENCE_COUNT => Info::of(handle.references()),
        cl::CL_EVENT_COMMAND_EXECUTION_STATUS => Info::of(wait::status(&event)),
        _ => return Err(Info::unknown(name)),
    })
}

pub fn get_profiling_info(event: Handle<Event>, name: u32) -> Result<Info> {
    let event = event.get()?;
    ensure!(
        event.queue.as_ref().is_some_and(|queue| queue.flags & cl::CL_QUEUE_PROFILING_ENABLE != 0),
        CL_PROFILING_INFO_NOT_AVAILABLE,
        "the event is not from a queue with CL_QUEUE_PROFILING_ENABLE"
    );
    let times = event
        .times()
        .filter(|_| wait::status(&event) == cl::CL_COMPLETE)
        .ok_or_else(|| error!(CL_PROFILING_INFO_NOT_AVAILABLE, "the event is not CL_COMPLETE"))?;
    let time = match name {
        cl::CL_PROFILING_COMMAND_QUEUED => times.queued,
        cl::CL_PROFILING_COMMAND_SUBMIT => times.submitted,
        cl::CL_PROFILING_COMMAND_START => times.started,
        cl::CL_PROFILING_COMMAND_END | cl::CL_PROFILING_COMMAND_COMPLETE => times.ended,
        _ => return Err(Info::unknown(name)),
    };
    Ok(Info::of(time))
}

pub fn set_callback(
    handle: Handle<Event>,
    awaited: i32,
    notify: Option<extern "C" fn(Handle<Event>, i32, Opaque)>,
    user_data: Opaque,
) -> Result {
    let event = handle.get()?;
    let notify = notify.ok_or_else(|| error!(CL_INVALID_VALUE, "pfn_event_notify is NULL"))?;
    ensure!(
        matches!(awaited, cl::CL_SUBMITTED | cl::CL_RUNNING | cl::CL_COMPLETE),
        CL_INVALID_VALUE,
        "command_exec_callback_type is {awaited}, not CL_SUBMITTED, CL_RUNNING or CL_COMPLETE"
    );
    let kept = event.clone();
    let call = move |status: i32| {
        if status < 0 {
            kept.acknowledge();
        }
        callbacks::post(move || {
            notify(handle, if status < 0 { status } else { awaited }, user_data);
            drop(kept);
        });
    };
    match awaited {
        cl::CL_SUBMITTED => call(event.status()),
        cl::CL_RUNNING => {
            event.want_starts();
            event.when_started(call);
        }
        _ => with_results(&event).when_ended(call),
    }
    if awaited != cl::CL_SUBMITTED {
        event.context.event_loop().expect_callback();
    }
    Ok(())
}
