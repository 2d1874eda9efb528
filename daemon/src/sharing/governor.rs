//! The resource governor samples every worker and build through `/proc`. It ends a kernel that runs too long, pauses
//! a process that is ahead of its share of the cores, and counts memory that a worker has taken without asking.
//!
//! It sleeps while all of them are idle. A worker gains nothing by not reporting that it has work, because any
//! competitor wakes the governor too.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::budget::Budget;
use super::fair::{Claim, Shares};
use super::registry::{Entry, Registry, Work};
use super::sample::{Sample, Subject};

/// The time between samples while sessions compete or grow, and at other times.
const BUSY_TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(500);

/// What the governor remembers of a process.
#[derive(Default)]
struct Watched {
    sample: Sample,
    reports_idle: bool,
    /// The running launch, and how long it has run while not paused.
    launch: Option<(u64, Duration)>,
}

pub async fn govern(registry: &Registry) -> Infallible {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(u32::MAX));
    let (mut shares, mut seen) = (Shares::new(cores), HashMap::new());
    let (mut changes, mut is_urgent) = (registry.entries.subscribe(), false);
    loop {
        let start = Instant::now();
        sleep(BUSY_TICK).await;
        if !is_urgent {
            drop(timeout(IDLE_TICK - BUSY_TICK, changes.changed()).await);
        }
        let subjects = subjects(&changes.borrow_and_update());
        // Reading `/proc` for many threads takes milliseconds, in which this thread could move no session's bytes.
        seen = spawn_blocking(move || sample_all(&subjects, seen)).await.unwrap_or_default();
        registry.entries.send_if_modified(|entries| {
            let mut has_grown = false;
            for entry in entries.iter_mut() {
                if let Some(process) = seen.get_mut(&entry.status.worker_pid) {
                    process.time_kernel(entry, start.elapsed());
                    has_grown |= process.record(entry);
                }
            }
            is_urgent = share_out(entries, &seen, &mut shares) | has_grown | end_overdraft(entries, &registry.budget);
            false
        });
        if !is_urgent && seen.values().all(|process| process.reports_idle && !process.sample.is_busy()) {
            tokio::select! {
                () = registry.activity.notified() => {}
                _ = changes.changed() => {}
            }
            is_urgent = true;
        }
    }
}

/// Also asks each worker to report when it next has work.
fn subjects(entries: &[Entry]) -> Vec<Subject> {
    let subject = |entry: &Entry| Subject {
        pid: entry.status.worker_pid,
        reports_idle: entry.status.disconnected
            || entry.status_page().is_some_and(|page| page.request_activity_notice() && page.launch().is_none()),
        is_waiting: entry.is_paused && !entry.status.disconnected,
        earlier_cpu_time: entry.earlier_cpu_time,
        has_rivals: entries.len() > 1,
    };
    entries.iter().filter(|entry| entry.status.worker_pid != 0).map(subject).collect()
}

fn sample_all(subjects: &[Subject], mut before: HashMap<u32, Watched>) -> HashMap<u32, Watched> {
    let sample = |&subject: &Subject| {
        let mut process =
            Watched { reports_idle: subject.reports_idle, ..before.remove(&subject.pid).unwrap_or_default() };
        process.sample.take(subject);
        (subject.pid, process)
    };
    subjects.iter().map(sample).collect()
}

/// Ends one session if the budget is overdrawn, and says whether it is. One that is disconnected goes first, and then
/// the one that has just taken most without asking.
fn end_overdraft(entries: &mut [Entry], budget: &Budget) -> bool {
    let is_overdrawn = budget.is_overdrawn();
    if is_overdrawn && !entries.iter().any(Entry::is_ending) {
        let blame = |entry: &Entry| {
            let excess = entry.account.holding().excess();
            (entry.status.disconnected, excess.saturating_sub(entry.last_excess), excess)
        };
        let sessions = entries.iter_mut().filter(|entry| entry.is_session() && blame(entry) > (false, 0, 0));
        if let Some(entry) = sessions.max_by_key(|entry| blame(entry)) {
            let held = entry.account.holding().total() >> 20;
            entry.end(format!("the server's budget of memory cannot cover the {held} MiB that the session has taken"));
        }
    }
    entries.iter_mut().for_each(|entry| entry.last_excess = entry.account.holding().excess());
    is_overdrawn
}

