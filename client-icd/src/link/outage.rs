//! How long to go on trying a daemon whose connection has dropped.

use std::error::Error;
use std::io;
use std::time::{Duration, Instant};

use ferricl_net::connect::{describe, is_untrusted};
use tonic::{Code, Status};

use crate::log;

/// A refusal means that nothing listens there any more, unless it is a tunnel that is about to come back.
const REFUSAL_LIMIT: Duration = Duration::from_secs(3);

/// When only other daemons have answered for this long, the session's own has been replaced. A proxy that spreads its
/// connections would have reached it by then.
const STRANGER_LIMIT: Duration = Duration::from_secs(120);

/// A call that has lasted this long has ended an outage, even if it carried nothing.
pub const STEADY: Duration = Duration::from_secs(1);

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// An outage that has lasted this long is reported, since it may last hours, and is then tried less often.
const LONG_OUTAGE: Duration = Duration::from_secs(30);
const LONG_OUTAGE_PAUSE: Duration = Duration::from_secs(2);

pub struct Outage {
    grace: Duration,
    since: Option<Instant>,
    refused_since: Option<Instant>,
    strangers_since: Option<Instant>,
    pause: Duration,
    is_long: bool,
}

impl Outage {
    pub fn new(grace: Duration) -> Self {
        Self { grace, since: None, refused_since: None, strangers_since: None, pause: Duration::ZERO, is_long: false }
    }

    /// Notes that the daemon has answered, so that the next try need not wait.
    pub fn relent(&mut self) {
        self.pause = Duration::ZERO;
    }

    /// Waits until it is time for another try. False if there is to be none.
    pub async fn endure(&mut self, failure: &Status) -> bool {
        let refused = std::iter::successors(failure.source(), |&cause| cause.source())
            .any(|cause| cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::ConnectionRefused));
        self.refused_since = refused.then(|| self.refused_since.unwrap_or_else(Instant::now));
        let lasted = self.since.get_or_insert_with(Instant::now).elapsed();
        let is_stranger = failure.code() == Code::NotFound || is_untrusted(failure);
        self.strangers_since = is_stranger.then(|| self.strangers_since.unwrap_or_else(Instant::now));
        let has_lasted = |since: Option<Instant>, limit| since.is_some_and(|since| since.elapsed() >= limit);
        if lasted >= self.grace
            || has_lasted(self.refused_since, REFUSAL_LIMIT)
            || has_lasted(self.strangers_since, STRANGER_LIMIT)
        {
            return false;
        }
        if lasted >= LONG_OUTAGE && !std::mem::replace(&mut self.is_long, true) {
            let limit = if is_stranger { self.grace.min(STRANGER_LIMIT) } else { self.grace };
            let minutes = limit.saturating_sub(lasted).as_secs().div_ceil(60);
            log::error(format_args!("waiting up to {minutes} min for a server to come back: {}", describe(failure)));
        }
        if !self.pause.is_zero() {
            tokio::time::sleep(self.pause).await;
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, if self.is_long { LONG_OUTAGE_PAUSE } else { LONGEST_PAUSE });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_daemon_that_has_been_replaced_is_given_up_long_before_a_silent_one() {
        for (failure, goes_on) in [(Status::not_found("another"), false), (Status::unavailable("silent"), true)] {
            let mut outage = Outage::new(Duration::from_secs(3600));
            assert!(outage.endure(&failure).await);
            outage.strangers_since = outage.strangers_since.map(|since| since - STRANGER_LIMIT);
            assert_eq!(outage.endure(&failure).await, goes_on, "{failure}");
        }
    }
}
