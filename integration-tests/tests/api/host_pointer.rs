//! On a CPU, a program uses a `CL_MEM_USE_HOST_PTR` object's memory with no map, read or write.

use std::ops::{Deref, DerefMut};
use std::ptr::null;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use ferricl_integration_tests::{Cl, Daemon, Transport, eventually, role};
use opencl_sys as cl;

use crate::calls::{
    Mailbox, NULL, Object, buffer, contents, kernel, launch, noise, queue_with, set_argument, source, status,
    sub_buffer, target, user_event, wait, watch,
};

const ADD: &str = "kernel void k(global uchar *p) { p[get_global_id(0)] += 1; }";

/// Enough launches for both sides to stop comparing memory that stays the same.
pub const QUIET_ROUNDS: usize = 8;

/// Memory that the library may use until the process ends. No reference to it may be held over a call.
#[derive(Clone, Copy)]
pub struct Host(*mut [u8]);

impl Host {
    /// A copy of `bytes` that starts `lead` bytes into a page.
    pub fn new(lead: usize, bytes: &[u8]) -> Self {
        let room = vec![0; 4096 + lead + bytes.len()].leak();
        let start = room.as_ptr().align_offset(4096) + lead;
        room[start..][..bytes.len()].copy_from_slice(bytes);
        Self(&raw mut room[start..start + bytes.len()])
    }

    /// Bytes that the library has allocated.
    pub fn at(start: Object, size: usize) -> Self {
        Self(std::ptr::slice_from_raw_parts_mut(start.cast(), size))
    }

    pub fn pointer(self) -> Object {
        self.0.cast()
    }

    pub fn buffer(self, context: Object) -> Object {
        create!(clCreateBuffer(context, cl::CL_MEM_USE_HOST_PTR, self.len(), self.pointer())).unwrap()
    }
}

impl Deref for Host {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it is never freed, and the tests look only at bytes that no command is writing.
        unsafe { &*self.0 }
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { &mut *self.0 }
    }
}

fn kernel_on(cl: &Cl, text: &str, arguments: &[Object]) -> Object {
    let kernel = kernel(cl.context.get(), text);
    (0..).zip(arguments).for_each(|(index, argument)| assert_eq!(set_argument(kernel, index, argument), 0));
    kernel
}

fn plus(bytes: &[u8], added: u8) -> Vec<u8> {
    bytes.iter().map(|byte| byte.wrapping_add(added)).collect()
}

#[test]
fn a_kernel_works_in_memory_of_any_size_and_alignment() {
    let cl = Cl::new();
    let add = kernel(cl.context.get(), ADD);
    for (lead, size) in [(0, 1), (3, 5), (0, 4096), (4095, 4098), (16, 70_001), (0, 2 << 20), (1, (3 << 20) + 7)] {
        let mut around = Host::new(lead, &vec![9; size + 2]);
        let mut host = Host(&raw mut around[1..=size]);
        set_argument(add, 0, &host.buffer(cl.context.get()));
        for first in [noise(size), vec![0; size]] {
            host.copy_from_slice(&first);
            launch(cl.queue.get(), add, size, &[]).unwrap();
            ok!(clFinish(cl.queue.get()));
            assert!(*host == plus(&first, 1), "{size} bytes at {lead}");
        }
        assert_eq!([around[0], around[size + 1]], [9, 9]);
    }
}

