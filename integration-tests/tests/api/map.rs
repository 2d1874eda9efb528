//! Mapped buffers.

use std::ptr::null;

use ferricl_integration_tests::{Arg, Cl};
use opencl_sys as cl;
use opencl3::memory::ClMem;

use crate::calls::{NULL, Object, buffer, contents, source, sub_buffer, target};

fn map<'a>(queue: Object, buffer: Object, flags: u64, offset: usize, size: usize) -> Result<&'a mut [u8], i32> {
    let pointer = create!(clEnqueueMapBuffer(queue, buffer, cl::CL_TRUE, flags, offset, size, 0, null(), NULL.cast()))?;
    // SAFETY: the region is mapped, and each test stops using it when it unmaps it.
    Ok(unsafe { std::slice::from_raw_parts_mut(pointer.cast(), size) })
}

fn unmap(queue: Object, buffer: Object, mapped: &mut [u8]) -> Result<Object, i32> {
    enqueue!(clEnqueueUnmapMemObject(queue, buffer, target(mapped)))
}

#[test]
fn only_a_map_for_writing_is_written_back() {
    let cl = Cl::new();
    let (queue, bytes) = (cl.queue.get(), buffer(cl.context.get(), 0, &[1, 2, 3, 4]));
    for (flags, at) in [(cl::CL_MAP_READ, 1), (cl::CL_MAP_WRITE, 2)] {
        let mapped = map(queue, bytes, flags, at, 1).unwrap();
        assert_eq!(usize::from(mapped[0]), at + 1);
        assert_eq!(query!(clGetMemObjectInfo(bytes, cl::CL_MEM_MAP_COUNT)).value::<u32>(), 1);
        mapped[0] = 9;
        unmap(queue, bytes, mapped).unwrap();
        assert_eq!(unmap(queue, bytes, mapped), Err(cl::CL_INVALID_VALUE));
    }
    assert_eq!(contents(queue, bytes), [1, 2, 9, 4]);
}

#[test]
fn a_repeated_launch_follows_its_buffer_through_maps_and_other_arguments() {
    const SIZE: usize = 256 << 10;
    let cl = Cl::new();
    let add = cl.kernel("kernel void add(global uchar *sums, uchar step) { sums[get_global_id(0)] += step; }", "add");
    let (queue, sums) = (cl.queue.get(), cl.buffer(&vec![0_u8; SIZE]));
    for round in 1..=3 {
        for step in [1_u8, 1, 1, 10, 1, 10, 10, 1] {
            cl.run(&add, &[sums.arg(), Arg::value(step)], &[SIZE], &[]);
        }
        let mapped = map(queue, sums.memory.get(), cl::CL_MAP_READ, 0, SIZE).unwrap();
        assert!(mapped.iter().all(|&sum| sum == 35 * round), "{} in round {round}", mapped[0]);
        unmap(queue, sums.memory.get(), mapped).unwrap();
    }
}

#[test]
fn map_refreshes_host_pointer() {
    let cl = Cl::new();
    let half = cl.sub_buffer_alignment();
    let mut host = vec![1_u8; 2 * half];
    let (queue, host) = (cl.queue.get(), target(&mut *host));
    let bytes = create!(clCreateBuffer(cl.context.get(), cl::CL_MEM_USE_HOST_PTR, 2 * half, host)).unwrap();
    let upper = sub_buffer(bytes, 0, half, half).unwrap();
    assert_eq!(query!(clGetMemObjectInfo(upper, cl::CL_MEM_HOST_PTR)).object(), host.wrapping_byte_add(half));
    enqueue!(clEnqueueFillBuffer(queue, bytes, source(&2_u8), 1, half + 2, 1)).unwrap();
    let mapped = map(queue, upper, cl::CL_MAP_READ, 1, 3).unwrap();
    assert_eq!((target(mapped), &*mapped), (host.wrapping_byte_add(half + 1), &[1, 2, 1][..]));
}

#[test]
fn a_map_that_invalidates_fetches_nothing() {
    let cl = Cl::new();
    let (queue, bytes) = (cl.queue.get(), buffer(cl.context.get(), 0, &[1; 4]));
    enqueue!(clEnqueueFillBuffer(queue, bytes, source(&2_u8), 1, 0, 3)).unwrap();
    let mapped = map(queue, bytes, cl::CL_MAP_WRITE_INVALIDATE_REGION, 1, 2).unwrap();
    assert_eq!(mapped, [0, 0]);
    mapped.fill(3);
    unmap(queue, bytes, mapped).unwrap();
    assert_eq!(contents(queue, bytes), [2, 3, 3, 1]);
}

#[test]
fn bad_maps_are_refused() {
    let cl = Cl::new();
    let (queue, bytes) = (cl.queue.get(), buffer(cl.context.get(), cl::CL_MEM_HOST_WRITE_ONLY, &[0; 8]));
    map(queue, bytes, cl::CL_MAP_WRITE, 0, 4).unwrap();
    for (flags, offset, size, error) in [
        (cl::CL_MAP_WRITE, 4, 0, cl::CL_INVALID_VALUE),
        (cl::CL_MAP_WRITE, 4, 5, cl::CL_INVALID_VALUE),
        (cl::CL_MAP_WRITE | cl::CL_MAP_WRITE_INVALIDATE_REGION, 4, 4, cl::CL_INVALID_VALUE),
        (cl::CL_MAP_READ, 4, 4, cl::CL_INVALID_OPERATION),
        (cl::CL_MAP_WRITE, 3, 4, cl::CL_INVALID_OPERATION),
    ] {
        assert_eq!(map(queue, bytes, flags, offset, size), Err(error), "{flags} {offset} {size}");
    }
}
