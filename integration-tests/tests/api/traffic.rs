//! What crosses the wire, as a relay between the library and the daemon counts it. No descriptor passes
//! a relay, so the library must find that it cannot have the worker's ring.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::ptr::null;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use ferricl_integration_tests::{Cl, Daemon, Running, Transport, platform, rerun_as, role};
use opencl_sys as cl;

use crate::calls::{NULL, buffer, build, contents, kernel, launch, noise, program, set_argument, source, wait};
use crate::host_pointer::{Host, QUIET_ROUNDS};
use crate::recording::Recording;
use crate::usm;

#[derive(Clone, Copy, Default, Debug)]
struct Traffic {
    sent: usize,
    received: usize,
    /// How often the daemon has spoken after the client.
    round_trips: usize,
    client_spoke_last: bool,
    /// How long the daemon's answers take to come back.
    delay: Duration,
}

static TRAFFIC: Mutex<Option<Traffic>> = Mutex::new(None);

/// Outside a child, runs the test in one that has `count` daemons. In the child, starts a relay to each.
fn is_parent(count: usize) -> bool {
    let Some(daemons) = role() else {
        let daemons: Vec<_> = (0..count).map(|_| Daemon::start(Transport::Unix)).collect();
        let list = |suffix| daemons.iter().map(|it| format!("{}{suffix}", it.address)).collect::<Vec<_>>().join(",");
        Running::start(rerun_as(&list(""), &list(".relay")).env("FERRICL_PACKING", "never")).expect_success();
        return true;
    };
    for path in daemons.split(',').map(|address| address.trim_start_matches("unix:").to_owned()) {
        let listener = UnixListener::bind(format!("{path}.relay")).unwrap();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let daemon = UnixStream::connect(&path).unwrap();
                for (from, to, from_client) in [(&client, &daemon, true), (&daemon, &client, false)] {
                    let [from, to] = [from, to].map(|socket| socket.try_clone().unwrap());
                    thread::spawn(move || relay(&from, &to, from_client));
                }
            }
        });
    }
    false
}

fn relay(mut from: &UnixStream, mut to: &UnixStream, from_client: bool) {
    let mut bytes = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut bytes) {
        let delay = TRAFFIC.lock().unwrap().as_ref().filter(|_| !from_client).map(|traffic| traffic.delay);
        thread::sleep(delay.unwrap_or_default());
        if let Some(traffic) = &mut *TRAFFIC.lock().unwrap() {
            *(if from_client { &mut traffic.sent } else { &mut traffic.received }) += count;
            traffic.round_trips += usize::from(traffic.client_spoke_last && !from_client);
            traffic.client_spoke_last = from_client;
        }
        drop(to.write_all(&bytes[..count]));
    }
    drop(to.shutdown(Shutdown::Write));
}

fn during(work: impl FnOnce()) -> Traffic {
    *TRAFFIC.lock().unwrap() = Some(Traffic::default());
    work();
    TRAFFIC.lock().unwrap().take().unwrap()
}

#[test]
fn queries_and_arguments_cost_nothing() {
    if is_parent(1) {
        return;
    }
    let cl = Cl::new();
    let program = program(cl.context.get(), "kernel void k(global int *p, int n) {}");
    assert_eq!(build(program, "-cl-kernel-arg-info"), 0);
    let traffic = during(|| {
        for round in 0..1000 {
            let kernel = create!(clCreateKernel(program, c"k".as_ptr())).unwrap();
            let bytes = create!(clCreateBuffer(cl.context.get(), 0, 4, NULL)).unwrap();
            assert_eq!([set_argument(kernel, 0, &bytes), set_argument(kernel, 1, &round)], [0; 2]);
            assert_eq!(query!(clGetKernelArgInfo(kernel, 1, cl::CL_KERNEL_ARG_NAME)).text(), "n");
            assert_ne!(query!(clGetDeviceInfo(cl.device.id(), cl::CL_DEVICE_NAME)).text(), "");
            ok!(clFinish(cl.queue.get()));
        }
    });
    // The build's stream may still be closing, and the session opening.
    assert!(traffic.sent + traffic.received < 1000, "{traffic:?}");
}