#[test]
fn results_are_there_however_the_program_learns_of_the_end() {
    let cl = Cl::new();
    let (host, other, elsewhere) = (Host::new(0, &[0; 100]), queue_with(&cl, 0), buffer(cl.context.get(), 0, &[0]));
    let add = kernel_on(&cl, ADD, &[host.buffer(cl.context.get())]);
    let mut runs = 0;
    for flags in [0, cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE] {
        let queue = queue_with(&cl, flags | cl::CL_QUEUE_PROFILING_ENABLE);
        let ways: [&dyn Fn(Object); 7] = [
            &|_| ok!(clFinish(queue)),
            &|event| assert_eq!(wait(event), 0),
            &|event| eventually("it completes", || (status(event) == cl::CL_COMPLETE).then_some(())),
            &|event| assert_eq!(watch(event, cl::CL_COMPLETE).next(), 0),
            &|event| {
                _ = eventually("it has times", || {
                    query!(clGetEventProfilingInfo(event, cl::CL_PROFILING_COMMAND_END)).0.ok()
                })
            },
            &|event| assert_eq!(wait(enqueue!(clEnqueueMarkerWithWaitList(other) after event).unwrap()), 0),
            &|event| {
                _ = enqueue!(clEnqueueReadBuffer(other, elsewhere, cl::CL_TRUE, 0, 1, target(&mut 0_u8)) after event)
            },
        ];
        for (index, learn) in ways.into_iter().enumerate() {
            learn(launch(queue, add, 100, &[]).unwrap());
            runs += 1;
            assert_eq!(*host, [runs; 100], "way {index}, flags {flags}");
        }
    }
}

#[test]
fn results_arrive_after_a_release_and_before_the_destructor() {
    extern "C" fn destroyed(_: Object, user_data: Object) {
        Mailbox::post(user_data, ());
    }
    let cl = Cl::new();
    for has_destructor in [false, true] {
        let (host, gate, mailbox) = (Host::new(0, &[1; 64]), user_event(cl.context.get()), Mailbox::<()>::new());
        let bytes = host.buffer(cl.context.get());
        launch(cl.queue.get(), kernel_on(&cl, ADD, &[bytes]), 64, &[gate]).unwrap();
        if has_destructor {
            ok!(clSetMemObjectDestructorCallback(bytes, Some(destroyed), mailbox.user_data));
        }
        ok!(clReleaseMemObject(bytes));
        ok!(clSetUserEventStatus(gate, 0));
        if has_destructor {
            mailbox.next()
        } else {
            ok!(clFinish(cl.queue.get()))
        }
        assert_eq!(*host, [2; 64]);
    }
}

#[test]
fn a_kernel_sees_what_is_written_until_its_turn() {
    let cl = Cl::new();
    let (queue, mut host, gate) = (cl.queue.get(), Host::new(8, &[0; 9000]), user_event(cl.context.get()));
    let add = kernel_on(&cl, ADD, &[host.buffer(cl.context.get())]);
    launch(queue, add, 9000, &[gate]).unwrap();
    launch(queue, add, 9000, &[]).unwrap();
    host.fill(5);
    ok!(clSetUserEventStatus(gate, 0));
    ok!(clFinish(queue));
    assert_eq!(*host, [7; 9000]);

    let plain = buffer(cl.context.get(), 0, &noise(9000));
    launch(queue, add, 9000, &[]).unwrap();
    enqueue!(clEnqueueReadBuffer(queue, plain, cl::CL_FALSE, 0, 9000, host.pointer())).unwrap();
    launch(queue, add, 9000, &[]).unwrap();
    enqueue!(clEnqueueWriteBuffer(queue, plain, cl::CL_FALSE, 0, 9000, host.pointer())).unwrap();
    assert!(contents(queue, plain) == plus(&noise(9000), 1));
}

#[test]
fn the_host_and_a_kernel_may_write_alternate_bytes() {
    const SIZE: usize = 10_000;
    let cl = Cl::new();
    let (queue, mut host) = (cl.queue.get(), Host::new(1, &[0; SIZE]));
    let even = "kernel void k(global uchar *p) { p[2 * get_global_id(0)] += 1; }";
    let bytes = host.buffer(cl.context.get());
    let even = kernel_on(&cl, even, &[bytes]);
    for round in 1..=6 {
        launch(queue, even, SIZE / 2, &[]).unwrap();
        host.iter_mut().skip(1).step_by(2).for_each(|byte| *byte = 100 + round);
        if round % 3 == 0 {
            ok!(clFinish(queue));
            assert!(*host == [round, 100 + round].repeat(SIZE / 2));
        }
    }
    assert!(contents(queue, bytes) == *host);
}

