//! One client's objects, and the checks that turn its commands into work that cannot go astray.

use std::cell::RefCell;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use ferricl_ipc::ring::Usage;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{self, CreateKernel, CreateQueue, Device, Enqueue, Region};
use opencl_sys as cl;

use crate::agent::{Agent, Wait};
use crate::failure::{Failure, Fatal, require};
use crate::inbox::{Inbox, Incoming, Source, is_far_ahead, must_pause};
use crate::memory::{Memory, saturate};
use crate::objects::Objects;
use crate::pages::Allocator;
use crate::region::Span;
use crate::run::{Kernel, KernelLaunch, Program, Runner, Task, Ticket, Work, clock};
use crate::schedule::{Order, Place};
use crate::{daemon, launch, mapping};

/// While commands keep coming, running launches are looked at this often.
const COMMANDS_BETWEEN_POLLS: u64 = 8;

struct Queue {
    order: Order,
    profiling: bool,
    compute_units: u32,
}

pub struct Session<A: Agent, W> {
    device: Device,
    allocator: Rc<Allocator>,
    queues: Objects<Queue>,
    memories: Objects<Memory>,
    programs: Objects<Rc<Program<A>>>,
    kernels: Objects<Kernel<A>>,
    runner: Runner<A, W>,
}

impl<A: Agent, W: Write> Session<A, W> {
    pub fn new(agent: A, device: Device, reports: W) -> Self {
        Self {
            allocator: Allocator::new(saturate(device.global_memory_bytes), agent.memory()),
            device,
            queues: Objects::new("queue", cl::CL_INVALID_COMMAND_QUEUE),
            memories: Objects::new("memory object", cl::CL_INVALID_MEM_OBJECT),
            programs: Objects::new("program", cl::CL_INVALID_PROGRAM),
            kernels: Objects::new("kernel", cl::CL_INVALID_KERNEL),
            runner: Runner::new(agent, reports),
        }
    }

    /// Handles commands until their stream ends.
    pub fn serve(&mut self, commands: impl Source + Copy) -> Result<(), Fatal> {
        let (mut inbox, mut unpolled) = (Inbox::new(commands), 0_u64);
        loop {
            while self.runner.is_busy() {
                if inbox.is_idle()? {
                    self.runner.collect(commands.doorbell().map_or(Wait::No, Wait::OrUntilReadable))?;
                    continue;
                }
                unpolled += 1;
                if unpolled % COMMANDS_BETWEEN_POLLS == 0 {
                    self.runner.collect(Wait::No)?;
                }
                break;
            }
            self.show_usage();
            let Some(incoming) = inbox.next()? else { break };
            match incoming {
                Incoming::Command(v1::Command { command: Some(command) }) => {
                    self.handle(command, || inbox.take_file())?;
                    self.show_usage();
                }
                Incoming::Command(_) => return Err(Fatal::Malformed("an unknown command".into())),
                Incoming::Data { event, count, mut bytes } => {
                    commands.expect(self.runner.write_size(event));
                    self.runner.receive(event, &mut bytes, count)?;
                }
            }
            self.runner.run_ready()?;
            while must_pause(self.runner.early_bytes, self.runner.is_busy())?
                || (self.runner.is_busy() && is_far_ahead(self.runner.scheduler.unfinished()))
            {
                self.runner.collect(Wait::ForAnEnd)?;
            }
        }
        while self.runner.is_busy() {
            self.runner.collect(Wait::ForAnEnd)?;
        }
        Ok(())
    }

    fn show_usage(&self) {
        daemon::show_usage(Usage {
            queues: self.queues.count(),
            buffers: self.memories.count(),
            buffer_bytes: self.allocator.used() as u64,
            queued_commands: self.runner.scheduler.unfinished(),
        });
    }

