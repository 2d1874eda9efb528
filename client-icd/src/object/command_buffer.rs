//! A command buffer. Its commands go to the device as they are recorded, and the library keeps only a list of what they
//! use. They run in the order of their recording, which satisfies any sync points.

use std::sync::Arc;

use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::record::Operation as Recorded;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{CreateCommandBuffer, Record, Replay};
use opencl_sys as cl;
use rustc_hash::FxHashMap;

use super::handle::{Identity, object};
use super::heap::Indirect;
use super::replica::Replicas;
use super::{Access, Attributes, Backing, Memory, MemoryRegion, Queue, Use};
use crate::error::Result;
use crate::host::region::HostRegion;
use crate::layout::{Layout, overlap};
use crate::link::Work;
use crate::lock::Lock;

pub struct CommandBuffer {
    identity: Identity,
    replicas: Replicas,
    pub properties: Vec<u64>,
    state: Lock<State>,
    pub queue: Arc<Queue>,
}

object!(CommandBuffer, "command buffer", CL_INVALID_COMMAND_BUFFER_KHR);

#[derive(Default)]
struct State {
    /// The newest. They start at one.
    sync_point: u32,
    /// One for each memory object, by its id.
    uses: FxHashMap<u64, Use>,
    indirect: Indirect,
    /// The buffers that stand for the program's own memory, each with its address.
    host_pointers: Vec<(usize, Arc<Memory>)>,
    /// Set when it is finalised.
    all_uses: Option<Arc<[Use]>>,
}

impl State {
    fn check_recording(&self) -> Result {
        ensure!(self.all_uses.is_none(), CL_INVALID_OPERATION, "the command buffer has been finalised");
        Ok(())
    }
}

impl CommandBuffer {
    pub fn new(queue: Arc<Queue>, properties: Vec<u64>) -> Arc<Self> {
        let replicas = Replicas::new(Object::CommandBuffer);
        let create = |command_buffer| Command::CreateCommandBuffer(CreateCommandBuffer { command_buffer });
        replicas.ensure(&queue.session, create);
        Arc::new(Self { identity: Identity::default(), replicas, properties, state: Lock::default(), queue })
    }

    pub fn check_recording(&self) -> Result {
        self.state.lock().check_recording()
    }

    pub fn has_sync_point(&self, point: u32) -> bool {
        (1..=self.state.lock().sync_point).contains(&point)
    }

    /// Returns the command's sync point.
    pub fn record(&self, work: Work, uses: &[Use], indirect: Indirect) -> Result<u32> {
        let operation = match work {
            Work::Device(Operation::Launch(launch)) => Some(Recorded::Launch(launch)),
            Work::Device(Operation::Copy(copy)) => Some(Recorded::Copy(copy)),
            Work::Device(Operation::Fill(fill)) => Some(Recorded::Fill(fill)),
            Work::Device(Operation::Marker(_)) | Work::Nothing => None,
            _ => bail!(CL_INVALID_OPERATION, "a command buffer cannot hold such a command"),
        };
        let (session, mut state) = (&self.queue.session, self.state.lock());
        state.check_recording()?;
        let point = state.sync_point.checked_add(1);
        state.sync_point = point.ok_or_else(|| error!(CL_OUT_OF_RESOURCES, "the command buffer is full"))?;
        for Use { memory, access, .. } in uses {
            let used = state.uses.entry(memory.create_on(session)).or_insert_with(|| memory.used(Access::Read));
            // Never `Overwrite`, because another of its commands may need the old bytes.
            used.access = if *access == Access::Read { used.access } else { Access::Write };
        }
        state.indirect = state.indirect.or(indirect);
        if operation.is_some() {
            session.send(Command::Record(Record { command_buffer: self.replicas.id, operation }));
        }
        let point = state.sync_point;
        drop(state);
        session.pace();
        Ok(point)
    }

    /// Stands for some of the program's own memory in a recorded copy or fill. It is used as a host pointer, so that each
    /// replay sees the bytes that are there by then.
    pub fn host_pointer(&self, host: &HostRegion, access: Access) -> Result<MemoryRegion> {
        let (wanted, mut state) = (host.addresses(), self.state.lock());
        let end = |(start, memory): &(usize, Arc<Memory>)| start + memory.attributes.size;
        let known = state.host_pointers.iter().find(|it| it.0 <= wanted.start && wanted.end <= end(it));
        // Within one replay, two buffers would not see each other's writes.
        let clashes = |other: &(usize, Arc<Memory>)| {
            let is_written = state.uses.get(&other.1.id()).is_some_and(|used| used.access != Access::Read);
            let is_other = known.is_none_or(|known| !Arc::ptr_eq(&known.1, &other.1));
            is_other && overlap(&(other.0..end(other)), &wanted) && (is_written || access != Access::Read)
        };
        ensure!(
            !state.host_pointers.iter().any(clashes),
            CL_OUT_OF_RESOURCES,
            "the host memory {wanted:#x?} partly overlaps that of an earlier command"
        );
        if let Some((start, memory)) = known {
            return MemoryRegion::bytes(memory.clone(), Layout::linear(wanted.start - start, wanted.len())?);
        }
        let attributes = Attributes { flags: cl::CL_MEM_USE_HOST_PTR, size: wanted.len(), ..Attributes::default() };
        let memory = Memory::new(self.queue.context.clone(), attributes, Backing::Host(host.memory().clone()))?;
        state.host_pointers.push((wanted.start, memory.clone()));
        MemoryRegion::bytes(memory, Layout::of_range(0..wanted.len()))
    }

    pub fn finalize(&self) -> Result {
        let mut state = self.state.lock();
        state.check_recording()?;
        state.all_uses = Some(std::mem::take(&mut state.uses).into_values().collect());
        Ok(())
    }

    /// The one command that runs it, and the memory that this uses.
    pub fn replay(&self) -> Result<(Work, Arc<[Use]>, Indirect)> {
        let state = self.state.lock();
        let unfinished = || error!(CL_INVALID_OPERATION, "the command buffer has not been finalised");
        let replay = Operation::Replay(Replay { command_buffer: self.replicas.id });
        Ok((Work::Device(replay), state.all_uses.clone().ok_or_else(unfinished)?, state.indirect))
    }
}
