//! On the daemon's own machine, a program holds its worker's ring, and shares the memory of the buffers that it maps or
//! often transfers.

use std::ptr::null;

use ferricl_integration_tests::{Cl, Daemon, Transport, device_id, eventually, role};
use opencl_sys as cl;
use rustix::process::Signal;

use crate::calls::{Mailbox, NULL, Object, buffer, contents, kernel, launch, noise, program, set_argument, sub_buffer};
use crate::{go_on, pause, serve};

const ADD: &str = "kernel void k(global uchar *p) { ++p[get_global_id(0)]; }";

#[test]
fn commands_and_bytes_pass_while_the_daemon_is_stopped() {
    if role().is_none() {
        let daemon = Daemon::start(Transport::Unix);
        let mut client = daemon.client("client");
        client.line("paused");
        daemon.process.signal(Signal::STOP);
        go_on(&mut client);
        return client.expect_success();
    }
    let (cl, mut want) = (Cl::new(), noise(5 << 20));
    let (add, mut bytes) = (cl.kernel(ADD, "k"), cl.blank::<u8>(want.len()));
    cl.run(&add, &[bytes.arg()], &[1], &[]);
    pause();
    cl.write(&mut bytes, &want);
    for _ in 0..256 * 40 + 1 {
        cl.try_launch(&add, &[bytes.arg()], &[1], &[]).unwrap();
    }
    want[0] = want[0].wrapping_add(1);
    assert!(cl.read(&bytes) == want);
}

#[test]
fn a_build_goes_on_while_the_program_makes_one_short_wait_after_another() {
    extern "C" fn built(_: Object, user_data: Object) {
        Mailbox::post(user_data, ());
    }
    if role().is_none() {
        return Daemon::start(Transport::Unix).client("client").expect_success();
    }
    let (cl, mailbox) = (Cl::new(), Mailbox::<()>::new());
    let bytes = cl.buffer(&[1]);
    assert_eq!(cl.read(&bytes), [1]);
    ok!(clBuildProgram(program(cl.context.get(), ADD), 0, null(), null(), Some(built), mailbox.user_data));
    while mailbox.is_empty() {
        assert_eq!(cl.read(&bytes), [1]);
    }
}

fn shared_buffers() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().matches("ferricl-buffer").count()
}

fn with_mapped(queue: Object, buffer: Object, flags: u64, size: usize, work: impl FnOnce(&mut [u8])) {
    let mapped =
        create!(clEnqueueMapBuffer(queue, buffer, cl::CL_TRUE, flags, 0, size, 0, null(), NULL.cast())).unwrap();
    assert!(mapped.addr().is_multiple_of(128));
    // SAFETY: these bytes are mapped until the next line.
    work(unsafe { std::slice::from_raw_parts_mut(mapped.cast(), size) });
    ok!(clEnqueueUnmapMemObject(queue, buffer, mapped, 0, null(), NULL.cast()));
}

#[test]
fn a_mapped_buffer_is_in_a_file_that_the_device_has_whatever_its_size() {
    if role().is_none() {
        return Daemon::start(Transport::Unix).client("client").expect_success();
    }
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let add = kernel(context, ADD);
    for size in [64 << 10, 100_001, (4 << 20) + 4097] {
        let mut want = noise(size);
        let whole = buffer(context, 0, &want);
        let part = sub_buffer(whole, 0, 1024, 1024).unwrap();
        let add_to_part = |want: &mut [u8]| {
            set_argument(add, 0, &part);
            launch(queue, add, 1024, &[]).unwrap();
            want[1024..2048].iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        };
        add_to_part(&mut want);
        with_mapped(queue, whole, cl::CL_MAP_READ | cl::CL_MAP_WRITE, size, |mapped| {
            assert!(*mapped == *want && shared_buffers() == 1);
            mapped.reverse();
            want.reverse();
        });
        add_to_part(&mut want);
        with_mapped(queue, part, cl::CL_MAP_READ, 1024, |mapped| assert_eq!(*mapped, want[1024..2048]));
        assert!(contents(queue, whole) == want);

        set_argument(add, 0, &NULL);
        ok!(clReleaseMemObject(part));
        ok!(clReleaseMemObject(whole));
        eventually("its memory is unmapped", || (shared_buffers() == 0).then_some(()));
        assert!(cl.read(&cl.blank::<u8>(size)).iter().all(|&byte| byte == 0));
    }
}

#[test]
fn transfers_to_and_from_a_shared_mapping_keep_their_place_in_the_queue() {
    const SIZE: usize = 256 << 10;
    if role().is_none() {
        return Daemon::start(Transport::Unix).client("client").expect_success();
    }
    let (cl, first) = (Cl::new(), noise(SIZE));
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let ([mapped, other], add) =
        ([vec![0; SIZE], first.clone()].map(|bytes| buffer(context, 0, &bytes)), kernel(context, ADD));
    let map = |flags| create!(clEnqueueMapBuffer(queue, mapped, 0, flags, 0, SIZE, 0, null(), NULL.cast())).unwrap();
    set_argument(add, 0, &mapped);
    for round in 1..=20 {
        let pointer = map(cl::CL_MAP_WRITE);
        enqueue!(clEnqueueReadBuffer(queue, other, cl::CL_FALSE, 0, SIZE, pointer)).unwrap();
        enqueue!(clEnqueueUnmapMemObject(queue, mapped, pointer)).unwrap();
        launch(queue, add, SIZE, &[]).unwrap();
        let pointer = map(cl::CL_MAP_READ);
        enqueue!(clEnqueueWriteBuffer(queue, other, cl::CL_FALSE, 0, SIZE, pointer)).unwrap();
        enqueue!(clEnqueueUnmapMemObject(queue, mapped, pointer)).unwrap();
        assert!(contents(queue, other).into_iter().eq(first.iter().map(|byte| byte.wrapping_add(round))));
        // On the CPU, several transfers make the other buffer shared too, so later rounds try that.
        assert!(round > 1 || shared_buffers() == 1);
    }
    assert_eq!(shared_buffers(), if device_id() == "cpu0" { 2 } else { 1 });
}