    fn handle(&mut self, command: Command, take_file: impl FnOnce() -> Option<OwnedFd>) -> Result<(), Fatal> {
        match command {
            Command::Enqueue(enqueue) => self.enqueue(enqueue),
            Command::Data(data) => self.runner.receive(data.event, &mut &*data.bytes, data.bytes.len()),
            Command::CreateQueue(create) => self.queues.insert(create.queue, self.queue(&create)),
            Command::CreateBuffer(create) => {
                let buffer = Memory::buffer(create, &self.device, &self.allocator);
                self.memories.insert(create.memory, buffer)
            }
            Command::CreateSubBuffer(create) => {
                let buffer = self.memories.get(create.parent).and_then(|all| all.sub_buffer(&create));
                self.memories.insert(create.memory, buffer)
            }
            Command::CreateImage(create) => {
                let parent = (create.parent != 0).then(|| self.memories.get(create.parent));
                let image =
                    parent.transpose().and_then(|parent| Memory::image(&create, parent, &self.device, &self.allocator));
                self.memories.insert(create.memory, image)
            }
            Command::CreateProgram(create) => {
                let program = self.runner.agent.load_program(create.binary);
                let program = program.map(|(loaded, info)| Program { loaded: RefCell::new(loaded), info });
                self.programs.insert(create.program, program.map(Rc::new))
            }
            Command::CreateKernel(create) => self.kernels.insert(create.kernel, self.kernel(&create)),
            Command::CreateUserEvent(create) => self.runner.scheduler.add_user_event(create.event),
            Command::SetUserEvent(set) => self.runner.scheduler.set_user_event(set),
            Command::ReleaseHostAccess(event) => self.runner.leave(event),
            Command::Release(release) => self.release(release.object),
            Command::ShareMemory(share) => {
                self.memories.share(share.memory, take_file(), |buffer, file| buffer.pages.borrow_mut().move_into(file))
            }
        }
    }

    fn queue(&self, create: &CreateQueue) -> Result<Queue, Failure> {
        let (wanted, all) = (create.compute_units, self.device.compute_units);
        require!(wanted <= all, cl::CL_INVALID_VALUE, "the device has {all} compute units, not {wanted}");
        if create.strict_bounds {
            mapping::check_strictly();
        }
        let compute_units = if wanted == 0 { all } else { wanted };
        Ok(Queue { order: Order::new(create.out_of_order), profiling: create.profiling, compute_units })
    }

