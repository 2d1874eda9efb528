//! Gives validated commands to the backend as their dependencies allow.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::ops::Range;

use bytes::Bytes;
use ferricl_proto::v1::Data;
use ferricl_proto::v1::report::Report;
use foldhash::HashMap;

use super::schedule::{Ready, Scheduler};
use super::write::PendingWrite;
use crate::backend::{Backend, Progress, Transfer, Wait};
use crate::failure::{Error, Failure, Fatal};
use crate::inbox::Payload;
use crate::launch::KernelLaunch;
use crate::region::Region;
use crate::reports::Reports;
use crate::submission::Submission;

/// The most commands that are [`Progress::Running`] at once. The rest wait here, where they hold none of the device's
/// memory.
const MOST_RUNNING: usize = 128;

/// A validated operation.
pub enum Work<B: Backend> {
    Launch(KernelLaunch<B::Kernel, B::Buffer>),
    /// Its state is in `Runner::writes`, because its bytes may arrive before it starts.
    Write,
    /// With the name of the parcel that its bytes make, or an empty one.
    Read(Region<B::Buffer>, Bytes),
    ReadChanges(Region<B::Buffer>),
    /// From the first region to the second.
    Copy(Box<[Region<B::Buffer>; 2]>),
    Fill(Region<B::Buffer>, Bytes),
    Synchronise {
        region: Region<B::Buffer>,
        to_device: bool,
    },
    /// The client itself reads or writes the buffer's file.
    HostAccess,
    /// The answer to a query.
    Answer(Bytes),
    Nothing,
    Fail(Failure),
}

pub struct Task<B: Backend> {
    pub command: Submission<B::Queue>,
    pub wait_for: Vec<u64>,
    pub work: Work<B>,
}

/// A read that the backend has yet to accept in full.
struct PendingRead<B: Backend> {
    command: Submission<B::Queue>,
    source: Region<B::Buffer>,
    rest: Range<usize>,
}

/// A write, with its command once it has started.
type OpenWrite<B> = (PendingWrite<<B as Backend>::Buffer>, Option<Submission<<B as Backend>::Queue>>);

pub struct Runner<B: Backend> {
    pub backend: B,
    pub scheduler: Scheduler<Box<Task<B>>>,
    reports: Reports,
    writes: HashMap<u64, OpenWrite<B>>,
    /// The bytes held for writes that cannot start yet.
    pub early_bytes: usize,
    reads: VecDeque<PendingRead<B>>,
    /// Those that the client has acquired, and not yet released.
    host_accesses: HashMap<u64, Submission<B::Queue>>,
    running: usize,
}

impl<B: Backend> Runner<B> {
    pub fn new(backend: B, stream: Box<dyn Write>) -> Self {
        let (scheduler, writes, early_bytes, reads, host_accesses, running) = Default::default();
        Self { backend, scheduler, reports: Reports::new(stream), writes, early_bytes, reads, host_accesses, running }
    }

    /// Whether some work will end without the client's help.
    pub fn is_busy(&self) -> bool {
        self.blocks_dependents() || self.backend.queued() > 0
    }

    /// Whether some of that work holds other commands back in the scheduler.
    pub fn blocks_dependents(&self) -> bool {
        self.running > 0 || !self.reads.is_empty()
    }

    /// Waits for some work to end, and runs what that allows.
    pub fn advance(&mut self, wait: Wait) -> Result<(), Fatal> {
        let wait = if self.continue_reads()? { Wait::No } else { wait };
        self.poll(wait)?;
        self.run_ready()
    }

    /// Lets the backend start what it has been given, and report what has ended.
    pub fn poll(&mut self, wait: Wait) -> Result<(), Fatal> {
        self.backend.poll(wait, &mut self.reports)?;
        Ok(self.reports.flush()?)
    }

    pub fn run_ready(&mut self) -> Result<(), Fatal> {
        loop {
            for (event, succeeded) in self.reports.ended.drain(..) {
                self.running -= 1;
                self.scheduler.complete(event, succeeded);
            }
            let next = (self.running < MOST_RUNNING).then(|| self.scheduler.start_next()).flatten();
            let Some(Ready { mut task, failed_wait }) = next else { return Ok(()) };
            if let Some(wait) = failed_wait {
                task.work = Work::Fail(wait.into_failure(&mut task.command.ticket.inheritance));
            }
            self.run(*task)?;
        }
    }

