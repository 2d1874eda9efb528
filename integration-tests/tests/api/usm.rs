//! Unified shared memory, used as SYCL's runtime uses it.

use std::ptr::null;

use fastrand::Rng;
use ferricl_integration_tests::{Cl, Daemon, Running, Transport, platform, rerun_as, role};
use opencl_sys as cl;

use crate::calls::{Answer, Mailbox, NULL, Object, buffer, contents, kernel, launch, noise, queue_with};
use crate::calls::{set_argument, source, status, target, user_event, wait};
use crate::host_pointer::{Host, QUIET_ROUNDS};

pub const HOST: u32 = cl::CL_MEM_TYPE_HOST_INTEL;
pub const DEVICE: u32 = cl::CL_MEM_TYPE_DEVICE_INTEL;
pub const SHARED: u32 = cl::CL_MEM_TYPE_SHARED_INTEL;

pub const ADD: &str = "kernel void k(global uchar *p) { p[get_global_id(0)] += 1; }";

/// Each work-item adds one to the first byte of an allocation that a table points to.
pub const FOLLOW: &str = "kernel void k(global ulong *table) { *(global uchar *)table[get_global_id(0)] += 1; }";

fn try_allocate(context: Object, kind: u32, list: &[u64], size: usize, alignment: u32) -> Result<Object, i32> {
    let device = query!(clGetContextInfo(context, cl::CL_CONTEXT_DEVICES)).list::<usize>()[0] as Object;
    let (list, mut status) = (if list.is_empty() { null() } else { list.as_ptr() }, 1);
    let error = &raw mut status;
    let pointer = match kind {
        HOST => extension!(clHostMemAllocINTEL_t(context, list, size, alignment, error)),
        DEVICE => extension!(clDeviceMemAllocINTEL_t(context, device, list, size, alignment, error)),
        _ => extension!(clSharedMemAllocINTEL_t(context, device, list, size, alignment, error)),
    };
    assert_eq!(pointer.is_null(), status != 0);
    if status == 0 { Ok(pointer) } else { Err(status) }
}

#[track_caller]
pub fn allocate(context: Object, kind: u32, size: usize) -> Object {
    try_allocate(context, kind, &[], size, 0).unwrap()
}

pub fn free(context: Object, pointer: Object) -> i32 {
    extension!(clMemBlockingFreeINTEL_t(context, pointer))
}

fn copy(queue: Object, blocking: u32, to: Object, from: Object, size: usize) -> i32 {
    extension!(clEnqueueMemcpyINTEL_t(queue, blocking, to, from, size, 0, null(), NULL.cast()))
}

pub fn read(queue: Object, pointer: Object, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    assert_eq!(copy(queue, cl::CL_TRUE, target(&mut *bytes), pointer, size), 0);
    bytes
}

fn info(context: Object, pointer: Object, name: u32) -> Answer {
    let (mut bytes, mut size) = (vec![0_u8; 8], 0);
    let status = extension!(clGetMemAllocInfoINTEL_t(context, pointer, name, 8, target(&mut *bytes), &raw mut size));
    Answer(if status == 0 { Ok(bytes[..size].to_vec()) } else { Err(status) })
}

/// The kernel `k`, with its pointer set, and with indirect access to every kind of allocation.
pub fn indirect_kernel(context: Object, text: &str, pointer: Object) -> Object {
    let kernel = kernel(context, text);
    for name in
        cl::CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL..=cl::CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL
    {
        ok!(clSetKernelExecInfo(kernel, name, 4, source(&cl::CL_TRUE)));
    }
    assert_eq!(set_pointer(kernel, pointer), 0);
    kernel
}

fn set_pointer(kernel: Object, pointer: Object) -> i32 {
    extension!(clSetKernelArgMemPointerINTEL_t(kernel, 0, pointer))
}