/// Says whether sessions or builds compete.
fn share_out(entries: &mut [Entry], seen: &HashMap<u32, Watched>, shares: &mut Shares) -> bool {
    let live = entries.iter_mut().filter(|entry| !entry.status.disconnected);
    let live = live.filter_map(|entry| Some((&seen.get(&entry.status.worker_pid)?.sample, entry)));
    let (mut busy, idle): (Vec<_>, Vec<_>) = live.partition(|(sample, _)| sample.is_busy());
    let claims = busy.iter().map(|(sample, entry)| Claim {
        user: &entry.status.user,
        session: &entry.status.id,
        used: sample.used,
        demand: sample.demand,
        // A build sleeps only while it waits for a file, and often ends before enough samples show that it is busy.
        is_light: if entry.is_session() { sample.is_light() } else { sample.demand == 0 },
    });
    let paused = shares.decide(&Vec::from_iter(claims), &Vec::from_iter(idle.iter().map(|(_, it)| &*it.status.user)));
    busy.iter_mut().zip(paused).for_each(|((_, entry), paused)| entry.set_paused(paused));
    busy.len() > 1
}

impl Watched {
    /// Says whether it has more memory than before that it did not ask for.
    fn record(&self, entry: &mut Entry) -> bool {
        if !entry.status.disconnected && (!self.reports_idle || !self.sample.used.is_zero()) {
            entry.active_at = Instant::now();
        }
        // A build's memory is counted by its `Meter`.
        let Some(resident) = self.sample.held_bytes.filter(|_| entry.is_session()) else { return false };
        let before = entry.account.holding();
        entry.account.note(|holding| holding.resident = resident);
        resident > before.resident.max(before.granted)
    }

    fn time_kernel(&mut self, entry: &mut Entry, elapsed: Duration) {
        let Work::Session { status_page, kernel_time: Some(limit) } = &entry.work else { return };
        let Some(event) = status_page.launch() else { return };
        let ran = match self.launch {
            Some((same, ran)) if same == event => ran + if entry.is_paused { Duration::ZERO } else { elapsed },
            _ => Duration::ZERO,
        };
        self.launch = Some((event, ran));
        if ran >= *limit {
            let (kernel, limit) = (status_page.kernel(), humantime::format_duration(*limit));
            entry.end(format!("kernel `{}` ran for its limit of {limit}", kernel.escape_debug()));
        }
    }
}

#[cfg(test)]
mod tests {
    use ferricl_ipc::ring::Ring;
    use ferricl_proto::v1::SessionStatus;

    use super::super::budget::Holding;
    use super::*;

    #[test]
    fn an_overdraft_ends_only_the_session_that_has_just_taken_memory_without_asking() {
        let registry = Registry::new(Budget::new(1000));
        let mut sessions = [(500, 0, 500), (10, 0, 200), (10, 400, 400)].map(|(granted, before, resident)| {
            let (account, status_page) = (registry.budget.account(Some("a")), Ring::create().unwrap().0.status_page());
            account.note(|holding| *holding = Holding { granted, resident: before, ..Holding::default() });
            let session = registry.add(
                SessionStatus::default(),
                Work::Session { status_page, kernel_time: None },
                account.clone(),
            );
            account.note(|holding| holding.resident = resident);
            session
        });
        for _ in 0..2 {
            registry.entries.send_modify(|entries| assert!(end_overdraft(entries, &registry.budget)));
        }
        assert_eq!(sessions.each_mut().map(|(_, ended)| ended.try_recv().is_ok()), [false, true, false]);
    }
}
