//! A worker's process, by the kernel's account and not its own.

use std::fs;
use std::time::Duration;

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

/// A worker and its descendants, such as the DSP's emulated cores.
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
