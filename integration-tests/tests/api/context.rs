//! Contexts, and the handles of every kind of object.

use std::ptr::null;

use ferricl_integration_tests::{Cl, Daemon, Running, Transport, device, platform, rerun_as, role};
use opencl_sys as cl;

use crate::calls::{Mailbox, NULL, Object, buffer, kernel, set_argument, target, user_event};

fn context_with(properties: &[isize]) -> Result<Object, i32> {
    create!(clCreateContext(properties.as_ptr(), 1, &device().id(), None, NULL))
}

#[test]
fn a_context_remembers_how_it_was_made() {
    let (device, properties) = (device().id(), [cl::CL_CONTEXT_PLATFORM, platform().id().addr().cast_signed(), 0]);
    let context = create!(clCreateContext(properties.as_ptr(), 2, [device; 2].as_ptr(), None, NULL)).unwrap();
    assert_eq!(query!(clGetContextInfo(context, cl::CL_CONTEXT_PROPERTIES)).list::<isize>(), properties);
    assert_eq!(query!(clGetContextInfo(context, cl::CL_CONTEXT_DEVICES)).list::<usize>(), [device.addr()]);

    let by_type = create!(clCreateContextFromType(null(), cl::CL_DEVICE_TYPE_CPU, None, NULL)).unwrap();
    assert_eq!(query!(clGetContextInfo(by_type, cl::CL_CONTEXT_PROPERTIES)).list::<isize>(), []);
}

#[test]
fn bad_properties_are_refused() {
    let sync = cl::CL_CONTEXT_INTEROP_USER_SYNC;
    for properties in [&[0x7777, 1, 0][..], &[sync, 2, 0], &[sync, 1, sync, 1, 0]] {
        assert_eq!(context_with(properties), Err(cl::CL_INVALID_PROPERTY), "{properties:x?}");
    }
    assert_eq!(create!(clCreateContext(null(), 1, &device().id(), None, target(&mut 0))), Err(cl::CL_INVALID_VALUE));
}

#[test]
fn a_context_outlives_its_last_reference_while_an_object_needs_it() {
    extern "C" fn first(_: Object, user_data: Object) {
        Mailbox::post(user_data, 1_i32);
    }
    extern "C" fn second(_: Object, user_data: Object) {
        Mailbox::post(user_data, 2_i32);
    }
    let (context, destroyed) = (context_with(&[0]).unwrap(), Mailbox::<i32>::new());
    ok!(clSetContextDestructorCallback(context, Some(first), destroyed.user_data));
    ok!(clSetContextDestructorCallback(context, Some(second), destroyed.user_data));
    let event = user_event(context);
    ok!(clRetainContext(context));
    assert_eq!(query!(clGetContextInfo(context, cl::CL_CONTEXT_REFERENCE_COUNT)).value::<u32>(), 2);
    ok!(clReleaseContext(context));
    ok!(clReleaseContext(context));
    assert_eq!(query!(clGetEventInfo(event, cl::CL_EVENT_CONTEXT)).object(), context);
    assert_eq!(call!(clReleaseContext(context)), cl::CL_INVALID_CONTEXT);
    assert!(destroyed.is_empty());

    ok!(clReleaseEvent(event));
    assert_eq!([destroyed.next(), destroyed.next()], [2, 1]);
}

#[test]
fn stale_and_mistyped_handles_are_errors() {
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let stale = create!(clCreateBuffer(context, 0, 4, NULL)).unwrap();
    ok!(clReleaseMemObject(stale));
    let kernel = kernel(context, "kernel void k(global int *p) {}");
    for handle in [stale, queue, std::ptr::without_provenance_mut(0x1234)] {
        assert_eq!(set_argument(kernel, 0, &handle), cl::CL_INVALID_MEM_OBJECT);
    }
    assert_eq!(call!(clRetainMemObject(stale)), cl::CL_INVALID_MEM_OBJECT);
    assert_eq!(call!(clFinish(context)), cl::CL_INVALID_COMMAND_QUEUE);
}

#[test]
fn objects_of_different_contexts_do_not_mix() {
    let (ours, theirs) = (Cl::new(), Cl::new());
    let (queue, foreign) = (ours.queue.get(), buffer(theirs.context.get(), 0, &[0; 4]));
    let read = enqueue!(clEnqueueReadBuffer(queue, foreign, cl::CL_TRUE, 0, 4, target(&mut 0)));
    assert_eq!(read, Err(cl::CL_INVALID_CONTEXT));
    let marker = enqueue!(clEnqueueMarkerWithWaitList(queue) after user_event(theirs.context.get()));
    assert_eq!(marker, Err(cl::CL_INVALID_CONTEXT));
}

#[test]
fn the_log_explains_error_codes_on_request() {
    if role().is_some() {
        let kernel = kernel(Cl::new().context.get(), "kernel void k(int count) {}");
        return assert_eq!(set_argument(kernel, 0, &1_u64), cl::CL_INVALID_ARG_SIZE);
    }
    let daemon = Daemon::start(Transport::chosen());
    let said = |level| {
        let mut child = Running::start(rerun_as("client", &daemon.address).env("FERRICL_LOG", level));
        child.expect_success();
        child.errors()
    };
    assert_eq!(said("error"), "");
    let explained = "clSetKernelArg: CL_INVALID_ARG_SIZE: argument 0 (`count`) of `k`: arg_size is 8";
    assert!(said("warn").contains(explained));
}
