//! What the governor reads of one worker or build in `/proc`, and remembers from one sample to the next.

use std::time::{Duration, Instant};

use crate::host::process::{Resident, Stat, family, runnable_threads};

/// How often it looks for the processes that a worker has started.
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

/// Linux counts processor time in hundredths of a second, so a starved session may show none for a few samples.
const SAMPLES_UNTIL_IDLE: u32 = 4;

/// On a crowded machine even a light session is often found waiting for a core, but seldom this many times in a row.
const SAMPLES_UNTIL_HEAVY: u32 = 4;

#[derive(Default)]
pub struct Sample {
    family: Vec<u32>,
    surveyed: Option<Instant>,
    cpu_time: Duration,
    /// Its processor time since the last sample.
    pub used: Duration,
    /// With the pages of files, which is quicker to read than `held_bytes`.
    resident_bytes: u64,
    /// Its memory, if that has changed since the last sample.
    pub held_bytes: Option<u64>,
    /// Counts down while the process uses no processor time.
    busy_samples: u32,
    /// Its threads that wanted a core when it last ran.
    pub demand: usize,
    /// How many samples in a row have found a runnable thread.
    runnable_samples: u32,
}

/// What is known of a process before a sample.
#[derive(Clone, Copy)]
pub struct Subject {
    pub pid: u32,
    /// The worker reports that it has done nothing since the last sample.
    pub reports_idle: bool,
    /// It has been paused for others, and so still wants the cores.
    pub is_waiting: bool,
    pub has_rivals: bool,
    /// What it had used before it began its present work.
    pub earlier_cpu_time: Duration,
}

impl Sample {
    pub fn is_busy(&self) -> bool {
        self.busy_samples > 0
    }

    pub fn is_light(&self) -> bool {
        self.runnable_samples < SAMPLES_UNTIL_HEAVY
    }

    pub fn take(&mut self, Subject { pid, reports_idle, is_waiting, has_rivals, earlier_cpu_time }: Subject) {
        (self.used, self.held_bytes) = (Duration::ZERO, None);
        if self.surveyed.is_none_or(|when| when.elapsed() >= SURVEY_INTERVAL) {
            (self.family, self.surveyed, self.resident_bytes) = (family(pid), Some(Instant::now()), 0);
        } else if reports_idle && !self.is_busy() {
            // An idle worker is believed until the next survey.
            return;
        }
        let stats = self.family.iter().copied().filter_map(Stat::of);
        let (now, resident) =
            stats.fold((Duration::ZERO, 0), |all, it| (all.0 + it.cpu_time, all.1 + it.resident_bytes));
        self.used = now.saturating_sub(std::mem::replace(&mut self.cpu_time, now).max(earlier_cpu_time));
        let is_idle = self.used.is_zero() && !is_waiting;
        self.busy_samples = if is_idle { self.busy_samples.saturating_sub(1) } else { SAMPLES_UNTIL_IDLE };
        if std::mem::replace(&mut self.resident_bytes, resident) != resident {
            self.held_bytes = Some(Resident::of_family(&self.family));
        }
        if !is_waiting {
            let competes = has_rivals && self.is_busy();
            self.demand = if competes { self.family.iter().copied().map(runnable_threads).sum() } else { 0 };
            self.runnable_samples = if self.demand == 0 { 0 } else { self.runnable_samples.saturating_add(1) };
        }
    }
}
