//! The pool's own source on loom's primitives, which try the interleavings and reorderings that the memory model
//! allows. Loom fails a test that has a data race or a deadlock, such as a lost wake-up.

#[allow(clippy::duplicate_mod, reason = "this copy has another `sys`")]
#[path = "helpers.rs"]
mod helpers;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use loom::cell::Cell;

use self::helpers::Pool;

mod sys {
    use std::ops::Deref;
    use std::sync::atomic::Ordering::{self, SeqCst};

    pub use loom::sync::atomic::AtomicPtr;
    use loom::sync::{Condvar, Mutex, atomic};
    pub use std::sync::Arc;

    /// So that three threads make a tree of two levels.
    pub const FAN_OUT: usize = 1;

    #[allow(clippy::unnecessary_wraps, reason = "the real one can fail")]
    pub fn spawn(_: usize, help: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        loom::thread::spawn(help);
        Ok(())
    }

    pub fn spin<T>(probe: impl Fn() -> Option<T>) -> Option<T> {
        probe()
    }

    /// Loom weakens a `SeqCst` load to `Acquire`. An update that changes nothing sees the latest value, as that load
    /// does.
    #[derive(Default)]
    pub struct AtomicUsize(atomic::AtomicUsize);

    impl AtomicUsize {
        pub fn load(&self, order: Ordering) -> usize {
            if order == SeqCst { self.0.fetch_add(0, order) } else { self.0.load(order) }
        }
    }

    impl Deref for AtomicUsize {
        type Target = atomic::AtomicUsize;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }

    #[derive(Default)]
    pub struct Futex(atomic::AtomicU32, Mutex<()>, Condvar);

    impl Futex {
        pub fn wait(&self, old: u32) {
            let queue = self.1.lock().unwrap();
            if self.0.fetch_add(0, Ordering::Relaxed) == old {
                drop(self.2.wait(queue));
            }
        }

        pub fn wake_all(&self) {
            let _queue = self.1.lock().unwrap();
            self.2.notify_all();
        }
    }

    impl Deref for Futex {
        type Target = atomic::AtomicU32;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
}

/// What one thread of a task writes without a lock, as a kernel writes its buffers.
struct Output(Cell<usize>);

// SAFETY: loom runs one thread at a time, and fails the test if two accesses are not ordered.
unsafe impl Sync for Output {}

impl Output {
    fn add(&self) {
        self.0.set(self.0.get() + 1);
    }
}

/// Runs a task for each of `thread_counts`. The caller touches every output between tasks, so a helper that came early
/// or stayed late is a data race.
fn check(preemptions: usize, thread_counts: &'static [usize], caller_panics: bool) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let (mut pool, outputs) = (Pool::default(), [(); 3].map(|()| Output(Cell::new(0))));
        for &threads in thread_counts {
            let task = |number: usize| {
                outputs[number].add();
                if caller_panics && number == 0 {
                    resume_unwind(Box::new(()));
                }
            };
            assert_eq!(catch_unwind(AssertUnwindSafe(|| pool.run(threads, &task))).is_err(), caller_panics);
            let counts = outputs.each_ref().map(|output| output.0.replace(0));
            assert!(counts[0] == 1 && counts[threads..].iter().all(|&count| count == 0), "{counts:?}");
        }
    });
}

#[test]
fn a_helper_touches_a_task_only_while_it_is_lent() {
    check(2, &[2, 2], false);
    check(1, &[3], false);
}

#[test]
fn a_helper_that_is_not_needed_stays_out() {
    check(1, &[2, 1], false);
}

#[test]
fn a_caller_that_unwinds_waits_for_its_helper() {
    check(3, &[2], true);
}
