//! A client's objects, and the validation of each operation against them. This is the trust boundary.

use std::rc::Rc;

use bytes::Bytes;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{self, Device, KernelInfo, QuerySubGroups};
use opencl_sys as cl;

use super::run::{Runner, Work};
use super::schedule::QueueOrder;
use super::write::PendingWrite;
use crate::backend::{Backend, unsupported};
use crate::daemon;
use crate::failure::{Failure, require};
use crate::launch::{self, Kernel};
use crate::memory::{Memory, Storage};
use crate::objects::Objects;
use crate::region::Region;

pub struct Queue<Q> {
    pub handle: Q,
    pub order: QueueOrder,
    pub profiling: bool,
    pub compute_units: u32,
}

pub struct Program<P> {
    pub handle: P,
    pub kernels: Vec<Rc<KernelInfo>>,
}

pub struct Tables<B: Backend> {
    pub device: Device,
    pub queues: Objects<Queue<B::Queue>>,
    pub memories: Objects<Memory<B::Buffer>>,
    pub programs: Objects<Program<B::Program>>,
    pub kernels: Objects<Rc<Kernel<B::Kernel>>>,
}

impl<B: Backend> Tables<B> {
    pub fn new(device: Device) -> Self {
        Self {
            device,
            queues: Objects::new("queue", cl::CL_INVALID_COMMAND_QUEUE),
            memories: Objects::new("memory object", cl::CL_INVALID_MEM_OBJECT),
            programs: Objects::new("program", cl::CL_INVALID_PROGRAM),
            kernels: Objects::new("kernel", cl::CL_INVALID_KERNEL),
        }
    }

    /// Takes a command's operation, and turns it into work that the backend can trust.
    pub fn check(&self, enqueue: &mut v1::Enqueue, runner: &mut Runner<B>) -> Result<Work<B>, Failure> {
        let device = &self.device;
        let compute_units = match enqueue.queue {
            0 => device.compute_units,
            id => self.queues.get(id)?.compute_units,
        };
        if let Some(unknown) = enqueue.wait_for.iter().find(|&&id| !runner.scheduler.has_passed(id)) {
            let reason = format!("there is no event {unknown} to wait for");
            return Err(Failure::new(cl::CL_INVALID_EVENT_WAIT_LIST, reason));
        }
        Ok(match enqueue.operation.take().ok_or_else(unsupported)? {
            Operation::Launch(launch) => {
                let kernel = self.kernels.get(launch.kernel)?;
                launch::check(launch, kernel, compute_units, device, &self.memories)?
                    .map_or(Work::Nothing, Work::Launch)
            }
            Operation::Write(write) if !write.runs.is_empty() && !device.tracks_changes => {
                return Err(Failure::new(cl::CL_INVALID_OPERATION, "the device writes only whole regions"));
            }
            Operation::Write(write) if write.in_file => self.check_file_transfer(write.target, true)?,
            Operation::Write(write) => {
                runner.expect_write(enqueue.event, PendingWrite::new(self.region(write.target)?, write)?);
                Work::Write
            }
            Operation::Read(read) if read.in_file => self.check_file_transfer(read.source, false)?,
            Operation::Read(read) if read.only_changes && device.tracks_changes => {
                Work::ReadChanges(self.region(read.source)?)
            }
            Operation::Read(read) => {
                let source = self.region(read.source)?;
                if !read.parcel.is_empty() {
                    daemon::check_parcel(source.extent.bytes())?;
                }
                Work::Read(source, read.parcel)
            }
            Operation::AcquireHostAccess(access) if device.shares_memory => {
                self.region_in_file(access.region).map(|_| Work::HostAccess)?
            }
            Operation::Copy(copy) => {
                let (source, target) = (self.region(copy.source)?, self.region(copy.target)?);
                source.extent.check_copy_to(&target.extent)?;
                Work::Copy(Box::new([source, target]))
            }
            Operation::Fill(fill) => {
                let target = self.region(fill.target)?;
                target.extent.check_pattern(fill.pattern.len())?;
                Work::Fill(target, fill.pattern)
            }
            Operation::Marker(_) => Work::Nothing,
            Operation::QuerySubGroups(query) if device.answers_sub_group_queries => {
                Work::Answer(self.answer(&query, &runner.backend)?)
            }
            Operation::AcquireHostAccess(_) | Operation::QuerySubGroups(_) => return Err(unsupported()),
        })
    }

    fn check_file_transfer(&self, region: Option<v1::Region>, to_device: bool) -> Result<Work<B>, Failure> {
        let region = self.region_in_file(region)?;
        // Kernels that work in the file itself leave nothing to copy.
        let is_needless = self.device.shares_memory || region.extent.bytes() == 0;
        Ok(if is_needless { Work::Nothing } else { Work::Synchronise { region, to_device } })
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
