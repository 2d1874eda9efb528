//! The backend for devices whose buffers the worker can address: the CPU, and the DSP with its shared memory.
//!
//! The worker itself does the transfers. An [`Executor`] supplies the rest, which is running kernels.

mod buffer;
mod changes;
mod executor;
mod jobs;
mod mapping;
mod pages;
mod parallel;
mod running;
mod spare;

use std::cell::RefCell;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use bytes::Bytes;
use ferricl_ipc::ring::Ring;
use ferricl_proto::agent::v1::CodeRequest;
use ferricl_proto::v1::{CreateBuffer, CreateQueue, Device, KernelInfo, ProgramInfo, Times};
use foldhash::HashMap;
use opencl_sys::CL_INVALID_OPERATION;

use self::buffer::Buffer;
pub use self::changes::Changes;
use self::executor::Request;
pub use self::executor::{Ended, Executor, Host, Launch, Task, run_launch};
use self::jobs::{Finished, Jobs};
pub use self::mapping::{Resumed, expect_resumed_faults, resume_after_fault};
pub use self::pages::DeviceBlock;
use self::pages::{Allocator, Pages};
pub use self::parallel::ForEach;
use self::parallel::Parallel;
use crate::backend::{Backend, Command, Job, Operation, Progress, Transfer, Wait};
use crate::failure::{Error, Failure, Fatal};
use crate::inbox::Payload;
use crate::launch::KernelLaunch;
use crate::memory::Reservation;
use crate::reports::Reports;
use crate::size::saturate;

type Loaded<E> = Rc<RefCell<<E as Executor>::Program>>;

pub struct HostMemory<E: Executor> {
    executor: E,
    allocator: Rc<Allocator>,
    /// The largest buffer whose address the client has chosen.
    largest_shared_bytes: usize,
    /// The launches that the executor has left running. Each keeps its arguments' addresses valid.
    running: HashMap<u64, KernelLaunch<Loaded<E>, Buffer>>,
    jobs: Jobs,
}

impl<E: Executor> HostMemory<E> {
    pub fn new(executor: E) -> Self {
        Self {
            executor,
            allocator: Rc::default(),
            largest_shared_bytes: 0,
            running: HashMap::default(),
            jobs: Jobs::new(),
        }
    }

    fn launch(
        &mut self,
        command: &mut Command<Self>,
        launch: KernelLaunch<Loaded<E>, Buffer>,
        reports: &mut Reports,
    ) -> Result<(), Error> {
        launch.buffers.iter().for_each(Buffer::prepare);
        let request = Request::new(command, &launch, self.largest_shared_bytes);
        let (progress, task) =
            request.start((&mut self.executor, &mut launch.kernel.handle.borrow_mut()), command, reports)?;
        if let Some(task) = task {
            if command.is_in_backlog {
                return request.run_here(task, reports);
            }
            self.jobs.add(request, task, command.queued_at());
        }
        if let Progress::Running = progress {
            self.running.insert(command.event, launch);
        }
        Ok(())
    }

    fn finish(
        &mut self,
        Ended { launch, outcome }: Ended,
        times: Option<Times>,
        reports: &mut Reports,
    ) -> Result<(), Fatal> {
        let _held = self.running.remove(&launch);
        reports.finish(launch, outcome, times);
        // Dropping the launch may unload its program, which can be slow.
        Ok(reports.flush()?)
    }
}

impl<E: Executor> Backend for HostMemory<E> {
    type Queue = ();
    type Buffer = Buffer;
    type Program = Loaded<E>;
    type Kernel = Loaded<E>;

    fn attach(&mut self, _: &'static Ring, device: &Device) {
        if let Some(for_each) = E::FOR_EACH {
            self.allocator.parallel.set(Parallel { for_each, threads: device.compute_units as usize });
        }
    }

    fn create_queue(&mut self, create: &CreateQueue) -> Result<(), Failure> {
        if create.strict_bounds {
            mapping::check_strictly();
        }
        Ok(())
    }

