//! Events, user events, callbacks and profiling.

use std::ptr::null;

use ferricl_integration_tests::{Cl, Daemon, Transport, eventually, role};
use opencl_sys as cl;

use crate::calls::{
    Mailbox, NULL, Object, buffer, contents, kernel, launch, queue_with, set_argument, source, status, target,
    user_event, wait, watch,
};

#[test]
fn an_event_describes_its_command() {
    let cl = Cl::new();
    let marker = enqueue!(clEnqueueMarkerWithWaitList(cl.queue.get())).unwrap();
    assert_eq!(query!(clGetEventInfo(marker, cl::CL_EVENT_COMMAND_TYPE)).value::<u32>(), cl::CL_COMMAND_MARKER);
    assert_eq!(query!(clGetEventInfo(marker, cl::CL_EVENT_COMMAND_QUEUE)).object(), cl.queue.get());
    eventually("polling sees it complete", || (status(marker) == cl::CL_COMPLETE).then_some(()));
    assert_eq!(call!(clSetUserEventStatus(marker, 0)), cl::CL_INVALID_EVENT);
}

#[test]
fn a_user_event_is_set_once() {
    let event = user_event(Cl::new().context.get());
    assert_eq!(status(event), cl::CL_SUBMITTED);
    assert_eq!(call!(clSetUserEventStatus(event, cl::CL_RUNNING)), cl::CL_INVALID_VALUE);
    ok!(clSetUserEventStatus(event, -5));
    assert_eq!(call!(clSetUserEventStatus(event, 0)), cl::CL_INVALID_OPERATION);
    assert_eq!((status(event), wait(event)), (-5, cl::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST));
}

#[test]
fn bad_wait_lists_are_refused() {
    let cl = Cl::new();
    let (queue, event) = (cl.queue.get(), user_event(cl.context.get()));
    for (count, list) in [(1, null()), (0, &raw const event), (1, &NULL)] {
        assert_eq!(call!(clEnqueueMarkerWithWaitList(queue, count, list, NULL.cast())), cl::CL_INVALID_EVENT_WAIT_LIST);
    }
}

#[test]
fn a_failed_user_event_ends_what_waits_for_it_and_no_more() {
    let cl = Cl::new();
    let (queue, gate, bytes) = (cl.queue.get(), user_event(cl.context.get()), buffer(cl.context.get(), 0, &[1; 4]));
    let write = enqueue!(clEnqueueWriteBuffer(queue, bytes, cl::CL_FALSE, 0, 4, source(&2)) after gate).unwrap();
    let ended = watch(write, cl::CL_COMPLETE);
    ok!(clSetUserEventStatus(gate, -1));
    assert!(ended.next() < 0);
    for failed in [gate, write] {
        let read = enqueue!(clEnqueueReadBuffer(queue, bytes, cl::CL_TRUE, 0, 4, target(&mut 0)) after failed);
        assert_eq!(read, Err(cl::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST));
    }
    ok!(clFinish(queue));
    assert_eq!(contents(queue, bytes), [1; 4]);
}

#[test]
fn a_user_event_released_unset_fails_its_waiters() {
    let cl = Cl::new();
    let gate = user_event(cl.context.get());
    let marker = enqueue!(clEnqueueMarkerWithWaitList(cl.queue.get()) after gate).unwrap();
    ok!(clReleaseEvent(gate));
    assert_eq!(wait(marker), cl::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
}

#[test]
fn another_thread_can_end_a_wait() {
    let cl = Cl::new();
    let gate = user_event(cl.context.get());
    let marker = enqueue!(clEnqueueMarkerWithWaitList(cl.queue.get()) after gate).unwrap();
    let waiters = [gate, marker]
        .map(<*mut _>::expose_provenance)
        .map(|event| std::thread::spawn(move || wait(std::ptr::with_exposed_provenance_mut(event))));
    ok!(clFinish(queue_with(&cl, 0)));
    ok!(clSetUserEventStatus(gate, 0));
    assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [0, 0]);
}

