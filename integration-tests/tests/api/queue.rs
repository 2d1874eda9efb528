//! Command queues, and the order in which commands run.

use std::ptr::null;

use ferricl_integration_tests::{Cl, eventually};
use opencl_sys as cl;

use crate::calls::{
    NULL, buffer, contents, kernel, launch, queue_with, set_argument, source, status, user_event, wait,
};

const OUT_OF_ORDER: u64 = cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;

#[test]
fn properties_are_checked_and_remembered() {
    let cl = Cl::new();
    let name = cl::CL_QUEUE_PROPERTIES.into();
    let with =
        |list: &[u64]| create!(clCreateCommandQueueWithProperties(cl.context.get(), cl.device.id(), list.as_ptr()));
    let queue = with(&[name, OUT_OF_ORDER, 0]).unwrap();
    assert_eq!(query!(clGetCommandQueueInfo(queue, cl::CL_QUEUE_PROPERTIES)).value::<u64>(), OUT_OF_ORDER);
    assert_eq!(
        query!(clGetCommandQueueInfo(queue, cl::CL_QUEUE_PROPERTIES_ARRAY)).list::<u64>(),
        [name, OUT_OF_ORDER, 0]
    );
    assert_eq!(with(&[name, 1 << 40, 0]), Err(cl::CL_INVALID_VALUE));
    assert_eq!(with(&[name, OUT_OF_ORDER | cl::CL_QUEUE_ON_DEVICE, 0]), Err(cl::CL_INVALID_QUEUE_PROPERTIES));
}

#[test]
fn many_launches_run_in_order_with_the_arguments_they_were_given() {
    let cl = Cl::new();
    let (queue, state) = (cl.queue.get(), buffer(cl.context.get(), 0, &[0; 4]));
    let mix = kernel(cl.context.get(), "kernel void k(global uint *p, uint n) { *p = *p * 31 + n; }");
    set_argument(mix, 0, &state);
    let mut expected = 0_u32;
    for step in 0..50_000_u32 {
        set_argument(mix, 1, &step);
        ok!(clEnqueueTask(queue, mix, 0, null(), NULL.cast()));
        expected = expected.wrapping_mul(31).wrapping_add(step);
    }
    assert_eq!(contents(queue, state), expected.to_ne_bytes());
}

#[test]
fn commands_run_without_a_flush_or_a_wait() {
    let cl = Cl::new();
    let (bytes, mut seen) = (buffer(cl.context.get(), 0, &[9]), 0_u8);
    let seen = &raw mut seen;
    let read = enqueue!(clEnqueueReadBuffer(cl.queue.get(), bytes, cl::CL_FALSE, 0, 1, seen.cast())).unwrap();
    // SAFETY: the byte outlives the read, which is waited for below.
    eventually("the byte arrives", || (unsafe { seen.read_volatile() } == 9).then_some(()));
    assert_eq!(wait(read), 0);
}

#[test]
fn a_blocked_queue_holds_up_no_other() {
    let cl = Cl::new();
    let (blocked, free, gate) = (cl.queue.get(), queue_with(&cl, 0), user_event(cl.context.get()));
    let (large, bytes) = (vec![1_u8; 32 << 20], buffer(cl.context.get(), 0, &[5; 4]));
    let sink = create!(clCreateBuffer(cl.context.get(), 0, large.len(), NULL)).unwrap();
    enqueue!(clEnqueueMarkerWithWaitList(blocked) after gate).unwrap();
    let write = enqueue!(clEnqueueWriteBuffer(blocked, sink, cl::CL_FALSE, 0, large.len(), source(&*large))).unwrap();
    assert_eq!(contents(free, bytes), [5; 4]);
    assert!(status(write) > cl::CL_COMPLETE);
    ok!(clSetUserEventStatus(gate, 0));
    assert!(contents(blocked, sink) == large);
}

