//! The CPU device runs independent commands side by side. Each kernel here spins until another command lets it go, so a
//! device that ran one command at a time would never finish.

use std::ptr::null;

use ferricl_integration_tests::opencl3::command_queue::{
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROFILING_ENABLE, CommandQueue,
};
use ferricl_integration_tests::opencl3::context::Context;
use ferricl_integration_tests::opencl3::event::Event;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};
use ferricl_integration_tests::{Arg, Buffer, Cl, another_client, eventually, role};

/// It sets word `own`, and then waits for word `other`.
const MEET: &str = "kernel void meet(volatile global int *words, int own, int other) {
    words[own] = 1;
    while (!words[other]) {}
}";

fn queue(context: &Context, properties: u64) -> CommandQueue {
    CommandQueue::create_default_with_properties(context, properties, 0).unwrap()
}

/// Launches one work-item, and flushes.
fn launch(queue: &CommandQueue, kernel: &Kernel, words: &Buffer<i32>, [own, other]: [i32; 2]) -> Event {
    // SAFETY: each argument has its parameter's type, and there is one size.
    let event = unsafe {
        kernel.set_arg(0, &words.memory).and(kernel.set_arg(1, &own)).and(kernel.set_arg(2, &other)).unwrap();
        queue.enqueue_nd_range_kernel(kernel.get(), 1, null(), [1].as_ptr(), null(), &[])
    };
    queue.flush().and(event).unwrap()
}

fn await_word(queue: &CommandQueue, words: &Buffer<i32>, index: usize) {
    let mut word = [0];
    eventually("the kernel has started", || {
        // SAFETY: the call blocks until it has filled the word.
        unsafe { queue.enqueue_read_buffer(&words.memory, CL_BLOCKING, 4 * index, &mut word, &[]) }.unwrap();
        (word == [1]).then_some(())
    });
}

fn set_word(queue: &CommandQueue, words: &mut Buffer<i32>, index: usize) {
    // SAFETY: the call blocks until it has read the word.
    unsafe { queue.enqueue_write_buffer(&mut words.memory, CL_BLOCKING, 4 * index, &[1], &[]) }.unwrap();
}

#[test]
fn transfers_and_launches_pass_another_queues_kernel_even_on_a_queue_made_later() {
    let cl = Cl::new();
    let (meet, mut words) = (cl.kernel(MEET, "meet"), cl.buffer(&[0; 4]));
    // Its earlier launches are no guide to how long it runs.
    (0..20).for_each(|_| launch(&cl.queue, &meet, &words, [3, 3]).wait().unwrap());
    let (long, behind) = (launch(&cl.queue, &meet, &words, [0, 1]), launch(&cl.queue, &meet, &words, [2, 2]));
    let other = queue(&cl.context, 0);
    await_word(&other, &words, 0);
    launch(&other, &meet, &words, [3, 3]).wait().unwrap();
    assert!(long.command_execution_status().unwrap().0 > 0 && behind.command_execution_status().unwrap().0 > 0);
    set_word(&other, &mut words, 1);
    assert_eq!(cl.read(&words), [1; 4]);
}

/// It has a session of its own, which has only one queue at first.
#[test]
fn a_queue_made_later_passes_a_write_that_waits_for_a_kernel() {
    if role().is_none() {
        return another_client("alone").expect_success();
    }
    let (cl, sevens) = (Cl::new(), vec![7; 1 << 20]);
    let meet = cl.kernel(MEET, "meet");
    // The first launch waits for its machine code, and the second does not.
    for _ in 0..2 {
        let (mut words, mut target) = (cl.buffer(&[0; 2]), cl.blank::<i32>(sevens.len()));
        launch(&cl.queue, &meet, &words, [0, 1]);
        // A write of under half of a buffer goes through the stream, on one machine too.
        let part = &sevens[..sevens.len() / 4];
        // SAFETY: the read below ends before the sevens do.
        unsafe { cl.queue.enqueue_write_buffer(&mut target.memory, CL_NON_BLOCKING, 0, part, &[]) }.unwrap();
        cl.queue.flush().unwrap();
        // A new queue's commands could otherwise pass the write's bytes within the library.
        std::thread::sleep(std::time::Duration::from_millis(100));
        set_word(&queue(&cl.context, 0), &mut words, 1);
        assert!(cl.read(&target).starts_with(part));
    }
}

#[test]
fn kernels_of_several_queues_or_of_one_out_of_order_queue_run_at_once() {
    let cl = Cl::new();
    let (meet, unordered) = (cl.kernel(MEET, "meet"), queue(&cl.context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE));
    let own = [(); 4].map(|()| queue(&cl.context, 0));
    for queues in [own.each_ref(), [&unordered; 4]].repeat(10) {
        let words = cl.buffer(&[0; 4]);
        let events: Vec<_> = (0..).zip(queues).map(|(own, queue)| launch(queue, &meet, &words, [own, 3])).collect();
        events.iter().for_each(|event| event.wait().unwrap());
    }
}