    /// Runs a command that the scheduler has started.
    pub fn run(&mut self, Task { mut command, wait_for, work }: Task<B>) -> Result<(), Fatal> {
        let (event, backend, reports) = (command.event, &mut self.backend, &mut self.reports);
        command.restart_clock();
        backend.begin(&command, &wait_for);
        let work = match command.ticket.inheritance.check() {
            Err(failure) if !matches!(work, Work::Fail(_)) => Work::Fail(failure),
            _ => work,
        };
        let outcome = match work {
            Work::Launch(launch) => {
                if command.ticket.report_start {
                    backend.report_in_order(&command, Report::Started(event), reports);
                    reports.flush()?;
                }
                backend.launch(&mut command, launch, reports)
            }
            Work::Write => return self.start_write(command),
            Work::Read(source, parcel) => {
                let size = source.extent.bytes();
                if !parcel.is_empty() {
                    command.ticket.makes_parcel = true;
                    reports.open_parcel(event, parcel, size);
                }
                return self.continue_read(PendingRead { command, source, rest: 0..size }).map(drop);
            }
            Work::ReadChanges(ref region) => {
                backend.read_changes(Transfer { command: &command, region, part: 0..region.extent.bytes(), reports })
            }
            Work::Copy(regions) => {
                let [source, target] = *regions;
                backend.copy(&command, source, target).map_err(Error::from)
            }
            Work::Fill(target, pattern) => backend.fill(&command, target, &pattern).map_err(Error::from),
            Work::Synchronise { region, to_device } => {
                backend.synchronise(&command, region, to_device).map_err(Error::from)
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

    /// Closes a command. Its report leaves at once, because the next command may take any length of time.
    fn submit(&mut self, mut command: Submission<B::Queue>, outcome: Result<(), Error>) -> Result<(), Fatal> {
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

    pub fn expect_write(&mut self, event: u64, write: PendingWrite<B::Buffer>) {
        self.early_bytes += write.size - write.awaited;
        self.writes.insert(event, (write, None));
    }

    /// Takes the next bytes of a write.
    pub fn receive(&mut self, event: u64, mut payload: Payload<'_>) -> Result<(), Fatal> {
        // A write that waits behind a long read will soon start, so its bytes can wait in the network.
        while !self.reads.is_empty() && matches!(self.writes.get(&event), Some((_, None))) {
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
        let outcome = write.feed(&mut payload, &mut self.backend, &command, &mut self.reports);
        payload.skip()?;
        self.suspend_or_submit(write, command, outcome)
    }

    fn start_write(&mut self, command: Submission<B::Queue>) -> Result<(), Fatal> {
        let mut write = self.take_write(command.event).expect("a write is expected before it starts");
        let mut early = std::mem::take(&mut write.early).into_iter();
        let outcome = early
            .try_for_each(|piece| write.feed(&mut Payload::of(&piece), &mut self.backend, &command, &mut self.reports));
        if write.on_request && write.awaited > 0 && outcome.is_ok() {
            self.backend.report_in_order(&command, Report::Ready(command.event), &mut self.reports);
            self.reports.flush()?;
        }
        self.suspend_or_submit(write, command, outcome)
    }

    fn suspend_or_submit(
        &mut self,
        write: PendingWrite<B::Buffer>,
        command: Submission<B::Queue>,
        outcome: Result<(), Error>,
    ) -> Result<(), Fatal> {
        if write.awaited == 0 || outcome.is_err() {
            return self.submit(command, outcome);
        }
        self.writes.insert(command.event, (write, Some(command)));
        Ok(self.reports.flush()?)
    }

    fn take_write(&mut self, event: u64) -> Option<PendingWrite<B::Buffer>> {
        let (write, _) = self.writes.remove(&event)?;
        self.early_bytes -= write.early.iter().map(Bytes::len).sum::<usize>();
        Some(write)
    }
}