#[test]
fn a_blocking_call_costs_one_round_trip_with_all_before_it() {
    const ROUNDS: usize = 200;
    if is_parent(1) {
        return;
    }
    let cl = Cl::new();
    let (queue, add) = (cl.queue.get(), kernel(cl.context.get(), "kernel void k(global char *p) { ++*p; }"));
    let traffic = during(|| {
        // Commands leave while the program is still enqueueing, and a daemon this near would answer them one by one.
        TRAFFIC.lock().unwrap().as_mut().unwrap().delay = Duration::from_millis(20);
        for _ in 0..ROUNDS {
            let bytes = buffer(cl.context.get(), 0, &[0]);
            set_argument(add, 0, &bytes);
            ok!(clEnqueueWriteBuffer(queue, bytes, cl::CL_FALSE, 0, 1, source(&4_u8), 0, null(), NULL.cast()));
            ok!(clEnqueueTask(queue, add, 0, null(), NULL.cast()));
            assert_eq!(contents(queue, bytes), [5]);
            ok!(clFinish(queue));
            ok!(clReleaseMemObject(bytes));
        }
    });
    // A client that is held up between two calls sends early, and hears early.
    assert!((ROUNDS..ROUNDS * 3 / 2).contains(&traffic.round_trips), "{traffic:?}");
}

#[test]
fn bytes_move_between_daemons_only_when_they_have_changed() {
    const SIZE: usize = 2 << 20;
    if is_parent(2) {
        return;
    }
    let devices = platform().get_devices(cl::CL_DEVICE_TYPE_CPU).unwrap();
    let context = create!(clCreateContext(null(), 2, devices.as_ptr(), None, NULL)).unwrap();
    let queues = [0, 1].map(|index| create!(clCreateCommandQueue(context, devices[index], 0)).unwrap());
    let (bytes, look) =
        (buffer(context, cl::CL_MEM_READ_ONLY, &noise(SIZE)), kernel(context, "kernel void k(global char *p) {}"));
    set_argument(look, 0, &bytes);
    let buffers_moved = |work: &dyn Fn()| {
        let traffic = during(work);
        [traffic.received / SIZE, traffic.sent / SIZE]
    };
    let use_everywhere = || {
        for queue in queues.repeat(3) {
            launch(queue, look, 1, &[]).unwrap();
            ok!(clFinish(queue));
        }
    };
    let replace = |queue| {
        enqueue!(clEnqueueFillBuffer(queue, bytes, source(&1_u8), 1, 0, SIZE)).unwrap();
        ok!(clFinish(queue));
    };
    assert_eq!(buffers_moved(&use_everywhere), [1, 1]);
    assert_eq!(buffers_moved(&use_everywhere), [0, 0]);
    assert_eq!(buffers_moved(&|| queues.into_iter().for_each(replace)), [0, 0]);
    assert_eq!(buffers_moved(&use_everywhere), [1, 1]);
}

#[test]
fn a_kernel_makes_other_copies_stale_only_if_it_may_write() {
    const SIZE: usize = 1 << 20;
    const HELPERS: &str = "typedef struct { int a[9]; } S; int get(global int *p) { return p[1]; }
        void put(global int *p) { p[1] = 1; } global int *same(global int *p) { return p; }";
    if is_parent(2) {
        return;
    }
    let devices = platform().get_devices(cl::CL_DEVICE_TYPE_CPU).unwrap();
    let context = create!(clCreateContext(null(), 2, devices.as_ptr(), None, NULL)).unwrap();
    let [here, there] = [0, 1].map(|index| create!(clCreateCommandQueue(context, devices[index], 0)).unwrap());
    let (bytes, out) = (buffer(context, 0, &noise(SIZE)), buffer(context, 0, &[0; 64]));
    contents(there, bytes);
    for (body, writes) in [
        (
            "global const int *q = *out ? p + 1 : p; *out = *q + get(p) + vload4(0, p).x; *(global S *)out = *(global S *)p;",
            false,
        ),
        ("global const int *q = p; *(global int *)q = 1;", true),
        ("put(p);", true),
        ("*same(p) = 1;", true),
        ("atomic_inc(p);", true),
        ("vstore2(1, 0, p);", true),
        ("*(global S *)p = *(global S *)out;", true),
        ("*(global int *)(size_t)p = 1;", true),
        ("global int *both[] = {out, p}; *both[1] = 1;", true),
        ("global int *q = p, *private *r = &q; **r = 1;", true),
    ] {
        let run = kernel(context, &format!("{HELPERS} kernel void k(global int *p, global int *out) {{ {body} }}"));
        assert_eq!([set_argument(run, 0, &bytes), set_argument(run, 1, &out)], [0; 2]);
        launch(here, run, 1, &[]).unwrap();
        ok!(clFinish(here));
        assert_eq!(during(|| drop(contents(there, bytes))).sent > SIZE, writes, "{body}");
    }
}

