//! Keeps a compiler's process for a moment after its job, for the same user's next one. A new process would first have
//! to fault in LLVM's pages, which takes about as long as a small job does, or to open a device, which takes far longer.
//!
//! A hostile source might take control of its process, and change later results. So a process serves only one user. Where
//! a user stands for several clients who need not trust each other, only a vendor's compiler is kept, for one connection.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::meter::{Meter, Owner};
use super::process::Process;
use crate::sharing::Account;

/// When a process is worth keeping.
struct Terms {
    idle_limit: Duration,
    /// A process that a large job has left with more than this is ended.
    most_retained_bytes: u64,
    /// The budget must have this many times its memory free, so that it crowds nothing out.
    least_slack: u64,
}

const FORKED: Terms = Terms { idle_limit: Duration::from_secs(3), most_retained_bytes: 128 << 20, least_slack: 32 };
const VENDORS: Terms = Terms { idle_limit: Duration::from_secs(30), most_retained_bytes: 1 << 30, least_slack: 8 };

/// The pages that a process has copied from its zygote, which Linux does not report as growth.
const COPIED_BYTES: u64 = 8 << 20;

/// The most processes that are kept for one user's strangers together. Each may hold some of a GPU's memory.
const MOST_FOR_STRANGERS: usize = 8;

/// How often an idle process looks whether its connection has closed.
const CLOSING_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct IdleProcesses(Arc<Mutex<Vec<Idle>>>);

struct Idle {
    process: Process,
    owner: Owner,
    until: Instant,
    _memory: Account,
}

impl IdleProcesses {
    /// The one that was used last, so that any others run out of time.
    pub fn take(&self, owner: &Owner) -> Option<Process> {
        let mut all = self.0.lock();
        let index = all.iter().rposition(|idle| idle.owner == *owner)?;
        Some(all.remove(index).process)
    }

    /// Takes a process that has finished the job which `meter` follows.
    pub fn keep(&self, process: Process, meter: &mut Meter<'_>) {
        let (budget, was_running) = (&meter.registry.budget, meter.let_go());
        let Some(bytes) = process.retained_bytes().map(|bytes| bytes + COPIED_BYTES) else { return };
        let terms = if process.is_forked() { FORKED } else { VENDORS };
        let is_cheap = bytes <= terms.most_retained_bytes.min(budget.free() / terms.least_slack);
        let is_private = !meter.user.is_shared() || meter.owner.stranger.is_some();
        if !is_cheap || !was_running || !is_private || process.history.is_full() {
            return;
        }
        let (_memory, until, all) = (budget.account(None), Instant::now() + terms.idle_limit, Arc::downgrade(&self.0));
        _memory.note(|holding| holding.granted = bytes);
        let (mut kept, owner) = (self.0.lock(), meter.owner.clone());
        let is_same_users = |idle: &Idle| idle.owner.user == owner.user;
        if owner.stranger.is_some() && kept.iter().filter(|idle| is_same_users(idle)).count() >= MOST_FOR_STRANGERS {
            drop(kept.iter().position(is_same_users).map(|oldest| kept.remove(oldest)));
        }
        kept.push(Idle { process, owner: owner.clone(), until, _memory });
        tokio::spawn(async move {
            while owner.may_return() && Instant::now() < until {
                sleep_until(until.min(Instant::now() + CLOSING_INTERVAL)).await;
            }
            let is_wanted = |idle: &Idle| idle.until > Instant::now() && idle.owner.may_return();
            all.upgrade().inspect(|all| all.lock().retain(is_wanted));
        });
    }
}
