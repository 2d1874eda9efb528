//! What every `clEnqueue*` call has: a queue, a wait list, and perhaps an event to return. A `clCommand*` call has a
//! command buffer instead, and perhaps a sync point to return.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{Copy, Fill, Region, Write};
use opencl_sys as cl;

use crate::error::{Error, Result};
use crate::ffi::pointer::{In, Out};
use crate::host::region::HostRegion;
use crate::layout::overlap;
use crate::link::Work;
use crate::object::enqueue::{EnqueueOptions, enqueue, enqueue_on_host};
use crate::object::handle::{self, Handle};
use crate::object::heap::Indirect;
use crate::object::{
    CommandBuffer, Event, Image, MIN_SHARED_BYTES, Memory, MemoryRegion, Queue, Use, svm, wait, with_results,
};
use crate::stats;

/// A shorter transfer goes through the ring, so that the device need not wait for this process, unless it blocks.
const MIN_HOST_ACCESS_BYTES: usize = 512 << 10;

pub type Events = In<Handle<Event>>;
pub type EventOut = Out<Handle<Event>>;

/// A command whose queue and wait list are valid.
pub struct Command {
    pub queue: Arc<Queue>,
    options: EnqueueOptions,
    blocking: bool,
    event: EventOut,
    /// Where it is recorded, if it is not enqueued.
    recording: Option<(Arc<CommandBuffer>, Out<u32>)>,
}

impl Command {
    pub fn new(queue: Handle<Queue>, command_type: u32, (count, list, event): (u32, Events, EventOut)) -> Result<Self> {
        let queue = queue.get()?;
        let invalid = |error| Error { code: cl::CL_INVALID_EVENT_WAIT_LIST, ..error };
        let handles = list.optional_list(count, "event_wait_list").map_err(invalid)?;
        let after = handles.into_iter().map(Handle::get).collect::<Result<Vec<_>>>().map_err(invalid)?;
        after.iter().try_for_each(|event| queue.context.check_owns("an event of event_wait_list", &event.context))?;
        let options =
            EnqueueOptions { command_type, after, wants_event: !event.is_null(), indirect: Indirect::default() };
        Ok(Self { queue, options, blocking: false, event, recording: None })
    }

    pub fn recorded(buffer: Arc<CommandBuffer>, sync_point: Out<u32>) -> Self {
        let (command_type, indirect) = (cl::CL_COMMAND_COMMAND_BUFFER_KHR, Indirect::default());
        let options = EnqueueOptions { command_type, after: Vec::new(), wants_event: false, indirect };
        let queue = buffer.queue.clone();
        Self { queue, options, blocking: false, event: Out::NULL, recording: Some((buffer, sync_point)) }
    }

    pub fn command_buffer(&self) -> Option<&CommandBuffer> {
        self.recording.as_ref().map(|(buffer, _)| &**buffer)
    }

    pub fn blocking(mut self, blocking: cl::cl_bool) -> Self {
        self.blocking = blocking != cl::CL_FALSE;
        self.options.wants_event |= self.blocking;
        self
    }

    pub fn reaching(mut self, indirect: Indirect) -> Self {
        self.options.indirect = indirect;
        self
    }

    /// A memory object that this command may use.
    pub fn memory(&self, handle: Handle<Memory>) -> Result<Arc<Memory>> {
        let memory = handle.get()?;
        self.queue.context.check_owns("the memory object", &memory.context)?;
        Ok(memory)
    }

    pub fn buffer(&self, handle: Handle<Memory>) -> Result<Arc<Memory>> {
        let buffer = self.memory(handle)?;
        ensure!(buffer.attributes.image.is_none(), CL_INVALID_MEM_OBJECT, "an image is given where a buffer is needed");
        self.check_on_device(&buffer).map(|()| buffer)
    }

    pub fn image(&self, handle: Handle<Memory>) -> Result<(Arc<Memory>, Image)> {
        let memory = self.memory(handle)?;
        let image = memory.attributes.image.clone();
        let image = image.ok_or_else(|| error!(CL_INVALID_MEM_OBJECT, "a buffer is given where an image is needed"))?;
        self.check_on_device(&memory).map(|()| (memory, image))
    }

