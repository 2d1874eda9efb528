//! Threads that help the calling one with a task. They spin briefly between tasks, and then sleep.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use rustix::thread::futex;

const SPIN: Duration = Duration::from_micros(100);

/// In `Shared::inside`: helpers may still join the task.
const OPEN: u32 = 1 << 31;

/// It is given the number of the thread that runs it, and must not panic.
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
    /// Points to a `Task`, while `inside` is not zero. Null tells the helpers to end.
    task: AtomicPtr<()>,
    threads: AtomicUsize,
}

impl Pool {
    /// Runs `task(0)` here, and `task(1)` up to `task(threads - 1)` on whichever helpers get to it before that
    /// returns. So the task must share its work out as it goes.
    pub fn run(&mut self, threads: usize, task: Task<'_>) {
        // With fewer helpers than asked for, the work still gets done.
        while self.helpers + 1 < threads && self.add_helper().is_ok() {}
        let shared = &*self.shared;
        shared.task.store(ptr::from_ref(&task).cast_mut().cast(), Relaxed);
        shared.threads.store(threads, Relaxed);
        shared.inside.value.store(OPEN, Release);
        shared.round.value.fetch_add(1, SeqCst);
        shared.round.notify();
        task(0);
        let mut inside = shared.inside.value.fetch_and(!OPEN, Acquire) & !OPEN;
        while inside != 0 {
            inside = shared.inside.wait_for_change(inside);
        }
    }

    fn add_helper(&mut self) -> std::io::Result<()> {
        let (shared, number) = (Arc::clone(&self.shared), self.helpers + 1);
        let round = shared.round.value.load(Relaxed);
        let thread = std::thread::Builder::new().name(format!("core-{number}")).stack_size(256 << 10);
        thread.spawn(move || shared.help(number, round))?;
        self.helpers += 1;
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.task.store(ptr::null_mut(), Relaxed);
        self.shared.round.value.fetch_add(1, SeqCst);
        self.shared.round.notify();
    }
}

impl Shared {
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
                // SAFETY: `run` keeps the task alive until every helper that joined has left.
                let task = unsafe { *self.task.load(Relaxed).cast::<Task<'_>>() };
                task(number);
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
    value: AtomicU32,
    sleepers: AtomicU32,
}

impl Signal {
    fn wait_for_change(&self, old: u32) -> u32 {
        let start = Instant::now();
        loop {
            for _ in 0..64 {
                match self.value.load(Acquire) {
                    value if value == old => std::hint::spin_loop(),
                    value => return value,
                }
            }
            if start.elapsed() < SPIN {
                // The thread that is waited for may need this very core.
                std::thread::yield_now();
                continue;
            }
            self.sleepers.fetch_add(1, SeqCst);
            // It fails if the value has changed already, which the loop then sees.
            let _ = futex::wait(&self.value, futex::Flags::PRIVATE, old, None);
            self.sleepers.fetch_sub(1, Relaxed);
        }
    }

    fn notify(&self) {
        if self.sleepers.load(SeqCst) != 0 {
            let _ = futex::wake(&self.value, futex::Flags::PRIVATE, i32::MAX.cast_unsigned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Pool;
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    #[test]
    fn sleeping_helpers_wake_and_are_waited_for() {
        let mut pool = Pool::default();
        for threads in [4, 2, 3] {
            let (all_here, done) = (Barrier::new(threads), AtomicUsize::new(0));
            pool.run(threads, &|number| {
                all_here.wait();
                std::thread::sleep(super::SPIN * 20 * u32::from(number != 0));
                done.fetch_or(1 << number, Relaxed);
            });
            assert_eq!(done.into_inner(), (1 << threads) - 1);
            std::thread::sleep(super::SPIN * 20);
        }
    }

    #[test]
    fn no_helper_outlasts_its_task() {
        let (mut pool, running) = (Pool::default(), AtomicUsize::new(0));
        for _ in 0..20_000 {
            pool.run(3, &|_| {
                running.fetch_add(1, Relaxed);
                running.fetch_sub(1, Relaxed);
            });
            assert_eq!(running.load(Relaxed), 0);
        }
    }
}
