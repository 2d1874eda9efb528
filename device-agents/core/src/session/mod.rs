//! One client's session, on any backend.
//!
//! One thread at a time serves it (`threads`). That thread reads a command, validates it (`check`), parks it until its
//! dependencies allow (`schedule`), and gives it to the backend (`run`). It stops reading when the client is too far
//! ahead of the device.

mod check;
mod repeats;
mod replay;
mod run;
mod schedule;
pub mod threads;
mod write;

use std::collections::VecDeque;
use std::io::Write;

use bytes::Bytes;
use ferricl_ipc::ring::{Ring, Usage};
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{self, CreateQueue, Device, Enqueue, Marker};

use self::check::{Launch, Program, Tables};
use self::repeats::Repeats;
use self::run::{Runner, Task, Work};
use self::schedule::Dependencies;
use crate::backend::{self, Backend, Job, Wait};
use crate::daemon::{self, budget};
use crate::failure::{Failure, Fatal};
use crate::inbox::{self, Inbox, Incoming, Payload, Source};
use crate::submission::{Submission, Ticket, clock};

/// While commands keep coming, the backend is polled after this many: fewer if other commands wait for the answer.
const COMMANDS_BETWEEN_POLLS: u32 = 64;
const COMMANDS_BETWEEN_URGENT_POLLS: u32 = 8;

/// A session has a backlog once this many commands in a row have each found another behind them.
const BACKLOG_COMMANDS: u32 = 256;

/// The most commands that are read while the device works on earlier ones.
const MOST_AHEAD: u64 = 8192;

/// The most bytes held for writes that cannot start yet.
const MOST_EARLY_BYTES: usize = 256 << 20;

pub struct Session<B: Backend> {
    tables: Tables<B>,
    repeats: Repeats<Launch<B>>,
    /// For commands that name no queue, or an invalid one.
    default_queue: B::Queue,
    /// Launches that have been validated, and not yet scheduled. See [`Backend::LAUNCH_BATCH`].
    batch: VecDeque<(Enqueue, Work<B>)>,
    runner: Runner<B>,
    /// The commands that have been read since the backend was polled.
    unpolled: u32,
    /// See [`BACKLOG_COMMANDS`].
    backlog: u32,
    has_out_of_order_queue: bool,
}

/// Why a session has stopped handling commands.
enum Next {
    /// The caller must run this, and then have the session go on.
    Job(Job),
    /// Other threads are running jobs. Nothing can be done until one ends or, with `for_command`, the doorbell rings.
    Wait {
        for_command: bool,
    },
    End,
}

impl<B: Backend> Session<B> {
    pub fn new(mut backend: B, device: Device, reports: Box<dyn Write>) -> Result<Self, Failure> {
        Ok(Self {
            tables: Tables::new(device),
            repeats: Repeats::default(),
            default_queue: backend.create_queue(&CreateQueue::default())?,
            batch: VecDeque::new(),
            runner: Runner::new(backend, reports),
            unpolled: 0,
            backlog: 0,
            has_out_of_order_queue: false,
        })
    }

    /// Gives the session its client.
    pub fn attach(&mut self, source: Source) -> Inbox {
        source.ring().inspect(|ring| self.runner.backend.attach(ring, &self.tables.device));
        Inbox::new(source)
    }

    /// Handles commands until their stream ends, all on this thread.
    pub fn serve(&mut self, source: Source) -> Result<(), Fatal> {
        let mut inbox = self.attach(source);
        while let Next::Job(job) = self.serve_until_job(&mut inbox)? {
            job();
        }
        Ok(())
    }

    /// Whether no command of a queue can pass another.
    fn is_serial(&self) -> bool {
        self.tables.queues.count() <= 1 && !self.has_out_of_order_queue
    }

