//! Gives jobs to cores. Every job ends, even if its core faults, hangs or stops.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ferricl_abi::dsp::UnitKernel;
use ferricl_abi::print;
use ferricl_core::host::Ended;
use ferricl_core::{Failure, Wait, printf, report_fault};
use ferricl_proto::ti;

use crate::config::Config;
use crate::handshake::BOOT_LIMIT;
use crate::job::Job;
use crate::launcher::POWER_LIMIT;
use crate::link::Runtime;
use crate::links::{Event, Links};
use crate::memory::{ALIGNMENT, Block, Memory};
use crate::message::{self, Reply, Request, Setup};

/// While a core is busy, the worker polls it this often. A longer gap means that the daemon paused the worker and its
/// cores, so that gap does not count against a job's time limit.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Off,
    Starting {
        since: Instant,
    },
    Idle,
    Busy {
        job: u64,
        since: Instant,
    },
    /// It has faulted or been told to stop, and may still be writing to its job's memory.
    Stopping {
        job: Option<u64>,
    },
}

struct Core {
    state: State,
    setup: Vec<u8>,
    /// It begins with a guard.
    stack: Block,
    local: Block,
}

struct Running {
    job: Job,
    parts_left: u32,
    outcome: Result<(), Failure>,
}

pub struct Cores {
    links: Links,
    memory: Rc<Memory>,
    cores: Vec<Core>,
    /// The heaps' state, and the system heap itself.
    shared: [Block; 2],
    watchdog: Duration,
    last_poll: Instant,
    pub runtime: Runtime,
    pub firmware_kernels: Vec<UnitKernel>,
    /// Counts the times that code has been loaded.
    pub epoch: u32,
    jobs: BTreeMap<u64, Running>,
    next_job: u64,
    /// The parts that no core has taken, each as its job and its index in that job.
    waiting: VecDeque<(u64, u32)>,
    printed: Vec<u8>,
    ended: Vec<Ended>,
}

impl Cores {
    /// Any of the cores may be up already.
    pub fn new(links: Links, memory: &Rc<Memory>, config: &Config) -> Result<Self, String> {
        let (place, sizes) = (&memory.map.place, &memory.map.sizes);
        let state = memory.allocate(&place.arguments, "the cores' shared state", message::HEAPS_BYTES, ALIGNMENT)?;
        let heap = memory.allocate(&place.heap, "the heap", sizes.heap.0.into(), ALIGNMENT)?;
        let (runtime, guard) = (Runtime::load(memory).map_err(|failure| failure.to_string())?, memory.map.granule());
        let core = |number| {
            let stack = u64::from(guard) + u64::from(sizes.stack.0);
            let stack = memory.allocate(&place.stack, &format!("the stack of core {number}"), stack, guard)?;
            let local = u64::from(sizes.local.0) + crate::job::LOCAL_PADDING;
            let local =
                memory.allocate(&place.local, &format!("the local memory of core {number}"), local, ALIGNMENT)?;
            let [heap_span, stack_span] = [&heap, &stack].map(|block| [block.address, block.size]);
            let setup = Setup {
                session: 0,
                core: number,
                megahertz: config.megahertz,
                runtime: runtime.entry,
                heaps: state.address,
                heap: heap_span,
                stack: stack_span,
            }
            .encode(&memory.map);
            Ok(Core { state: State::Off, setup, stack, local })
        };
        Ok(Self {
            cores: (0..config.cores).map(core).collect::<Result<_, String>>()?,
            links,
            memory: Rc::clone(memory),
            shared: [state, heap],
            watchdog: config.watchdog,
            last_poll: Instant::now(),
            runtime,
            firmware_kernels: Vec::new(),
            epoch: 0,
            jobs: BTreeMap::new(),
            next_job: 0,
            waiting: VecDeque::new(),
            printed: Vec::new(),
            ended: Vec::new(),
        })
    }

