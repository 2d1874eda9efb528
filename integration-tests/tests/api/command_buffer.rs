//! Command buffers, which the device records once and replays.

use std::ptr::null;

use ferricl_integration_tests::Cl;
use opencl_sys as cl;

use crate::calls::{
    NULL, Object, buffer, contents, kernel, queue_with, set_argument, source, target, user_event, wait,
};
use crate::host_pointer::Host;
use crate::recording::Recording;
use crate::usm;

const MIX: &str = "kernel void k(global uchar *p, uchar n) { size_t i = get_global_id(0); p[i] = p[i] * 3 + n; }";

fn mix(cl: &Cl, bytes: Object, added: u8) -> Object {
    let mix = kernel(cl.context.get(), MIX);
    assert_eq!([set_argument(mix, 0, &bytes), set_argument(mix, 1, &added)], [0; 2]);
    mix
}

#[test]
fn a_replay_runs_what_was_recorded_in_order_even_after_its_objects_are_released() {
    let cl = Cl::new();
    let (context, none) = (cl.context.get(), NULL.cast());
    let queue = queue_with(&cl, cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | cl::CL_QUEUE_PROFILING_ENABLE);
    let (scratch, result, recording) =
        (buffer(context, 0, &[1, 1]), buffer(context, 0, &[0; 2]), Recording::new(queue));
    let (mix, it, mut point) = (mix(&cl, scratch, 1), recording.0, 0);
    let out = &raw mut point;
    assert_eq!(
        extension!(clCommandFillBufferKHR_t(it, NULL, null(), scratch, source(&2_u8), 1, 0, 1, 0, null(), out, none)),
        0
    );
    point = recording.launch(mix, [2, 0], &[point]).unwrap();
    set_argument(mix, 1, &5_u8);
    point = recording.launch(mix, [1, 0], &[point]).unwrap();
    let list = &raw const point;
    assert_eq!(
        extension!(clCommandCopyBufferKHR_t(it, NULL, null(), scratch, result, 0, 0, 2, 1, list, NULL.cast(), none)),
        0
    );
    set_argument(mix, 1, &100_u8);
    ok!(clReleaseKernel(mix));
    ok!(clReleaseMemObject(scratch));

    let gate = user_event(context);
    let first = recording.finalize().replay(&[gate]).unwrap();
    let second = recording.replay(&[first]).unwrap();
    assert_eq!(extension!(clReleaseCommandBufferKHR_t(it)), 0);
    assert_eq!(contents(queue, result), [0, 0]);
    ok!(clSetUserEventStatus(gate, 0));
    assert_eq!((wait(second), contents(queue, result)), (0, vec![26, 13]));
    let time = |event, name| query!(clGetEventProfilingInfo(event, name)).value::<u64>();
    assert!(time(first, cl::CL_PROFILING_COMMAND_START) < time(first, cl::CL_PROFILING_COMMAND_END));
    assert!(time(first, cl::CL_PROFILING_COMMAND_END) <= time(second, cl::CL_PROFILING_COMMAND_START));
}

#[test]
fn each_replay_sees_and_changes_the_memory_that_the_program_touches() {
    let cl = Cl::new();
    let (context, recording) = (cl.context.get(), Recording::new(cl.queue.get()));
    let (mut host, mut shared) = (Host::new(0, &[0]), Host::at(usm::allocate(context, usm::SHARED, 1), 1));
    let (mut from, to) = (Host::new(0, &[0]), Host::new(0, &[0]));
    let copy = |to: Host, from: Host| {
        let (it, [to, from]) = (recording.0, [to, from].map(Host::pointer));
        assert_eq!(
            extension!(clCommandSVMMemcpyKHR_t(it, NULL, null(), to, from, 1, 0, null(), NULL.cast(), NULL.cast())),
            0
        );
    };
    recording.launch(mix(&cl, host.buffer(context), 1), [1, 0], &[]).unwrap();
    copy(shared, from);
    let table = usm::table_of(context, &[shared.pointer()]);
    recording.launch(usm::indirect_kernel(context, usm::FOLLOW, table), [1, 0], &[]).unwrap();
    copy(to, shared);
    recording.finalize();
    for round in 1..=3 {
        (host[0], from[0], shared[0]) = (round, 10 * round, 200);
        assert_eq!(wait(recording.replay(&[]).unwrap()), 0);
        assert_eq!([host[0], shared[0], to[0]], [3 * round + 1, 10 * round + 1, 10 * round + 1]);
    }
}

#[test]
fn a_command_that_fails_ends_its_replay_and_fails_what_follows() {
    let cl = Cl::new();
    let (context, queue, recording) = (cl.context.get(), cl.queue.get(), Recording::new(cl.queue.get()));
    // A group of this kernel is over the limit on private memory, which only the device finds out.
    let text = "kernel void k(global uchar *p) { uint own[400000]; own[p[0]] = 1; barrier(0); p[0] = own[p[1]]; }";
    let (bytes, too_large) = (buffer(context, 0, &[1, 0]), kernel(context, text));
    set_argument(too_large, 0, &bytes);
    for (kernel, items) in [(mix(&cl, bytes, 1), 1), (too_large, 4096), (mix(&cl, bytes, 2), 1)] {
        recording.launch(kernel, [items; 2], &[]).unwrap();
    }
    recording.finalize().replay(&[]).unwrap();
    let read = enqueue!(clEnqueueReadBuffer(queue, bytes, cl::CL_TRUE, 0, 1, target(&mut 0_u8)));
    assert_eq!(read, Err(cl::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST));
    assert_eq!(contents(queue, bytes), [4, 0]);
}

#[test]
fn a_command_buffer_is_recorded_and_then_replayed_and_never_both() {
    let cl = Cl::new();
    let (recording, mix) = (Recording::new(cl.queue.get()), mix(&cl, NULL, 0));
    assert_eq!(recording.replay(&[]), Err(cl::CL_INVALID_OPERATION));
    assert_eq!(recording.launch(mix, [1, 0], &[1]), Err(cl::CL_INVALID_SYNC_POINT_WAIT_LIST_KHR));
    assert_eq!(recording.launch(mix, [3, 2], &[]), Err(cl::CL_INVALID_WORK_GROUP_SIZE));
    assert_eq!(recording.finalize().launch(mix, [1, 0], &[]), Err(cl::CL_INVALID_OPERATION));
    assert_eq!(wait(recording.replay(&[]).unwrap()), 0);
    assert_eq!(Recording(mix).replay(&[]), Err(cl::CL_INVALID_COMMAND_BUFFER_KHR));
}