    /// Checks that the queue's device can take `memory`, which some device of the context can.
    pub fn check_on_device(&self, memory: &Memory) -> Result {
        let device = &self.queue.device;
        match (&memory.attributes.image, memory.parent()) {
            _ if !self.queue.context.is_distributed() => Ok(()),
            (Some(image), _) => image.check_on(device),
            (None, Some((_, offset))) if !(offset as u64).is_multiple_of(device.alignment()) => bail!(
                CL_MISALIGNED_SUB_BUFFER_OFFSET,
                "the sub-buffer's offset {offset} is not a multiple of the device's {} bytes",
                device.alignment()
            ),
            (None, _) => Ok(()),
        }
    }

    pub fn submit(self, work: Work, uses: &[Use]) -> Result {
        match &self.recording {
            Some((buffer, sync_point)) => buffer.record(work, uses, self.options.indirect).map(|it| sync_point.set(it)),
            None => self.submit_with(|queue, options| enqueue(queue, options, work, uses)),
        }
    }

    /// Whether the device seems to work in the host memory where `area` is mapped.
    pub fn works_in(&self, area: &MemoryRegion) -> bool {
        area.memory.store.is_shadowed_on(&self.queue.session)
    }

    /// Fetches the results of earlier commands into the host pointer of `area`, before the program reads it, writes it,
    /// or both.
    pub fn refresh(self, area: &MemoryRegion, reads: bool, will_write: bool) -> Result {
        self.submit_with(|queue, options| {
            let used = if reads { area.read() } else { area.written() };
            let event = enqueue(queue, EnqueueOptions { wants_event: true, ..options }, Work::Nothing, &[used])?;
            let refreshed = event.as_ref().map(with_results);
            if let Some(refreshed) = refreshed.filter(|_| will_write) {
                let (store, layout) = (area.memory.store.clone(), area.layout);
                refreshed.when_ended(move |_| store.shadows().iter().for_each(|shadow| shadow.expect_writes(&layout)));
            }
            Ok(event)
        })
    }

    pub fn submit_on_host(self, task: impl FnOnce() + Send + 'static) -> Result {
        self.submit_with(|queue, options| enqueue_on_host(queue, options, task))
    }

    fn submit_with(self, enqueue: impl FnOnce(&Arc<Queue>, EnqueueOptions) -> Result<Option<Arc<Event>>>) -> Result {
        let Some(event) = enqueue(&self.queue, self.options)? else { return Ok(()) };
        if self.blocking {
            wait::for_blocking_command(&self.queue, &event)?;
        }
        if !self.event.is_null() {
            self.event.set(handle::publish(event));
        }
        Ok(())
    }

    /// A command that only waits for its turn.
    pub fn pass(self) -> Result {
        self.submit(Work::Nothing, &[])
    }

    /// Lets the host overwrite `area`. Nothing is fetched, but any pending upload of its initial contents must end first.
    pub fn discard(self, area: &MemoryRegion) -> Result {
        self.submit(Work::Nothing, &[area.written()])
    }

    /// Whether the device can itself move `area` to and from where it is mapped.
    pub fn has_in_file(&self, area: &MemoryRegion) -> bool {
        let is_run = area.memory.attributes.image.is_none();
        area.memory.store.is_shared_with_device() && (is_run || self.queue.device.description().shares_memory)
    }

    /// With `discards` it reads nothing, but still fails if the device could not allocate the buffer.
    pub fn read_to_file(self, area: &MemoryRegion, discards: bool) -> Result {
        let region = Region { size: area.region.size.filter(|_| !discards), ..area.region };
        self.submit(Work::ReadToFile(region, area.mirror()?), &[area.read()])
    }

    pub fn write_from_file(self, area: &MemoryRegion) -> Result {
        let write = Write { target: Some(area.region), in_file: true, ..Write::default() };
        self.submit(Work::Device(Operation::Write(write)), &[area.written()])
    }

    /// Checks and enqueues a `clEnqueueRead*` or a `clEnqueueWrite*`, whichever this command is.
    pub fn read_or_write(self, area: &MemoryRegion, host: HostRegion) -> Result {
        let reads = matches!(
            self.options.command_type,
            cl::CL_COMMAND_READ_BUFFER | cl::CL_COMMAND_READ_BUFFER_RECT | cl::CL_COMMAND_READ_IMAGE
        );
        area.memory.check_host_access(reads, !reads)?;
        match self.unified(&host)? {
            Some(own) if own.overlaps(area) && own.layout == area.layout => self.refresh(area, reads, false),
            Some(other) if reads => self.copy(area, &other),
            Some(other) => self.copy(&other, area),
            None if reads => self.read(area, host),
            None => self.write(area, host),
        }
    }

