//! One context over the devices of several daemons.

use std::ptr::null;

use ferricl_integration_tests::{Daemon, Running, Transport, platform, rerun_as, role};
use opencl_sys as cl;
use rustix::process::Signal;

use crate::calls::{NULL, Object, buffer, contents, kernel, launch, noise, set_argument, source, status, sub_buffer};
use crate::calls::{target, user_event, wait};
use crate::host_pointer::Host;

fn start_child() -> ([Daemon; 2], Running) {
    let daemons = Transport::BOTH.map(Daemon::start);
    let child = Running::start(&mut rerun_as("client", &format!("{},{}", daemons[0].address, daemons[1].address)));
    (daemons, child)
}

/// In a child, a context with a queue on each daemon. Otherwise, runs the test in a child.
fn two_queues() -> Option<(Object, [Object; 2])> {
    if role().is_none() {
        start_child().1.expect_success();
        return None;
    }
    let devices: [Object; 2] = platform().get_devices(cl::CL_DEVICE_TYPE_CPU).unwrap().try_into().unwrap();
    let context = create!(clCreateContext(null(), 2, devices.as_ptr(), None, NULL)).unwrap();
    Some((context, devices.map(|device| create!(clCreateCommandQueue(context, device, 0)).unwrap())))
}

const MIX: &str = "kernel void k(global uchar *p, uchar n) { size_t i = get_global_id(0); p[i] = p[i] * 3 + n; }";

#[test]
fn random_commands_on_two_daemons_match_a_model() {
    let Some((context, queues)) = two_queues() else { return };
    let quarter = 2 * ferricl_integration_tests::device().mem_base_addr_align().unwrap() as usize / 8;
    let (mix, mut model, mut random) = (kernel(context, MIX), noise(4 * quarter), fastrand::Rng::with_seed(1));
    let whole = buffer(context, 0, &model);
    let mut views: Vec<_> =
        (0..4).map(|n| (sub_buffer(whole, 0, n * quarter, quarter).unwrap(), n * quarter..(n + 1) * quarter)).collect();
    views.push((whole, 0..4 * quarter));
    let mut last = enqueue!(clEnqueueMarkerWithWaitList(queues[0])).unwrap();
    for step in 0..600 {
        let (queue, (view, range), byte) = (queues[random.usize(..2)], views[random.usize(..5)].clone(), random.u8(..));
        let (offset, size) = (random.usize(..quarter / 2), random.usize(1..quarter / 2));
        let part = range.start + offset..range.start + offset + size;
        last = match random.u8(..4) {
            0 => {
                set_argument(mix, 0, &view);
                set_argument(mix, 1, &byte);
                model[range.clone()].iter_mut().for_each(|it| *it = it.wrapping_mul(3).wrapping_add(byte));
                launch(queue, mix, range.len(), &[last])
            }
            1 => {
                model[part].fill(byte);
                enqueue!(clEnqueueFillBuffer(queue, view, source(&byte), 1, offset, size) after last)
            }
            2 => {
                let to = (part.start + 2 * quarter) % (4 * quarter);
                model.copy_within(part, to);
                enqueue!(clEnqueueCopyBuffer(queue, view, whole, offset, to, size) after last)
            }
            _ => {
                let mut seen = vec![0_u8; size];
                let read = enqueue!(clEnqueueReadBuffer(queue, view, 1, offset, size, target(&mut *seen)) after last);
                assert_eq!(seen, model[part], "step {step}");
                read
            }
        }
        .unwrap();
    }
    assert_eq!(wait(last), 0);
    assert_eq!(queues.map(|queue| contents(queue, whole)), [model.clone(), model]);
}