/// A shared allocation that holds `pointers`.
pub fn table_of(context: Object, pointers: &[Object]) -> Object {
    let table = allocate(context, SHARED, size_of_val(pointers));
    let words: Vec<_> = pointers.iter().map(|pointer| pointer.addr()).collect();
    Host::at(table, size_of_val(pointers)).copy_from_slice(bytemuck::cast_slice(&words));
    table
}

#[test]
fn the_device_offers_atomics_but_no_concurrent_access() {
    let device = Cl::new().device.id();
    assert!(
        query!(clGetDeviceInfo(device, cl::CL_DEVICE_EXTENSIONS)).text().contains("cl_intel_unified_shared_memory")
    );
    let names = cl::CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL..=cl::CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL;
    let access = cl::CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL | cl::CL_UNIFIED_SHARED_MEMORY_ATOMIC_ACCESS_INTEL;
    let answers: Vec<u64> = names.map(|name| query!(clGetDeviceInfo(device, name)).value()).collect();
    // A vendor's driver chooses its addresses, which no other device shares.
    let across_devices = if ferricl_integration_tests::vendors_driver().is_some() { 0 } else { access };
    assert_eq!(answers, [access, access, access, across_devices, 0]);
    let svm: u64 = query!(clGetDeviceInfo(device, cl::CL_DEVICE_SVM_CAPABILITIES)).value();
    assert_eq!(svm, cl::CL_DEVICE_SVM_COARSE_GRAIN_BUFFER | cl::CL_DEVICE_SVM_FINE_GRAIN_BUFFER);
}

#[test]
fn a_pointer_tells_its_allocation() {
    let cl = Cl::new();
    let context = cl.context.get();
    for (kind, alignment) in [(HOST, 0), (DEVICE, 4096), (SHARED, 65_536), (SHARED, 8)] {
        let list = [cl::CL_MEM_ALLOC_FLAGS_INTEL, cl::CL_MEM_ALLOC_WRITE_COMBINED_INTEL, 0];
        let start = try_allocate(context, kind, &list, 256, alignment).unwrap();
        assert_eq!(start.addr() % alignment.max(128) as usize, 0);
        let ask = |offset, name| info(context, start.wrapping_byte_add(offset), name);
        assert_eq!(ask(255, cl::CL_MEM_ALLOC_TYPE_INTEL).value::<u32>(), kind);
        assert_eq!(ask(255, cl::CL_MEM_ALLOC_BASE_PTR_INTEL).object(), start);
        assert_eq!(ask(0, cl::CL_MEM_ALLOC_SIZE_INTEL).value::<usize>(), 256);
        assert_eq!(ask(0, cl::CL_MEM_ALLOC_DEVICE_INTEL).object(), if kind == HOST { NULL } else { cl.device.id() });
        assert_eq!(ask(0, list[0].try_into().unwrap()).value::<u64>(), list[1]);
        assert_eq!(ask(256, cl::CL_MEM_ALLOC_TYPE_INTEL).value::<u32>(), cl::CL_MEM_TYPE_UNKNOWN_INTEL);
    }
    assert_eq!(info(context, source(&0), cl::CL_MEM_ALLOC_BASE_PTR_INTEL).object(), NULL);
}

#[test]
fn a_kernel_follows_pointers_into_thousands_of_allocations_of_every_kind() {
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let kinds = [HOST, DEVICE, SHARED].repeat(1000);
    let pointers: Vec<_> = (0..).zip(&kinds).map(|(n, &kind)| allocate(context, kind, 1 + n * 7 % 5000)).collect();
    for (&pointer, &kind) in pointers.iter().zip(&kinds) {
        match kind {
            DEVICE => assert_eq!(copy(queue, cl::CL_FALSE, pointer, source(&5_u8), 1), 0),
            _ => Host::at(pointer, 1)[0] = 5,
        }
    }
    let follow = indirect_kernel(context, FOLLOW, table_of(context, &pointers));
    let mut last = Host::at(pointers[2999], 1);
    for _ in 0..QUIET_ROUNDS {
        last[0] += 10;
        assert_eq!(wait(launch(queue, follow, pointers.len(), &[]).unwrap()), 0);
    }
    assert_eq!(usize::from(last[0]), 5 + 11 * QUIET_ROUNDS);
    for (&pointer, &kind) in pointers[..2999].iter().zip(&kinds).step_by(7) {
        let first = if kind == DEVICE { read(queue, pointer, 1)[0] } else { Host::at(pointer, 1)[0] };
        assert_eq!(usize::from(first), 5 + QUIET_ROUNDS);
    }
}