    pub fn submit(&mut self, job: Job) {
        self.next_job += 1;
        self.waiting.extend((0..job.parts).map(|part| (self.next_job, part)));
        self.jobs.insert(self.next_job, Running { parts_left: job.parts, job, outcome: Ok(()) });
        // A core that was lost while it was idle is noticed first, so that it does not fail this job.
        self.step(None, Some(Duration::ZERO));
    }

    /// Runs a job that belongs to no launch, and waits for it.
    pub fn run(&mut self, job: Job) -> Result<(), Failure> {
        let launch = job.launch;
        self.submit(job);
        loop {
            if let Some(index) = self.ended.iter().position(|ended| ended.launch == launch) {
                return self.ended.remove(index).outcome;
            }
            self.step(None, None);
        }
    }

    /// Returns what has been printed, and the launches that have ended.
    pub fn poll(&mut self, wait: Wait) -> (Vec<u8>, Vec<Ended>) {
        match wait {
            Wait::ForWork if self.ended.is_empty() => self.step(None, None),
            Wait::ForWorkOrCommand(ring) if self.ended.is_empty() => self.step(Some(ring.doorbell().as_fd()), None),
            _ => self.step(None, Some(Duration::ZERO)),
        }
        (std::mem::take(&mut self.printed), std::mem::take(&mut self.ended))
    }

    fn step(&mut self, also: Option<BorrowedFd<'_>>, timeout: Option<Duration>) {
        let mut step = || {
            let soonest = (0..self.cores.len()).filter_map(|core| self.time_left(core)).min();
            let timeout = timeout.or(soonest.map(|left| left.min(POLL_INTERVAL)));
            for (core, event) in self.links.receive(also, timeout)? {
                self.handle(core, event)?;
            }
            self.discount_pause();
            for core in 0..self.cores.len() {
                self.enforce_time_limit(core)?;
            }
            self.dispatch()
        };
        if let Err(error) = step() {
            self.fail_all(&error);
        }
    }

    fn discount_pause(&mut self) {
        let now = Instant::now();
        let last_poll = std::mem::replace(&mut self.last_poll, now);
        for core in &mut self.cores {
            if let State::Busy { since, .. } | State::Starting { since } = &mut core.state {
                *since += (now - last_poll.max(*since)).saturating_sub(2 * POLL_INTERVAL);
            }
        }
    }

    fn fail_all(&mut self, error: &io::Error) {
        self.waiting.clear();
        self.cores.iter_mut().for_each(|core| core.state = State::Off);
        for Running { job, .. } in std::mem::take(&mut self.jobs).into_values() {
            let outcome = Err(Failure::out_of_resources(format!("the DSP cannot be reached: {error}")));
            self.ended.push(Ended { launch: job.launch, outcome });
        }
    }

    /// Part N of a job runs on core N, unless the job has only one part, which runs on any core.
    fn dispatch(&mut self) -> io::Result<()> {
        let is_occupied =
            |core: usize| matches!(self.cores[core].state, State::Busy { .. }) || self.links.is_stopping(core);
        let mut taken: Vec<bool> = (0..self.cores.len()).map(is_occupied).collect();
        let mut position = 0;
        while taken.contains(&false)
            && let Some(&(job, part)) = self.waiting.get(position)
        {
            let suits = |&core: &usize| !taken[core] && (self.jobs[&job].job.parts == 1 || core == part as usize);
            let readiness =
                |&core: &usize| (self.cores[core].state != State::Idle, self.cores[core].state == State::Off);
            position += 1;
            let Some(core) = (0..taken.len()).filter(suits).min_by_key(readiness) else { continue };
            taken[core] = true;
            if self.cores[core].state == State::Off {
                self.cores[core].state = State::Starting { since: Instant::now() };
                match self.links.is_up(core) {
                    true => self.links.send(core, &self.cores[core].setup)?,
                    false => self.links.start(core)?,
                }
            } else if self.cores[core].state == State::Idle {
                position -= 1;
                self.waiting.remove(position);
                self.cores[core].state = State::Busy { job, since: Instant::now() };
                let request =
                    Request { epoch: self.epoch, ..self.jobs[&job].job.request(part, self.cores[core].local.address) };
                self.links.send(core, &request.encode())?;
            }
        }
        Ok(())
    }

