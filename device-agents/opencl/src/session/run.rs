//! Hands commands to the driver as they become ready. To the scheduler, a command is complete once it has been.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use bytes::Bytes;
use ferricl_core::schedule::{Ready, Scheduler};
use ferricl_core::{Argument, Failure, Fatal, WorkSize, daemon};
use ferricl_ipc::ring::Ring;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{Data, Sampler};
use foldhash::HashMap;
use opencl_sys as cl;

use super::flight::Flight;
use super::lane::{Duty, Running, Ticket};
use super::memory::{Allocator, Memory, Storage};
use super::place::Place;
use super::program::{Given, Kernel};
use super::staging::Staging;
use super::transfer::{self, Exchange, PendingRead, PendingWrite};
use crate::driver::{self, Context, KernelArgument};

/// With this many commands that will end without the client's help, the worker reads no more.
const MOST_UNDER_WAY: u64 = 8192;

/// Launches that have already arrived are checked this many at a time, and then handed over together. Taking turns, the
/// checks and the driver would push each other out of the processor's caches.
const MOST_GATHERED: usize = 32;

pub struct Launch {
    pub kernel: Rc<Kernel>,
    pub arguments: Vec<Argument>,
    /// Those of the arguments, in their order.
    pub memories: Rc<Vec<Memory>>,
    pub size: WorkSize,
}

pub enum Work {
    Launch(Launch),
    /// Its state is in `Runner::writes`, where its bytes find it.
    Write,
    Read {
        source: Box<Place>,
        parcel: Option<Bytes>,
    },
    Exchange(Exchange),
    /// From the first to the second.
    Copy(Box<[Place; 2]>),
    Fill {
        target: Box<Place>,
        pattern: Bytes,
    },
    /// The bytes that a query asked for.
    Answer(Bytes),
    Nothing,
    Fail(Failure),
}

pub struct Task {
    pub ticket: Ticket,
    pub wait_for: Vec<u64>,
    pub work: Work,
}

pub struct Runner<'a> {
    context: Context,
    pub scheduler: Scheduler<Box<Task>>,
    pub flight: Flight<'a>,
    pub allocator: Allocator,
    pub(super) uploads: Staging,
    pub(super) downloads: Staging,
    pub(super) ring_is_pinned: bool,
    pub(super) writes: HashMap<u64, PendingWrite>,
    pub(super) early_bytes: usize,
    /// Those that the driver has not yet been asked for in full.
    pub(super) reads: VecDeque<PendingRead>,
    gathered: VecDeque<(Ticket, Work)>,
    samplers: HashMap<Sampler, driver::Sampler>,
}