#[test]
fn a_large_buffer_is_shared_at_once_and_copied_in_its_turn() {
    const SIZE: usize = (17 << 20) + 4099;
    if role().is_none() {
        return Daemon::start(Transport::Unix).client("client").expect_success();
    }
    let (cl, mut want) = (Cl::new(), noise(SIZE));
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let (whole, add) = (buffer(context, 0, &want), kernel(context, ADD));
    let part = sub_buffer(whole, 0, 4096, 1 << 20).unwrap();
    assert!(contents(queue, whole) == want && shared_buffers() == 1);

    // None of these may touch the host's memory before the event is set, and each takes what the last one left.
    let (gate, mut host) = (create!(clCreateUserEvent(context)).unwrap(), vec![0_u8; SIZE]);
    let (pointer, none) = (host.as_mut_ptr(), NULL.cast());
    set_argument(add, 0, &part);
    ok!(clEnqueueWriteBuffer(queue, part, cl::CL_FALSE, 7, 600_000, pointer.cast(), 1, &gate, none));
    launch(queue, add, 1024, &[]).unwrap();
    enqueue!(clEnqueueReadBuffer(queue, whole, cl::CL_FALSE, 0, SIZE, pointer.cast())).unwrap();
    enqueue!(clEnqueueWriteBuffer(queue, whole, cl::CL_FALSE, 0, 100, pointer.wrapping_add(4096).cast())).unwrap();
    enqueue!(clEnqueueWriteBuffer(queue, whole, cl::CL_FALSE, 101, SIZE - 101, pointer.cast())).unwrap();
    ok!(clFlush(queue));
    // SAFETY: no command has started.
    unsafe { pointer.write_bytes(9, 600_000) };
    ok!(clSetUserEventStatus(gate, 0));
    ok!(clFinish(queue));
    want[4103..][..600_000].fill(9);
    want[4096..5120].iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
    assert!(host == want);
    assert!(contents(queue, whole) == [&want[4096..4196], &want[100..101], &want[..SIZE - 101]].concat());

    let failed = create!(clCreateUserEvent(context)).unwrap();
    let mut read = NULL;
    ok!(clEnqueueReadBuffer(queue, whole, cl::CL_FALSE, 0, SIZE, pointer.cast(), 1, &failed, &mut read));
    ok!(clSetUserEventStatus(failed, -1));
    assert_eq!(call!(clWaitForEvents(1, &read)), cl::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    assert!(host == want);
}

#[test]
fn a_program_cannot_run_far_ahead_of_the_transfers_that_it_must_make_itself() {
    const SIZE: usize = 512 << 10;
    if role().is_none() {
        // One of the shares that containers get is the only Unix socket with limits.
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, "limits.queued_commands = 3000").unwrap();
        let mut daemon = serve(Transport::Unix, &["--shares", "1", "--config", config.path().to_str().unwrap()]);
        let share = format!("shares/{}-0/compute.sock", device_id());
        daemon.address = format!("unix:{}", daemon.runtime_dir().join(share).display());
        return daemon.client("client").expect_success();
    }
    let (cl, mut host) = (Cl::new(), vec![0_u8; SIZE]);
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let (bytes, add) = (buffer(context, 0, &host), kernel(context, ADD));
    with_mapped(queue, bytes, cl::CL_MAP_READ, SIZE, |_| assert_eq!(shared_buffers(), 1));
    set_argument(add, 0, &bytes);
    let slow =
        "kernel void k(global uint *p) { uint x = *p; for (int i = 0; i < 1 << 28; i++) x = x * x + i; *p = x; }";
    let (slow, word) = (cl.kernel(slow, "k"), cl.buffer(&[1_u32]));
    // Commands that are flushed one by one never pile up in the library.
    for flushes in [false, true] {
        // The device falls behind.
        cl.try_launch(&slow, &[word.arg()], &[1], &[]).unwrap();
        for _ in 0..9 {
            for _ in 0..500 {
                ok!(clEnqueueNDRangeKernel(queue, add, 1, null(), &SIZE, null(), 0, null(), NULL.cast()));
                if flushes {
                    ok!(clFlush(queue));
                }
            }
            enqueue!(clEnqueueReadBuffer(queue, bytes, cl::CL_FALSE, 0, SIZE, host.as_mut_ptr().cast())).unwrap();
        }
        ok!(clFinish(queue));
    }
    assert!(host.iter().all(|&byte| u32::from(byte) == 2 * 9 * 500 % 256));
}