    fn serve_until_job(&mut self, inbox: &mut Inbox) -> Result<Next, Fatal> {
        let ring = inbox.ring();
        self.runner.advance(Wait::No)?;
        self.unpolled = 0;
        loop {
            self.show_usage();
            if let Some(job) = self.runner.backend.take_job() {
                return Ok(Next::Job(job));
            }
            let is_paused = self.must_pause()?;
            if is_paused || (!self.batch.is_empty() || self.runner.is_busy()) && inbox.is_idle()? {
                if self.runner.awaits_only_jobs() {
                    return Ok(Next::Wait { for_command: !is_paused });
                }
                self.schedule_batch()?;
                self.show_usage();
                self.runner.advance(if is_paused {
                    Wait::ForWork
                } else {
                    ring.map_or(Wait::No, Wait::ForWorkOrCommand)
                })?;
                self.unpolled = 0;
                continue;
            }
            let incoming = inbox.next()?;
            // A launch with no wait list can be validated before the commands ahead of it are scheduled.
            let joins_batch =
                B::LAUNCH_BATCH > 1 && matches!(&incoming, Some(Incoming::Launch(it, _)) if it.wait_for.is_empty());
            if !joins_batch {
                self.schedule_batch()?;
            }
            match incoming {
                None => return self.runner.wait_until_idle().map(|()| Next::End),
                Some(Incoming::Command(command)) => {
                    self.count_backlog(inbox);
                    self.handle(command, ring)?;
                }
                Some(Incoming::Launch(enqueue, encoded)) => {
                    self.count_backlog(inbox);
                    self.launch(enqueue, encoded, joins_batch)?;
                }
                Some(Incoming::Data(event, payload)) => {
                    self.runner.receive(event, payload, self.is_serial())?;
                    self.unpolled = COMMANDS_BETWEEN_POLLS;
                }
            }
            self.show_usage();
            self.runner.run_ready()?;
            self.unpolled += 1;
            let is_urgent = self.unpolled >= COMMANDS_BETWEEN_URGENT_POLLS && self.runner.blocks_dependents();
            if is_urgent || self.unpolled > COMMANDS_BETWEEN_POLLS {
                self.unpolled = 0;
                self.runner.advance(Wait::No)?;
            }
        }
    }

    /// Whether the session must stop reading until the device has done some work: it holds too many commands or bytes,
    /// or more than the server's budget has room for.
    fn must_pause(&self) -> Result<bool, Fatal> {
        let (runner, charged) = (&self.runner, budget::charge_heap());
        let has_too_many_bytes = runner.early_bytes > MOST_EARLY_BYTES;
        if runner.is_busy() {
            let parked = if runner.blocks_dependents() { runner.scheduler.unfinished() } else { 0 };
            let most = MOST_AHEAD.min(daemon::most_queued_commands() as u64 / 2);
            return Ok(charged.is_err() || has_too_many_bytes || parked.max(runner.backend.queued()) > most);
        }
        // What is parked now waits for a user event, so a pause would never end.
        charged.or_else(|refusal| budget::check_overdraft(&refusal))?;
        let what = "bytes of writes that are waiting and not `on_request`";
        if has_too_many_bytes { Err(Fatal::Exhausted { what, limit: MOST_EARLY_BYTES }) } else { Ok(false) }
    }

    fn count_backlog(&mut self, inbox: &Inbox) {
        self.backlog = if inbox.has_more() { self.backlog.saturating_add(1) } else { 0 };
    }

    fn show_usage(&self) {
        daemon::show_usage(Usage {
            queues: self.tables.queues.count(),
            buffers: self.tables.memories.count(),
            buffer_bytes: self.tables.quota.used(),
            queued_commands: self.runner.scheduler.unfinished() + self.runner.backend.queued(),
        });
    }

    fn handle(&mut self, command: v1::Command, ring: Option<&Ring>) -> Result<(), Fatal> {
        let is_serial = self.is_serial();
        let command = command.command.ok_or_else(|| Fatal::Malformed("an unknown command".into()))?;
        if matches!(command, Command::Release(_) | Command::ShareMemory(_)) {
            self.repeats.forget();
        }
        let Self { tables, runner, .. } = self;
        match command {
            Command::Enqueue(mut enqueue) => {
                let marker = if let Some(Operation::Marker(marker)) = enqueue.operation { Some(marker) } else { None };
                let work = tables.check(&mut enqueue, runner);
                self.enqueue(enqueue, marker, work, false)
            }
            Command::Data(data) => runner.receive(data.event, Payload::of(&data.bytes), is_serial),
            Command::CreateQueue(create) => {
                self.has_out_of_order_queue |= create.out_of_order;
                tables.queues.insert(create.queue, tables.queue(&create, &mut runner.backend))
            }
            Command::CreateBuffer(create) => {
                let buffer = runner.allocate(|backend| tables.buffer(&create, backend))?;
                tables.memories.insert(create.memory, buffer)
            }
            Command::CreateSubBuffer(create) => {
                tables.memories.insert(create.memory, tables.sub_buffer(&create, &mut runner.backend))
            }
            Command::CreateImage(create) => {
                let image = runner.allocate(|backend| tables.image(&create, backend))?;
                tables.memories.insert(create.memory, image)
            }
            Command::CreateProgram(create) => {
                // Loading may be slow, so the device first starts what it has been given.
                runner.poll(Wait::No)?;
                let loaded =
                    daemon::check_program(&create.binary).and_then(|()| runner.backend.create_program(create.binary));
                tables.programs.insert(create.program, loaded.map(Program::new))
            }
            Command::CreateKernel(create) => {
                tables.kernels.insert(create.kernel, tables.kernel(&create, &mut runner.backend))
            }
            Command::CreateCommandBuffer(create) => {
                tables.command_buffers.insert(create.command_buffer, tables.command_buffer())
            }
            Command::Record(record) => tables.record(record),
            Command::CreateUserEvent(create) => runner.scheduler.add_user_event(create.event),
            Command::SetUserEvent(set) => runner.scheduler.set_user_event(set),
            Command::ReleaseHostAccess(event) => runner.release_host_access(event),
            Command::ShareMemory(share) => tables.share(share.memory, ring.and_then(Ring::take_file), runner),
            Command::Release(release) => match release.object {
                Some(Object::Queue(id)) => tables.queues.release(id),
                Some(Object::Memory(id)) => tables.memories.release(id),
                Some(Object::Program(id)) => tables.programs.release(id),
                Some(Object::Kernel(id)) => tables.kernels.release(id),
                Some(Object::CommandBuffer(id)) => tables.command_buffers.release(id),
                Some(Object::Event(id)) => {
                    runner.scheduler.release(id);
                    Ok(())
                }
                None => Err(Fatal::Malformed("a release names no object".into())),
            },
        }
    }