/// Allocates, frees, copies, fills and launches at random. The program touches an allocation only after a wait.
fn match_a_model(context: Object, queues: &[Object], kinds: &[u32]) {
    let (mut random, add) = (Rng::with_seed(7), indirect_kernel(context, ADD, NULL));
    let (mut live, mut queue) = (Vec::<(Object, u32, Vec<u8>)>::new(), queues[0]);
    for step in 0..400 {
        if live.len() < 6 {
            let most = [300, 20_000, 700_000, 3 << 20][random.usize(..7) / 2];
            let (kind, bytes) = (kinds[random.usize(..kinds.len())], noise(random.usize(1..most)));
            let pointer = allocate(context, kind, bytes.len());
            match kind {
                DEVICE => assert_eq!(copy(queue, cl::CL_TRUE, pointer, source(&*bytes), bytes.len()), 0),
                _ => Host::at(pointer, bytes.len()).copy_from_slice(&bytes),
            }
            live.push((pointer, kind, bytes));
            continue;
        }
        random.shuffle(&mut live);
        let [(pointer, _, model), (other, _, others), ..] = &mut live[..] else { unreachable!() };
        let (start, byte) = (random.usize(..model.len()), random.u8(..));
        let size = random.usize(1..=(model.len() - start).min(others.len()).min(100_000));
        let (at, part) = (pointer.wrapping_byte_add(start), &mut model[start..start + size]);
        match random.u8(..8) {
            0 => {
                part.copy_from_slice(&others[..size]);
                assert_eq!(copy(queue, cl::CL_FALSE, at, *other, size), 0);
            }
            1 => {
                part.fill(byte);
                let none = NULL.cast();
                assert_eq!(extension!(clEnqueueMemFillINTEL_t(queue, at, source(&byte), 1, size, 0, null(), none)), 0);
            }
            2 | 3 => {
                part.iter_mut().for_each(|it| *it = it.wrapping_add(1));
                assert_eq!(set_pointer(add, at), 0);
                launch(queue, add, size, &[]).unwrap();
            }
            4 => {
                ok!(clFinish(queue));
                assert!(*Host::at(at, size) == *part, "step {step}");
                part.fill(byte);
                Host::at(at, size).fill(byte);
            }
            5 => {
                assert_eq!(extension!(clMemFreeINTEL_t(context, *pointer)), 0);
                live.swap_remove(0);
            }
            6 => {
                ok!(clFinish(queue));
                queue = queues[random.usize(..queues.len())];
            }
            _ => assert!(read(queue, *pointer, model.len()) == *model, "step {step}"),
        }
    }
}

#[test]
fn random_commands_on_unified_memory_match_a_model() {
    let cl = Cl::new();
    match_a_model(cl.context.get(), &[cl.queue.get(), queue_with(&cl, 0)], &[HOST, DEVICE, SHARED]);
}

#[test]
fn two_daemons_share_unified_memory() {
    if role().is_none() {
        let daemons = Transport::BOTH.map(Daemon::start);
        let servers = format!("{},{}", daemons[0].address, daemons[1].address);
        return Running::start(&mut rerun_as("client", &servers)).expect_success();
    }
    let devices: [Object; 2] = platform().get_devices(cl::CL_DEVICE_TYPE_CPU).unwrap().try_into().unwrap();
    let context = create!(clCreateContext(null(), 2, devices.as_ptr(), None, NULL)).unwrap();
    let queues = devices.map(|device| create!(clCreateCommandQueue(context, device, 0)).unwrap());
    match_a_model(context, &queues, &[HOST, DEVICE, SHARED]);
}

