//! A program touches its device allocations itself, as oneMKL does, while they are on another machine.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferricl_integration_tests::{Cl, Daemon, Running, Transport, rerun_as, role};
use opencl_sys as cl;

use crate::calls::{buffer, launch, noise, queue_with, user_event, wait};
use crate::host_pointer::Host;
use crate::usm::{ADD, DEVICE, allocate, free, indirect_kernel, read};

/// Outside a child, runs the test in one whose daemon is behind TCP.
fn is_parent() -> bool {
    let daemon = role().is_none().then(|| Daemon::start(Transport::Tls));
    daemon.inspect(|daemon| Running::start(&mut rerun_as("client", &daemon.address)).expect_success()).is_some()
}

#[test]
fn several_threads_read_and_write_a_device_allocation_between_launches() {
    const SIZE: usize = (3 << 20) + 5;
    if is_parent() {
        return;
    }
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let (mut host, mut model) = (Host::at(allocate(context, DEVICE, SIZE), SIZE), noise(SIZE));
    let add = indirect_kernel(context, ADD, host.pointer());
    host.copy_from_slice(&model);
    for _ in 0..2 {
        assert_eq!(wait(launch(queue, add, SIZE, &[]).unwrap()), 0);
        std::thread::scope(|scope| {
            for share in host.chunks_mut(SIZE / 3) {
                scope.spawn(|| share.iter_mut().step_by(1000).for_each(|byte| *byte = byte.wrapping_mul(3)));
            }
        });
        model.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        let touched = model.chunks_mut(SIZE / 3).flat_map(|share| share.iter_mut().step_by(1000));
        touched.for_each(|byte| *byte = byte.wrapping_mul(3));
    }
    assert!(read(queue, host.pointer(), SIZE) == model && *host == *model);
}

#[test]
fn the_program_and_an_unfinished_kernel_write_neighbouring_bytes() {
    if is_parent() {
        return;
    }
    let cl = Cl::new();
    let (context, gate) = (cl.context.get(), user_event(cl.context.get()));
    let mut host = Host::at(allocate(context, DEVICE, 3), 3);
    let launched = launch(cl.queue.get(), indirect_kernel(context, ADD, host.pointer()), 1, &[gate]).unwrap();
    host.copy_from_slice(&[1, 2, 3]);
    ok!(clSetUserEventStatus(gate, 0));
    host[1] = 9;
    assert_eq!((wait(launched), &*host), (0, &[2, 9, 3][..]));
}

#[test]
fn a_thread_makes_progress_while_another_keeps_launching_on_the_same_page() {
    if is_parent() {
        return;
    }
    let cl = Cl::new();
    let (context, queue, done) = (cl.context.get(), queue_with(&cl, 0), AtomicBool::new(false));
    let [mut own, mut other] = [0; 2].map(|_| Host::at(allocate(context, DEVICE, 1), 1));
    let (add, byte, mut launches) = (indirect_kernel(context, ADD, other.pointer()), &mut own[0], 0_u8);
    (*byte, other[0]) = (0, 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..100 {
                *std::hint::black_box(&mut *byte) += 1;
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            done.store(true, Relaxed);
        });
        while !done.load(Relaxed) {
            assert_eq!(wait(launch(queue, add, 1, &[]).unwrap()), 0);
            launches = launches.wrapping_add(1);
            assert_eq!(other[0], launches);
        }
    });
    assert_eq!(own[0], 100);
}

#[test]
fn the_library_refuses_another_contexts_device_memory_as_host_memory() {
    if is_parent() {
        return;
    }
    let (cl, other) = (Cl::new(), Cl::new());
    let (context, foreign) = (cl.context.get(), allocate(other.context.get(), DEVICE, 8));
    let written = enqueue!(clEnqueueWriteBuffer(cl.queue.get(), buffer(context, 0, &[0]), cl::CL_TRUE, 0, 1, foreign));
    assert_eq!(written, Err(cl::CL_INVALID_VALUE));
    assert_eq!(create!(clCreateBuffer(context, cl::CL_MEM_COPY_HOST_PTR, 8, foreign)), Err(cl::CL_INVALID_HOST_PTR));
}

#[test]
fn any_other_fault_is_still_the_programs() {
    extern "C" fn leave(_: i32) {
        // SAFETY: a handler may call it.
        unsafe { libc::_exit(42) }
    }
    let Some(role) = role() else {
        let daemon = Daemon::start(Transport::Tls);
        let end = |role| {
            let mut client = Running::start(&mut rerun_as(role, &daemon.address));
            client.line("served");
            client.wait()
        };
        assert_eq!(["handled", "late"].map(|role| end(role).code()), [Some(42); 2]);
        return assert_eq!(["freed", "raised"].map(|role| end(role).signal()), [Some(libc::SIGSEGV); 2]);
    };
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
    let cl = Cl::new();
    if role == "late" {
        assert_eq!(free(cl.context.get(), allocate(cl.context.get(), DEVICE, 1)), 0);
    }
    let handler = if ["handled", "late"].contains(&&*role) { leave as *const () as usize } else { libc::SIG_DFL };
    // SAFETY: both are valid handlers.
    unsafe { libc::signal(libc::SIGSEGV, handler) };
    let mut host = Host::at(allocate(cl.context.get(), DEVICE, 1), 1);
    host[0] = 1;
    assert_eq!((read(cl.queue.get(), host.pointer(), 1), free(cl.context.get(), host.pointer())), (vec![1], 0));
    println!("served");
    if role == "raised" {
        // SAFETY: it ends the process.
        unsafe { libc::raise(libc::SIGSEGV) };
    } else {
        std::hint::black_box(&mut *host)[0] = 2;
    }
}
