//! Polling a worker's ring for a moment before sleeping, on the daemon's one thread.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ferricl_ipc::ring::Spin;

/// A round that took this long gave the core to a busy thread.
const CROWDED: Duration = Duration::from_millis(1);

/// Polling then stops for this many times as long as that round, which bounds the share of time that is lost.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(2);

thread_local!(static RESTING_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) });

pub struct Polling {
    spin: Spin,
}

impl Polling {
    pub fn new(is_discrete: bool) -> Self {
        Self { spin: Spin::default().for_device(is_discrete) }
    }

    /// Notes a sign of work.
    pub fn restart(&mut self) {
        self.spin.restart();
    }

    /// One round, which offers the core to other threads. False when it is time to sleep instead.
    ///
    /// On a crowded machine another thread keeps the core for a whole time slice, in which no session's bytes move. So
    /// when one session finds the machine crowded, none polls for a while.
    pub fn turn(&mut self) -> bool {
        let before = Instant::now();
        if RESTING_UNTIL.get().is_some_and(|end| before < end) || !self.spin.turn() {
            return false;
        }
        let took = before.elapsed();
        if took > CROWDED {
            RESTING_UNTIL.set(Some(before + took + LONGEST_REST.min(took * REST_FACTOR)));
        }
        true
    }
}
