//! Out-of-order queues, whose commands are in several of the driver's.

use ferricl_integration_tests::opencl3::command_queue::CommandQueue;
use ferricl_integration_tests::{Arg, Cl, Daemon, Transport, ferricl, role, use_a_vendors_driver};
use opencl_sys::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE as OUT_OF_ORDER;

#[test]
fn a_kernel_runs_beside_an_earlier_one_and_a_barrier_waits_for_both() {
    if role().is_none() {
        use_a_vendors_driver();
        let mut command = ferricl();
        command.env("POCL_MAX_PTHREAD_COUNT", "3");
        return Daemon::start_with(Transport::chosen(), command, None).client("client").expect_success();
    }
    let mut cl = Cl::new();
    cl.queue = CommandQueue::create_default_with_properties(&cl.context, OUT_OF_ORDER, 0).unwrap();
    let source = "kernel void k(volatile global int *p, int role) {
        if (role == 0) { while (!atomic_or(p, 0)) {} for (int i = 0; i < 1000000; i++) atomic_inc(p + 1); }
        if (role == 1) atomic_inc(p);
        if (role > 1) p[role] = p[1];
    }";
    let (kernel, words) = (cl.kernel(source, "k"), cl.buffer(&[0; 6]));
    let launch = |role: i32| cl.try_launch(&kernel, &[words.arg(), Arg::value(role)], &[1], &[]).unwrap();
    drop([0, 1].map(launch));
    // SAFETY: the list is empty.
    unsafe { cl.queue.enqueue_barrier_with_wait_list(&[]) }.unwrap();
    drop([2, 3, 4, 5].map(launch));
    cl.queue.finish().unwrap();
    assert_eq!(cl.read(&words), [1, 1_000_000, 1_000_000, 1_000_000, 1_000_000, 1_000_000]);
}