    fn kernel(&self, create: &CreateKernel) -> Result<Kernel<A>, Failure> {
        let program = self.programs.get(create.program)?;
        match program.info.kernels.iter().position(|kernel| kernel.name == create.name) {
            Some(index) => Ok(Kernel { program: Rc::clone(program), index }),
            None => {
                let reason = format!("the program has no kernel `{:.200}`", create.name);
                Err(Failure::new(cl::CL_INVALID_KERNEL_NAME, reason))
            }
        }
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

    /// An invalid command is scheduled too, so that it fails in its queue's order.
    fn enqueue(&mut self, enqueue: Enqueue) -> Result<(), Fatal> {
        let Enqueue { queue, event, wait_for, report, operation, acknowledged, report_start } = enqueue;
        let marker = match operation {
            Some(Operation::Marker(marker)) => Some(marker),
            _ => None,
        };
        let work = self.check(queue, event, &wait_for, operation).unwrap_or_else(Work::Fail);
        let state = self.queues.get_mut(queue).ok();
        let queued = state.as_ref().filter(|state| state.profiling).map(|_| clock());
        let mut place = Place {
            order: state.map(|state| &mut state.order),
            wait_for: &wait_for,
            after_all: marker.is_some() && wait_for.is_empty(),
            before_all: marker.is_some_and(|marker| marker.barrier),
        };
        let inheritance = place.inheritance(acknowledged);
        let ticket = Ticket { event, queue, report, report_start, inheritance, queued, started: 0 };
        match self.runner.scheduler.start_alone(event, &mut place)? {
            true => {
                self.show_usage();
                Ok(self.runner.run(ticket, work)?)
            }
            false => self.runner.scheduler.add(event, place, Box::new(Task { ticket, work })),
        }
    }

    fn check(
        &mut self,
        queue: u64,
        event: u64,
        wait_for: &[u64],
        operation: Option<Operation>,
    ) -> Result<Work<A>, Failure> {
        let compute_units = match queue {
            0 => self.device.compute_units,
            id => self.queues.get(id)?.compute_units,
        };
        if let Some(unknown) = wait_for.iter().find(|&&id| !self.runner.scheduler.has_passed(id)) {
            let reason = format!("there is no event {unknown} to wait for");
            return Err(Failure::new(cl::CL_INVALID_EVENT_WAIT_LIST, reason));
        }
        match operation {
            Some(Operation::Launch(launch)) => self.check_launch(launch, compute_units),
            Some(Operation::Write(write)) if write.in_file => self.span_in_file(write.target).map(|_| Work::Nothing),
            Some(Operation::Read(read)) if read.in_file => self.span_in_file(read.source).map(|_| Work::Nothing),
            Some(Operation::AcquireHostAccess(visit)) => self.span_in_file(visit.region).map(|_| Work::HostAccess),
            Some(Operation::Write(mut write)) => {
                let target = self.span(write.target)?.pick(&write.runs)?;
                daemon::unpack_parcel(&mut write, target.remaining())?;
                self.runner.expect_write(event, target, write.data, write.on_request)
            }
            Some(Operation::Read(read)) if read.only_changes => {
                let source = self.span(read.source)?;
                source.check_tracked().map(|()| Work::ReadChanges(source))
            }
            Some(Operation::Read(read)) if read.parcel.is_empty() => Ok(Work::Read(self.span(read.source)?)),
            Some(Operation::Read(read)) => {
                let source = self.span(read.source)?;
                daemon::check_parcel(source.remaining()).map(|()| Work::Deposit(source, read.parcel))
            }
            Some(Operation::Copy(copy)) => {
                let (source, target) = (self.span(copy.source)?, self.span(copy.target)?);
                source.extent.check_copy_to(&target.extent)?;
                Ok(Work::Copy(Box::new([source, target])))
            }
            Some(Operation::Fill(fill)) => {
                let target = self.span(fill.target)?;
                target.extent.check_pattern(fill.pattern.len())?;
                Ok(Work::Fill { target, pattern: fill.pattern })
            }
            Some(Operation::Marker(_)) => Ok(Work::Nothing),
            Some(Operation::QuerySubGroups(_)) | None => {
                Err(Failure::new(cl::CL_INVALID_OPERATION, "the device has no such operation"))
            }
        }
    }

    fn check_launch(&self, launch: v1::Launch, compute_units: u32) -> Result<Work<A>, Failure> {
        let kernel = self.kernels.get(launch.kernel)?;
        let size = launch::work_size(&launch, kernel.info(), &self.device)?;
        let timeout = (launch.timeout_ms > 0).then(|| Duration::from_millis(launch.timeout_ms.into()));
        let (arguments, _held) = launch::arguments(launch.arguments, kernel.info(), &self.device, &self.memories)?;
        let Some(size) = size else { return Ok(Work::Nothing) };
        let kernel = Kernel { program: Rc::clone(&kernel.program), index: kernel.index };
        let largest_shared_bytes = self.allocator.largest_placed();
        Ok(Work::Launch(KernelLaunch { kernel, arguments, largest_shared_bytes, size, compute_units, timeout, _held }))
    }

    fn span_in_file(&self, region: Option<Region>) -> Result<Span, Failure> {
        let id = region.unwrap_or_default().memory;
        require!(
            self.memories.get(id)?.pages.borrow().is_in_file(),
            cl::CL_INVALID_OPERATION,
            "buffer {id} has no file"
        );
        self.span(region)
    }

    fn span(&self, region: Option<Region>) -> Result<Span, Failure> {
        let region = region.unwrap_or_default();
        Span::new(&region, self.memories.get(region.memory)?)
    }
}
