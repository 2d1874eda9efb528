//! A client's objects, and the validation of each command against them. This is the trust boundary.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use ferricl_proto::v1::enqueue::Operation as Given;
use ferricl_proto::v1::record::Operation as Recorded;
use ferricl_proto::v1::{self, Device, KernelInfo, QueryLocalSize, QuerySubGroups};
use opencl_sys as cl;

use super::replay::{Recording, Replay};
use super::run::{Runner, Work};
use super::schedule::QueueOrder;
use super::write::PendingWrite;
use crate::backend::{Backend, ImageBytes, Operation, Wait};
use crate::daemon;
use crate::failure::{Failure, Fatal, require};
use crate::image;
use crate::launch::{self, Kernel, KernelLaunch};
use crate::memory::{self, Memory, Quota, Storage};
use crate::objects::Objects;
use crate::region::Region;

pub type Launch<B> = KernelLaunch<<B as Backend>::Kernel, <B as Backend>::Buffer>;

pub struct Queue<Q> {
    pub handle: Q,
    pub order: QueueOrder,
    pub profiling: bool,
    pub compute_units: u32,
}

pub struct Program<P>(P, Vec<Arc<KernelInfo>>);

impl<P> Program<P> {
    pub fn new((handle, info): (P, v1::ProgramInfo)) -> Self {
        Self(handle, info.kernels.into_iter().map(Arc::new).collect())
    }
}

pub struct Tables<B: Backend> {
    pub device: Device,
    pub quota: Rc<Quota>,
    pub queues: Objects<Queue<B::Queue>>,
    pub memories: Objects<Memory<B::Buffer>>,
    pub programs: Objects<Program<B::Program>>,
    pub kernels: Objects<Rc<Kernel<B::Kernel>>>,
    pub command_buffers: Objects<Rc<Recording<B>>>,
    /// How many commands those hold, with those that have been released and are still being replayed.
    recorded: Rc<Cell<usize>>,
}

impl<B: Backend> Tables<B> {
    pub fn new(device: Device) -> Self {
        Self {
            quota: Quota::new(device.global_memory_bytes),
            device,
            queues: Objects::new("queue", cl::CL_INVALID_COMMAND_QUEUE),
            memories: Objects::new("memory object", cl::CL_INVALID_MEM_OBJECT),
            programs: Objects::new("program", cl::CL_INVALID_PROGRAM),
            kernels: Objects::new("kernel", cl::CL_INVALID_KERNEL),
            command_buffers: Objects::new("command buffer", cl::CL_INVALID_COMMAND_BUFFER_KHR),
            recorded: Rc::default(),
        }
    }

    pub fn queue(&self, create: &v1::CreateQueue, backend: &mut B) -> Result<Queue<B::Queue>, Failure> {
        let (wanted, all) = (create.compute_units, self.device.compute_units);
        require!(wanted <= all, cl::CL_INVALID_VALUE, "the device has {all} compute units, not {wanted}");
        let (order, compute_units) = (QueueOrder::new(create.out_of_order), if wanted == 0 { all } else { wanted });
        Ok(Queue { handle: backend.create_queue(create)?, order, profiling: create.profiling, compute_units })
    }

    pub fn buffer(&self, create: &v1::CreateBuffer, backend: &mut B) -> Result<Memory<B::Buffer>, Failure> {
        let size = memory::check_buffer(create, &self.device)?;
        Ok(Memory { storage: backend.create_buffer(create, self.quota.reserve(size)?)?, size, image: None })
    }

    pub fn sub_buffer(&self, create: &v1::CreateSubBuffer, backend: &mut B) -> Result<Memory<B::Buffer>, Failure> {
        let parent = self.memories.get(create.parent)?;
        let bytes = memory::check_sub_buffer(create, parent)?;
        Ok(Memory { size: bytes.len(), storage: backend.create_sub_buffer(&parent.storage, bytes)?, image: None })
    }

    pub fn image(&self, create: &v1::CreateImage, backend: &mut B) -> Result<Memory<B::Buffer>, Failure> {
        let parent = (create.parent != 0).then(|| self.memories.get(create.parent)).transpose()?;
        let mut image = image::lay_out(create, parent.map(|parent| parent.size), &self.device)?;
        let bytes = match parent {
            Some(parent) => ImageBytes::Of(&parent.storage),
            None => ImageBytes::Own(self.quota.reserve(image.bytes())?),
        };
        let storage = backend.create_image(&image, bytes)?;
        image.address = storage.address();
        Ok(Memory { storage, size: image.bytes(), image: Some(image) })
    }

