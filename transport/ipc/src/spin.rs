//! Polling for a moment before sleeping, because waking a sleeper costs more than a short command.

use std::time::{Duration, Instant};

/// How long to poll after the last sign of work.
const SPIN_TIME: Duration = Duration::from_micros(150);

/// How long to poll while waiting for a discrete device, such as a GPU. Vendors' drivers poll without any limit.
pub const DISCRETE_SPIN_TIME: Duration = Duration::from_millis(20);

/// How long to poll for the next message of such a device's session, which takes no core from the device. After that, the
/// time that waking takes no longer counts for much.
pub const DISCRETE_POLL_TIME: Duration = Duration::from_millis(1);

/// A yield that takes this long has given the processor to a busy thread. Linux would have woken a sleeping thread
/// sooner, so polling is slower on a busy machine, and it stops for `REST`.
const SLOW_YIELD: Duration = Duration::from_millis(1);
const REST: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default)]
pub struct Spin {
    is_discrete: bool,
    until: Option<Instant>,
    resting_until: Option<Instant>,
}

impl Spin {
    /// With `is_discrete`, it polls for [`DISCRETE_POLL_TIME`].
    pub fn for_device(self, is_discrete: bool) -> Self {
        Self { is_discrete, ..self }
    }

    /// Notes a sign of work.
    pub fn restart(&mut self) {
        let now = Instant::now();
        let resting = self.resting_until.is_some_and(|end| now < end);
        self.until = (!resting).then(|| now + if self.is_discrete { DISCRETE_POLL_TIME } else { SPIN_TIME });
    }

    /// Yields the processor once. Returns false when it is time to sleep instead.
    pub fn turn(&mut self) -> bool {
        let before = Instant::now();
        if self.until.is_none_or(|end| before > end) {
            return false;
        }
        std::thread::yield_now();
        if before.elapsed() > SLOW_YIELD {
            self.resting_until = Some(Instant::now() + REST);
        }
        true
    }
}
