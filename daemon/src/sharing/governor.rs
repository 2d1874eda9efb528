//! Watches the workers and builds from outside. It ends a kernel that runs too long, pauses those who are ahead of their
//! share, and counts the memory that a worker has taken without asking.
//!
//! It sleeps while all of them rest. One that hid its waking would gain nothing, because any rival wakes it too.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::budget::{Budget, Holding};
use super::fair::{Claim, Shares};
use super::process::{Resident, Stat, family, runnable_threads};
use super::registry::{Entry, Registry, Work};

/// How often it looks while sessions compete or grow, and while they only might.
const BUSY_TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(500);

/// How often it looks for the processes that a worker has started.
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

/// Linux counts processor time in hundredths of a second, so a starved session may show none for a few ticks.
const TICKS_UNTIL_IDLE: u32 = 4;

/// What it remembers of a process.
#[derive(Default)]
struct Seen {
    family: Vec<u32>,
    surveyed: Option<Instant>,
    cpu_time: Duration,
    used: Duration,
    resident_bytes: u64,
    /// It counts down once the process uses no time.
    busy_ticks: u32,
    demand: usize,
    /// The running launch, and how long it has been let run.
    launch: Option<(u64, Duration)>,
}

pub async fn govern(registry: &Registry) -> Infallible {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(u32::MAX));
    let (mut shares, mut seen) = (Shares::new(cores), HashMap::<u32, Seen>::new());
    let (mut changes, mut is_urgent) = (registry.entries.subscribe(), false);
    loop {
        let start = Instant::now();
        sleep(BUSY_TICK).await;
        if !is_urgent {
            drop(timeout(IDLE_TICK - BUSY_TICK, changes.changed()).await);
        }
        let mut all_rest = true;
        changes.mark_unchanged();
        registry.entries.send_if_modified(|entries| {
            let (mut old, mut has_grown) = (std::mem::take(&mut seen), false);
            for entry in entries.iter_mut().filter(|entry| entry.status.worker_pid != 0) {
                let mut process = old.remove(&entry.status.worker_pid).unwrap_or_default();
                process.time_kernel(entry, start.elapsed());
                has_grown |= process.measure(entry);
                all_rest &= process.has_rested(entry);
                seen.insert(entry.status.worker_pid, process);
            }
            is_urgent = share_out(entries, &mut seen, &mut shares) | has_grown | repay(entries, &registry.budget);
            false
        });
        if all_rest && !is_urgent {
            tokio::select! {
                () = registry.stirred.notified() => {}
                _ = changes.changed() => {}
            }
            is_urgent = true;
        }
    }
}

/// Ends one session if the budget is overdrawn, and says whether it is. One that is disconnected goes first, and then
/// the one that has taken most without asking.
fn repay(entries: &mut [Entry], budget: &Budget) -> bool {
    let is_overdrawn = budget.is_overdrawn();
    if is_overdrawn && !entries.iter().any(Entry::is_ending) {
        let blame = |entry: &Entry| (entry.status.disconnected, entry.account.holding().excess());
        let sessions = entries.iter_mut().filter(|entry| entry.board().is_some() && blame(entry) > (false, 0));
        if let Some(entry) = sessions.max_by_key(|entry| blame(entry)) {
            let held = entry.account.holding().total() >> 20;
            entry.end(format!("the server's budget of memory cannot cover the {held} MiB that the session has taken"));
        }
    }
    is_overdrawn
}

