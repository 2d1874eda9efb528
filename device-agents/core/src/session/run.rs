//! Gives validated commands to the backend as their dependencies allow.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;
use ferricl_proto::v1::Data;
use ferricl_proto::v1::report::Report;
use foldhash::HashMap;

use super::replay::Replay;
use super::schedule::Scheduler;
use super::write::PendingWrite;
use crate::backend::{Backend, Command, Operation, Progress, Transfer, Wait};
use crate::daemon;
use crate::failure::{Error, Failure, Fatal};
use crate::inbox::Payload;
use crate::region::Region;
use crate::reports::Reports;

/// The most commands that are [`Progress::Running`] at once. The rest wait here, where they hold none of the device's
/// memory.
const MOST_RUNNING: usize = 128;

type Write<B> = PendingWrite<<B as Backend>::Buffer>;

/// What a validated command does.
pub enum Work<B: Backend> {
    Execute(Operation<B>),
    Replay(Replay<B>),
    /// Its state is in `Runner::writes`, because its bytes may arrive before it starts.
    Write,
    /// With the name of the parcel that its bytes make, or an empty one.
    Read(Region<B::Buffer>, Bytes),
    /// The client itself reads or writes the buffer's file.
    HostAccess,
    /// The answer to a query.
    Answer(Bytes),
    Nothing,
    Fail(Failure),
}

pub struct Task<B: Backend> {
    pub command: Command<B>,
    pub wait_for: Vec<u64>,
    pub work: Work<B>,
}

/// A read that the backend has yet to accept in full.
struct PendingRead<B: Backend> {
    command: Command<B>,
    source: Region<B::Buffer>,
    rest: Range<usize>,
}

pub struct Runner<B: Backend> {
    pub backend: B,
    pub scheduler: Scheduler<Box<Task<B>>>,
    reports: Reports,
    /// Each with its command, once it has started.
    writes: HashMap<u64, (Write<B>, Option<Command<B>>)>,
    /// The bytes held for writes that cannot start yet.
    pub early_bytes: usize,
    reads: VecDeque<PendingRead<B>>,
    /// Launches whose turn has come, and whose machine code is still being made.
    compiling: VecDeque<Task<B>>,
    /// Those that the client has acquired, and not yet released.
    host_accesses: HashMap<u64, Command<B>>,
    /// Those that wait for the end of one of their steps.
    replays: HashMap<u64, (Command<B>, Replay<B>)>,
    running: usize,
}

impl<B: Backend> Runner<B> {
    pub fn new(backend: B, stream: Box<dyn io::Write>) -> Self {
        let (scheduler, writes, early_bytes, reads, compiling, host_accesses, replays, running) = Default::default();
        let reports = Reports::new(stream);
        Self { backend, scheduler, reports, writes, early_bytes, reads, compiling, host_accesses, replays, running }
    }

    /// Whether some work will end without the client's help.
    pub fn is_busy(&self) -> bool {
        self.blocks_dependents() || self.backend.queued() > 0
    }

    /// Whether some of that work holds other commands back in the scheduler.
    pub fn blocks_dependents(&self) -> bool {
        self.running > 0 || !self.reads.is_empty() || !self.compiling.is_empty()
    }

    /// Whether nothing but the end of a job that another thread runs could let a command go on.
    pub fn awaits_only_jobs(&self) -> bool {
        self.backend.has_lent_jobs() && self.compiling.is_empty()
    }

    /// Waits for some work to end, and runs what that allows.
    pub fn advance(&mut self, wait: Wait) -> Result<(), Fatal> {
        let wait = if self.continue_reads()? || self.await_code(wait)? { Wait::No } else { wait };
        self.poll(wait)?;
        self.run_ready()
    }

    pub fn wait_until_idle(&mut self) -> Result<(), Fatal> {
        while self.is_busy() {
            self.advance(Wait::ForWork)?;
        }
        Ok(())
    }

    /// Makes a memory object. If there is no room, it tries again once the device is idle, because work in flight may
    /// hold objects that have been released.
    pub fn allocate<T>(&mut self, make: impl Fn(&mut B) -> Result<T, Failure>) -> Result<Result<T, Failure>, Fatal> {
        match make(&mut self.backend) {
            Err(Failure { status: opencl_sys::CL_MEM_OBJECT_ALLOCATION_FAILURE, .. }) if self.is_busy() => {
                self.wait_until_idle().map(|()| make(&mut self.backend))
            }
            made => Ok(made),
        }
    }

    /// Lets the backend start what it has been given, and report what has ended.
    pub fn poll(&mut self, wait: Wait) -> Result<(), Fatal> {
        if self.is_busy() {
            self.backend.poll(wait, &mut self.reports)?;
        }
        Ok(self.reports.flush()?)
    }

