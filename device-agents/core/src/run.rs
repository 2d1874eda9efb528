//! Runs validated commands as they become ready, and reports how each ended.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::CodeRequest;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{Completion, KernelInfo, ProgramInfo, Times, Unchanged};
use foldhash::HashMap;
use opencl_sys::CL_INVALID_VALUE;
use rustix::time::{ClockId, clock_gettime};

use crate::agent::{Agent, Argument, Ended, Host, Launch, Progress, Wait, WorkSize};
use crate::failed::Inheritance;
use crate::failure::{Failure, Fatal, require};
use crate::memory::Memory;
use crate::outbox::Outbox;
use crate::region::{Difference, Span};
use crate::schedule::{Ready, Scheduler};
use crate::{daemon, fault, inbox};

/// The most launches that an agent is left to run at once. The rest wait here, where they hold none of its memory.
const MOST_RUNNING: usize = 128;

pub struct Program<A: Agent> {
    pub loaded: RefCell<A::Program>,
    pub info: ProgramInfo,
}

pub struct Kernel<A: Agent> {
    pub program: Rc<Program<A>>,
    pub index: usize,
}

impl<A: Agent> Kernel<A> {
    pub fn info(&self) -> &KernelInfo {
        &self.program.info.kernels[self.index]
    }
}

pub struct KernelLaunch<A: Agent> {
    pub kernel: Kernel<A>,
    pub arguments: Vec<Argument>,
    pub largest_shared_bytes: usize,
    pub size: WorkSize,
    pub compute_units: u32,
    pub timeout: Option<Duration>,
    /// Keeps the arguments' addresses valid.
    pub _held: Vec<Memory>,
}

pub enum Work<A: Agent> {
    Launch(KernelLaunch<A>),
    /// Its state is in `Runner::writes`, where its bytes find it.
    Write,
    Read(Span),
    ReadChanges(Span),
    /// The client does the work, in memory that it shares.
    HostAccess,
    /// A read whose bytes become the parcel with this ticket.
    Deposit(Span, Bytes),
    /// From the first to the second.
    Copy(Box<[Span; 2]>),
    Fill {
        target: Span,
        pattern: Bytes,
    },
    Nothing,
    Fail(Failure),
}

/// What a command's completion is made from.
pub struct Ticket {
    pub event: u64,
    pub queue: u64,
    pub report: bool,
    pub report_start: bool,
    pub inheritance: Inheritance,
    /// Set on a profiling queue.
    pub queued: Option<u64>,
    pub started: u64,
}

pub struct Task<A: Agent> {
    pub ticket: Ticket,
    pub work: Work<A>,
}

struct PendingWrite {
    target: Span,
    size: usize,
    /// The bytes still to arrive.
    awaited: usize,
    /// Those that arrived before it could start.
    early: Vec<Bytes>,
    on_request: bool,
    started: Option<Ticket>,
}

pub struct Runner<A: Agent, W> {
    pub scheduler: Scheduler<Box<Task<A>>>,
    pub agent: A,
    outbox: Outbox<W>,
    writes: HashMap<u64, PendingWrite>,
    pub early_bytes: usize,
    /// Those that have begun.
    visits: HashMap<u64, Ticket>,
    /// The launches that the agent has left running.
    running: BTreeMap<u64, (Ticket, KernelLaunch<A>)>,
}

/// The device's clock, in nanoseconds.
pub fn clock() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec.unsigned_abs() * 1_000_000_000 + time.tv_nsec.unsigned_abs()
}