/// Says whether sessions or builds compete.
fn share_out(entries: &mut [Entry], seen: &mut HashMap<u32, Seen>, shares: &mut Shares) -> bool {
    let live = entries.iter_mut().filter(|entry| entry.status.worker_pid != 0 && !entry.status.disconnected);
    let (mut busy, idle): (Vec<_>, Vec<_>) = live.partition(|entry| seen[&entry.status.worker_pid].busy_ticks > 0);
    let mut claims = Vec::new();
    for Entry { status, is_paused, .. } in busy.iter().map(|entry| &**entry) {
        let Some(process) = seen.get_mut(&status.worker_pid) else { continue };
        if !is_paused && busy.len() > 1 {
            process.demand = process.family.iter().copied().map(runnable_threads).sum();
        }
        claims.push(Claim { user: &status.user, session: &status.id, used: process.used, demand: process.demand });
    }
    let waiting: Vec<_> = idle.iter().map(|entry| entry.status.user.as_str()).collect();
    let paused = shares.decide(&claims, &waiting);
    busy.iter_mut().zip(paused).for_each(|(entry, paused)| entry.set_paused(paused));
    busy.len() > 1
}

impl Seen {
    /// Says whether it has more memory than before that it did not ask for.
    fn measure(&mut self, entry: &Entry) -> bool {
        if self.surveyed.is_none_or(|when| when.elapsed() >= SURVEY_INTERVAL) {
            (self.family, self.surveyed) = (family(entry.status.worker_pid), Some(Instant::now()));
        }
        let stats = self.family.iter().copied().filter_map(Stat::of);
        let (now, resident) =
            stats.fold((Duration::ZERO, 0), |all, it| (all.0 + it.cpu_time, all.1 + it.resident_bytes));
        self.used = now.saturating_sub(std::mem::replace(&mut self.cpu_time, now));
        let is_idle = self.used.is_zero() && (!entry.is_paused || entry.status.disconnected);
        self.busy_ticks = if is_idle { self.busy_ticks.saturating_sub(1) } else { TICKS_UNTIL_IDLE };
        // A build's own task counts its memory.
        let Holding { resident: before, granted, .. } = entry.account.holding();
        let has_changed = std::mem::replace(&mut self.resident_bytes, resident) != resident || before == 0;
        if entry.board().is_none() || !has_changed {
            return false;
        }
        let resident = Resident::of_family(&self.family);
        entry.account.note(|holding| holding.resident = resident);
        resident > before.max(granted)
    }

    /// Whether it has done nothing since the last look. A worker will then say when it stirs.
    fn has_rested(&self, entry: &mut Entry) -> bool {
        if entry.status.disconnected {
            return true;
        }
        let is_still = entry.board().is_some_and(|board| board.set_tripwire() && board.launch().is_none());
        if !is_still || !self.used.is_zero() {
            entry.active_at = Instant::now();
        }
        is_still && self.busy_ticks == 0
    }

    fn time_kernel(&mut self, entry: &mut Entry, elapsed: Duration) {
        let Work::Session { board, kernel_time: Some(limit) } = &entry.work else { return };
        let Some(event) = board.launch() else { return };
        let ran = match self.launch {
            Some((same, ran)) if same == event => ran + if entry.is_paused { Duration::ZERO } else { elapsed },
            _ => Duration::ZERO,
        };
        self.launch = Some((event, ran));
        if ran >= *limit {
            let (kernel, limit) = (board.kernel(), humantime::format_duration(*limit));
            entry.end(format!("kernel `{}` ran for its limit of {limit}", kernel.escape_debug()));
        }
    }
}

#[cfg(test)]
mod tests {
    use ferricl_proto::ring::Ring;
    use ferricl_proto::v1::SessionStatus;

    use super::*;

    #[test]
    fn an_overdraft_ends_only_the_session_that_took_memory_without_asking() {
        let registry = Registry::new(Budget::new(1000));
        let mut sessions = [(600, 600), (10, 900), (10, 20)].map(|(granted, resident)| {
            let (account, board) = (registry.budget.account(Some("a")), Ring::create().unwrap().0.board());
            account.note(|holding| *holding = Holding { granted, resident, ..Holding::default() });
            registry.add(SessionStatus::default(), Work::Session { board, kernel_time: None }, account)
        });
        for _ in 0..2 {
            registry.entries.send_modify(|entries| assert!(repay(entries, &registry.budget)));
        }
        assert_eq!(sessions.each_mut().map(|(_, ended)| ended.try_recv().is_ok()), [false, true, false]);
    }
}
