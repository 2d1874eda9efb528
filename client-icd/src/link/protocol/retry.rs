//! Decides when to reconnect after a connection has dropped, and when to give up.

use std::time::{Duration, Instant};

/// A call that has lasted this long shows that the connection works again, even if it carried nothing.
pub const STEADY: Duration = Duration::from_secs(1);

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// An outage may last hours. After this long, the user is told and the pauses get longer.
const LONG_OUTAGE: Duration = Duration::from_secs(30);
const LONG_OUTAGE_PAUSE: Duration = Duration::from_secs(2);

/// Why an attempt failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Refused,
    OtherDaemon,
    Network,
}

/// The attempts of one outage.
#[derive(Default)]
pub struct Retry {
    since: Option<Instant>,
    /// The latest cause, and when an unbroken run of it began.
    cause: Option<(Cause, Instant)>,
    /// The next pause. It is zero again once the daemon has answered.
    pub pause: Duration,
    is_long: bool,
}

impl Retry {
    /// Returns how long to pause before the next attempt, or `None` to give up. When the outage first becomes a long one,
    /// it also returns how much longer it will try.
    pub fn next(&mut self, cause: Cause, now: Instant, grace: Duration) -> Option<(Duration, Option<Duration>)> {
        let limit = match cause {
            // Nothing listens there any more, unless it is a tunnel that is about to come back.
            Cause::Refused => Duration::from_secs(3),
            // A proxy that spreads its connections would have reached the session's own daemon by then.
            Cause::OtherDaemon => Duration::from_secs(120),
            Cause::Network => grace,
        };
        self.cause.take_if(|(earlier, _)| *earlier != cause);
        let lasted = now - *self.since.get_or_insert(now);
        let left =
            grace.saturating_sub(lasted).min(limit.saturating_sub(now - self.cause.get_or_insert((cause, now)).1));
        let has_become_long = lasted >= LONG_OUTAGE && !std::mem::replace(&mut self.is_long, true);
        let next = (self.pause * 2).clamp(FIRST_PAUSE, if self.is_long { LONG_OUTAGE_PAUSE } else { LONGEST_PAUSE });
        (!left.is_zero()).then(|| (std::mem::replace(&mut self.pause, next), has_become_long.then_some(left)))
    }
}