#[test]
fn a_buffer_is_copied_to_and_from_unified_memory_in_its_turn() {
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    for kind in [HOST, DEVICE] {
        let (pointer, bytes) = (allocate(context, kind, 3), buffer(context, 0, &[1, 2, 3]));
        enqueue!(clEnqueueReadBuffer(queue, bytes, cl::CL_FALSE, 0, 3, pointer)).unwrap();
        launch(queue, indirect_kernel(context, ADD, pointer), 3, &[]).unwrap();
        enqueue!(clEnqueueWriteBuffer(queue, bytes, cl::CL_FALSE, 0, 3, pointer)).unwrap();
        assert_eq!(contents(queue, bytes), [2, 3, 4]);
    }
}

#[test]
fn a_buffer_can_be_made_on_a_shared_allocation() {
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let (mut host, add) = (Host::at(allocate(context, SHARED, 2), 2), kernel(context, ADD));
    host.copy_from_slice(&[1, 2]);
    set_argument(add, 0, &host.buffer(context));
    launch(queue, indirect_kernel(context, ADD, host.pointer()), 2, &[]).unwrap();
    assert_eq!(wait(launch(queue, add, 1, &[]).unwrap()), 0);
    assert_eq!(*host, [3, 3]);
}

#[test]
fn a_blocking_free_waits_for_kernels_that_may_reach_the_allocation() {
    let cl = Cl::new();
    let (context, queue, gate) = (cl.context.get(), cl.queue.get(), user_event(cl.context.get()));
    let [freed, kept] = [0; 2].map(|_| allocate(context, SHARED, 1));
    Host::at(kept, 1)[0] = 1;
    let follow = indirect_kernel(context, FOLLOW, table_of(context, &[freed, kept]));
    let (launched, gate) = (launch(queue, follow, 2, &[gate]).unwrap(), gate.addr());
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        ok!(clSetUserEventStatus(gate as Object, 0));
    });
    assert_eq!(free(context, freed), 0);
    assert_eq!((Host::at(kept, 1)[0], wait(launched), status(launched)), (2, 0, cl::CL_COMPLETE));
}

#[test]
fn a_callback_may_free_memory_while_a_kernel_waits_for_a_later_callback() {
    extern "C" fn notify(_: Object, _: i32, user_data: Object) {
        // SAFETY: the test keeps these until it has the answer.
        let [context, pointer, mailbox] = unsafe { *user_data.cast::<[Object; 3]>() };
        Mailbox::post(mailbox, free(context, pointer));
    }
    let (cl, freed) = (Cl::new(), Mailbox::<i32>::new());
    let (context, gate) = (cl.context.get(), user_event(cl.context.get()));
    let letter = [context, allocate(context, HOST, 1), freed.user_data];
    ok!(clSetEventCallback(gate, cl::CL_COMPLETE, Some(notify), source(&letter)));
    let launched = launch(cl.queue.get(), indirect_kernel(context, ADD, allocate(context, DEVICE, 1)), 1, &[gate]);
    ok!(clSetUserEventStatus(gate, 0));
    assert_eq!((freed.next(), wait(launched.unwrap())), (0, 0));
}

