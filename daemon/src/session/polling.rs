//! When the daemon's thread may poll a ring for a moment, in place of sleeping.
//!
//! Each round of polling offers the core to other threads. On a crowded machine one of them takes it for a whole time
//! slice, in which no session's bytes move. So when one session finds the machine crowded, none polls for a while.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ferricl_ipc::ring::Spin;

/// A round that took this long gave the core to a busy thread.
const CROWDED: Duration = Duration::from_millis(1);

/// Polling then stops for this many times as long as that round, which bounds the share of time that is lost.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(2);

thread_local!(static RESTING_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) });

/// Lets other threads run. False when it is time to sleep instead.
pub fn turn(spin: &mut Spin) -> bool {
    let before = Instant::now();
    if RESTING_UNTIL.get().is_some_and(|end| before < end) || !spin.turn() {
        return false;
    }
    let took = before.elapsed();
    if took > CROWDED {
        RESTING_UNTIL.set(Some(before + took + LONGEST_REST.min(took * REST_FACTOR)));
    }
    true
}
