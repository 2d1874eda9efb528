//! Buffers, sub-buffers and transfers.

use ferricl_integration_tests::{Cl, Daemon, Transport, peak_memory, role};
use opencl_sys as cl;

use crate::calls::{
    Mailbox, NULL, Object, buffer, contents, noise, queue_with, source, sub_buffer, target, user_event,
};

#[test]
fn bad_buffers_are_refused() {
    let cl = Cl::new();
    let (host, most) = (source(&[0_u8; 4]), usize::try_from(cl.device.max_mem_alloc_size().unwrap()).unwrap());
    for (flags, size, host, error) in [
        (0, 0, NULL, cl::CL_INVALID_BUFFER_SIZE),
        (0, most + 1, NULL, cl::CL_INVALID_BUFFER_SIZE),
        (cl::CL_MEM_READ_ONLY | cl::CL_MEM_WRITE_ONLY, 4, NULL, cl::CL_INVALID_VALUE),
        (cl::CL_MEM_USE_HOST_PTR | cl::CL_MEM_COPY_HOST_PTR, 4, host, cl::CL_INVALID_VALUE),
        (cl::CL_MEM_COPY_HOST_PTR, 4, NULL, cl::CL_INVALID_HOST_PTR),
        (0, 4, host, cl::CL_INVALID_HOST_PTR),
    ] {
        assert_eq!(create!(clCreateBuffer(cl.context.get(), flags, size, host)), Err(error), "{flags:#x} {size}");
    }
}

#[test]
fn bytes_survive_the_trip_at_every_size() {
    let cl = Cl::new();
    for size in [1, 4097, (32 << 10) + 1, 1 << 20, (5 << 20) + 3] {
        let (mut first, second) = (noise(size), noise(size + 1));
        let bytes = buffer(cl.context.get(), 0, &first);
        let copied = first.clone();
        first.fill(0);
        assert!(contents(cl.queue.get(), bytes) == copied, "{size}");
        enqueue!(clEnqueueWriteBuffer(cl.queue.get(), bytes, cl::CL_FALSE, 0, size, source(&*second))).unwrap();
        assert!(contents(cl.queue.get(), bytes) == second[..size], "{size}");
    }
}

#[test]
fn transfers_out_of_range_or_against_the_flags_are_refused() {
    let cl = Cl::new();
    let (queue, bytes) = (cl.queue.get(), buffer(cl.context.get(), cl::CL_MEM_HOST_READ_ONLY, &[0; 16]));
    let read = |offset, size, host| enqueue!(clEnqueueReadBuffer(queue, bytes, cl::CL_TRUE, offset, size, host));
    let mut room = [0_u8; 32];
    let host = target(&mut room);
    for refused in [read(1, 16, host), read(usize::MAX, 2, host), read(0, 1, NULL)] {
        assert_eq!(refused, Err(cl::CL_INVALID_VALUE));
    }
    assert!(read(16, 0, host).is_ok());
    assert_eq!(enqueue!(clEnqueueWriteBuffer(queue, bytes, cl::CL_TRUE, 0, 1, host)), Err(cl::CL_INVALID_OPERATION));
    assert_eq!(enqueue!(clEnqueueCopyBuffer(queue, bytes, bytes, 0, 7, 8)), Err(cl::CL_MEM_COPY_OVERLAP));
    assert_eq!(enqueue!(clEnqueueFillBuffer(queue, bytes, host, 3, 0, 3)), Err(cl::CL_INVALID_VALUE));
    assert_eq!(enqueue!(clEnqueueFillBuffer(queue, bytes, host, 4, 2, 4)), Err(cl::CL_INVALID_VALUE));
}

