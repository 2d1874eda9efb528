//! What a program may take for granted about its callbacks.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use ferricl_integration_tests::opencl3::event::{Event, create_user_event, set_user_event_status};
use ferricl_integration_tests::{Cl, eventually};
use opencl_sys::{CL_COMPLETE, cl_event};

#[test]
fn user_events_callback_runs_before_the_commands_that_wait_for_it() {
    static WORD: AtomicU32 = AtomicU32::new(0);
    extern "C" fn produce(_: cl_event, _: i32, _: *mut c_void) {
        std::thread::sleep(Duration::from_millis(50));
        WORD.store(7, SeqCst);
    }
    let cl = Cl::new();
    let (mut buffer, produced) = (cl.blank::<u32>(1), Event::new(create_user_event(cl.context.get()).unwrap()));
    produced.set_callback(CL_COMPLETE, produce, std::ptr::null_mut()).unwrap();
    set_user_event_status(produced.get(), CL_COMPLETE).unwrap();
    // SAFETY: the word is static, and is read only after the callback has set it.
    unsafe {
        cl.queue.enqueue_write_buffer(
            &mut buffer.memory,
            0,
            0,
            std::slice::from_raw_parts(WORD.as_ptr(), 1),
            &[produced.get()],
        )
    }
    .unwrap();
    assert_eq!(cl.read(&buffer), [7]);
}

#[test]
fn failure_that_a_callback_was_told_of_does_not_fail_finish() {
    static STATUS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn note(_: cl_event, status: i32, _: *mut c_void) {
        STATUS.store(status.unsigned_abs(), SeqCst);
    }
    let cl = Cl::new();
    let too_private =
        cl.kernel("kernel void k(int n) { volatile char own[1 << 20]; own[n] = 1; barrier(0); own[n]++; }", "k");
    let launch = cl.try_launch(&too_private, &[ferricl_integration_tests::Arg::value(0)], &[4096], &[4096]).unwrap();
    launch.set_callback(CL_COMPLETE, note, std::ptr::null_mut()).unwrap();
    cl.queue.finish().unwrap();
    eventually("the callback hears of the failure", || (STATUS.load(SeqCst) == 5).then_some(()));
}

#[test]
fn a_callback_runs_unaided_in_a_program_that_has_always_waited() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count(_: cl_event, _: i32, _: *mut c_void) {
        CALLS.fetch_add(1, SeqCst);
    }
    let cl = Cl::new();
    let (kernel, word) = (cl.kernel("kernel void k(global int *p) { ++*p; }", "k"), cl.buffer(&[0]));
    for round in 1..=600 {
        let launch = cl.try_launch(&kernel, &[word.arg()], &[1], &[]).unwrap();
        launch.set_callback(CL_COMPLETE, count, std::ptr::null_mut()).unwrap();
        if round % 300 == 0 {
            eventually("every callback has run", || (CALLS.load(SeqCst) == round).then_some(()));
        } else {
            cl.queue.finish().unwrap();
        }
    }
}
