//! A command's identity, from its validation to its completion.

use crate::failure::Failure;
use crate::inheritance::Inheritance;

/// What a backend is told of a command, apart from its operation.
pub struct Submission<Q> {
    pub queue: Q,
    /// Names the command. It is never zero, and only the steps of one replay share it.
    pub event: u64,
    /// It must run after every earlier command of its queue, even if that queue is out of order.
    pub after_all: bool,
    /// Every later command of its queue must run after it.
    pub before_all: bool,
    pub(crate) ticket: Ticket,
    /// The session has a backlog of commands, none of which could pass this one, so making it a job would only cost time.
    pub(crate) is_in_backlog: bool,
}

/// What the session needs to report a command's end.
pub(crate) struct Ticket {
    pub queue_id: u64,
    /// The client wants to hear of success too.
    pub report: bool,
    pub report_start: bool,
    pub makes_parcel: bool,
    pub inheritance: Inheritance,
    /// On a profiling queue, when it was queued and when it started.
    pub times: Option<[u64; 2]>,
    /// Set if it failed before it was submitted.
    pub failure: Option<Failure>,
}

impl<Q> Submission<Q> {
    /// The client's name for its queue.
    pub fn queue_id(&self) -> u64 {
        self.ticket.queue_id
    }

    /// Whether the session must be told when it ends. Most launches of a long series are never reported.
    pub fn wants_end(&self) -> bool {
        self.ticket.report || self.ticket.makes_parcel || self.ticket.failure.is_some()
    }

    /// Whether its completion carries profiling times.
    pub fn wants_times(&self) -> bool {
        self.ticket.report && self.ticket.times.is_some()
    }

    /// When it was queued, if it is being profiled.
    pub(crate) fn queued_at(&self) -> Option<u64> {
        self.ticket.times.map(|[queued, _]| queued)
    }

    /// One step of a replay. Its success is not reported, and its failure is that of the whole.
    pub(crate) fn step(&self) -> Self
    where
        Q: Clone,
    {
        let inheritance = self.ticket.inheritance.clone();
        let ticket = Ticket { report: false, inheritance, times: None, failure: None, ..self.ticket };
        Self { queue: self.queue.clone(), ticket, ..*self }
    }

    /// Makes this moment the start of its profiled time.
    pub fn restart_clock(&mut self) {
        if let Some([_, started]) = &mut self.ticket.times {
            *started = clock();
        }
    }
}

/// The time in nanoseconds, for a device that has no clock of its own.
pub(crate) fn clock() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// The same, but up to 10 ms behind, and several times quicker to read.
pub(crate) fn coarse_clock() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC_COARSE)
}

fn read_clock(clock: libc::clockid_t) -> u64 {
    // The sandbox keeps rustix from finding the vDSO, so its version would be a system call.
    // SAFETY: zeros are a valid time, and the call only fills it in.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(clock, &raw mut time);
        time
    };
    let [seconds, nanoseconds] = [time.tv_sec, time.tv_nsec].map(|count| u64::try_from(count).unwrap_or(0));
    seconds * 1_000_000_000 + nanoseconds
}
