//! One client's session on a vendor's device.
//!
//! One thread does everything. It checks a command (`check`), and the scheduler holds that until all that it waits for
//! has been handed to the driver. It is then handed over too (`run`, `transfer`), onto the driver's queue that stands
//! for the client's (`lane`). So the driver never sees a user event, and all that it has will end by itself. The thread
//! reads on meanwhile, and reports each command as the driver ends it (`flight`).

mod check;
mod flight;
mod lane;
mod memory;
mod place;
mod program;
mod run;
mod staging;
mod transfer;

use std::os::fd::OwnedFd;
use std::rc::Rc;

use ferricl_core::inbox::{Inbox, Incoming};
use ferricl_core::objects::Objects;
use ferricl_core::schedule::Order;
use ferricl_core::{Failure, Fatal, Link, daemon, require};
use ferricl_ipc::ring::{CAPACITY, Ring, Usage};
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{self, CreateQueue, Device};
use opencl_sys as cl;

use self::flight::Flight;
use self::lane::Lane;
use self::memory::{Allocator, Memory};
use self::program::{Kernel, Program};
use self::run::Runner;
use self::staging::Staging;
use crate::driver::{Bell, Context};
use crate::process::Printed;

/// Enough pinned memory to take in the next buffer while a kernel runs, and to keep a read ahead of the network.
const UPLOAD_BLOCKS: usize = 32;
const DOWNLOAD_BLOCKS: usize = 8;

/// While commands keep coming, the driver is asked what has ended after this many.
const COMMANDS_BETWEEN_POLLS: u32 = 64;

/// What is slow to make, made before the worker has a client.
pub struct Prepared {
    context: Context,
    printed: Printed,
    bell: &'static Bell,
    setup: Rc<Lane>,
    unqueued: Rc<Lane>,
    uploads: Staging,
    downloads: Staging,
}

impl Prepared {
    pub fn new(context: Context, mut printed: Printed) -> Result<Self, Box<dyn std::error::Error>> {
        let (setup, unqueued) = (Lane::new(context, false)?, Lane::new(context, false)?);
        let uploads = Staging::new(context, &setup.queue, UPLOAD_BLOCKS)?;
        let downloads = Staging::new(context, &setup.queue, DOWNLOAD_BLOCKS)?;
        // What the driver said as it started is not for a client.
        printed.take(|said| std::io::Write::write_all(&mut std::io::stderr(), said))?;
        Ok(Self { context, printed, bell: Bell::new()?, setup, unqueued, uploads, downloads })
    }

    pub fn serve(self, Link { device, ring }: Link<'_>) -> Result<(), Fatal> {
        let Self { context, printed, bell, setup, unqueued, uploads, downloads } = self;
        let allocator = Allocator::new(context, device.global_memory_bytes, Rc::clone(&setup));
        let is_discrete = device.is_discrete();
        // SAFETY: the ring lasts as long as the session.
        let pin = |half| unsafe { context.pin(half, CAPACITY) }.is_ok();
        let ring_is_pinned = is_discrete && pin(ring.outgoing()) && pin(ring.incoming());
        // What a client writes is next read by the device.
        ring.set_streaming(is_discrete);
        let flight = Flight::new(ring, printed, bell, setup, is_discrete);
        let mut session = Session {
            context,
            device,
            queues: Objects::new("queue", cl::CL_INVALID_COMMAND_QUEUE),
            memories: Objects::new("memory object", cl::CL_INVALID_MEM_OBJECT),
            programs: Objects::new("program", cl::CL_INVALID_PROGRAM),
            kernels: Objects::new("kernel", cl::CL_INVALID_KERNEL),
            unqueued,
            runner: Runner::new(context, flight, allocator, uploads, downloads, ring_is_pinned),
        };
        let outcome = session.serve(ring);
        // Releasing the driver's objects could wait for a kernel that never ends.
        std::mem::forget(session);
        outcome
    }
}

struct Queue {
    order: Order,
    lane: Rc<Lane>,
}

struct Session<'a> {
    context: Context,
    device: Device,
    queues: Objects<Queue>,
    memories: Objects<Memory>,
    programs: Objects<Program>,
    kernels: Objects<Rc<Kernel>>,
    /// For commands outside any queue.
    unqueued: Rc<Lane>,
    runner: Runner<'a>,
}