impl<'a> Runner<'a> {
    pub fn new(
        context: Context,
        flight: Flight<'a>,
        allocator: Allocator,
        uploads: Staging,
        downloads: Staging,
        ring_is_pinned: bool,
    ) -> Self {
        let (scheduler, writes, early_bytes, reads, gathered, samplers) = Default::default();
        Self {
            context,
            scheduler,
            flight,
            allocator,
            uploads,
            downloads,
            ring_is_pinned,
            writes,
            early_bytes,
            reads,
            gathered,
            samplers,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.flight.is_busy() || !self.reads.is_empty()
    }

    /// Waits for some work to end, or for more `commands`, and hands over what then can be.
    pub fn advance(&mut self, commands: Option<&Ring>) -> Result<(), Fatal> {
        if self.reads.iter().any(|read| read.in_place && read.ticket.lane.is_empty()) {
            return self.catch_up();
        }
        self.flight.wait(commands)?;
        self.run_ready()
    }

    /// The same, without waiting.
    pub fn catch_up(&mut self) -> Result<(), Fatal> {
        self.flight.poll()?;
        self.run_ready()
    }

    /// Keeps a client from getting far ahead of the device.
    pub fn hold_back(&mut self) -> Result<(), Fatal> {
        let most = MOST_UNDER_WAY.min(daemon::most_queued_commands() as u64 / 2);
        while self.flight.commands() > most || (!self.reads.is_empty() && self.scheduler.unfinished() > most) {
            self.advance(None)?;
        }
        Ok(())
    }

    /// Makes a memory object. If there is no room, work that is under way may hold some that has been released.
    pub fn allocate<T>(
        &mut self,
        make: impl Fn(&Allocator) -> Result<T, Failure>,
    ) -> Result<Result<T, Failure>, Fatal> {
        let made = make(&self.allocator);
        if !matches!(made, Err(Failure { status: cl::CL_MEM_OBJECT_ALLOCATION_FAILURE, .. })) || !self.is_busy() {
            return Ok(made);
        }
        while self.is_busy() {
            self.advance(None)?;
        }
        Ok(make(&self.allocator))
    }

    pub fn run_ready(&mut self) -> Result<(), Fatal> {
        loop {
            self.continue_reads()?;
            let Some(Ready { work: task, failed_wait }) = self.scheduler.start_next() else { break };
            let Task { mut ticket, wait_for, work } = *task;
            self.flight.begin(&ticket.lane, &wait_for);
            let work = failed_wait.map_or(work, |wait| Work::Fail(wait.into_failure(&mut ticket.inheritance)));
            self.run(ticket, work)?;
        }
        Ok(())
    }

    /// Takes a launch that the scheduler has started, and that nothing waits for until [`Self::run_gathered`].
    pub fn gather(&mut self, ticket: Ticket, work: Work) -> Result<(), Fatal> {
        self.scheduler.complete(ticket.event, true);
        self.gathered.push_back((ticket, work));
        if self.gathered.len() < MOST_GATHERED { Ok(()) } else { self.run_gathered() }
    }

    pub fn has_gathered(&self) -> bool {
        !self.gathered.is_empty()
    }

    pub fn run_gathered(&mut self) -> Result<(), Fatal> {
        while let Some((ticket, work)) = self.gathered.pop_front() {
            self.flight.begin(&ticket.lane, &[]);
            self.run(ticket, work)?;
        }
        Ok(())
    }

    fn run(&mut self, mut ticket: Ticket, work: Work) -> Result<(), Fatal> {
        let work = match ticket.inheritance.check() {
            Err(failure) if !matches!(work, Work::Fail(_)) => Work::Fail(failure),
            _ => work,
        };
        let outcome = match work {
            Work::Launch(launch) => self.launch(launch, &mut ticket),
            Work::Write => return self.start_write(ticket),
            Work::Read { source, parcel } => {
                self.start_read(ticket, *source, parcel);
                return Ok(());
            }
            Work::Exchange(exchange) => exchange.start(&mut ticket),
            Work::Copy(places) => transfer::copy(*places, &self.allocator, &mut ticket),
            Work::Fill { target, pattern } => transfer::fill(*target, &pattern, &mut ticket),
            Work::Answer(bytes) => {
                self.flight.report_in_turn(&ticket, Report::Data(Data { event: ticket.event, bytes }));
                Ok(())
            }
            Work::Nothing => Ok(()),
            Work::Fail(failure) => {
                self.take_write(ticket.event);
                Err(failure)
            }
        };
        self.end(ticket, outcome, None);
        Ok(())
    }

    pub(super) fn end(&mut self, ticket: Ticket, outcome: Result<(), Failure>, parcel: Option<Bytes>) {
        self.scheduler.complete(ticket.event, outcome.is_ok());
        if outcome.is_err() {
            ticket.inheritance.pass_on(ticket.event);
        }
        self.flight.end(ticket, outcome, parcel);
    }

    fn launch(
        &mut self,
        Launch { kernel, arguments, memories, size }: Launch,
        ticket: &mut Ticket,
    ) -> Result<(), Failure> {
        let mut storages = memories.iter().map(|memory| &memory.pages);
        for (index, (argument, given)) in (0..).zip(arguments.iter().zip(&mut *kernel.given.borrow_mut())) {
            let storage = matches!(argument, Argument::Buffer { size: 1.., .. } | Argument::Image(_));
            let storage = storage.then(|| storages.next()).flatten();
            // Setting an argument can cost a driver a tenth of a launch.
            if given.is(argument, storage) {
                continue;
            }
            *given = Given::Unknown;
            let setting = match argument {
                Argument::Value(bytes) => KernelArgument::Value(bytes),
                Argument::Buffer { .. } | Argument::Image(_) => KernelArgument::Memory(storage.map(Storage::handle)),
                Argument::Local(bytes) => KernelArgument::Local(*bytes),
                Argument::Sampler(settings) => KernelArgument::Sampler(match self.samplers.entry(*settings) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(self.context.sampler(*settings)?),
                }),
            };
            kernel.handle.set(index, setting).map_err(|failure| {
                Failure::new(failure.status, format!("argument {index} of `{}`: {failure}", kernel.info.name))
            })?;
            *given = Given::of(argument, storage);
        }
        if ticket.report_start {
            self.flight.report_in_turn(ticket, Report::Started(ticket.event));
        }
        // A limit on a kernel's time needs the end of each to be seen.
        let watched = ticket.is_watched() || daemon::times_kernels();
        let running = Running { event: ticket.event, queue: ticket.queue, kernel };
        self.flight.expect(&running);
        let launched = ticket.lane.queue.launch(&running.kernel.handle, &size, watched);
        let event = launched
            .map_err(|failure| Failure::new(failure.status, format!("`{}`: {failure}", running.kernel.info.name)))?;
        ticket.push_work(event, Some(Duty::Launch { running, _memories: memories }));
        Ok(())
    }
}
