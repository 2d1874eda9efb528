//! What `/proc` says of a process. Unlike a worker's own reports, it can be trusted.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

#[derive(Default)]
pub struct Stat {
    pub resident_bytes: u64,
    pub cpu_time: Duration,
    is_runnable: bool,
}

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        Self::parse(&fs::read_to_string(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(stat: &str) -> Option<Self> {
        // proc_pid_stat(5) numbers the fields from 1, and the second is a name that may hold anything.
        let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3);
        let number = |number| field(number)?.parse::<u64>().ok();
        let milliseconds = (number(14)? + number(15)?) * 1000 / rustix::param::clock_ticks_per_second();
        Some(Self {
            resident_bytes: number(24)? * rustix::param::page_size() as u64,
            cpu_time: Duration::from_millis(milliseconds),
            is_runnable: field(3)? == "R",
        })
    }
}

/// The memory of a process that Linux cannot take back by dropping a file's pages.
#[derive(Default)]
pub struct Resident {
    pub private: u64,
    pub shared: u64,
}

impl Resident {
    pub fn of(pid: u32) -> Self {
        let status = status(pid);
        let [private, shared] = ["RssAnon:", "RssShmem:"].map(|name| kilobytes(&status, name).unwrap_or(0));
        Self { private, shared }
    }

    /// The bytes of a family, whose members map the same shared memory.
    pub fn of_family(pids: &[u32]) -> u64 {
        let each = pids.iter().copied().map(Self::of);
        let all = each.fold(Self::default(), |all, one| Self {
            private: all.private + one.private,
            shared: all.shared.max(one.shared),
        });
        all.private + all.shared
    }
}

/// Empty once the process has gone.
fn status(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default()
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

/// The bytes in a line such as `MemTotal:  1024 kB`.
pub fn kilobytes(text: &str, name: &str) -> Option<u64> {
    Some(field(text, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// The most that a process has had resident. `None` once it has exited.
pub fn peak_resident_bytes(pid: u32) -> Option<u64> {
    kilobytes(&status(pid), "VmHWM:")
}

/// Whether a signal is in one of a process's masks, such as `SigIgn:`.
pub fn has_signal(pid: u32, mask: &str, signal: Signal) -> bool {
    let signals = field(&status(pid), mask).and_then(|digits| u64::from_str_radix(digits, 16).ok());
    signals.is_some_and(|signals| signals >> (signal.as_raw() - 1) & 1 == 1)
}

pub fn is_traced(pid: u32) -> bool {
    field(&status(pid), "TracerPid:").is_some_and(|tracer| tracer != "0")
}

/// A worker and its descendants, such as emulators or a driver's helpers.
pub fn family(worker: u32) -> Vec<u32> {
    let (mut family, mut next) = (vec![worker], 0);
    while let Some(&pid) = family.get(next) {
        for children in of_each_thread(pid, "children") {
            family.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
        next += 1;
    }
    family
}

/// How many of its threads are on a core, or waiting for one.
pub fn runnable_threads(pid: u32) -> usize {
    of_each_thread(pid, "stat").filter(|stat| Stat::parse(stat).is_some_and(|stat| stat.is_runnable)).count()
}

fn of_each_thread(pid: u32, file: &str) -> impl Iterator<Item = String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(move |thread| fs::read_to_string(thread.path().join(file)).ok())
}