    pub fn run_ready(&mut self) -> Result<(), Fatal> {
        let mut resumed = Vec::new();
        loop {
            for (event, succeeded) in self.reports.ended.drain(..) {
                self.running -= 1;
                match self.replays.remove(&event) {
                    Some(replay) if succeeded => resumed.push(replay),
                    _ => self.scheduler.complete(event, succeeded),
                }
            }
            resumed.drain(..).try_for_each(|(command, replay)| self.continue_replay(command, replay))?;
            let next = (self.running < MOST_RUNNING).then(|| self.scheduler.start_next()).flatten();
            let Some((mut task, failed_wait)) = next else { return Ok(()) };
            if let Some(wait) = failed_wait {
                task.work = Work::Fail(wait.into_failure(&mut task.command.ticket.inheritance));
            }
            self.run(*task)?;
        }
    }

    /// Has the daemon start on the machine code for a kernel's first launch, whose turn may not have come.
    pub fn prefetch_code(&mut self, event: u64, work: &Work<B>) {
        if let Work::Execute(Operation::Launch(launch)) = work
            && !launch.kernel.has_been_launched.replace(true)
            && let Some(request) = self.backend.missing_code(launch)
        {
            daemon::prefetch_code(event, request);
        }
    }

    /// Waits a moment for one launch's code, and runs the launch if that comes. Returns whether it waited.
    fn await_code(&mut self, wait: Wait) -> Result<bool, Fatal> {
        let Some(task) = self.compiling.pop_front_if(|_| !matches!(wait, Wait::No)) else { return Ok(false) };
        daemon::collect_code(task.command.event);
        self.run(task).map(|()| true)
    }

    /// Runs a command that the scheduler has started.
    pub fn run(&mut self, task: Task<B>) -> Result<(), Fatal> {
        if daemon::is_prefetched(task.command.event) {
            self.compiling.push_back(task);
            return Ok(());
        }
        let Task { mut command, wait_for, work } = task;
        let (event, backend, reports) = (command.event, &mut self.backend, &mut self.reports);
        command.restart_clock();
        backend.begin(&command, &wait_for);
        let work = match command.ticket.inheritance.check() {
            Err(failure) if !matches!(work, Work::Fail(_)) => Work::Fail(failure),
            _ => work,
        };
        let outcome = match work {
            Work::Execute(operation) => {
                if command.ticket.report_start && matches!(operation, Operation::Launch(_)) {
                    backend.report_in_order(&command, Report::Started(event), reports);
                    reports.flush()?;
                }
                backend.execute(&mut command, operation, reports)
            }
            Work::Replay(replay) => return self.continue_replay(command, replay),
            Work::Write => return self.start_write(command),
            Work::Read(source, parcel) => {
                if !parcel.is_empty() {
                    command.ticket.makes_parcel = true;
                    reports.open_parcel(event, parcel);
                }
                return self.continue_read(PendingRead { command, rest: 0..source.extent.bytes(), source }).map(drop);
            }
            Work::HostAccess => {
                backend.report_in_order(&command, Report::Ready(event), reports);
                self.host_accesses.insert(event, command);
                return Ok(reports.flush()?);
            }
            Work::Answer(bytes) => {
                backend.report_in_order(&command, Report::Data(Data { event, bytes }), reports);
                Ok(())
            }
            Work::Nothing => Ok(()),
            Work::Fail(failure) => {
                self.take_write(event);
                Err(failure.into())
            }
        };
        self.submit(command, outcome)
    }

    /// Runs a replay's steps until one is left running. If that one fails, its own report ends the command.
    fn continue_replay(&mut self, command: Command<B>, mut replay: Replay<B>) -> Result<(), Fatal> {
        while let Some(operation) = replay.next() {
            let mut step = command.step();
            if let Err(error) = self.backend.execute(&mut step, operation, &mut self.reports) {
                return self.submit(command, Err(error));
            }
            if let Progress::Running = self.backend.submit(&step) {
                self.running += 1;
                self.reports.await_end(command.event, step.ticket, true);
                self.replays.insert(command.event, (command, replay));
                return Ok(());
            }
        }
        self.submit(command, Ok(()))
    }

    /// Closes a command. Its report leaves at once, because the next command may take any length of time.
    fn submit(&mut self, mut command: Command<B>, outcome: Result<(), Error>) -> Result<(), Fatal> {
        match outcome {
            Ok(()) => {}
            Err(Error::Failed(failure)) => command.ticket.failure = Some(failure),
            Err(Error::Fatal(fatal)) => return Err(fatal),
        }
        let event = command.event;
        match self.backend.submit(&command) {
            Progress::Done => self.scheduler.complete(event, self.reports.complete(event, command.ticket, None)),
            Progress::Queued => {
                self.scheduler.complete(event, command.ticket.failure.is_none());
                if command.ticket.failure.is_some() {
                    command.ticket.inheritance.pass_on(event);
                }
                if command.wants_end() {
                    self.reports.await_end(event, command.ticket, false);
                }
            }
            Progress::Running => {
                self.running += 1;
                self.reports.await_end(event, command.ticket, true);
            }
        }
        Ok(self.reports.flush()?)
    }