#[test]
fn a_wide_launch_runs_while_another_has_the_helper_threads() {
    let cl = Cl::new();
    let (other, mut words) = (Cl::new(), cl.buffer(&[0; 2]));
    let long = cl.try_launch(&cl.kernel(MEET, "meet"), &[words.arg(), Arg::value(0), Arg::value(1)], &[64], &[1]);
    let control = queue(&cl.context, 0);
    await_word(&control, &words, 0);
    let numbers = other.blank::<u32>(1 << 16);
    let number = other.kernel("kernel void k(global uint *p) { p[get_global_id(0)] = get_global_id(0); }", "k");
    other.run(&number, &[numbers.arg()], &[numbers.length], &[]);
    assert!(other.read(&numbers).into_iter().eq(0..1 << 16));
    set_word(&control, &mut words, 1);
    long.unwrap().wait().unwrap();
}

/// On one machine, these reads move the buffer into shared memory.
#[test]
fn long_reads_pass_a_kernel_that_keeps_writing_to_their_buffer() {
    const WORDS: usize = 1 << 20;
    let source = "kernel void k(volatile global int *words, int own, int other) {
        int rounds = 0;
        for (words[own] = 1; !words[other]; rounds++) for (int at = 1; at < 1024; at++) words[at * 1024]++;
        words[2] = rounds;
    }";
    let cl = Cl::new();
    let (mut words, other) = (cl.blank::<i32>(WORDS), queue(&cl.context, 0));
    let long = launch(&cl.queue, &cl.kernel(source, "k"), &words, [0, 1]);
    await_word(&other, &words, 0);
    for mut copy in vec![vec![0; WORDS]; 4] {
        // SAFETY: the call blocks until it has filled the copy.
        unsafe { other.enqueue_read_buffer(&words.memory, CL_BLOCKING, 0, &mut copy, &[]) }.unwrap();
        assert_eq!(copy[..2], [1, 0]);
    }
    set_word(&other, &mut words, 1);
    long.wait().unwrap();
    let words = cl.read(&words);
    assert!(words.iter().step_by(1024).skip(1).all(|&count| count == words[2]), "a write was lost");
}

#[test]
fn launches_that_overlap_have_their_own_times() {
    let cl = Cl::new();
    let [first, second] = [(); 2].map(|()| queue(&cl.context, CL_QUEUE_PROFILING_ENABLE));
    let (meet, mut words) = (cl.kernel(MEET, "meet"), cl.buffer(&[0; 3]));
    let long = launch(&first, &meet, &words, [0, 1]);
    await_word(&second, &words, 0);
    let short = launch(&second, &meet, &words, [2, 2]);
    set_word(&second, &mut words, 1);
    long.wait().unwrap();
    let starts = [long.profiling_command_queued(), long.profiling_command_start(), short.profiling_command_start()];
    let times = starts.into_iter().chain([short.profiling_command_end(), long.profiling_command_end()]);
    assert!(times.map(Result::unwrap).is_sorted());
}

#[test]
fn a_fault_names_its_own_kernel_and_not_an_older_one() {
    if role().is_none() {
        let mut client = another_client("faulty");
        client.expect_success();
        return drop(client.errors_with(&["kernel `wild` faulted"]));
    }
    let cl = Cl::new();
    let (other, words) = (queue(&cl.context, 0), cl.buffer(&[0; 2]));
    let wild = cl.kernel("kernel void wild(global int *p, int far, int value) { p[far] = value; }", "wild");
    let long = launch(&cl.queue, &cl.kernel(MEET, "meet"), &words, [0, 1]);
    await_word(&other, &words, 0);
    assert!(launch(&other, &wild, &words, [32, 1]).wait().is_err() && long.wait().is_err());
}

#[test]
fn a_few_work_items_are_spread_over_the_cores() {
    let cl = Cl::new();
    // Each item gives the address of its private memory, which is on its thread's stack.
    let source = "kernel void k(global ulong *stacks, ulong steps) {
        volatile int own[2] = {0};
        for (ulong step = 0; step < steps; step++) own[step & 1]++;
        stacks[get_global_id(0)] = (ulong)own;
    }";
    let (kernel, stacks) = (cl.kernel(source, "k"), cl.blank::<u64>(2));
    let threads = cl.device.max_compute_units().unwrap().min(2) as usize;
    eventually("each has a thread of its own", || {
        cl.run(&kernel, &[stacks.arg(), Arg::value(10_000_000_u64)], &[2], &[]);
        let stacks = cl.read(&stacks);
        (1 + usize::from(stacks[0].abs_diff(stacks[1]) > 1 << 20) == threads).then_some(())
    });
}
