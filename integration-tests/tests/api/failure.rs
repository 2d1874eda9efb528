//! Work that follows a failure which the program has not been told of fails too, however the program waits.

use std::ptr::null;

use ferricl_integration_tests::Cl;
use ferricl_integration_tests::{Daemon, Running, Transport, eventually, rerun_as, role};
use opencl_sys as cl;

use crate::calls::{
    NULL, Object, buffer, contents, kernel, launch, queue_with, set_argument, status, target, user_event, wait, watch,
};

const INHERITED: i32 = cl::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
const MEMORY_BYTES: usize = 1 << 20;

/// A kernel that adds one to a byte, and that can be made to fail on the device.
struct Counter {
    cl: Cl,
    kernel: Object,
    count: Object,
    /// Two buffers, of which the session has room for only the first.
    spare: [Object; 2],
}

impl Counter {
    /// Outside a child, runs the test in one that has little memory, and gives `None`.
    fn new() -> Option<Self> {
        if role().is_none() {
            let daemon = Daemon::start(Transport::Tls);
            let token = Running::start(&mut daemon.manage("token add small --memory 1MiB")).line("ferricl:");
            Running::start(&mut rerun_as("client", &format!("ferricl:{token}"))).expect_success();
            return None;
        }
        let cl = Cl::new();
        let context = cl.context.get();
        let kernel = kernel(context, "kernel void k(global uchar *count, global uchar *spare) { *spare = ++*count; }");
        let spare = [(); 2].map(|()| create!(clCreateBuffer(context, 0, MEMORY_BYTES * 2 / 3, NULL)).unwrap());
        let counter = Self { kernel, count: buffer(context, 0, &[0]), spare, cl };
        set_argument(kernel, 0, &counter.count);
        assert_eq!(wait(counter.add(counter.cl.queue.get(), true)), 0);
        Some(counter)
    }

    fn add(&self, queue: Object, succeeds: bool) -> Object {
        set_argument(self.kernel, 1, &self.spare[usize::from(!succeeds)]);
        launch(queue, self.kernel, 1, &[]).unwrap()
    }

    fn read(&self, queue: Object) -> Object {
        enqueue!(clEnqueueReadBuffer(queue, self.count, cl::CL_FALSE, 0, 1, target(vec![0_u8].leak()))).unwrap()
    }
}

#[test]
fn what_follows_a_failed_launch_fails_however_the_program_waits() {
    let Some(counter) = Counter::new() else { return };
    let (queue, other) = (counter.cl.queue.get(), queue_with(&counter.cl, 0));
    let commands: [&dyn Fn() -> Object; 4] = [
        &|| counter.read(queue),
        &|| counter.add(queue, true),
        &|| enqueue!(clEnqueueMarkerWithWaitList(queue)).unwrap(),
        &|| {
            let mut event = NULL;
            create!(clEnqueueMapBuffer(
                queue,
                counter.count,
                cl::CL_FALSE,
                cl::CL_MAP_READ,
                0,
                1,
                0,
                null(),
                &raw mut event
            ))
            .unwrap();
            event
        },
    ];
    let ways: [&dyn Fn(Object) -> i32; 3] =
        [&wait, &|event| eventually("it ends", || Some(status(event)).filter(|&status| status <= 0)), &|event| {
            watch(event, cl::CL_COMPLETE).next()
        }];
    for (command, learn) in commands.into_iter().flat_map(|command| ways.map(|way| (command, way))) {
        counter.add(queue, false);
        assert_eq!(learn(command()), INHERITED);
        // The program has now been told, so the queue works again.
        assert_eq!(contents(queue, counter.count), [1]);
    }

    counter.add(queue, false);
    let marker = enqueue!(clEnqueueMarkerWithWaitList(queue)).unwrap();
    enqueue!(clEnqueueMarkerWithWaitList(other) after marker).unwrap();
    assert_eq!(wait(counter.read(other)), INHERITED);
    assert_eq!(call!(clFinish(queue)), cl::CL_MEM_OBJECT_ALLOCATION_FAILURE);
    assert_eq!([wait(counter.add(queue, true)), wait(counter.add(other, true))], [0; 2]);
    assert_eq!(contents(queue, counter.count), [3]);
}

#[test]
fn a_command_that_was_dropped_behind_a_known_failure_is_reported_too() {
    let Some(counter) = Counter::new() else { return };
    let (queue, gate) = (counter.cl.queue.get(), user_event(counter.cl.context.get()));
    enqueue!(clEnqueueMarkerWithWaitList(queue) after gate).unwrap();
    let (failed, _dropped) = (counter.add(queue, false), counter.add(queue, true));
    ok!(clSetUserEventStatus(gate, 0));
    assert_eq!(status_at_end(failed), cl::CL_MEM_OBJECT_ALLOCATION_FAILURE);
    assert_eq!(wait(counter.read(queue)), INHERITED);
    assert_eq!(contents(queue, counter.count), [1]);
}

fn status_at_end(event: Object) -> i32 {
    wait(event);
    status(event)
}

#[test]
fn out_of_order_only_markers_and_what_follows_a_barrier_inherit_a_failure() {
    let Some(counter) = Counter::new() else { return };
    let queue = queue_with(&counter.cl, cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    counter.add(queue, false);
    assert_eq!(wait(counter.add(queue, true)), 0);
    let marker = enqueue!(clEnqueueMarkerWithWaitList(queue)).unwrap();
    ok!(clEnqueueBarrier(queue));
    assert_eq!([counter.read(queue), marker].map(wait), [INHERITED; 2]);
    assert_eq!(call!(clFinish(queue)), cl::CL_MEM_OBJECT_ALLOCATION_FAILURE);
    assert_eq!(contents(queue, counter.count), [2]);
}

#[test]
fn a_cancelled_command_spares_the_rest_of_its_queue() {
    let cl = Cl::new();
    let (queue, other, gate) = (cl.queue.get(), queue_with(&cl, 0), user_event(cl.context.get()));
    let cancelled = enqueue!(clEnqueueMarkerWithWaitList(other) after gate).unwrap();
    enqueue!(clEnqueueMarkerWithWaitList(queue) after cancelled).unwrap();
    let later = [queue, other].map(|queue| enqueue!(clEnqueueMarkerWithWaitList(queue)).unwrap());
    ok!(clSetUserEventStatus(gate, -1));
    assert_eq!(later.map(wait), [0; 2]);
    assert_eq!([call!(clFinish(queue)), call!(clFinish(other))], [0; 2]);
}