#[test]
fn two_buffers_on_the_same_memory_see_each_others_writes() {
    let cl = Cl::new();
    let (queue, mut host) = (cl.queue.get(), Host::new(0, &[0; 200_000]));
    let [whole, part] =
        [host, Host(&raw mut host[1000..])].map(|it| kernel_on(&cl, ADD, &[it.buffer(cl.context.get())]));
    for _ in 0..QUIET_ROUNDS {
        launch(queue, whole, 1001, &[]).unwrap();
        launch(queue, part, 1, &[]).unwrap();
    }
    ok!(clFinish(queue));
    host[150_000] = 50;
    launch(queue, whole, 200_000, &[]).unwrap();
    launch(queue, part, 199_000, &[]).unwrap();
    ok!(clFinish(queue));
    assert_eq!(
        [999, 1000, 1001, 150_000].map(|at| usize::from(host[at])),
        [QUIET_ROUNDS + 1, 2 * QUIET_ROUNDS + 2, 2, 52]
    );
}

#[test]
fn memory_that_has_been_quiet_is_still_watched() {
    const SIZE: usize = 1 << 20;
    let cl = Cl::new();
    let (queue, (file, pages)) = (cl.queue.get(), shared_pages(SIZE));
    let copy = "kernel void k(global uchar *p, uint from, uint to) { p[to] = p[from]; }";
    for (mut host, is_shared) in [(Host::new(16, &vec![0; SIZE]), false), (pages, true)] {
        let copy = kernel_on(&cl, copy, &[host.buffer(cl.context.get())]);
        let run = |from: u32, to: u32| {
            assert_eq!([set_argument(copy, 1, &from), set_argument(copy, 2, &to)], [0; 2]);
            assert_eq!(wait(launch(queue, copy, 1, &[]).unwrap()), 0);
        };
        for (value, at) in [(1, 0), (2, 300_000), (3, 700_000), (4, (1 << 20) - 1)] {
            (0..QUIET_ROUNDS).for_each(|_| run(5, 5));
            match (is_shared, value % 2) {
                (true, _) => std::os::unix::fs::FileExt::write_all_at(&file, &[value], at.into()).unwrap(),
                (false, 0) => host[at as usize] = value,
                // A system call writes to it.
                (false, _) => {
                    let (mut reader, mut writer) = std::io::pipe().unwrap();
                    std::io::Write::write_all(&mut writer, &[value]).unwrap();
                    std::io::Read::read_exact(&mut reader, &mut host[at as usize..][..1]).unwrap();
                }
            }
            run(at, 500_000);
            assert_eq!(host[500_000], value, "byte {at}, shared: {is_shared}");
        }
    }
}

