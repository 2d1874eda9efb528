//! The mappings of freed buffers, kept for the session's next ones. A page fault costs twenty times as much as clearing
//! the page does, and many programs make a new buffer for each result.
//!
//! They stay charged to the daemon's budget. They go back when they have not been used for a moment, even while a kernel
//! runs, and before any request of this session is refused.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::mapping::Mapping;
use crate::daemon::budget::{self, Charge};

const LIFETIME: Duration = Duration::from_millis(500);
const MOST_MAPPINGS: usize = 256;

/// They may take a 16th of what was free in the budget when the worker last asked for some, within these bounds.
const TOTAL_BOUNDS: [u64; 2] = [1 << 20, 256 << 20];

static SPARES: Mutex<Spares> = Mutex::new(Spares { by_age: VecDeque::new(), bytes: 0, is_expiring: false });

struct Spares {
    /// The oldest is first.
    by_age: VecDeque<Spare>,
    bytes: u64,
    /// The thread that frees old ones is running.
    is_expiring: bool,
}

struct Spare {
    mapping: Mapping,
    _charge: Option<Charge>,
    since: Instant,
}

fn spares() -> MutexGuard<'static, Spares> {
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Spares {
    fn remove(&mut self, index: usize) -> Option<Spare> {
        self.by_age.remove(index).inspect(|spare| self.bytes -= spare.mapping.size() as u64)
    }
}

/// `charge` is what has paid for the mapping so far.
pub fn keep(mapping: Mapping, charge: Option<Charge>) {
    let (size, most) = (mapping.size() as u64, (budget::free_bytes() / 16).clamp(TOTAL_BOUNDS[0], TOTAL_BOUNDS[1]));
    let mut spares = spares();
    if size <= most && !spares.is_expiring {
        budget::on_shortage(free_all);
        spares.is_expiring = thread::Builder::new().name("spares".into()).stack_size(256 << 10).spawn(expire).is_ok();
    }
    if size > most || !spares.is_expiring {
        return drop(mapping);
    }
    while spares.bytes + size > most || spares.by_age.len() >= MOST_MAPPINGS {
        spares.remove(0);
    }
    spares.bytes += size;
    spares.by_age.push_back(Spare { mapping, _charge: charge, since: Instant::now() });
}

/// The newest with this many usable bytes, since that one may still be in the cache. It holds its last buffer's bytes.
pub fn take(size: usize) -> Option<Mapping> {
    let mut spares = spares();
    let index = spares.by_age.iter().rposition(|spare| spare.mapping.size() == size)?;
    spares.remove(index).map(|spare| spare.mapping)
}

/// Returns whether there were any.
fn free_all() -> bool {
    let mut spares = spares();
    std::iter::from_fn(|| spares.remove(0)).count() > 0
}

/// Runs until there are none.
fn expire() {
    loop {
        thread::sleep(LIFETIME / 2);
        let mut spares = spares();
        while spares.by_age.front().is_some_and(|oldest| oldest.since.elapsed() >= LIFETIME / 2) {
            spares.remove(0);
        }
        if spares.by_age.is_empty() {
            spares.is_expiring = false;
            return;
        }
    }
}