    fn create_buffer(&mut self, create: &CreateBuffer, reservation: Reservation) -> Result<Buffer, Failure> {
        let size = reservation.size();
        let address = (create.address != 0).then(|| saturate(create.address));
        let mut pages = match self.executor.allocate(size, create.on_chip)? {
            Some(block) => Pages::of_device(block, reservation),
            None => self.allocator.allocate(address, reservation)?,
        };
        if create.track_changes {
            pages.track_changes();
        }
        self.largest_shared_bytes = self.largest_shared_bytes.max(address.map_or(0, |_| size));
        Ok(Buffer { pages: Rc::new(RefCell::new(pages)), offset: 0 })
    }

    fn create_sub_buffer(&mut self, parent: &Buffer, bytes: Range<usize>) -> Result<Buffer, Failure> {
        Ok(Buffer { offset: parent.offset + bytes.start, ..parent.clone() })
    }

    fn create_program(&mut self, binary: Bytes) -> Result<(Loaded<E>, ProgramInfo), Failure> {
        self.executor.load_program(binary).map(|(program, info)| (Rc::new(RefCell::new(program)), info))
    }

    fn create_kernel(&mut self, program: &Loaded<E>, _: &KernelInfo) -> Result<Loaded<E>, Failure> {
        Ok(Rc::clone(program))
    }

    fn missing_code(&mut self, launch: &KernelLaunch<Loaded<E>, Buffer>) -> Option<CodeRequest> {
        executor::missing_code(&mut self.executor, launch, self.largest_shared_bytes)
    }

    fn write(&mut self, to: Transfer<'_, Self>, payload: &mut Payload<'_>) -> Result<(), Error> {
        Ok(buffer::write(to.region, to.part, payload)?)
    }

    fn read(&mut self, Transfer { command, region, part, reports }: Transfer<'_, Self>) -> Result<usize, Error> {
        reports.send(command.event, part.len(), |stream, piece| buffer::read(region, piece, stream))?;
        Ok(part.len())
    }

    fn execute(
        &mut self,
        command: &mut Command<Self>,
        what: Operation<Self>,
        reports: &mut Reports,
    ) -> Result<(), Error> {
        match what {
            Operation::Launch(launch) => self.launch(command, launch, reports)?,
            Operation::Copy(regions) => buffer::copy(&regions),
            Operation::Fill(target, pattern) => buffer::fill(&target, &pattern),
            Operation::ReadChanges(source) => {
                buffer::send_changes(&source, !self.running.is_empty(), command.event, reports)?;
            }
            Operation::FromFile(_) | Operation::ToFile(_) => return Err(Failure::unsupported().into()),
        }
        Ok(())
    }

    fn submit(&mut self, command: &Command<Self>) -> Progress {
        if self.running.contains_key(&command.event) { Progress::Running } else { Progress::Done }
    }

    fn poll(&mut self, wait: Wait, reports: &mut Reports) -> Result<(), Fatal> {
        let mut may_wait = !matches!(wait, Wait::No);
        while let Some(Finished { ended, printed, times }) = self.jobs.collect(may_wait) {
            reports.print(&printed)?;
            self.finish(ended, times, reports)?;
            may_wait = false;
        }
        let (printed, ended) = self.executor.poll(if may_wait { wait } else { Wait::No });
        reports.print(&printed)?;
        ended.into_iter().try_for_each(|ended| {
            running::end(ended.launch);
            self.finish(ended, None, reports)
        })
    }

    fn take_job(&mut self) -> Option<Job> {
        self.jobs.take()
    }

    fn has_waiting_jobs(&self) -> bool {
        self.jobs.has_waiting()
    }

    fn has_lent_jobs(&self) -> bool {
        self.jobs.has_lent()
    }

    fn is_in_use(&self, buffer: &Buffer) -> bool {
        let mut used = self.running.values().flat_map(|launch| &launch.buffers);
        !mapping::resumes_writes() && used.any(|used| Rc::ptr_eq(&used.pages, &buffer.pages))
    }

    fn query_local_size(&mut self, launch: &KernelLaunch<Loaded<E>, Buffer>) -> Result<[u64; 3], Failure> {
        executor::local_size(&mut self.executor, launch, self.largest_shared_bytes)
    }

    fn share(&mut self, buffer: &Buffer, _: usize, file: &OwnedFd) -> Result<(), Failure> {
        buffer.pages.borrow_mut().move_into(file).map_err(|cause| Failure::new(CL_INVALID_OPERATION, cause.to_string()))
    }
}