impl Session<'_> {
    /// Handles commands until their stream ends.
    fn serve(&mut self, ring: &Ring) -> Result<(), Fatal> {
        let (mut inbox, mut unpolled) = (Inbox::new(ring), 0);
        loop {
            if self.runner.has_gathered() && inbox.is_idle()? {
                self.runner.run_gathered()?;
            }
            self.show_usage();
            while !self.runner.has_gathered() && self.runner.is_busy() && inbox.is_idle()? {
                ring.stay_awake();
                self.runner.advance(Some(ring))?;
                self.show_usage();
                unpolled = 0;
            }
            let incoming = inbox.next()?;
            if !matches!(incoming, Some(Incoming::Command(v1::Command { command: Some(Command::Enqueue(_)) }))) {
                self.runner.run_gathered()?;
            }
            match incoming {
                None => break,
                Some(Incoming::Command(v1::Command { command: Some(command) })) => {
                    self.handle(command, || inbox.take_file())?
                }
                Some(Incoming::Command(_)) => return Err(Fatal::Malformed("an unknown command".into())),
                Some(Incoming::Data { event, count, mut bytes }) => {
                    self.runner.receive_from_ring(event, ring, &mut bytes, count)?;
                    unpolled = COMMANDS_BETWEEN_POLLS;
                }
            }
            self.runner.run_ready()?;
            while ferricl_core::inbox::must_pause(self.runner.early_bytes, self.runner.is_busy())? {
                self.runner.advance(None)?;
            }
            unpolled += 1;
            if unpolled > COMMANDS_BETWEEN_POLLS {
                unpolled = 0;
                self.runner.catch_up()?;
            }
        }
        while self.runner.is_busy() {
            self.runner.advance(None)?;
        }
        Ok(())
    }

    fn show_usage(&self) {
        daemon::show_usage(Usage {
            queues: self.queues.count(),
            buffers: self.memories.count(),
            buffer_bytes: self.runner.allocator.used(),
            queued_commands: self.runner.scheduler.unfinished() + self.runner.flight.commands(),
        });
    }

    fn handle(&mut self, command: Command, take_file: impl FnOnce() -> Option<OwnedFd>) -> Result<(), Fatal> {
        match command {
            Command::Enqueue(enqueue) => self.enqueue(enqueue),
            Command::Data(data) => self.runner.receive(data.event, &mut &*data.bytes, data.bytes.len()),
            Command::CreateQueue(create) => self.queues.insert(create.queue, self.queue(&create)),
            Command::CreateBuffer(create) => {
                let buffer = self.runner.allocate(|allocator| allocator.buffer(create, &self.device))?;
                self.memories.insert(create.memory, buffer)
            }
            Command::CreateSubBuffer(create) => {
                let buffer = self.memories.get(create.parent).and_then(|all| memory::sub_buffer(all, &create));
                self.memories.insert(create.memory, buffer)
            }
            Command::CreateImage(create) => {
                let image = self.runner.allocate(|allocator| {
                    let parent = (create.parent != 0).then(|| self.memories.get(create.parent)).transpose()?;
                    allocator.image(&create, parent, &self.device)
                })?;
                self.memories.insert(create.memory, image)
            }
            Command::CreateProgram(create) => {
                let program = self.runner.flight.away(|| Program::load(self.context, create.binary))?;
                self.programs.insert(create.program, program)
            }
            Command::CreateKernel(create) => {
                let kernel = self.programs.get(create.program).and_then(|program| program.kernel(&create.name));
                self.kernels.insert(create.kernel, kernel.map(Rc::new))
            }
            Command::CreateUserEvent(create) => self.runner.scheduler.add_user_event(create.event),
            Command::SetUserEvent(set) => self.runner.scheduler.set_user_event(set),
            Command::Release(release) => self.release(release.object),
            Command::ReleaseHostAccess(event) => Err(Fatal::no_visit(event)),
            Command::ShareMemory(share) => self.memories.share(share.memory, take_file(), |buffer, file| {
                self.runner.allocator.mirror(buffer, file, &self.device)
            }),
        }
    }

    fn queue(&self, create: &CreateQueue) -> Result<Queue, Failure> {
        let units = create.compute_units;
        require!([0, self.device.compute_units].contains(&units), cl::CL_INVALID_VALUE, "the device cannot be divided");
        Ok(Queue { order: Order::new(create.out_of_order), lane: Lane::new(self.context, create.profiling)? })
    }

    fn release(&mut self, object: Option<Object>) -> Result<(), Fatal> {
        match object {
            Some(Object::Queue(id)) => self.queues.release(id),
            Some(Object::Memory(id)) => self.memories.release(id),
            Some(Object::Program(id)) => self.programs.release(id),
            Some(Object::Kernel(id)) => self.kernels.release(id),
            Some(Object::Event(id)) => {
                self.runner.scheduler.release(id);
                Ok(())
            }
            None => Err(Fatal::Malformed("a release names no object".into())),
        }
    }
}