#[test]
fn a_write_takes_its_bytes_after_its_user_event() {
    let cl = Cl::new();
    let (queue, gate, bytes) = (cl.queue.get(), user_event(cl.context.get()), buffer(cl.context.get(), 0, &[0; 2]));
    let mut host = [1_u8; 2];
    let host = host.as_mut_ptr();
    enqueue!(clEnqueueWriteBuffer(queue, bytes, cl::CL_FALSE, 0, 1, host.cast()) after gate).unwrap();
    enqueue!(clEnqueueWriteBuffer(queue, bytes, cl::CL_FALSE, 1, 1, host.cast())).unwrap();
    ok!(clFlush(queue));
    // SAFETY: neither write can start before the event is set.
    unsafe { host.write(2) };
    ok!(clSetUserEventStatus(gate, 0));
    assert_eq!(contents(queue, bytes), [2, 2]);
}

#[test]
fn a_write_takes_its_bytes_after_an_earlier_read_has_filled_them() {
    let cl = Cl::new();
    for size in [8, 3 << 20] {
        let (queue, expected, mut relay) = (cl.queue.get(), noise(size), vec![0_u8; size]);
        let (from, to) = (buffer(cl.context.get(), 0, &expected), buffer(cl.context.get(), 0, &relay));
        let relay = target(&mut *relay);
        enqueue!(clEnqueueReadBuffer(queue, from, cl::CL_FALSE, 0, size, relay)).unwrap();
        enqueue!(clEnqueueWriteBuffer(queue, to, cl::CL_FALSE, 0, size, relay)).unwrap();
        assert!(contents(queue, to) == expected);
    }
}

#[test]
fn sub_buffers_are_windows_on_their_parent() {
    let cl = Cl::new();
    let unit = cl.sub_buffer_alignment();
    let (queue, parent) = (cl.queue.get(), buffer(cl.context.get(), cl::CL_MEM_READ_ONLY, &vec![0; 4 * unit]));
    let (low, high) = (sub_buffer(parent, 0, 0, 2 * unit).unwrap(), sub_buffer(parent, 0, unit, 2 * unit).unwrap());
    let flags = cl::CL_MEM_READ_ONLY | cl::CL_MEM_COPY_HOST_PTR;
    assert_eq!(query!(clGetMemObjectInfo(high, cl::CL_MEM_FLAGS)).value::<u64>(), flags);
    assert_eq!(query!(clGetMemObjectInfo(high, cl::CL_MEM_OFFSET)).value::<usize>(), unit);
    assert_eq!(sub_buffer(parent, cl::CL_MEM_READ_WRITE, 0, 1), Err(cl::CL_INVALID_VALUE));
    assert_eq!(sub_buffer(parent, 0, unit / 2, 1), Err(cl::CL_MISALIGNED_SUB_BUFFER_OFFSET));
    assert_eq!(sub_buffer(parent, 0, 3 * unit, unit + 1), Err(cl::CL_INVALID_VALUE));
    assert_eq!(sub_buffer(low, 0, 0, 1), Err(cl::CL_INVALID_MEM_OBJECT));
    assert_eq!(enqueue!(clEnqueueCopyBuffer(queue, low, high, unit, 0, 8)), Err(cl::CL_MEM_COPY_OVERLAP));

    ok!(clReleaseMemObject(parent));
    enqueue!(clEnqueueFillBuffer(queue, high, source(&[1_u8, 2]), 2, 0, 2 * unit)).unwrap();
    assert_eq!(contents(queue, low), [[0, 0].repeat(unit / 2), [1, 2].repeat(unit / 2)].concat());
}