    pub fn kernel(&self, create: &v1::CreateKernel, backend: &mut B) -> Result<Rc<Kernel<B::Kernel>>, Failure> {
        let (Program(program, kernels), name) = (self.programs.get(create.program)?, &create.name);
        let missing = || Failure::new(cl::CL_INVALID_KERNEL_NAME, format!("the program has no kernel `{name:.200}`"));
        let index = kernels.iter().position(|kernel| kernel.name == *name).ok_or_else(missing)?;
        let info = Arc::clone(&kernels[index]);
        Ok(Rc::new(Kernel {
            handle: backend.create_kernel(program, &info)?,
            info,
            index,
            has_been_launched: false.into(),
        }))
    }

    pub fn command_buffer(&self) -> Result<Rc<Recording<B>>, Failure> {
        self.device.records_commands.then(|| Recording::new(&self.recorded)).ok_or_else(Failure::unsupported)
    }

    pub fn record(&mut self, record: v1::Record) -> Result<(), Fatal> {
        let operation = match record.operation {
            Some(Recorded::Launch(launch)) => {
                self.launch(launch, self.device.compute_units).map(|it| it.map(Operation::Launch))
            }
            Some(Recorded::Copy(copy)) => self.copy(copy).map(Some),
            Some(Recorded::Fill(fill)) => self.fill(fill).map(Some),
            None => Err(Failure::unsupported()),
        };
        self.command_buffers.change(record.command_buffer, |buffer| operation?.map_or(Ok(()), |it| buffer.push(it)))
    }

    pub fn share(&self, id: u64, file: Option<OwnedFd>, runner: &mut Runner<B>) -> Result<(), Fatal> {
        let file = file.ok_or_else(|| Fatal::Malformed("no file came with `ShareMemory`".into()))?;
        // If the buffer was never made, whatever uses it will say why.
        let Ok(Memory { storage, size, image }) = self.memories.get(id) else { return Ok(()) };
        let refuse = |cause| Fatal::Malformed(format!("buffer {id} cannot be shared: {cause}"));
        if image.is_some() || storage.has_file() {
            return Err(refuse("it is an image, or has a file already".into()));
        }
        while runner.backend.is_in_use(storage) {
            runner.advance(Wait::ForWork)?;
        }
        runner.backend.share(storage, *size, &file).map_err(|failure| refuse(failure.reason))
    }

    /// Takes a command's operation, and turns it into work that the backend can trust.
    pub fn check(&self, enqueue: &mut v1::Enqueue, runner: &mut Runner<B>) -> Result<Work<B>, Failure> {
        let device = &self.device;
        let tracks_changes = device.tracks_changes || device.has_unified_memory;
        let compute_units = self.check_place(enqueue, runner)?;
        Ok(match enqueue.operation.take().ok_or_else(Failure::unsupported)? {
            Given::Launch(launch) => {
                self.launch(launch, compute_units)?.map(Operation::Launch).map_or(Work::Nothing, Work::Execute)
            }
            Given::Write(write) if !write.runs.is_empty() && !tracks_changes => {
                return Err(Failure::new(cl::CL_INVALID_OPERATION, "the device writes only whole regions"));
            }
            Given::Write(write) if write.in_file => self.file_transfer(write.target, Operation::FromFile)?,
            Given::Write(write) => {
                runner.expect_write(enqueue.event, PendingWrite::new(self.region(write.target)?, write)?);
                Work::Write
            }
            Given::Read(read) if read.in_file => self.file_transfer(read.source, Operation::ToFile)?,
            Given::Read(read) if read.only_changes && tracks_changes => {
                Work::Execute(Operation::ReadChanges(self.region(read.source)?))
            }
            Given::Read(read) => {
                let source = self.region(read.source)?;
                if !read.parcel.is_empty() {
                    daemon::check_parcel(source.extent.bytes())?;
                }
                Work::Read(source, read.parcel)
            }
            Given::AcquireHostAccess(access) if device.shares_memory => {
                self.region_in_file(access.region).map(|_| Work::HostAccess)?
            }
            Given::Copy(copy) => Work::Execute(self.copy(copy)?),
            Given::Fill(fill) => Work::Execute(self.fill(fill)?),
            Given::Replay(replay) => {
                Work::Replay(Replay::new(self.command_buffers.get(replay.command_buffer)?, compute_units))
            }
            Given::Marker(_) => Work::Nothing,
            Given::QuerySubGroups(query) if device.answers_sub_group_queries => {
                Work::Answer(self.answer(&query, &runner.backend)?)
            }
            Given::QueryLocalSize(query) if device.answers_local_size_queries => {
                Work::Answer(self.local_size(query, &mut runner.backend)?)
            }
            Given::QueryAddress(query) if device.chooses_addresses => {
                let address = self.memories.get(query.memory)?.storage.address() as u64;
                Work::Answer(Bytes::copy_from_slice(&address.to_le_bytes()))
            }
            Given::AcquireHostAccess(_)
            | Given::QuerySubGroups(_)
            | Given::QueryLocalSize(_)
            | Given::QueryAddress(_) => {
                return Err(Failure::unsupported());
            }
        })
    }