/// A file, and its mapping.
fn shared_pages(size: usize) -> (std::fs::File, Host) {
    let file = tempfile::tempfile().unwrap();
    file.set_len(size as u64).unwrap();
    let (access, descriptor) = (libc::PROT_READ | libc::PROT_WRITE, std::os::fd::AsRawFd::as_raw_fd(&file));
    // SAFETY: a new mapping, which replaces no other.
    let start = unsafe { libc::mmap(NULL, size, access, libc::MAP_SHARED, descriptor, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    (file, Host(std::ptr::slice_from_raw_parts_mut(start.cast(), size)))
}

#[test]
fn an_image_works_in_its_host_pointer_and_leaves_the_padding_alone() {
    const ROW: usize = 40;
    const SLICE: usize = 6 * ROW;
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let format =
        cl::cl_image_format { image_channel_order: cl::CL_RGBA, image_channel_data_type: cl::CL_UNSIGNED_INT8 };
    let description = cl::cl_image_desc {
        image_type: cl::CL_MEM_OBJECT_IMAGE2D_ARRAY,
        image_width: 7,
        image_height: 5,
        image_depth: 0,
        image_array_size: 3,
        image_row_pitch: ROW,
        image_slice_pitch: SLICE,
        num_mip_levels: 0,
        num_samples: 0,
        buffer: NULL,
    };
    let [mut input, output] = [(); 2].map(|()| Host::new(4, &[255; 3 * SLICE]));
    let images = [input, output].map(|host| {
        create!(clCreateImage(context, cl::CL_MEM_USE_HOST_PTR, &format, &description, host.pointer())).unwrap()
    });
    let add = "kernel void k(read_only image2d_array_t in, write_only image2d_array_t out) {
        int i = get_global_id(0); int4 at = (int4)(i % 7, i / 7 % 5, i / 35, 0);
        write_imageui(out, at, read_imageui(in, at) + 1); }";
    let add = kernel_on(&cl, add, &images);
    let is_pixel = |at: usize| at % ROW < 7 * 4 && at % SLICE < 5 * ROW;
    for round in 0..3 {
        input.iter_mut().skip(round * 100).zip(noise(1000 + round)).for_each(|(byte, new)| *byte = new / 2);
        assert_eq!(wait(launch(queue, add, 7 * 5 * 3, &[]).unwrap()), 0);
        assert_eq!(*output, Vec::from_iter((0..3 * SLICE).map(|at| if is_pixel(at) { input[at] + 1 } else { 255 })));
    }
    let (origin, size) = ([6_usize, 3, 2], [1_usize, 2, 1]);
    enqueue!(clEnqueueWriteImage(
        queue,
        images[1],
        cl::CL_TRUE,
        origin.as_ptr(),
        size.as_ptr(),
        0,
        0,
        source(&[200_u8; 8])
    ))
    .unwrap();
    assert_eq!([3, 4].map(|y| output[2 * SLICE + y * ROW + 24]), [200; 2]);
}

#[test]
fn any_mix_of_commands_acts_as_if_on_the_memory_itself() {
    const SIZE: usize = 300_000;
    let cl = Cl::new();
    let (context, queue, add) = (cl.context.get(), cl.queue.get(), kernel(cl.context.get(), ADD));
    let alignment =
        query!(clGetDeviceInfo(cl.device.id(), cl::CL_DEVICE_MEM_BASE_ADDR_ALIGN)).value::<u32>() as usize / 8;
    for seed in 0..6 {
        let (mut rng, mut model) = (Rng::with_seed(seed), noise(SIZE));
        let mut host = Host::new(rng.usize(..4096), &model);
        // What unfinished commands use, and so what the program must leave alone.
        let (bytes, mut busy) = (host.buffer(context), Vec::<std::ops::Range<usize>>::new());
        for step in 0..250 {
            let (start, most) = (rng.usize(..SIZE / alignment) * alignment, [9, 5000, 90_000][rng.usize(..3)]);
            let (size, value) = (rng.usize(1..=most.min(SIZE - start)), rng.u8(..));
            let (range, action) = (start..start + size, rng.u8(..10));
            match action {
                0 | 1 => {
                    set_argument(add, 0, &sub_buffer(bytes, 0, start, size).unwrap());
                    launch(queue, add, size, &[]).unwrap();
                    model[range.clone()].iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
                }
                2 => {
                    enqueue!(clEnqueueFillBuffer(queue, bytes, source(&value), 1, start, size)).unwrap();
                    model[range.clone()].fill(value);
                }
                3 => {
                    let written = noise(size).leak();
                    enqueue!(clEnqueueWriteBuffer(queue, bytes, cl::CL_FALSE, start, size, source(written))).unwrap();
                    model[range.clone()].copy_from_slice(written);
                }
                4 => {
                    _ = create!(clEnqueueMapBuffer(
                        queue,
                        bytes,
                        cl::CL_FALSE,
                        cl::CL_MAP_READ,
                        start,
                        size,
                        0,
                        null(),
                        NULL.cast()
                    ))
                }
                5..=7 if busy.iter().any(|used| used.start < range.end && start < used.end) => {}
                5..=7 => [&mut *host, &mut *model].into_iter().for_each(|bytes| bytes[range.clone()].fill(value)),
                8 => ok!(clFinish(queue)),
                _ => assert!(contents(queue, bytes) == model, "seed {seed}, step {step}"),
            }
            match action {
                ..=3 => busy.push(range),
                8.. => {
                    busy.clear();
                    assert!(*host == model, "seed {seed}, step {step}");
                }
                _ => {}
            }
        }
        ok!(clFinish(queue));
    }
}

#[test]
fn a_kernel_may_write_to_a_host_pointer_that_is_marked_read_only() {
    let (cl, host) = (Cl::new(), Host::new(0, &[1; 8]));
    let flags = cl::CL_MEM_USE_HOST_PTR | cl::CL_MEM_READ_ONLY;
    let bytes = create!(clCreateBuffer(cl.context.get(), flags, 8, host.pointer())).unwrap();
    assert_eq!(wait(launch(cl.queue.get(), kernel_on(&cl, ADD, &[bytes]), 8, &[]).unwrap()), 0);
    assert_eq!(*host, [2; 8]);
}

#[test]
fn a_map_fetches_what_was_written_through_a_kept_pointer() {
    let (cl, host) = (Cl::new(), Host::new(0, &[1; 8]));
    let (queue, bytes, kept) = (cl.queue.get(), host.buffer(cl.context.get()), buffer(cl.context.get(), 0, &[0; 8]));
    let keep =
        kernel_on(&cl, "kernel void k(global ulong *kept, global uchar *p) { *kept = (ulong)p; }", &[kept, bytes]);
    let write = kernel_on(&cl, "kernel void k(global ulong *kept) { *(global uchar *)*kept = 7; }", &[kept]);
    [keep, write].into_iter().for_each(|kernel| assert_eq!(wait(launch(queue, kernel, 1, &[]).unwrap()), 0));
    create!(clEnqueueMapBuffer(queue, bytes, cl::CL_TRUE, cl::CL_MAP_READ, 0, 8, 0, null(), NULL.cast())).unwrap();
    assert_eq!(host[..2], [7, 1]);
}

#[test]
fn a_poll_does_not_wait_for_a_later_kernel() {
    if role().is_none() {
        return Daemon::start(Transport::chosen()).client("client").expect_success();
    }
    let (cl, host) = (Cl::new(), Host::new(0, &[1]));
    let spin = "kernel void k(volatile global int *p) { while (!*p); }";
    let endless = kernel_on(&cl, spin, &[buffer(cl.context.get(), 0, &[0; 4])]);
    let first = launch(cl.queue.get(), kernel_on(&cl, ADD, &[host.buffer(cl.context.get())]), 1, &[]).unwrap();
    watch(launch(cl.queue.get(), endless, 1, &[]).unwrap(), cl::CL_RUNNING).next();
    assert!(status(first) == cl::CL_RUNNING || host[0] == 2);
}

#[test]
fn another_threads_writes_survive_a_fetch_of_the_bytes_between_them() {
    const SIZE: usize = 1 << 16;
    let (cl, host) = (Cl::new(), Host::new(0, &[0; SIZE]));
    let even = "kernel void k(global uchar *p) { p[2 * get_global_id(0)] += 1; }";
    let (even, address) = (kernel_on(&cl, even, &[host.buffer(cl.context.get())]), host.pointer().expose_provenance());
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let odd = || (1..SIZE).step_by(512).map(|at| std::ptr::with_exposed_provenance_mut::<u8>(address + at));
            for value in (0..=u8::MAX).cycle().take_while(|_| !done.load(Relaxed)) {
                // SAFETY: the memory is never freed, and nothing else writes these bytes.
                odd().for_each(|byte| unsafe {
                    assert_eq!(byte.read_volatile(), value);
                    byte.write_volatile(value.wrapping_add(1));
                });
            }
        });
        let ran = (0..50).all(|_| wait(launch(cl.queue.get(), even, SIZE / 2, &[]).unwrap()) == 0);
        done.store(true, Relaxed);
        assert!(writer.join().is_ok() && ran);
    });
    assert!(host.iter().step_by(2).all(|&byte| byte == 50));
}
