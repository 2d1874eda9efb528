//! What a program sees when its device goes away: errors, and never a hang or a false success.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;

use ferricl_integration_tests::{Cl, Daemon, Transport, device, device_id, role};
use opencl_sys as cl;
use rustix::process::Signal;

use crate::calls::{Mailbox, NULL, Object, buffer, build, contents, kernel, launch, program, set_argument};
use crate::calls::{source, status, target, user_event, wait, watch};

/// A context with a queue, and what its callback is told.
fn watched_context() -> (Object, Object, Mailbox<String>) {
    extern "C" fn notify(message: *const c_char, _: *const c_void, _: usize, user_data: Object) {
        // SAFETY: the message is a C string.
        Mailbox::post(user_data, unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned());
    }
    let (device, told) = (device().id(), Mailbox::new());
    let context = create!(clCreateContext(null(), 1, &device, Some(notify), told.user_data)).unwrap();
    (context, create!(clCreateCommandQueue(context, device, 0)).unwrap(), told)
}

/// Kills the daemon of a child once that says `ready`, and gives the child's standard error.
fn kill_daemon_under_child(transport: Transport) -> String {
    let daemon = Daemon::start(transport);
    let mut child = daemon.client("client");
    child.line("ready");
    daemon.process.signal(Signal::KILL);
    child.expect_success();
    child.errors()
}

#[test]
fn the_daemons_death_fails_every_wait_and_every_later_call() {
    if role().is_none() {
        for errors in Transport::BOTH.map(kill_daemon_under_child) {
            assert!(errors.starts_with(&format!("ferricl: lost device {} of ", device_id())), "{errors}");
        }
        return;
    }
    let (context, queue, told) = watched_context();
    let bytes = buffer(context, 0, &[1; 4]);
    assert_eq!(contents(queue, bytes), [1; 4]);
    let blocked = enqueue!(clEnqueueMarkerWithWaitList(queue) after user_event(context)).unwrap();
    let ended = watch(blocked, cl::CL_COMPLETE);
    println!("ready");
    assert_eq!(call!(clFinish(queue)), cl::CL_OUT_OF_RESOURCES);
    assert!(status(blocked) < 0 && ended.next() < 0 && told.next().contains("lost device"));
    assert_eq!(
        enqueue!(clEnqueueReadBuffer(queue, bytes, cl::CL_TRUE, 0, 4, target(&mut 0))),
        Err(cl::CL_OUT_OF_RESOURCES)
    );
    assert_eq!(call!(clFinish(queue)), cl::CL_OUT_OF_RESOURCES);
    assert_ne!(build(program(context, "kernel void k() {}"), ""), 0);
    ok!(clReleaseMemObject(bytes));
    ok!(clReleaseCommandQueue(queue));
    ok!(clReleaseContext(context));
}

#[test]
fn once_a_call_has_failed_so_has_every_event() {
    if role().is_none() {
        kill_daemon_under_child(Transport::chosen());
        return;
    }
    let cl = Cl::new();
    let (queue, gate) = (cl.queue.get(), user_event(cl.context.get()));
    contents(queue, buffer(cl.context.get(), 0, &[0]));
    // Another thread takes a while to end so many.
    let blocked = Vec::from_iter((0..5000).map(|_| enqueue!(clEnqueueMarkerWithWaitList(queue) after gate).unwrap()));
    println!("ready");
    while call!(clFlush(queue)) == 0 {}
    assert!(blocked.into_iter().all(|event| status(event) < 0));
}

#[test]
fn an_idle_program_is_told_too() {
    if role().is_none() {
        kill_daemon_under_child(Transport::chosen());
        return;
    }
    let (context, queue, told) = watched_context();
    contents(queue, buffer(context, 0, &[0]));
    println!("ready");
    assert!(told.next().contains("lost device"));
}

#[test]
fn writing_to_a_dead_daemon_raises_no_signal() {
    if role().is_none() {
        return Transport::BOTH.into_iter().for_each(|transport| drop(kill_daemon_under_child(transport)));
    }
    // SAFETY: this is how a C program starts.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let (cl, host) = (Cl::new(), vec![0_u8; 16 << 20]);
    let bytes = buffer(cl.context.get(), 0, &host);
    println!("ready");
    let write = || enqueue!(clEnqueueWriteBuffer(cl.queue.get(), bytes, cl::CL_TRUE, 0, host.len(), source(&*host)));
    assert_eq!(std::iter::repeat_with(write).find_map(Result::err), Some(cl::CL_OUT_OF_RESOURCES));
}

#[test]
fn a_fault_is_reported_though_no_event_was_asked_for_and_a_new_context_works() {
    if role().is_none() {
        let daemon = Daemon::start(Transport::chosen());
        let mut child = daemon.client("client");
        child.expect_success();
        return assert!(child.errors().contains("kernel `k`"), "{}", child.errors());
    }
    let (context, queue, told) = watched_context();
    let (text, bytes) = ("kernel void k(global char *p) { *p = 2; }", buffer(context, 0, &[1]));
    let store = kernel(context, text);
    set_argument(store, 0, &NULL);
    ok!(clEnqueueTask(queue, store, 0, null(), NULL.cast()));
    assert!(enqueue!(clEnqueueReadBuffer(queue, bytes, cl::CL_TRUE, 0, 1, target(&mut 0))).is_err());
    assert!(told.next().contains("kernel `k`"));

    let cl = Cl::new();
    let (store, bytes) = (kernel(cl.context.get(), text), buffer(cl.context.get(), 0, &[1]));
    set_argument(store, 0, &bytes);
    assert_eq!(wait(launch(cl.queue.get(), store, 1, &[]).unwrap()), 0);
    assert_eq!(contents(cl.queue.get(), bytes), [2]);
}

#[test]
fn memory_that_the_device_lacks_fails_the_next_wait_and_nothing_else() {
    if role().is_none() {
        return Daemon::start(Transport::chosen()).client("client").expect_success();
    }
    let cl = Cl::new();
    let (queue, each) = (cl.queue.get(), cl.device.max_mem_alloc_size().unwrap());
    // Only one byte of each is touched.
    let buffers = (0..=cl.device.global_mem_size().unwrap() / each).map(|_| {
        let buffer = create!(clCreateBuffer(cl.context.get(), 0, each.try_into().unwrap(), NULL)).unwrap();
        ok!(clEnqueueFillBuffer(queue, buffer, source(&1_u8), 1, 0, 1, 0, null(), NULL.cast()));
        buffer
    });
    let buffers: Vec<_> = buffers.collect();
    assert_eq!(call!(clFinish(queue)), cl::CL_MEM_OBJECT_ALLOCATION_FAILURE);
    buffers.into_iter().for_each(|buffer| ok!(clReleaseMemObject(buffer)));
    assert_eq!(contents(queue, buffer(cl.context.get(), 0, &[3])), [3]);
}