#[test]
fn wrong_pointers_and_wrong_frees_are_refused() {
    let (cl, other) = (Cl::new(), Cl::new());
    let (context, queue, add) = (cl.context.get(), cl.queue.get(), kernel(cl.context.get(), ADD));
    let [live, gone] = [0; 2].map(|_| allocate(context, DEVICE, 8));
    let (foreign, svm) = (allocate(other.context.get(), DEVICE, 8), call!(clSVMAlloc(context, 0, 8, 0)));
    assert_eq!([gone, NULL].map(|pointer| free(context, pointer)), [0; 2]);
    for wrong in [gone, live.wrapping_byte_add(1), foreign, svm, source(&0)] {
        assert_eq!(free(context, wrong), cl::CL_INVALID_VALUE);
    }
    for wrong in [gone, live.wrapping_byte_add(9), foreign, source(&0)] {
        assert_eq!(set_pointer(add, wrong), cl::CL_INVALID_ARG_VALUE);
    }
    for (wrong, size) in [(gone, 1), (live, 9), (NULL, 1)] {
        assert_eq!(copy(queue, cl::CL_TRUE, wrong, source(&[0_u8; 9]), size), cl::CL_INVALID_VALUE);
    }
    assert_eq!(copy(queue, cl::CL_TRUE, live, live.wrapping_byte_add(1), 2), cl::CL_MEM_COPY_OVERLAP);
    assert_eq!(try_allocate(context, HOST, &[], 0, 0), Err(cl::CL_INVALID_BUFFER_SIZE));
    assert_eq!(try_allocate(context, SHARED, &[], usize::MAX, 0), Err(cl::CL_INVALID_BUFFER_SIZE));
    assert_eq!(try_allocate(context, DEVICE, &[], 1, 3), Err(cl::CL_INVALID_VALUE));
    let placed = [cl::CL_MEM_ALLOC_FLAGS_INTEL, cl::CL_MEM_ALLOC_INITIAL_PLACEMENT_HOST_INTEL, 0];
    assert_eq!(try_allocate(context, HOST, &placed, 1, 0), Err(cl::CL_INVALID_PROPERTY));
    assert_eq!(copy(queue, cl::CL_TRUE, live, source(&7_u8), 1), 0);
    assert_eq!(read(queue, live, 1), [7]);
}

#[test]
fn an_allocation_that_does_not_fit_fails_at_once_and_freed_memory_makes_room() {
    if role().is_none() {
        let daemon = Daemon::start(Transport::Tls);
        let token = Running::start(&mut daemon.manage("token add small --memory 8MiB")).line("ferricl:");
        return Running::start(&mut rerun_as("client", &format!("ferricl:{token}"))).expect_success();
    }
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    for kind in [DEVICE, SHARED] {
        let large = allocate(context, kind, (8 << 20) - 8192);
        assert_eq!(try_allocate(context, kind, &[], 1 << 20, 0), Err(cl::CL_OUT_OF_RESOURCES));
        let small = allocate(context, kind, 100);
        assert_eq!(copy(queue, cl::CL_TRUE, small, source(&7_u8), 1), 0);
        assert_eq!(read(queue, small, 1), [7]);
        assert_eq!([large, small].map(|pointer| free(context, pointer)), [0; 2]);
        assert_eq!(free(context, allocate(context, kind, 8 << 20)), 0);
    }
}

#[test]
fn fine_grained_svm_needs_no_map() {
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let [table, first] = [0; 2].map(|_| call!(clSVMAlloc(context, cl::CL_MEM_SVM_FINE_GRAIN_BUFFER, 8, 0)));
    let (mut host, follow) = (Host::at(first, 8), kernel(context, FOLLOW));
    Host::at(table, 8).copy_from_slice(&first.addr().to_ne_bytes());
    host.fill(3);
    ok!(clSetKernelArgSVMPointer(follow, 0, table));
    ok!(clSetKernelExecInfo(follow, cl::CL_KERNEL_EXEC_INFO_SVM_PTRS, size_of::<Object>(), source(&first)));
    let launched = launch(queue, follow, 1, &[]).unwrap();
    host[1] = 9;
    assert_eq!((wait(launched), &host[..3]), (0, &[4, 9, 3][..]));
    assert_eq!(free(context, first), cl::CL_INVALID_VALUE);
}