#[test]
fn rectangles_follow_both_sides_pitches() {
    let cl = Cl::new();
    let (queue, host, bytes) = (cl.queue.get(), noise(4 << 20), buffer(cl.context.get(), 0, &vec![0; 4 << 20]));
    // The box is larger than a message, and a row straddles the boundary.
    let (size, inside, outside) = ([1001, 600, 2], [3, 2, 1], [1, 1, 0]);
    let (region, origin, host_origin) = (size.as_ptr(), inside.as_ptr(), outside.as_ptr());
    let (row, slice, host_row, host_slice) = (2048, 2048 * 610, 1100, 1100 * 700);
    let from = source(&*host);
    enqueue!(clEnqueueWriteBufferRect(
        queue,
        bytes,
        0,
        origin,
        host_origin,
        region,
        row,
        slice,
        host_row,
        host_slice,
        from
    ))
    .unwrap();
    let beside = [1024 + 3, 2, 1];
    enqueue!(clEnqueueCopyBufferRect(queue, bytes, bytes, origin, beside.as_ptr(), region, row, slice, row, slice))
        .unwrap();
    let mut back = vec![0; host.len()];
    let to = target(&mut *back);
    enqueue!(clEnqueueReadBufferRect(
        queue,
        bytes,
        1,
        beside.as_ptr(),
        host_origin,
        region,
        row,
        slice,
        host_row,
        host_slice,
        to
    ))
    .unwrap();

    let (mut on_device, mut on_host) = (vec![0; host.len()], vec![0; host.len()]);
    for (y, z) in (0..size[2]).flat_map(|z| (0..size[1]).map(move |y| (y, z))) {
        let at = |[x0, y0, z0]: [usize; 3], row, slice| {
            let start = x0 + (y0 + y) * row + (z0 + z) * slice;
            start..start + size[0]
        };
        let line = &host[at(outside, host_row, host_slice)];
        on_device[at(inside, row, slice)].copy_from_slice(line);
        on_device[at(beside, row, slice)].copy_from_slice(line);
        on_host[at(outside, host_row, host_slice)].copy_from_slice(line);
    }
    assert!(contents(queue, bytes) == on_device && back == on_host);
}

#[test]
fn a_destructor_waits_for_the_commands_that_use_its_buffer() {
    extern "C" fn destroyed(_: Object, user_data: Object) {
        Mailbox::post(user_data, ());
    }
    let (cl, mailbox) = (Cl::new(), Mailbox::<()>::new());
    for (is_set_first, flags) in [(true, 0), (false, 0), (false, cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)] {
        let (queue, other) = (queue_with(&cl, flags), queue_with(&cl, flags));
        let (gate, bytes) = (user_event(cl.context.get()), buffer(cl.context.get(), 0, &[0; 4]));
        let set = || ok!(clSetMemObjectDestructorCallback(bytes, Some(destroyed), mailbox.user_data));
        is_set_first.then(set);
        let part = sub_buffer(bytes, 0, 0, 4).unwrap();
        ok!(clEnqueueFillBuffer(queue, part, source(&1), 4, 0, 4, 1, &gate, NULL.cast()));
        for _ in 0..100 {
            ok!(clEnqueueFillBuffer(other, bytes, source(&1), 4, 0, 4, 0, std::ptr::null(), NULL.cast()));
        }
        ok!(clReleaseCommandQueue(queue));
        (!is_set_first).then(set);
        [part, bytes].into_iter().for_each(|memory| ok!(clReleaseMemObject(memory)));
        ok!(clFinish(other));
        assert!(mailbox.is_empty());
        ok!(clSetUserEventStatus(gate, 0));
        mailbox.next();
    }
}

#[test]
fn a_large_transfer_needs_no_copy_of_its_own() {
    const SIZE: usize = 256 << 20;
    if role().is_none() {
        return Daemon::start(Transport::chosen()).client("client").expect_success();
    }
    let (cl, mut host) = (Cl::new(), vec![1_u8; SIZE]);
    let before = peak_memory(std::process::id());
    let bytes = buffer(cl.context.get(), 0, &host);
    host.fill(2);
    enqueue!(clEnqueueWriteBuffer(cl.queue.get(), bytes, cl::CL_TRUE, 1, SIZE - 1, source(&*host))).unwrap();
    host.fill(0);
    enqueue!(clEnqueueReadBuffer(cl.queue.get(), bytes, cl::CL_TRUE, 0, SIZE, target(&mut *host))).unwrap();
    let added = peak_memory(std::process::id()).saturating_sub(before);
    assert!(added < 64 << 20, "the transfers took {} MiB", added >> 20);
    assert!(host[0] == 1 && host[1..].chunks(4096).all(|page| page == &[2; 4096][..page.len()]));
}