#[test]
fn only_a_host_pointers_changed_bytes_cross_and_only_once() {
    const SIZE: usize = 4 << 20;
    const LITTLE: usize = 16 << 10;
    if is_parent(1) {
        return;
    }
    let cl = Cl::new();
    let (queue, mut host) = (cl.queue.get(), Host::new(16, &noise(SIZE)));
    let bytes = host.buffer(cl.context.get());
    let add = kernel(cl.context.get(), "kernel void k(global uchar *p) { p[get_global_id(0)] += 1; }");
    set_argument(add, 0, &bytes);
    let run = |launches, items| {
        (0..launches).for_each(|_| _ = launch(queue, add, items, &[]).unwrap());
        ok!(clFinish(queue));
    };
    let map = |flags, work: &mut dyn FnMut()| {
        let mapped = create!(clEnqueueMapBuffer(queue, bytes, cl::CL_TRUE, flags, 0, SIZE, 0, null(), NULL.cast()));
        work();
        enqueue!(clEnqueueUnmapMemObject(queue, bytes, mapped.unwrap())).unwrap();
    };
    // How many times the buffer has gone each way, with little else.
    let copies = |Traffic { sent, received, .. }| {
        assert!(sent % SIZE < LITTLE && received % SIZE < LITTLE, "{sent} bytes were sent, and {received} received");
        [sent / SIZE, received / SIZE]
    };
    assert_eq!(copies(during(|| run(1, 1))), [1, 0]);
    for round in 0..QUIET_ROUNDS {
        host[round * 100_000 + 9] ^= 1;
        assert_eq!(copies(during(|| run(1, 100))), [0, 0]);
    }
    assert_eq!(copies(during(|| run(20, SIZE))), [0, 1]);
    assert_eq!(copies(during(|| map(cl::CL_MAP_READ, &mut || {}))), [0, 0]);
    let (fresh, mut added) = (noise(SIZE + 1).split_off(1), noise(SIZE + 1).split_off(1));
    added.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
    let mapped_round = during(|| {
        map(cl::CL_MAP_WRITE, &mut || host.copy_from_slice(&fresh));
        launch(queue, add, SIZE, &[]).unwrap();
        map(cl::CL_MAP_READ, &mut || assert!(*host == *added));
        ok!(clFinish(queue));
    });
    assert_eq!(copies(mapped_round), [1, 1]);
    let written = during(|| {
        enqueue!(clEnqueueWriteBuffer(queue, bytes, cl::CL_TRUE, 0, SIZE, source(&*noise(SIZE)))).unwrap();
        assert!(*host == noise(SIZE));
        run(1, 1);
    });
    assert_eq!(copies(written), [1, 0]);
}

#[test]
fn a_launch_that_changes_one_page_of_unified_memory_moves_little_more() {
    const SIZE: usize = 256 << 20;
    if is_parent(1) {
        return;
    }
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let mut host = Host::at(usm::allocate(context, usm::SHARED, SIZE), SIZE);
    let add = usm::indirect_kernel(context, usm::ADD, host.pointer().wrapping_byte_add(SIZE / 2));
    for round in 1..=3 {
        host[SIZE - 1] = round;
        let Traffic { sent, received, .. } = during(|| _ = wait(launch(queue, add, 4096, &[]).unwrap()));
        assert!(sent + received < 64 << 10, "{sent} bytes were sent, and {received} received");
        assert_eq!([host[SIZE / 2], host[SIZE / 2 + 4095], host[SIZE - 1]], [round; 3]);
    }
}

