//! The pool's protocol. All that it takes from the system is in `sys`, which `model` replaces with loom's.

use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sys::{Arc, AtomicBool, AtomicPtr, AtomicUsize, Futex, spawn, spin};

/// The bit of `Shared::inside` that lets helpers join the task.
const OPEN: u32 = 1 << 31;

/// It is given the number of the thread that runs it.
type Task<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
pub struct Pool {
    shared: Arc<Shared>,
    helpers: usize,
}

#[derive(Default)]
struct Shared {
    /// Counts tasks.
    round: Signal,
    /// How many helpers are running the task, and `OPEN`.
    inside: Signal,
    /// Points to a `Task` while `inside` is not zero. Null tells the helpers to end.
    task: AtomicPtr<()>,
    threads: AtomicUsize,
    helper_panicked: AtomicBool,
}

/// While this exists, helpers may use a task that is on the caller's stack. Dropping it waits until none does, so the
/// task outlives them even if the caller unwinds.
struct Loan<'a>(&'a Shared);

impl Pool {
    /// Runs `task(0)` here, and `task(1)` up to `task(threads - 1)` on whichever helpers wake before that returns. So
    /// the task must share its work out as it goes. If it panics on any thread, this panics once all have left it.
    pub fn run(&mut self, threads: usize, task: Task<'_>) {
        // With fewer helpers than asked for, the work still gets done.
        while self.helpers + 1 < threads && self.add_helper().is_ok() {}
        let loan = Loan::open(&self.shared, threads, &task);
        task(0);
        drop(loan);
        assert!(!self.shared.helper_panicked.load(Relaxed), "a task panicked on a helper thread");
    }

    fn add_helper(&mut self) -> std::io::Result<()> {
        let (shared, number) = (Arc::clone(&self.shared), self.helpers + 1);
        let round = shared.round.value.load(Relaxed);
        spawn(number, move || shared.help(number, round))?;
        self.helpers += 1;
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.task.store(ptr::null_mut(), Relaxed);
        self.shared.next_round();
    }
}

impl<'a> Loan<'a> {
    fn open(shared: &'a Shared, threads: usize, task: &'a Task<'_>) -> Self {
        shared.task.store(ptr::from_ref(task).cast_mut().cast(), Relaxed);
        shared.threads.store(threads, Relaxed);
        shared.helper_panicked.store(false, Relaxed);
        shared.inside.value.store(OPEN, Release);
        shared.next_round();
        Self(shared)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut inside = self.0.inside.value.fetch_and(!OPEN, Acquire) & !OPEN;
        while inside != 0 {
            inside = self.0.inside.wait_for_change(inside);
        }
    }
}

impl Shared {
    fn next_round(&self) {
        self.round.value.fetch_add(1, SeqCst);
        self.round.notify();
    }

    fn help(&self, number: usize, mut round: u32) {
        loop {
            round = self.round.wait_for_change(round);
            if self.task.load(Relaxed).is_null() {
                return;
            }
            let join = |inside: u32| (inside & OPEN != 0).then_some(inside + 1);
            if self.inside.value.fetch_update(Acquire, Relaxed, join).is_err() {
                continue;
            }
            if number < self.threads.load(Relaxed) {
                // SAFETY: the `Loan` keeps the task alive until every helper that joined has left.
                let task = unsafe { *self.task.load(Relaxed).cast::<Task<'_>>() };
                if panic::catch_unwind(AssertUnwindSafe(|| task(number))).is_err() {
                    self.helper_panicked.store(true, Relaxed);
                }
            }
            if self.inside.value.fetch_sub(1, SeqCst) == 1 {
                self.inside.notify();
            }
        }
    }
}

/// A number that threads can wait on. Notifying costs a system call only if one of them sleeps.
#[derive(Default)]
#[repr(align(128))]
struct Signal {
    value: Futex,
    sleepers: AtomicUsize,
}

impl Signal {
    fn wait_for_change(&self, old: u32) -> u32 {
        let changed = || Some(self.value.load(Acquire)).filter(|&value| value != old);
        loop {
            if let Some(value) = spin(changed) {
                return value;
            }
            self.sleepers.fetch_add(1, SeqCst);
            self.value.wait(old);
            self.sleepers.fetch_sub(1, Relaxed);
        }
    }

    fn notify(&self) {
        if self.sleepers.load(SeqCst) != 0 {
            self.value.wake_all();
        }
    }
}
