//! The library lives in someone else's process: it must survive `fork`, `exit` and `dlclose`, and take no signals.

use std::ffi::CString;
use std::io::Read;
use std::sync::OnceLock;

use ferricl_integration_tests::{Cl, Daemon, Transport, built, eventually, is_alive, role};
use opencl_sys as cl;
use rustix::process::Signal;

use crate::calls::{NULL, Object, buffer, contents, noise, target, watch};

/// Outside a child, runs the test in one.
fn is_parent() -> bool {
    if role().is_none() {
        Daemon::start(Transport::chosen()).client("client").expect_success();
    }
    role().is_none()
}

/// Runs `body` in a forked child, and gives its process id.
fn fork(body: impl FnOnce()) -> i32 {
    // SAFETY: the child runs `body` and ends without returning.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(120);
                libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into())
            }
            child => child,
        }
    }
}

#[test]
fn a_forked_child_starts_afresh_and_leaves_its_parent_alone() {
    if is_parent() {
        return;
    }
    let cl = Cl::new();
    let (queue, bytes) = (cl.queue.get(), buffer(cl.context.get(), 0, &noise(1 << 20)));
    for _ in 0..10 {
        // The fork finds a transfer under way.
        let mut arriving = vec![0_u8; 1 << 20];
        enqueue!(clEnqueueReadBuffer(queue, bytes, cl::CL_FALSE, 0, arriving.len(), target(&mut *arriving))).unwrap();
        ok!(clFlush(queue));
        let child = fork(|| {
            assert_eq!(call!(clFinish(queue)), cl::CL_INVALID_COMMAND_QUEUE);
            ok!(clReleaseMemObject(bytes));
            ok!(clReleaseCommandQueue(queue));
            let own = Cl::new();
            assert_eq!(own.read(&own.buffer(&[1, 2])), [1, 2]);
        });
        let mut status = 1;
        // SAFETY: `status` is a valid place.
        unsafe { libc::waitpid(child, &raw mut status, 0) };
        ok!(clFinish(queue));
        assert!(status == 0 && arriving == noise(1 << 20));
    }
}

#[test]
fn a_forked_child_does_not_keep_its_dead_parents_session() {
    if role().is_some() {
        let cl = Cl::new();
        cl.read(&cl.buffer(&[0]));
        let until_the_test_ends = || drop(std::io::stdin().read(&mut [0]));
        println!("forked: {}", fork(until_the_test_ends));
        return until_the_test_ends();
    }
    let daemon = Daemon::start(Transport::chosen());
    let client = daemon.client("client");
    let orphan = client.line("forked: ").parse().unwrap();
    let workers = daemon.workers();
    client.signal(Signal::KILL);
    eventually("the session's worker ends", || workers.iter().find(|&&worker| !is_alive(worker)));
    assert!(is_alive(orphan));
}

#[test]
fn exit_handlers_can_use_and_release_objects() {
    static OBJECTS: OnceLock<[usize; 3]> = OnceLock::new();
    extern "C" fn at_exit() {
        let [context, queue, bytes]: [Object; 3] = OBJECTS.get().unwrap().map(std::ptr::with_exposed_provenance_mut);
        let read = contents(queue, bytes);
        let built = crate::calls::build(crate::calls::program(context, "kernel void k() {}"), "");
        let released =
            [call!(clReleaseMemObject(bytes)), call!(clReleaseCommandQueue(queue)), call!(clReleaseContext(context))];
        // SAFETY: it ends the process.
        unsafe { libc::_exit(((read, built, released) != (vec![6], 0, [0; 3])).into()) };
    }
    if is_parent() {
        return;
    }
    let cl = Cl::new();
    let bytes = buffer(cl.context.get(), 0, &[6]);
    contents(cl.queue.get(), bytes);
    OBJECTS.get_or_init(|| [cl.context.get(), cl.queue.get(), bytes].map(<*mut _>::expose_provenance));
    // SAFETY: the handler is a plain function. It replaces this status with its own.
    unsafe {
        libc::atexit(at_exit);
        libc::exit(9);
    }
}

#[test]
fn the_library_stays_loaded_for_its_threads() {
    if is_parent() {
        return;
    }
    let path = CString::new(built("libferricl.so").into_os_string().into_encoded_bytes()).unwrap();
    let mut count = 0;
    // SAFETY: the symbol has this type.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        let get: extern "C" fn(u32, Object, *mut u32) -> i32 =
            std::mem::transmute(libc::dlsym(library, c"clIcdGetPlatformIDsKHR".as_ptr()));
        assert_eq!((get(0, NULL, &raw mut count), libc::dlclose(library)), (0, 0));
        assert!(!libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD).is_null());
    }
    assert_eq!(count, 1);
}

#[test]
fn the_librarys_threads_take_no_signals() {
    if is_parent() {
        return;
    }
    let cl = Cl::new();
    watch(enqueue!(clEnqueueMarkerWithWaitList(cl.queue.get())).unwrap(), cl::CL_COMPLETE).next();
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let statuses = tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("status")).unwrap());
    let ours: Vec<_> = statuses.filter(|status| status.starts_with("Name:\tferricl-")).collect();
    assert_eq!(ours.len(), 2);
    for status in ours {
        let blocked = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
        let blocked = u64::from_str_radix(blocked, 16).unwrap();
        assert!([libc::SIGINT, libc::SIGTERM, libc::SIGALRM].iter().all(|signal| blocked >> (signal - 1) & 1 == 1));
    }
}
