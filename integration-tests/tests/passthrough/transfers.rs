//! Transfers, which cross to the device in pieces.

use std::ptr;

use ferricl_integration_tests::opencl3::command_queue::CommandQueue;
use ferricl_integration_tests::opencl3::memory::Image;
use ferricl_integration_tests::{Cl, Daemon, Transport, ferricl, role, use_a_vendors_driver};
use opencl_sys as cl;

use crate::vendors_device;

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

#[test]
fn bytes_cross_both_ways_while_a_kernel_runs() {
    if role().is_none() {
        use_a_vendors_driver();
        let mut command = ferricl();
        command.env("POCL_PTHREAD_MIN_THREADS", "2");
        return Daemon::start_with(Transport::chosen(), command, None).client("client").expect_success();
    }
    let (cl, bytes) = (Cl::new(), noise(40 << 20));
    let wait = cl.kernel("kernel void k(volatile global int *flag) { while (!*flag); }", "k");
    let (mut flag, mut buffer) = (cl.buffer(&[0]), cl.blank(bytes.len()));
    assert_eq!((cl.read(&flag), cl.read(&buffer)[0]), (vec![0], 0));
    let launch = cl.try_launch(&wait, &[flag.arg()], &[1], &[]).unwrap();
    let beside = CommandQueue::create_default_with_properties(&cl.context, 0, 0).unwrap();
    let mut back = vec![0; bytes.len()];
    // SAFETY: each call blocks until it has done with its slice.
    unsafe {
        beside.enqueue_write_buffer(&mut buffer.memory, cl::CL_BLOCKING, 0, &bytes, &[]).unwrap();
        beside.enqueue_read_buffer(&buffer.memory, cl::CL_BLOCKING, 0, &mut back, &[]).unwrap();
        assert!(back == bytes && launch.command_execution_status().unwrap().0 > 0);
        beside.enqueue_write_buffer(&mut flag.memory, cl::CL_BLOCKING, 0, &[1], &[]).unwrap();
    }
    launch.wait().unwrap();
}

#[test]
fn a_new_buffer_holds_zeros_whatever_was_there() {
    let cl = vendors_device();
    for length in [1, 4099, 3 << 20] {
        assert!(cl.read(&cl.buffer(&vec![0xff_u8; length])).iter().all(|&byte| byte == 0xff));
        assert!(cl.read(&cl.blank::<u8>(length)).iter().all(|&byte| byte == 0), "{length}");
    }
}

#[test]
fn pieces_end_anywhere_within_a_box_or_an_image() {
    let (cl, size) = (vendors_device(), [1001, 37, 23]);
    let (bytes, zero) = (noise(size.iter().product::<usize>() * 4), [0; 3]);
    let (origin, region, row, slice) = ([3, 2, 1], [size[0] * 4, size[1], size[2]], 4100, 4100 * 40);
    let (mut buffer, mut back) = (cl.blank::<u8>(slice * 24), vec![0_u8; bytes.len()]);
    let format = cl::cl_image_format { image_channel_order: cl::CL_RGBA, image_channel_data_type: cl::CL_UNORM_INT8 };
    let (source, target) = (bytes.as_ptr().cast_mut().cast(), back.as_mut_ptr().cast());
    // SAFETY: each call blocks, the host's bytes are as many as the region's, and zeros are a valid description.
    unsafe {
        let (origin, zero, region) = (origin.as_ptr(), zero.as_ptr(), region.as_ptr());
        cl.queue
            .enqueue_write_buffer_rect(&mut buffer.memory, 1, origin, zero, region, row, slice, 0, 0, source, &[])
            .unwrap();
        cl.queue
            .enqueue_read_buffer_rect(&buffer.memory, 1, origin, zero, region, row, slice, 0, 0, target, &[])
            .unwrap();
        assert!(back == bytes);

        let [image_width, image_height, image_depth] = size;
        let shape = cl::cl_image_desc {
            image_type: cl::CL_MEM_OBJECT_IMAGE3D,
            image_width,
            image_height,
            image_depth,
            ..std::mem::zeroed()
        };
        let mut image = Image::create(&cl.context, cl::CL_MEM_READ_WRITE, &format, &shape, ptr::null_mut()).unwrap();
        let mut pixels = vec![0_u8; bytes.len()];
        cl.queue.enqueue_write_image(&mut image, 1, zero, size.as_ptr(), 0, 0, source, &[]).unwrap();
        cl.queue.enqueue_read_image(&image, 1, zero, size.as_ptr(), 0, 0, pixels.as_mut_ptr().cast(), &[]).unwrap();
        assert!(pixels == bytes);
    }
    let all = cl.read(&buffer);
    for (number, wanted) in bytes.chunks(region[0]).enumerate() {
        let start = 3 + (2 + number % size[1]) * row + (1 + number / size[1]) * slice;
        assert!(all[start..][..region[0]] == *wanted && all[start - 1] == 0, "row {number}");
    }
}
