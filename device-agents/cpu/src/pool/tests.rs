use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};
use std::thread::sleep;

use super::Pool;
use super::sys::{FAN_OUT, SPIN};

#[test]
fn sleeping_helpers_wake_and_are_waited_for() {
    let mut pool = Pool::default();
    for threads in [4, 2, 3] {
        let (all_here, done) = (Barrier::new(threads), AtomicUsize::new(0));
        pool.run(threads, &|number| {
            all_here.wait();
            sleep(SPIN * 20 * u32::from(number != 0));
            done.fetch_or(1 << number, Relaxed);
        });
        assert_eq!(done.into_inner(), (1 << threads) - 1);
        sleep(SPIN * 20);
    }
}

#[test]
fn a_panic_on_either_thread_reaches_the_caller_only_after_the_other_has_left_the_task() {
    let mut pool = Pool::default();
    for panicking in [0, 1, 0] {
        let (both_here, finished) = (Barrier::new(2), AtomicUsize::new(0));
        let task = |number| {
            both_here.wait();
            assert_ne!(number, panicking, "this panic is expected");
            sleep(SPIN * 500);
            finished.fetch_add(1, Relaxed);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(2, &task))).is_err());
        assert_eq!(finished.into_inner(), 1);
    }
}

#[test]
fn each_of_128_threads_runs_a_task_once_and_the_caller_serves_only_a_few() {
    let mut pool = Pool::default();
    for threads in [128, 7, 128] {
        let (all_here, numbers) = (Barrier::new(threads), Mutex::new(Vec::new()));
        pool.run(threads, &|number| {
            numbers.lock().unwrap().push(number);
            all_here.wait();
        });
        let mut numbers = numbers.into_inner().unwrap();
        numbers.sort_unstable();
        assert_eq!((numbers, pool.direct_helpers()), ((0..threads).collect(), FAN_OUT));
    }
}