impl<A: Agent, W: Write> Runner<A, W> {
    pub fn new(agent: A, reports: W) -> Self {
        let (scheduler, outbox) = (Scheduler::new(), Outbox::new(reports));
        let (writes, early_bytes, visits, running) = Default::default();
        Self { scheduler, agent, outbox, writes, early_bytes, visits, running }
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    /// Completes the running launches that have ended, and runs what waited for them.
    pub fn collect(&mut self, wait: Wait<'_>) -> Result<(), Fatal> {
        let mut host = LaunchHost { outbox: &mut self.outbox, launch: None, started: &mut 0, printed: Ok(()) };
        let ended = self.agent.collect(wait, &mut host);
        host.printed?;
        for Ended { launch, outcome } in ended {
            if let Some((ticket, _)) = self.running.remove(&launch) {
                self.show_oldest_launch();
                self.complete(ticket, outcome)?;
            }
        }
        self.run_ready()
    }

    fn show_oldest_launch(&self) {
        let oldest = self.running.first_key_value();
        daemon::show_launch(oldest.map(|(&event, (_, launch))| (event, launch.kernel.info().name.as_str())));
    }

    /// Runs everything that can run. Reports leave as each command ends, because the next may take
    /// any length of time.
    pub fn run_ready(&mut self) -> Result<(), Fatal> {
        while self.running.len() < MOST_RUNNING
            && let Some(Ready { work: task, failed_wait }) = self.scheduler.start_next()
        {
            let Task { mut ticket, work } = *task;
            let work = failed_wait.map_or(work, |wait| Work::Fail(wait.into_failure(&mut ticket.inheritance)));
            self.run(ticket, work)?;
        }
        Ok(())
    }

    pub fn expect_write(
        &mut self,
        event: u64,
        target: Span,
        first: Bytes,
        on_request: bool,
    ) -> Result<Work<A>, Failure> {
        let (size, sent) = (target.remaining(), first.len());
        require!(sent <= size, CL_INVALID_VALUE, "{sent} bytes were sent for a region of {size}");
        self.early_bytes += sent;
        let early = vec![first];
        let write = PendingWrite { target, size, awaited: size - sent, early, on_request, started: None };
        self.writes.insert(event, write);
        Ok(Work::Write)
    }

    pub fn write_size(&self, event: u64) -> usize {
        self.writes.get(&event).map_or(0, |write| write.size)
    }

    /// Takes the next `count` bytes of a write.
    pub fn receive(&mut self, event: u64, bytes: &mut impl Read, count: usize) -> Result<(), Fatal> {
        let Some(write) = self.writes.get_mut(&event) else {
            if !self.scheduler.has_passed(event) {
                return Err(Fatal::Malformed(format!("there is no write {event} to send bytes to")));
            }
            // The write has failed, which the client did not know when it sent these.
            return Ok(inbox::skip(bytes, count)?);
        };
        write.awaited = write
            .awaited
            .checked_sub(count)
            .ok_or_else(|| Fatal::Malformed(format!("write {event} was sent more bytes than its region holds")))?;
        match write.started {
            Some(_) => {
                write.target.read_from(bytes, count)?;
                if let Some(ticket) = write.started.take_if(|_| write.awaited == 0) {
                    self.writes.remove(&event);
                    self.complete(ticket, Ok(()))?;
                }
            }
            None => {
                let mut piece = vec![0; count];
                bytes.read_exact(&mut piece)?;
                write.early.push(piece.into());
                self.early_bytes += count;
            }
        }
        Ok(())
    }

    pub fn leave(&mut self, event: u64) -> Result<(), Fatal> {
        let ticket = self.visits.remove(&event).ok_or_else(|| Fatal::no_visit(event))?;
        Ok(self.complete(ticket, Ok(()))?)
    }

    /// Runs a command that the scheduler has started.
    pub fn run(&mut self, mut ticket: Ticket, work: Work<A>) -> io::Result<()> {
        if ticket.queued.is_some() {
            ticket.started = clock();
        }
        let work = match ticket.inheritance.check() {
            Err(failure) if !matches!(work, Work::Fail(_)) => Work::Fail(failure),
            _ => work,
        };
        let mut outcome = Ok(());
        match work {
            Work::Launch(launch) => match self.launch(&launch, &mut ticket)? {
                Ok(Progress::Running) => {
                    self.running.insert(ticket.event, (ticket, launch));
                    self.show_oldest_launch();
                    return Ok(());
                }
                ended => {
                    self.show_oldest_launch();
                    outcome = ended.map(drop);
                }
            },
            Work::Write => return self.start_write(ticket),
            Work::HostAccess => {
                self.outbox.push(Report::Ready(ticket.event));
                self.visits.insert(ticket.event, ticket);
                return self.outbox.flush();
            }
            Work::Read(source) => self.outbox.send_data(ticket.event, source)?,
            Work::ReadChanges(source) => self.send_changes(ticket.event, source)?,
            Work::Deposit(mut source, parcel) => {
                let mut contents = Vec::with_capacity(source.remaining());
                source.write_to(&mut contents, source.remaining())?;
                outcome = daemon::deposit_parcel(parcel, contents.into());
            }
            Work::Copy(spans) => {
                let [source, target] = *spans;
                target.copy_from(source);
            }
            Work::Fill { target, pattern } => target.fill(&pattern),
            Work::Nothing => {}
            Work::Fail(failure) => {
                self.take_write(ticket.event);
                outcome = Err(failure);
            }
        }
        self.complete(ticket, outcome)
    }

    fn send_changes(&mut self, event: u64, source: Span) -> io::Result<()> {
        source.walk_changes(|difference| match difference {
            Difference::Changed(bytes) => self.outbox.send_bytes(event, bytes),
            Difference::Unchanged(0) => Ok(()),
            Difference::Unchanged(count) => {
                self.outbox.push(Report::Unchanged(Unchanged { event, count: count as u64 }));
                Ok(())
            }
        })
    }

    fn start_write(&mut self, ticket: Ticket) -> io::Result<()> {
        let mut write = self.take_write(ticket.event).expect("a write is expected before it starts");
        for piece in write.early.drain(..) {
            write.target.read_from(&mut &*piece, piece.len())?;
        }
        if write.awaited == 0 {
            return self.complete(ticket, Ok(()));
        }
        if write.on_request {
            self.outbox.push(Report::Ready(ticket.event));
        }
        self.writes.insert(ticket.event, PendingWrite { started: Some(ticket), ..write });
        self.outbox.flush()
    }

    fn take_write(&mut self, event: u64) -> Option<PendingWrite> {
        let write = self.writes.remove(&event)?;
        self.early_bytes -= write.early.iter().map(Bytes::len).sum::<usize>();
        Some(write)
    }

    fn launch(
        &mut self,
        KernelLaunch { kernel, arguments, largest_shared_bytes, size, compute_units, timeout, .. }: &KernelLaunch<A>,
        ticket: &mut Ticket,
    ) -> io::Result<Result<Progress, Failure>> {
        let launch = Launch {
            id: ticket.event,
            timeout: *timeout,
            kernel_index: kernel.index,
            kernel: kernel.info(),
            arguments,
            largest_shared_bytes: *largest_shared_bytes,
            size: *size,
            compute_units: *compute_units,
        };
        if ticket.report_start {
            self.outbox.push(Report::Started(ticket.event));
            self.outbox.flush()?;
        }
        fault::set_running(ticket.event, ticket.queue);
        let shown = Some((ticket.event, kernel.info().name.as_str()));
        if self.running.is_empty() {
            daemon::show_launch(shown);
        }
        let mut host =
            LaunchHost { outbox: &mut self.outbox, launch: shown, started: &mut ticket.started, printed: Ok(()) };
        let outcome = self.agent.launch(&mut kernel.program.loaded.borrow_mut(), &launch, &mut host);
        fault::set_running(0, 0);
        host.printed.map(|()| outcome)
    }

    fn complete(&mut self, ticket: Ticket, outcome: Result<(), Failure>) -> io::Result<()> {
        let Ticket { event, queue, report, inheritance, queued, started, .. } = ticket;
        self.scheduler.complete(event, outcome.is_ok());
        let completion = Completion { event, queue, cancelled: inheritance.is_cancelled(), ..Completion::default() };
        match outcome {
            Ok(()) if !report => {}
            Ok(()) => {
                let times = queued.map(|queued| Times { queued, submitted: queued, started, ended: clock() });
                self.outbox.push(Report::Completion(Completion { times, ..completion }));
            }
            Err(Failure { status, reason }) => {
                inheritance.pass_on(event);
                self.outbox.push(Report::Completion(Completion { status, reason, ..completion }));
            }
        }
        self.outbox.flush()
    }
}

struct LaunchHost<'a, W> {
    outbox: &'a mut Outbox<W>,
    launch: Option<(u64, &'a str)>,
    started: &'a mut u64,
    printed: io::Result<()>,
}

impl<W: Write> Host for LaunchHost<'_, W> {
    fn code(&mut self, request: CodeRequest) -> Result<Compiled, Failure> {
        // Compiling is not the kernel's running time.
        daemon::show_launch(None);
        let code = daemon::fetch_code(request);
        daemon::show_launch(self.launch);
        *self.started = clock();
        code
    }

    fn print(&mut self, text: &[u8]) {
        if self.printed.is_ok() {
            self.printed = self.outbox.print(text);
        }
    }
}