#[test]
fn a_shared_array_of_one_value_moves_as_little_more_than_that_value() {
    const SIZE: usize = (8 << 20) + 100;
    if is_parent(1) {
        return;
    }
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let mut host = Host::at(usm::allocate(context, usm::SHARED, SIZE), SIZE);
    let add = usm::indirect_kernel(context, usm::ADD, host.pointer());
    let array = |low, high| [low, high].repeat(SIZE / 2);
    host.copy_from_slice(&array(1, 7));
    let traffic = during(|| assert_eq!(wait(launch(queue, add, SIZE, &[]).unwrap()), 0));
    assert!(traffic.sent + traffic.received < SIZE / 32 && *host == *array(2, 8), "{traffic:?}");

    let mut expected = array(4, 6);
    host.copy_from_slice(&array(3, 5));
    (host[(1 << 20) - 1], expected[(1 << 20) - 1]) = (0, 1);
    assert_eq!(wait(launch(queue, add, SIZE, &[]).unwrap()), 0);
    assert!(*host == *expected);
}

#[test]
fn only_what_the_program_touches_of_a_device_allocation_moves() {
    const SIZE: usize = 16 << 20;
    if is_parent(1) {
        return;
    }
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let mut host = Host::at(usm::allocate(context, usm::DEVICE, SIZE), SIZE);
    let add = usm::indirect_kernel(context, usm::ADD, host.pointer());
    let run = || assert_eq!(wait(launch(queue, add, SIZE, &[]).unwrap()), 0);
    run();
    let touched = during(|| {
        host[SIZE / 2] += 10;
        run();
    });
    let untouched = during(run);
    assert!(touched.sent < 1000 && touched.received < 70_000, "{touched:?}");
    assert!(untouched.sent + untouched.received < 1000, "{untouched:?}");
    assert_eq!(host[SIZE / 2 - 1..][..2], [3, 13]);
}

#[test]
fn a_launch_with_indirect_access_sends_nothing_for_each_allocation() {
    if is_parent(1) {
        return;
    }
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let kinds = [usm::HOST, usm::DEVICE, usm::SHARED].repeat(2000);
    let pointers: Vec<_> = kinds.into_iter().map(|kind| usm::allocate(context, kind, 1000)).collect();
    let follow = usm::indirect_kernel(context, usm::FOLLOW, usm::table_of(context, &pointers[5999..]));
    let run = || assert_eq!(wait(launch(queue, follow, 1, &[]).unwrap()), 0);
    run();
    let traffic = during(run);
    assert!(traffic.sent < 1000 && traffic.received < 6000, "{traffic:?}");
    assert_eq!(Host::at(pointers[5999], 1)[0], 2);
}

#[test]
fn replaying_a_hundred_launches_sends_under_a_hundredth_of_their_bytes() {
    const ROUNDS: usize = 20;
    if is_parent(1) {
        return;
    }
    let cl = Cl::new();
    let (context, queue, recording) = (cl.context.get(), cl.queue.get(), Recording::new(cl.queue.get()));
    let add = kernel(context, "kernel void k(global int *sum, global const int *step, int n) { *sum += *step * n; }");
    let [sum, step] = [0_i32, 1].map(|first| buffer(context, 0, &first.to_ne_bytes()));
    assert_eq!([set_argument(add, 0, &sum), set_argument(add, 1, &step), set_argument(add, 2, &1)], [0; 3]);
    (0..100).for_each(|_| _ = recording.launch(add, [1, 1], &[]).unwrap());
    assert_eq!(wait(recording.finalize().replay(&[]).unwrap()), 0);
    let enqueued = during(|| {
        for _ in 0..ROUNDS {
            (0..100).for_each(|_| ok!(clEnqueueTask(queue, add, 0, null(), NULL.cast())));
            ok!(clFinish(queue));
        }
    });
    let replayed = during(|| (0..ROUNDS).for_each(|_| assert_eq!(wait(recording.replay(&[]).unwrap()), 0)));
    assert!(replayed.sent * 100 < enqueued.sent, "{replayed:?} {enqueued:?}");
    assert_eq!(contents(queue, sum), u32::try_from(100 + 200 * ROUNDS).unwrap().to_ne_bytes());
}
