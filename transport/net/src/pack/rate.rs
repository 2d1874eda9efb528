//! How fast a link is, from end to end, whatever tunnels and proxies lie on the way.
//!
//! A sender has the whole of a message at once. So when a receiver has to wait for the rest of one, it is waiting for the
//! link: neither a round trip nor a slow program or device adds to that time.

use std::time::{Duration, Instant};

use bytes::Bytes;

/// On a link this fast, keeping bytes would take processor time that sending them needs.
const FAST_BYTES_PER_SECOND: u64 = 600_000_000;

/// It counts as fast until it has fallen below this. Only then may LZ4 gain enough to try.
pub(super) const SLOW_BYTES_PER_SECOND: u64 = 400_000_000;

/// A receiver gets whole HTTP/2 frames, so a long message's first bytes go in a frame of their own to start its clock.
const LEAD_BYTES: usize = 16 << 10;

/// Shorter messages are not timed.
pub const TIMED_BYTES: usize = 3 * LEAD_BYTES;

/// On a fast link that frame has a cost, so only one message in this many has it.
const TIMED_WHEN_FAST: u32 = 8;

/// The bytes that show a link to be slow, and those that show it to be fast. A slow link may let a short burst through.
const SLOW_EVIDENCE_BYTES: u64 = 32 << 10;
const FAST_EVIDENCE_BYTES: u64 = 2 << 20;

/// Past this many bytes, the older ones count for half.
const HORIZON_BYTES: u64 = 16 << 20;

/// Bytes that come this soon after a wait arrived with it. Later ones may have lain unread while the receiver was busy.
const RUN_TIME: Duration = Duration::from_millis(5);

/// A wait counts for at most this many times what was expected, plus [`SLACK`], so a paused process proves little.
const MOST_SURPRISE: u32 = 8;
const SLACK: Duration = Duration::from_millis(1);

/// What is known of one direction of a link.
#[derive(Clone, Copy, Default)]
pub struct LinkRate {
    bytes_per_second: Option<u64>,
    is_fast: bool,
    long_messages: u32,
}

impl LinkRate {
    /// Takes `Packed.bytes_per_second`.
    pub fn update(&mut self, bytes_per_second: u64) {
        if bytes_per_second > 0 {
            self.is_fast = bytes_per_second >= if self.is_fast { SLOW_BYTES_PER_SECOND } else { FAST_BYTES_PER_SECOND };
            self.bytes_per_second = Some(bytes_per_second);
        }
    }

    pub fn bytes_per_second(&self) -> Option<u64> {
        self.bytes_per_second
    }

    pub fn is_fast(&self) -> bool {
        self.is_fast
    }

    /// Takes off the start of `bytes`, to be sent by itself, if the receiver should time the rest.
    pub fn split_lead(&mut self, bytes: &mut Bytes) -> Option<Bytes> {
        if bytes.len() < TIMED_BYTES {
            return None;
        }
        self.long_messages = self.long_messages.wrapping_add(1);
        (!self.is_fast || self.long_messages.is_multiple_of(TIMED_WHEN_FAST)).then(|| bytes.split_to(LEAD_BYTES))
    }
}

/// The receiver's side.
#[derive(Default)]
pub struct RateMeter {
    bytes: u64,
    time: Duration,
    wait: Option<Wait>,
    run_end: Option<Instant>,
    /// What the sender has been told.
    pub told: LinkRate,
}

enum Wait {
    BetweenMessages,
    Since(Instant),
}

impl RateMeter {
    /// Notes that the receiver has taken all that has arrived.
    pub fn wait(&mut self, is_within_message: bool, now: impl FnOnce() -> Instant) {
        self.wait.get_or_insert_with(|| if is_within_message { Wait::Since(now()) } else { Wait::BetweenMessages });
    }

    pub fn arrive(&mut self, bytes: usize, now: Instant) {
        let (bytes, wait) = (bytes as u64, self.wait.take());
        if wait.is_some() {
            self.run_end = Some(now + RUN_TIME);
        }
        match wait {
            Some(Wait::Since(start)) => {
                let expected = (self.bytes > 0).then(|| self.time.mul_f64(bytes as f64 / self.bytes as f64));
                let most = expected.map_or(Duration::MAX, |expected| expected * MOST_SURPRISE + SLACK);
                self.time += most.min(now - start);
            }
            None if bytes >= LEAD_BYTES as u64 && self.run_end.is_some_and(|end| now < end) => {}
            _ => return,
        }
        self.bytes += bytes;
        if self.bytes > HORIZON_BYTES {
            (self.bytes, self.time) = (self.bytes / 2, self.time / 2);
        }
    }

    /// Notes that the connection has broken, which says nothing of its speed.
    pub fn interrupt(&mut self) {
        (self.wait, self.run_end) = (None, None);
    }

    /// The rate, if the sender should hear of it.
    pub fn news(&self) -> Option<u64> {
        if self.bytes < SLOW_EVIDENCE_BYTES {
            return None;
        }
        let rate = u128::from(self.bytes) * 1_000_000_000 / self.time.as_nanos().max(1);
        let rate = u64::try_from(rate).unwrap_or(u64::MAX).clamp(1, 2 * FAST_BYTES_PER_SECOND);
        let is_sure = rate < FAST_BYTES_PER_SECOND || self.bytes >= FAST_EVIDENCE_BYTES;
        let mut after = self.told;
        after.update(rate);
        let has_moved = self.told.bytes_per_second.is_none_or(|told| rate.abs_diff(told) > told / 4);
        (is_sure && (has_moved || after.is_fast != self.told.is_fast)).then_some(rate)
    }

    pub fn take_news(&mut self) -> Option<u64> {
        self.news().inspect(|&rate| self.told.update(rate))
    }
}
