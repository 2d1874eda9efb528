//! Watches the workers from outside: it ends a kernel that runs too long, and pauses those who are ahead of their share.
//!
//! It sleeps while all of them rest. One that hid its waking would gain nothing, because any rival wakes it too.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::time::{sleep, timeout};

use super::Registry;
use super::fair::{Claim, Shares};
use super::process::{Stat, family, runnable_threads};
use super::registry::Entry;

/// How often it looks while sessions compete, and while they only might.
const BUSY_TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(500);

const LOOKS_PER_LIMIT: u32 = 64;

/// How often it looks for the processes that a worker has started.
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

/// Linux counts processor time in hundredths of a second, so a starved session may show none for a few ticks.
const TICKS_UNTIL_IDLE: u32 = 4;

/// What it remembers of a session.
#[derive(Default)]
struct Seen {
    family: Vec<u32>,
    surveyed: Option<Instant>,
    cpu_time: Duration,
    used: Duration,
    /// It counts down once the session uses no time.
    busy_ticks: u32,
    demand: usize,
    paused: bool,
    /// The running launch, and how long it has been let run.
    launch: Option<(u64, Duration)>,
}

pub async fn govern(registry: &Registry) -> Infallible {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(u32::MAX));
    let (mut shares, mut seen) = (Shares::new(cores), HashMap::<String, Seen>::new());
    let (mut changes, mut tick) = (registry.entries.subscribe(), IDLE_TICK);
    loop {
        let needed = |entries: &Vec<Entry>| {
            entries.len() > 1 || entries.iter().any(|entry| entry.kernel_time.is_some() || tick == BUSY_TICK)
        };
        drop(changes.wait_for(needed).await);
        let (start, alone) = (Instant::now(), lone_tick(&changes.borrow_and_update()).filter(|_| tick == IDLE_TICK));
        match alone {
            Some(long) => drop(timeout(long, changes.changed()).await),
            None => sleep(tick).await,
        }
        let mut all_rest = false;
        registry.entries.send_if_modified(|entries| {
            let mut old = std::mem::take(&mut seen);
            for entry in entries.iter_mut() {
                let mut session = old.remove(&entry.status.id).unwrap_or_default();
                session.time_kernel(entry, start.elapsed());
                match alone {
                    Some(_) => session.busy_ticks = 0,
                    None => session.measure(entry.status.worker_pid),
                }
                seen.insert(entry.status.id.clone(), session);
            }
            tick = if share_out(entries, &mut seen, &mut shares) { BUSY_TICK } else { IDLE_TICK };
            all_rest = have_rested(entries, &seen);
            false
        });
        if all_rest {
            tokio::select! {
                () = registry.stirred.notified() => {}
                _ = changes.changed() => {}
            }
        }
    }
}

/// Whether no worker has stirred since the last look. The next that does will say so.
fn have_rested(entries: &[Entry], seen: &HashMap<String, Seen>) -> bool {
    entries.iter().all(|entry| seen[&entry.status.id].busy_ticks == 0 && entry.board.launch().is_none())
        && entries.iter().filter(|entry| entry.board.set_tripwire()).count() == entries.len()
}

/// A session with no rival need only be looked at often enough to time its kernels.
fn lone_tick(entries: &[Entry]) -> Option<Duration> {
    let [Entry { kernel_time: Some(limit), .. }] = entries else { return None };
    Some(IDLE_TICK.max(*limit / LOOKS_PER_LIMIT))
}

/// Says whether sessions compete.
fn share_out(entries: &[Entry], seen: &mut HashMap<String, Seen>, shares: &mut Shares) -> bool {
    let busy: Vec<_> = entries.iter().map(|entry| &entry.status).filter(|it| seen[&it.id].busy_ticks > 0).collect();
    let mut claims = Vec::new();
    for status in &busy {
        let Some(session) = seen.get_mut(&status.id) else { continue };
        if !session.paused && busy.len() > 1 {
            session.demand = session.family.iter().copied().map(runnable_threads).sum();
        }
        claims.push(Claim { user: &status.user, session: &status.id, used: session.used, demand: session.demand });
    }
    for (status, paused) in busy.iter().zip(shares.decide(&claims)) {
        if seen.get_mut(&status.id).is_some_and(|session| std::mem::replace(&mut session.paused, paused) != paused)
            && let Some(group) = Pid::from_raw(status.worker_pid.cast_signed())
        {
            // It fails only if the worker has just ended.
            let _ = kill_process_group(group, if paused { Signal::STOP } else { Signal::CONT });
        }
    }
    busy.len() > 1
}

impl Seen {
    fn measure(&mut self, pid: u32) {
        if self.surveyed.is_none_or(|when| when.elapsed() >= SURVEY_INTERVAL) {
            (self.family, self.surveyed) = (family(pid), Some(Instant::now()));
        }
        let now = self.family.iter().copied().filter_map(Stat::of).map(|stat| stat.cpu_time).sum::<Duration>();
        self.used = now.saturating_sub(std::mem::replace(&mut self.cpu_time, now));
        let is_idle = self.used.is_zero() && !self.paused;
        self.busy_ticks = if is_idle { self.busy_ticks.saturating_sub(1) } else { TICKS_UNTIL_IDLE };
    }

    fn time_kernel(&mut self, entry: &mut Entry, elapsed: Duration) {
        let (Some(limit), Some(event)) = (entry.kernel_time, entry.board.launch()) else { return };
        let ran = match self.launch {
            Some((same, ran)) if same == event => ran + if self.paused { Duration::ZERO } else { elapsed },
            _ => Duration::ZERO,
        };
        self.launch = Some((event, ran));
        if ran >= limit {
            let (kernel, limit) = (entry.board.kernel(), humantime::format_duration(limit));
            entry.end(format!("kernel `{}` ran for its limit of {limit}", kernel.escape_debug()));
        }
    }
}