    /// Checks a command's queue and its wait list, and returns how many compute units it may use.
    pub fn check_place(&self, enqueue: &v1::Enqueue, runner: &Runner<B>) -> Result<u32, Failure> {
        let compute_units = self.compute_units(enqueue.queue)?;
        if let Some(unknown) = enqueue.wait_for.iter().find(|&&id| !runner.scheduler.has_passed(id)) {
            let reason = format!("there is no event {unknown} to wait for");
            return Err(Failure::new(cl::CL_INVALID_EVENT_WAIT_LIST, reason));
        }
        Ok(compute_units)
    }

    fn compute_units(&self, queue: u64) -> Result<u32, Failure> {
        Ok(if queue == 0 { self.device.compute_units } else { self.queues.get(queue)?.compute_units })
    }

    fn launch(&self, launch: v1::Launch, compute_units: u32) -> Result<Option<Launch<B>>, Failure> {
        let kernel = self.kernels.get(launch.kernel)?;
        launch::check(launch, kernel, compute_units, &self.device, &self.memories)
    }

    fn copy(&self, copy: v1::Copy) -> Result<Operation<B>, Failure> {
        let (source, target) = (self.region(copy.source)?, self.region(copy.target)?);
        source.extent.check_copy_to(&target.extent)?;
        Ok(Operation::Copy(Box::new([source, target])))
    }

    fn fill(&self, fill: v1::Fill) -> Result<Operation<B>, Failure> {
        let target = self.region(fill.target)?;
        target.extent.check_pattern(fill.pattern.len())?;
        Ok(Operation::Fill(target, fill.pattern))
    }

    fn local_size(&self, query: QueryLocalSize, backend: &mut B) -> Result<Bytes, Failure> {
        let launch = self.launch(query.launch.unwrap_or_default(), self.compute_units(query.queue)?)?;
        let empty = || Failure::new(cl::CL_INVALID_GLOBAL_WORK_SIZE, "the launch has no work-items");
        Ok(backend.query_local_size(&launch.ok_or_else(empty)?)?.into_iter().flat_map(u64::to_le_bytes).collect())
    }

    fn file_transfer(
        &self,
        region: Option<v1::Region>,
        copy: fn(Region<B::Buffer>) -> Operation<B>,
    ) -> Result<Work<B>, Failure> {
        let region = self.region_in_file(region)?;
        // Kernels that work in the file itself leave nothing to copy.
        let is_needless = self.device.shares_memory || region.extent.bytes() == 0;
        Ok(if is_needless { Work::Nothing } else { Work::Execute(copy(region)) })
    }

    fn answer(&self, query: &QuerySubGroups, backend: &B) -> Result<Bytes, Failure> {
        let kernel = self.kernels.get(query.kernel)?;
        require!(kernel.info.sub_group_size > 0, cl::CL_INVALID_OPERATION, "the device has no sub-groups");
        let (inputs, outputs) = match query.name {
            cl::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE | cl::CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE => (1..=3, 1..=1),
            cl::CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT => (1..=1, 1..=3),
            cl::CL_KERNEL_MAX_NUM_SUB_GROUPS | cl::CL_KERNEL_COMPILE_NUM_SUB_GROUPS => (0..=0, 1..=1),
            name => return Err(Failure::new(cl::CL_INVALID_VALUE, format!("{name:#x} is not a query of sub-groups"))),
        };
        require!(
            inputs.contains(&query.input.len()) && outputs.contains(&query.outputs),
            cl::CL_INVALID_VALUE,
            "the query takes {inputs:?} sizes, and gives {outputs:?}"
        );
        let sizes = backend.query_sub_groups(&kernel.handle, query)?;
        Ok(sizes.into_iter().flat_map(|size| (size as u64).to_le_bytes()).collect())
    }

    fn region_in_file(&self, region: Option<v1::Region>) -> Result<Region<B::Buffer>, Failure> {
        let id = region.unwrap_or_default().memory;
        require!(self.memories.get(id)?.storage.has_file(), cl::CL_INVALID_OPERATION, "buffer {id} has no file");
        self.region(region)
    }

    fn region(&self, region: Option<v1::Region>) -> Result<Region<B::Buffer>, Failure> {
        let region = region.unwrap_or_default();
        Region::new(&region, self.memories.get(region.memory)?)
    }
}
