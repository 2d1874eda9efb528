//! Polling for a moment before sleeping, because waking a sleeper costs more than a short command.

use std::time::{Duration, Instant};

/// How long to poll after the last sign of work.
const PATIENCE: Duration = Duration::from_micros(150);

/// How long to poll for a device that is not the host's processor. Its own driver would poll for ever.
pub const DISCRETE_SPIN_TIME: Duration = Duration::from_millis(20);

/// A turn this long gave the processor to a busy thread. A sleeper would have been woken ahead of
/// that thread, so on a crowded machine polling is slower, and is left off for a while.
const CROWDED: Duration = Duration::from_millis(1);
const REST: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default)]
pub struct Spin {
    until: Option<Instant>,
    resting_until: Option<Instant>,
}

impl Spin {
    /// Notes a sign of work.
    pub fn restart(&mut self) {
        let now = Instant::now();
        let resting = self.resting_until.is_some_and(|end| now < end);
        self.until = (!resting).then(|| now + PATIENCE);
    }

    /// Lets other threads run. False when it is time to sleep instead.
    pub fn turn(&mut self) -> bool {
        let before = Instant::now();
        if self.until.is_none_or(|end| before > end) {
            return false;
        }
        std::thread::yield_now();
        if before.elapsed() > CROWDED {
            self.resting_until = Some(Instant::now() + REST);
        }
        true
    }
}