#[test]
fn an_out_of_order_queue_passes_a_blocked_command_until_a_barrier() {
    let cl = Cl::new();
    let (queue, gate) = (queue_with(&cl, OUT_OF_ORDER), user_event(cl.context.get()));
    let bytes = buffer(cl.context.get(), 0, &[0; 2]);
    let fill = |at| enqueue!(clEnqueueFillBuffer(queue, bytes, source(&7_u8), 1, at, 1)).unwrap();
    enqueue!(clEnqueueFillBuffer(queue, bytes, source(&1_u8), 1, 0, 1) after gate).unwrap();
    let passing = fill(1);
    assert_eq!(wait(passing), 0);
    assert_eq!(wait(enqueue!(clEnqueueMarkerWithWaitList(queue) after passing).unwrap()), 0);
    let nothing = kernel(cl.context.get(), "kernel void k() {}");
    assert_eq!(wait(launch(queue, nothing, 0, &[]).unwrap()), 0);

    let marker = enqueue!(clEnqueueMarkerWithWaitList(queue)).unwrap();
    ok!(clEnqueueBarrier(queue));
    let held = fill(0);
    assert_eq!(contents(cl.queue.get(), bytes), [0, 7]);
    assert!(status(marker) > cl::CL_COMPLETE && status(held) > cl::CL_COMPLETE);
    ok!(clSetUserEventStatus(gate, 0));
    ok!(clFinish(queue));
    assert_eq!(contents(queue, bytes), [7, 7]);
}

#[test]
fn a_released_queue_finishes_its_commands() {
    let cl = Cl::new();
    let (queue, gate, bytes) = (queue_with(&cl, 0), user_event(cl.context.get()), buffer(cl.context.get(), 0, &[0]));
    let fill = enqueue!(clEnqueueFillBuffer(queue, bytes, source(&3_u8), 1, 0, 1) after gate).unwrap();
    ok!(clReleaseCommandQueue(queue));
    ok!(clSetUserEventStatus(gate, 0));
    assert_eq!((wait(fill), contents(cl.queue.get(), bytes)), (0, vec![3]));
}

#[test]
fn threads_share_a_context_and_a_queue() {
    let cl = Cl::new();
    let program = cl.build("kernel void k(global uint *p) { p[get_global_id(0)] += 1; }", "");
    let addresses = [cl.context.get(), cl.queue.get(), program.get(), cl.device.id()].map(<*mut _>::expose_provenance);
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                let [context, shared, program, device] = addresses.map(std::ptr::with_exposed_provenance_mut);
                let own = create!(clCreateCommandQueue(context, device, 0)).unwrap();
                let queue = if thread % 2 == 0 { shared } else { own };
                let (add, counts) =
                    (create!(clCreateKernel(program, c"k".as_ptr())).unwrap(), buffer(context, 0, &[0; 64]));
                set_argument(add, 0, &counts);
                for round in 1..=200_u32 {
                    launch(queue, add, 16, &[]).unwrap();
                    assert_eq!(contents(queue, counts), round.to_ne_bytes().repeat(16));
                }
            });
        }
    });
}

#[test]
fn a_read_after_a_failed_launch_does_not_look_like_a_passing_shortage() {
    let source = "kernel void k(global uint *p) {
        uint own[400000];
        own[p[0]] = 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        p[0] = own[p[1]];
    }";
    let cl = Cl::new();
    let words = cl.buffer(&[0_u32; 2]);
    // The group's private memory is over the limit, which only the device finds out.
    cl.try_launch(&cl.kernel(source, "k"), &[words.arg()], &[4096], &[4096]).unwrap();
    assert_eq!(cl.try_read(&words).unwrap_err().0, cl::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
}

#[test]
fn a_marker_passes_on_what_it_waits_for_to_a_third_queue() {
    let cl = Cl::new();
    let (context, slow) =
        (cl.context.get(), "kernel void k(volatile global int *p) { for (int i = 0; i < 20000000; i++) ++*p; }");
    let [first, second, third] = [(); 3].map(|()| create!(clCreateCommandQueue(context, cl.device.id(), 0)).unwrap());
    let (count, kernel) = (buffer(context, 0, &[0; 4]), kernel(context, slow));
    set_argument(kernel, 0, &count);
    for round in 1..=3 {
        let (launched, mut seen) = (launch(first, kernel, 1, &[]).unwrap(), 0);
        let marker = enqueue!(clEnqueueMarkerWithWaitList(second) after launched).unwrap();
        enqueue!(clEnqueueReadBuffer(third, count, cl::CL_TRUE, 0, 4, (&raw mut seen).cast()) after marker).unwrap();
        assert_eq!(seen, round * 20_000_000);
    }
}