#[test]
fn each_callback_gets_the_status_that_it_asked_for() {
    let cl = Cl::new();
    let gate = user_event(cl.context.get());
    let marker = enqueue!(clEnqueueMarkerWithWaitList(cl.queue.get()) after gate).unwrap();
    let [submitted, running, complete] =
        [cl::CL_SUBMITTED, cl::CL_RUNNING, cl::CL_COMPLETE].map(|it| watch(marker, it));
    ok!(clReleaseEvent(marker));
    assert_eq!(submitted.next(), cl::CL_SUBMITTED);
    assert!(running.is_empty() && complete.is_empty());
    ok!(clSetUserEventStatus(gate, 0));
    assert_eq!([running.next(), complete.next()], [cl::CL_RUNNING, cl::CL_COMPLETE]);
    assert_eq!(watch(gate, cl::CL_COMPLETE).next(), cl::CL_COMPLETE);
}

#[test]
fn a_callback_runs_on_its_own_thread_and_may_enqueue() {
    extern "C" fn enqueue_more(event: Object, _: i32, user_data: Object) {
        let queue = query!(clGetEventInfo(event, cl::CL_EVENT_COMMAND_QUEUE)).object();
        let outcome = wait(enqueue!(clEnqueueMarkerWithWaitList(queue)).unwrap());
        Mailbox::post(user_data, (outcome, std::thread::current().id()));
    }
    let (cl, mailbox) = (Cl::new(), Mailbox::<(i32, std::thread::ThreadId)>::new());
    let marker = enqueue!(clEnqueueMarkerWithWaitList(cl.queue.get())).unwrap();
    ok!(clSetEventCallback(marker, cl::CL_COMPLETE, Some(enqueue_more), mailbox.user_data));
    ok!(clFinish(cl.queue.get()));
    let (outcome, thread) = mailbox.next();
    assert!(outcome == 0 && thread != std::thread::current().id());
}

#[test]
fn profiling_times_rise_and_need_a_profiling_queue() {
    let cl = Cl::new();
    let (queue, gate) = (queue_with(&cl, cl::CL_QUEUE_PROFILING_ENABLE), user_event(cl.context.get()));
    let bytes = create!(clCreateBuffer(cl.context.get(), 0, 1 << 20, NULL)).unwrap();
    let fill = |queue| enqueue!(clEnqueueFillBuffer(queue, bytes, source(&1), 4, 0, 1 << 20) after gate).unwrap();
    let (first, second, unprofiled) = (fill(queue), fill(queue), fill(cl.queue.get()));
    let time = |event, name| query!(clGetEventProfilingInfo(event, name));
    assert_eq!(time(first, cl::CL_PROFILING_COMMAND_END).0, Err(cl::CL_PROFILING_INFO_NOT_AVAILABLE));
    ok!(clSetUserEventStatus(gate, 0));
    ok!(clWaitForEvents(2, [second, unprofiled].as_ptr()));

    let names = cl::CL_PROFILING_COMMAND_QUEUED..=cl::CL_PROFILING_COMMAND_COMPLETE;
    let mut times: Vec<u64> = names.map(|name| time(first, name).value()).collect();
    times.push(time(second, cl::CL_PROFILING_COMMAND_START).value());
    assert!(times.is_sorted() && times[2] < times[3], "{times:?}");
    assert_eq!(time(unprofiled, cl::CL_PROFILING_COMMAND_END).0, Err(cl::CL_PROFILING_INFO_NOT_AVAILABLE));
}

#[test]
fn a_kernel_is_seen_running_before_it_ends() {
    if role().is_none() {
        return Daemon::start(Transport::chosen()).client("client").expect_success();
    }
    let cl = Cl::new();
    let endless = kernel(cl.context.get(), "kernel void k(volatile global int *p) { while (!*p); }");
    set_argument(endless, 0, &buffer(cl.context.get(), 0, &[0; 4]));
    let [running, waiting] = [(); 2].map(|()| launch(cl.queue.get(), endless, 1, &[]).unwrap());
    assert_eq!(watch(running, cl::CL_RUNNING).next(), cl::CL_RUNNING);
    assert_eq!([status(running), status(waiting)], [cl::CL_RUNNING, cl::CL_SUBMITTED]);
}
