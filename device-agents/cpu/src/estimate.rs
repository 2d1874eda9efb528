//! How long a kernel's launches take, which decides how many threads the next one gets.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// What a kernel's launch is taken to have lasted before its first, so that its first few all get every thread.
const FIRST_GUESS: Duration = Duration::from_millis(1);

/// The seconds that one work-item takes.
#[derive(Default)]
pub struct Estimate(Mutex<Option<f64>>);

impl Estimate {
    /// The time of a launch on one thread.
    pub fn of(&self, items: u64) -> Duration {
        let seconds = self.0.lock().unwrap_or_else(PoisonError::into_inner).map(|each| each * items as f64);
        seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(Duration::MAX)
    }

    /// It falls only by half at a time. A kernel's time may depend on its arguments, and taking a long
    /// launch for a short one costs far more than the reverse.
    pub fn update(&self, time: Duration, items: u64) {
        let mut each = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let before = each.unwrap_or(FIRST_GUESS.as_secs_f64() / items as f64);
        *each = Some((time.as_secs_f64() / items as f64).max(before / 2.0));
    }
}