    fn time_limit(&self, job: u64) -> Duration {
        self.jobs[&job].job.timeout.unwrap_or(self.watchdog)
    }

    fn time_left(&self, core: usize) -> Option<Duration> {
        match self.cores[core].state {
            State::Busy { job, since } => Some(self.time_limit(job).saturating_sub(since.elapsed())),
            State::Starting { since } if self.links.is_up(core) => Some(BOOT_LIMIT.saturating_sub(since.elapsed())),
            State::Starting { since } => Some(POWER_LIMIT.saturating_sub(since.elapsed())),
            _ => None,
        }
    }

    fn enforce_time_limit(&mut self, core: usize) -> io::Result<()> {
        if self.time_left(core) != Some(Duration::ZERO) {
            return Ok(());
        }
        match self.cores[core].state {
            State::Busy { job, .. } => {
                let limit = self.time_limit(job);
                self.fail(job, ti::KERNEL_TIMEOUT, &format!("ran on core {core} for longer than {limit:?}"));
                self.cores[core].state = State::Stopping { job: Some(job) };
            }
            _ => {
                self.fail_waiting(core, "it does not answer");
                self.cores[core].state = State::Stopping { job: None };
            }
        }
        self.links.stop(core)
    }

    fn handle(&mut self, core: usize, event: Event) -> io::Result<()> {
        let bytes = match event {
            Event::Message(bytes) => bytes,
            Event::Started => {
                self.cores[core].state = State::Starting { since: Instant::now() };
                return self.links.send(core, &self.cores[core].setup);
            }
            Event::Stopped(reason) => {
                self.handle_stop(core, reason);
                return Ok(());
            }
        };
        let (status, what, next) = match (self.cores[core].state, Reply::decode(&bytes)) {
            (State::Starting { .. }, Some(Reply::Ready { .. })) => (0, None, State::Idle),
            // A core that is attached to may have messages left over.
            (State::Stopping { .. } | State::Off | State::Starting { .. }, _) => return Ok(()),
            (State::Busy { .. }, Some(Reply::Print { format, arguments, size })) => {
                let succeeded = self.print(format, arguments, size).is_some();
                return self.links.send(core, &message::printed(succeeded));
            }
            (State::Busy { .. }, Some(Reply::Text(text))) => {
                let succeeded = self.keep_printed(text).is_some();
                return self.links.send(core, &message::printed(succeeded));
            }
            (State::Busy { .. }, Some(Reply::Done)) => (0, None, State::Idle),
            (State::Busy { .. }, Some(Reply::Aborted)) => {
                (ti::KERNEL_ABORT, Some("called abort()".into()), State::Idle)
            }
            (State::Busy { .. }, Some(Reply::Exited(code))) => {
                (ti::KERNEL_EXIT, Some(format!("called exit({code})")), State::Idle)
            }
            (state, reply) => {
                self.links.stop(core)?;
                let job = if let State::Busy { job, .. } = state { Some(job) } else { None };
                (opencl_sys::CL_OUT_OF_RESOURCES, Some(self.describe_fault(core, reply)), State::Stopping { job })
            }
        };
        if let State::Busy { job, .. } = std::mem::replace(&mut self.cores[core].state, next) {
            if let Some(what) = what {
                self.fail(job, status, &format!("{what} on core {core}"));
            }
            if next == State::Idle {
                self.end_part(job);
            }
        }
        Ok(())
    }