#[test]
fn devices_write_their_own_sub_buffers_at_once() {
    let Some((context, queues)) = two_queues() else { return };
    let (mix, gate, size) = (kernel(context, MIX), user_event(context), 2 << 20);
    let whole = buffer(context, 0, &vec![1; 2 * size]);
    let start = |index: u8, after: &[Object]| {
        set_argument(mix, 0, &sub_buffer(whole, 0, usize::from(index) * size, size).unwrap());
        set_argument(mix, 1, &index);
        launch(queues[usize::from(index)], mix, size, after).unwrap()
    };
    let (held, free) = (start(0, &[gate]), start(1, &[]));
    assert!(wait(free) == 0 && status(held) > cl::CL_COMPLETE);
    ok!(clSetUserEventStatus(gate, 0));
    assert_eq!(wait(held), 0);
    assert!(contents(queues[1], whole) == [vec![3; size], vec![4; size]].concat());
}

#[test]
fn a_failure_crosses_from_one_daemon_to_another() {
    let Some((context, queues)) = two_queues() else { return };
    let gate = user_event(context);
    let first = enqueue!(clEnqueueMarkerWithWaitList(queues[0]) after gate).unwrap();
    let second = enqueue!(clEnqueueMarkerWithWaitList(queues[1]) after first).unwrap();
    ok!(clSetUserEventStatus(gate, -1));
    assert!(wait(second) < 0 && status(second) < 0);
}

#[test]
fn a_move_that_was_cancelled_is_tried_again() {
    let Some((context, queues)) = two_queues() else { return };
    let (gate, bytes, mut seen) = (user_event(context), buffer(context, 0, &[1]), 0_u8);
    let fill = enqueue!(clEnqueueFillBuffer(queues[0], bytes, source(&2_u8), 1, 0, 1) after gate).unwrap();
    let read = enqueue!(clEnqueueReadBuffer(queues[1], bytes, 0, 0, 1, target(&mut seen)) after fill).unwrap();
    ok!(clSetUserEventStatus(gate, -1));
    assert!(wait(read) < 0);
    assert_eq!(contents(queues[1], bytes), [1]);
}

#[test]
fn a_lost_daemon_takes_only_the_bytes_that_it_alone_held() {
    if role().is_none() {
        let (daemons, mut child) = start_child();
        child.line("ready");
        daemons[1].process.signal(Signal::KILL);
        return child.expect_success();
    }
    let (context, [safe, doomed]) = two_queues().unwrap();
    let [shared, sole] = [(); 2].map(|()| buffer(context, 0, &[1]));
    for bytes in [shared, sole] {
        assert_eq!(contents(safe, bytes), [1]);
        assert_eq!(wait(enqueue!(clEnqueueFillBuffer(doomed, bytes, source(&2_u8), 1, 0, 1)).unwrap()), 0);
    }
    assert_eq!(contents(safe, shared), [2]);
    let never = enqueue!(clEnqueueMarkerWithWaitList(doomed) after user_event(context)).unwrap();
    enqueue!(clEnqueueMarkerWithWaitList(safe) after never).unwrap();
    println!("ready");
    assert!(wait(never) < 0);
    assert_eq!(call!(clFinish(safe)), cl::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    assert_eq!(contents(safe, shared), [2]);
    assert_eq!(enqueue!(clEnqueueReadBuffer(safe, sole, 1, 0, 1, target(&mut 0))), Err(cl::CL_OUT_OF_RESOURCES));
}

#[test]
fn devices_of_two_daemons_work_in_one_host_pointer() {
    let Some((context, queues)) = two_queues() else { return };
    let (mix, mut model) = (kernel(context, MIX), noise(10_000));
    let mut host = Host::new(8, &model);
    set_argument(mix, 0, &host.buffer(context));
    set_argument(mix, 1, &1_u8);
    for round in 0..4 {
        [&mut *host, &mut *model].into_iter().for_each(|bytes| bytes[round * 3000] = 0);
        let mut last = launch(queues[round % 2], mix, 10_000, &[]).unwrap();
        for turn in 1..3 {
            last = launch(queues[(round + turn) % 2], mix, 10_000, &[last]).unwrap();
        }
        assert_eq!(wait(last), 0);
        model.iter_mut().for_each(|byte| *byte = byte.wrapping_mul(27).wrapping_add(13));
        assert!(*host == model, "round {round}");
    }
}