    pub fn release_host_access(&mut self, event: u64) -> Result<(), Fatal> {
        let missing = || Fatal::Malformed(format!("there is no host access {event} to release"));
        let command = self.host_accesses.remove(&event).ok_or_else(missing)?;
        self.submit(command, Ok(()))
    }

    /// Offers each pending read to the backend, and returns whether it accepted any bytes.
    fn continue_reads(&mut self) -> Result<bool, Fatal> {
        let mut progressed = false;
        for _ in 0..self.reads.len() {
            progressed |= self.reads.pop_front().map_or(Ok(false), |read| self.continue_read(read))?;
        }
        // They take turns to be first, so a long read cannot starve the others.
        self.reads.rotate_left(usize::from(progressed).min(self.reads.len()));
        Ok(progressed)
    }

    fn continue_read(&mut self, mut read: PendingRead<B>) -> Result<bool, Fatal> {
        let (command, region, reports) = (&read.command, &read.source, &mut self.reports);
        match self.backend.read(Transfer { command, region, part: read.rest.clone(), reports }) {
            Ok(count) if count < read.rest.len() => {
                read.rest.start += count;
                self.reads.push_back(read);
                Ok(count > 0)
            }
            outcome => self.submit(read.command, outcome.map(drop)).map(|()| true),
        }
    }

    pub fn expect_write(&mut self, event: u64, write: Write<B>) {
        self.early_bytes += write.size - write.awaited;
        self.writes.insert(event, (write, None));
    }

    /// Takes the next bytes of a write. If the session `is_serial`, no later command could pass the write.
    pub fn receive(&mut self, event: u64, mut payload: Payload<'_>, is_serial: bool) -> Result<(), Fatal> {
        // A write that waits behind a long read or a compilation will soon start, so its bytes can wait in the network.
        // So can those of one behind a kernel, unless that would hold up other queues. The session goes on beside a job only
        // once the job has proved long, and then the program may have made a second queue that the job itself waits for.
        let has_jobs = |backend: &B| backend.has_waiting_jobs() || backend.has_lent_jobs();
        while (!self.reads.is_empty()
            || !self.compiling.is_empty()
            || is_serial && self.running > 0 && !has_jobs(&self.backend))
            && matches!(self.writes.get(&event), Some((_, None)))
        {
            self.advance(Wait::ForWork)?;
        }
        let Some((mut write, command)) = self.writes.remove(&event) else {
            if !self.scheduler.has_passed(event) {
                return Err(Fatal::Malformed(format!("there is no write {event} to send bytes to")));
            }
            // The write has failed, which the client did not know when it sent these.
            return Ok(payload.skip()?);
        };
        let too_many = || Fatal::Malformed(format!("write {event} was sent more bytes than its region holds"));
        write.awaited = write.awaited.checked_sub(payload.remaining()).ok_or_else(too_many)?;
        let Some(command) = command else {
            let mut piece = vec![0; payload.remaining()];
            payload.read_exact(&mut piece)?;
            self.early_bytes += piece.len();
            write.early.push(piece.into());
            self.writes.insert(event, (write, None));
            return Ok(());
        };
        payload.write_size = write.size;
        let outcome = self.feed(&mut write, &command, &mut payload);
        payload.skip()?;
        self.continue_write(write, command, outcome)
    }

    fn start_write(&mut self, command: Command<B>) -> Result<(), Fatal> {
        let mut write = self.take_write(command.event).expect("a write is expected before it starts");
        let early = std::mem::take(&mut write.early);
        let outcome = early.into_iter().try_for_each(|piece| self.feed(&mut write, &command, &mut Payload::of(&piece)));
        if write.on_request && write.awaited > 0 && outcome.is_ok() {
            self.backend.report_in_order(&command, Report::Ready(command.event), &mut self.reports);
        }
        self.continue_write(write, command, outcome)
    }

    fn feed(&mut self, write: &mut Write<B>, command: &Command<B>, payload: &mut Payload<'_>) -> Result<(), Error> {
        let Self { backend, reports, .. } = self;
        write.split(payload, |region, part, bytes| backend.write(Transfer { command, region, part, reports }, bytes))
    }

    /// Submits a write that has all its bytes or has failed. Any other waits for its next piece.
    fn continue_write(
        &mut self,
        write: Write<B>,
        command: Command<B>,
        outcome: Result<(), Error>,
    ) -> Result<(), Fatal> {
        if write.awaited == 0 || outcome.is_err() {
            return self.submit(command, outcome);
        }
        self.writes.insert(command.event, (write, Some(command)));
        Ok(self.reports.flush()?)
    }

    fn take_write(&mut self, event: u64) -> Option<Write<B>> {
        let (write, _) = self.writes.remove(&event)?;
        self.early_bytes -= write.early.iter().map(Bytes::len).sum::<usize>();
        Some(write)
    }
}