    fn describe_fault(&self, core: usize, reply: Option<Reply>) -> String {
        let (stack, guard) = (&self.cores[core].stack, self.memory.map.granule());
        match reply {
            Some(Reply::Fault { address, .. }) if (stack.address..stack.address + guard).contains(&address) => {
                format!("overflowed its stack of {} bytes", stack.size - guard)
            }
            Some(Reply::Fault { is_instruction: true, address }) => {
                format!("reached an invalid instruction at {address:#x}")
            }
            Some(Reply::Fault { address, .. }) => format!("touched the invalid address {address:#x}"),
            None => "sent a damaged message".into(),
            _ => "damaged the monitor".into(),
        }
    }

    /// A core has stopped. It starts again when there is next work for it.
    fn handle_stop(&mut self, core: usize, reason: Option<String>) {
        let job = match std::mem::replace(&mut self.cores[core].state, State::Off) {
            // It may still write to the job's memory, so no byte of the session can be trusted any longer.
            State::Stopping { job: Some(job) } | State::Busy { job, .. } if reason.is_some() => {
                let Running { job, outcome, .. } = &self.jobs[&job];
                let what = outcome.as_ref().map_or_else(Failure::to_string, |()| format!("{} crashed", job.name));
                let reason = reason.unwrap_or_default();
                report_fault(format_args!("{what}, and core {core} cannot be stopped: {reason}"), &self.printed)
            }
            State::Stopping { job } => job,
            State::Busy { job, .. } => {
                self.fail(job, opencl_sys::CL_OUT_OF_RESOURCES, &format!("crashed core {core}"));
                Some(job)
            }
            State::Starting { .. } => {
                self.fail_waiting(core, reason.as_deref().unwrap_or("it crashed"));
                None
            }
            State::Off | State::Idle => None,
        };
        job.into_iter().for_each(|job| self.end_part(job));
        // It may have held a heap's lock.
        for offset in message::LOCK_OFFSETS {
            let holder = self.shared[0].word(offset);
            if holder as usize == core + 1 {
                self.shared[0].write(offset, &[0; 4]);
            }
        }
    }

    fn fail_waiting(&mut self, core: usize, reason: &str) {
        while let Some(&(job, _)) = self.waiting.front() {
            self.fail(
                job,
                opencl_sys::CL_OUT_OF_RESOURCES,
                &format!("cannot run: core {core} does not start: {reason}"),
            );
        }
    }

    /// Keeps a job's first failure, and cancels its parts that have not started.
    fn fail(&mut self, job: u64, status: i32, what: &str) {
        let Some(running) = self.jobs.get_mut(&job) else { return };
        if running.outcome.is_ok() {
            running.outcome = Err(Failure::new(status, format!("{} {what}", running.job.name)));
            running.job.block.write(message::STOP_OFFSET, &[1]);
        }
        let before = self.waiting.len();
        self.waiting.retain(|part| part.0 != job);
        (self.waiting.len()..before).for_each(|_| self.end_part(job));
    }

    fn end_part(&mut self, job: u64) {
        let Some(running) = self.jobs.get_mut(&job) else { return };
        running.parts_left -= 1;
        if running.parts_left == 0
            && let Some(Running { job, outcome, .. }) = self.jobs.remove(&job)
        {
            self.ended.push(Ended { launch: job.launch, outcome });
        }
    }

    fn print(&mut self, format: u32, arguments: u32, size: u32) -> Option<()> {
        let (format, arguments) = (self.memory.read_text(format)?, self.memory.read(arguments, size as usize)?);
        let string_at = |address: u64| CString::new(self.memory.read_text(address.try_into().ok()?)?).ok();
        let text = printf::render(&format, print::arguments(&arguments), &string_at)?;
        self.keep_printed(text)
    }

    fn keep_printed(&mut self, text: Vec<u8>) -> Option<()> {
        (self.printed.len() + text.len() <= printf::BUFFER_BYTES).then(|| self.printed.extend(text))
    }
}
