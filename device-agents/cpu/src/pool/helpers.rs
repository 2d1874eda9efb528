//! The pool's protocol. All that it takes from the system is in `sys`, which `model` replaces with loom's.
//!
//! The threads form a tree. Each starts, wakes and waits for only its own few helpers, so no word of memory is shared by
//! more than two threads, and the time to wake them all grows with the logarithm of their number.

use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::sys::{Arc, AtomicPtr, AtomicUsize, FAN_OUT, Futex, spawn, spin};

// The states of a helper.
const IDLE: u32 = 0;
/// It may start the task, unless its parent takes the offer back first.
const OFFERED: u32 = 1;
const RUNNING: u32 = 2;
/// Idle, after a task that panicked.
const PANICKED: u32 = 3;
const DISMISSED: u32 = 4;

/// It is given the number of the thread that runs it.
type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// A task, and how many threads of the whole tree it is for.
type Offer<'a> = (Task<'a>, usize);

/// One thread's helpers. Those of thread `n` are numbered from `n * FAN_OUT + 1`.
#[derive(Default)]
pub struct Pool {
    number: usize,
    helpers: Vec<Arc<Helper>>,
}

#[derive(Default)]
#[repr(align(128))]
struct Helper {
    state: Futex,
    /// How many threads sleep until `state` changes. If none does, a change costs no system call.
    sleepers: AtomicUsize,
    /// Points to an `Offer` while the helper is `OFFERED` or `RUNNING`.
    offer: AtomicPtr<()>,
}

/// While this exists, these helpers may use a task that is on the caller's stack. Dropping it waits until none does, so
/// the task outlives them even if the caller unwinds.
struct Loan<'a>(&'a [Arc<Helper>]);

impl Pool {
    /// Runs `task(0)` here, and `task(1)` up to `task(threads - 1)` on whichever helpers wake in time. So the task must
    /// share its work out as it goes. If it panics on any thread, this panics once all have left it.
    pub fn run(&mut self, threads: usize, task: Task<'_>) {
        let wanted = threads.saturating_sub(self.number * FAN_OUT + 1).min(FAN_OUT);
        // With fewer helpers than asked for, the work still gets done.
        while self.helpers.len() < wanted && self.add_helper().is_ok() {}
        let (helpers, offer) = (&self.helpers[..wanted.min(self.helpers.len())], (task, threads));
        let loan = Loan::open(helpers, &offer);
        task(self.number);
        drop(loan);
        assert!(helpers.iter().all(|it| it.state.load(Relaxed) != PANICKED), "a task panicked on a helper thread");
    }

    #[cfg(test)]
    #[allow(dead_code, reason = "the model's copy does not use it")]
    pub fn direct_helpers(&self) -> usize {
        self.helpers.len()
    }

    fn add_helper(&mut self) -> std::io::Result<()> {
        let (helper, number) = (Arc::<Helper>::default(), self.number * FAN_OUT + 1 + self.helpers.len());
        let its_own = Arc::clone(&helper);
        spawn(number, move || its_own.help(Self { number, helpers: Vec::new() }))?;
        self.helpers.push(helper);
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.helpers.iter().for_each(|helper| helper.set(DISMISSED));
    }
}

impl<'a> Loan<'a> {
    fn open(helpers: &'a [Arc<Helper>], offer: &'a Offer<'_>) -> Self {
        for helper in helpers {
            helper.offer.store(ptr::from_ref(offer).cast_mut().cast(), Relaxed);
            helper.set(OFFERED);
        }
        Self(helpers)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|helper| _ = helper.state.compare_exchange(OFFERED, IDLE, Relaxed, Relaxed));
        self.0.iter().for_each(|helper| _ = helper.wait_until(|state| state != RUNNING));
    }
}

impl Helper {
    fn help(&self, mut pool: Pool) {
        while self.wait_until(|state| matches!(state, OFFERED | DISMISSED)) == OFFERED {
            if self.state.compare_exchange(OFFERED, RUNNING, Acquire, Relaxed).is_ok() {
                // SAFETY: the `Loan` keeps the offer and its task alive while this helper is `RUNNING`.
                let (task, threads) = unsafe { *self.offer.load(Relaxed).cast::<Offer<'_>>() };
                let outcome = panic::catch_unwind(AssertUnwindSafe(|| pool.run(threads, task)));
                self.set(if outcome.is_ok() { IDLE } else { PANICKED });
            }
        }
    }

    fn set(&self, state: u32) {
        self.state.swap(state, SeqCst);
        if self.sleepers.load(SeqCst) != 0 {
            self.state.wake_all();
        }
    }

    fn wait_until(&self, is_wanted: impl Fn(u32) -> bool) -> u32 {
        loop {
            if let Some(state) = spin(|| Some(self.state.load(Acquire)).filter(|&state| is_wanted(state))) {
                return state;
            }
            let state = self.state.load(Acquire);
            if is_wanted(state) {
                return state;
            }
            self.sleepers.fetch_add(1, SeqCst);
            self.state.wait(state);
            self.sleepers.fetch_sub(1, Relaxed);
        }
    }
}