    fn launch(&mut self, mut enqueue: Enqueue, encoded: Bytes, joins_batch: bool) -> Result<(), Fatal> {
        if let Some(launch) = self.repeats.get(&encoded) {
            let work =
                |compute_units| Work::Execute(backend::Operation::Launch(Launch::<B> { compute_units, ..launch }));
            let work = self.tables.check_place(&enqueue, &self.runner).map(work);
            return self.enqueue(enqueue, None, work, joins_batch);
        }
        enqueue.operation = Some(Operation::Launch(inbox::decode_message(encoded.clone())?));
        let work = self.tables.check(&mut enqueue, &mut self.runner);
        if let Ok(Work::Execute(backend::Operation::Launch(launch))) = &work {
            self.repeats.note(encoded, launch);
        }
        self.enqueue(enqueue, None, work, joins_batch)
    }

    /// An invalid command is scheduled too, so that it fails in its queue's order.
    fn enqueue(
        &mut self,
        enqueue: Enqueue,
        marker: Option<Marker>,
        work: Result<Work<B>, Failure>,
        joins_batch: bool,
    ) -> Result<(), Fatal> {
        let work = work.unwrap_or_else(Work::Fail);
        // A command outside any queue keeps its place in the stream, so it must not step aside to wait for its code.
        if enqueue.queue != 0 {
            self.runner.prefetch_code(enqueue.event, &work);
        }
        if !joins_batch {
            return self.schedule(enqueue, marker, work);
        }
        self.batch.push_back((enqueue, work));
        if self.batch.len() < B::LAUNCH_BATCH { Ok(()) } else { self.schedule_batch() }
    }

    fn schedule_batch(&mut self) -> Result<(), Fatal> {
        while let Some((enqueue, work)) = self.batch.pop_front() {
            self.schedule(enqueue, None, work)?;
            self.runner.run_ready()?;
        }
        Ok(())
    }

    fn schedule(&mut self, enqueue: Enqueue, marker: Option<Marker>, work: Work<B>) -> Result<(), Fatal> {
        let Enqueue { queue: queue_id, event, wait_for, report, acknowledged, report_start, .. } = enqueue;
        let state = self.tables.queues.find_mut(queue_id);
        let queue = state.as_ref().map_or(&self.default_queue, |state| &state.handle).clone();
        let times = state.as_ref().filter(|state| state.profiling).map(|_| [clock(); 2]);
        let mut dependencies = Dependencies {
            order: state.map(|state| &mut state.order),
            wait_for: &wait_for,
            after_all: marker.is_some() && wait_for.is_empty(),
            before_all: marker.is_some_and(|marker| marker.barrier),
        };
        let inheritance = dependencies.inheritance(acknowledged);
        let ticket = Ticket { queue_id, report, report_start, makes_parcel: false, inheritance, times, failure: None };
        let Dependencies { after_all, before_all, .. } = dependencies;
        let mut command = Submission { queue, event, after_all, before_all, ticket, is_in_backlog: false };
        if self.runner.scheduler.start_alone(event, &mut dependencies)? {
            command.is_in_backlog = self.backlog >= BACKLOG_COMMANDS && self.is_serial();
            self.show_usage();
            return self.runner.run(Task { command, wait_for, work });
        }
        self.runner.scheduler.add(event, dependencies, Box::new(Task { command, wait_for: wait_for.clone(), work }))
    }
}