    /// Where `host` is on the device, if it is unified memory. An earlier kernel may not have written it yet.
    fn unified(&self, host: &HostRegion) -> Result<Option<MemoryRegion>> {
        match svm::find(&self.queue.context, host.memory().address()) {
            Some((memory, offset)) if memory.allocation.is_some() && self.queue.device.has_usm() => {
                MemoryRegion::bytes(memory, host.layout_from(offset)).map(Some)
            }
            _ if svm::is_only_on_device(host.memory().address()) => {
                bail!(CL_INVALID_VALUE, "ptr is in the device memory of another device or context")
            }
            _ => Ok(None),
        }
    }

    pub fn read(self, area: &MemoryRegion, target: HostRegion) -> Result {
        if self.works_in(area) && area.mirror()?.is_same(&target) {
            return self.refresh(area, true, false);
        }
        match self.shared_bytes(area, &target) {
            Some(source) => {
                stats::count(|stats| stats.read += target.bytes() as u64);
                self.copy_on_host(area, [source, target], area.read())
            }
            None => self.transfer(area, Work::Read(area.region, target), &[area.read()]),
        }
    }

    pub fn write(self, area: &MemoryRegion, source: HostRegion) -> Result {
        if self.works_in(area) && area.mirror()?.is_same(&source) {
            return self.discard(area);
        }
        match self.shared_bytes(area, &source) {
            Some(target) => {
                stats::count(|stats| stats.written += source.bytes() as u64);
                self.copy_on_host(area, [source, target], area.written())
            }
            None => self.transfer(area, Work::Write(area.region, source), &[area.written()]),
        }
    }

    /// Copies to or from the shared file of `area`. If the command's turn has come, and the program will see nothing of
    /// it but its bytes, the device need not hear of it.
    fn copy_on_host(self, area: &MemoryRegion, [source, target]: [HostRegion; 2], used: Use) -> Result {
        let (is_in_file, blocking) = (&area.memory.store.is_in_file, self.blocking);
        let is_next = self.options.after.is_empty() && self.queue.is_idle();
        if blocking && is_next && self.event.is_null() && is_in_file.load(Ordering::Acquire) {
            return wait::check_earlier_commands(&self.queue).map(|()| target.copy_from(&source));
        }
        self.submit(Work::HostAccess { region: area.region, source, target }, &[used])?;
        is_in_file.fetch_or(blocking, Ordering::Release);
        Ok(())
    }

    /// The bytes of `area` in the buffer's shared file, if the client should itself copy between those and `host`.
    fn shared_bytes(&self, area: &MemoryRegion, host: &HostRegion) -> Option<HostRegion> {
        let least = if self.blocking { MIN_SHARED_BYTES } else { MIN_HOST_ACCESS_BYTES };
        let is_long_run = host.bytes() >= least && host.is_contiguous() && area.layout.is_contiguous();
        if !is_long_run || area.memory.attributes.image.is_some() || !self.queue.device.description().shares_memory {
            return None;
        }
        let store = &area.memory.store;
        store.note_transfer(&area.memory.context, host.bytes());
        let shared = store.is_shared_with_device().then(|| area.mirror().ok())??;
        (!overlap(&shared.addresses(), &host.addresses())).then_some(shared)
    }

    pub fn copy(self, source: &MemoryRegion, target: &MemoryRegion) -> Result {
        ensure!(!source.overlaps(target), CL_MEM_COPY_OVERLAP, "the source and the destination overlap");
        let copy = Copy { source: Some(source.region), target: Some(target.region) };
        self.transfer(target, Work::Device(Operation::Copy(copy)), &[source.read(), target.written()])
    }

    pub fn fill(self, target: &MemoryRegion, pattern: Vec<u8>) -> Result {
        let fill = Fill { target: Some(target.region), pattern: pattern.into() };
        self.transfer(target, Work::Device(Operation::Fill(fill)), &[target.written()])
    }

    fn transfer(self, area: &MemoryRegion, work: Work, uses: &[Use]) -> Result {
        if area.layout.bytes() == 0 { self.pass() } else { self.submit(work, uses) }
    }
}
