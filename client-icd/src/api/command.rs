//! What every `clEnqueue*` call has: a queue, a wait list, and perhaps an event to return.

use std::sync::Arc;

use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{Copy, Fill, Region, Write};
use opencl_sys as cl;

use crate::error::{Error, Result};
use crate::ffi::pointer::{In, Out};
use crate::host::region::HostRegion;
use crate::layout::overlap;
use crate::link::Work;
use crate::object::handle::{self, Handle};
use crate::object::{Event, Image, Memory, Order, Place, Queue, Use};

/// A shorter transfer is left to the ring, where the device need not wait for this process.
const LEAST_VISITED_BYTES: usize = 512 << 10;

pub type Events = In<Handle<Event>>;
pub type EventOut = Out<Handle<Event>>;

/// A command whose queue and wait list are valid.
pub struct Command {
    pub queue: Arc<Queue>,
    order: Order,
    blocking: bool,
    event: EventOut,
}

impl Command {
    pub fn new(queue: Handle<Queue>, command_type: u32, (count, list, event): (u32, Events, EventOut)) -> Result<Self> {
        let queue = queue.get()?;
        let invalid = |error| Error { code: cl::CL_INVALID_EVENT_WAIT_LIST, ..error };
        let handles = list.optional_list(count, "event_wait_list").map_err(invalid)?;
        let after = handles.into_iter().map(Handle::get).collect::<Result<Vec<_>>>().map_err(invalid)?;
        ensure!(
            after.iter().all(|earlier| Arc::ptr_eq(&earlier.context, &queue.context)),
            CL_INVALID_CONTEXT,
            "an event of event_wait_list is not from the queue's context"
        );
        Ok(Self { queue, order: Order { command_type, after, wants_event: !event.is_null() }, blocking: false, event })
    }

    pub fn blocking(mut self, blocking: cl::cl_bool) -> Self {
        self.blocking = blocking != cl::CL_FALSE;
        self.order.wants_event |= self.blocking;
        self
    }

    /// A memory object that this command may use.
    pub fn memory(&self, handle: Handle<Memory>) -> Result<Arc<Memory>> {
        let memory = handle.get()?;
        ensure!(
            Arc::ptr_eq(&memory.context, &self.queue.context),
            CL_INVALID_CONTEXT,
            "the memory object is not from the queue's context"
        );
        Ok(memory)
    }

    pub fn buffer(&self, handle: Handle<Memory>) -> Result<Arc<Memory>> {
        let buffer = self.memory(handle)?;
        ensure!(buffer.traits.image.is_none(), CL_INVALID_MEM_OBJECT, "an image is given where a buffer is needed");
        self.check_on_device(&buffer).map(|()| buffer)
    }

    pub fn image(&self, handle: Handle<Memory>) -> Result<(Arc<Memory>, Image)> {
        let memory = self.memory(handle)?;
        let image = memory.traits.image.clone();
        let image = image.ok_or_else(|| error!(CL_INVALID_MEM_OBJECT, "a buffer is given where an image is needed"))?;
        self.check_on_device(&memory).map(|()| (memory, image))
    }

    /// Checks that the queue's device can take `memory`, which some device of the context can.
    pub fn check_on_device(&self, memory: &Memory) -> Result {
        let device = &self.queue.device;
        match (&memory.traits.image, memory.parent()) {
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
        self.submit_with(|queue, order| queue.enqueue(order, work, uses))
    }

    /// Whether the device seems to work in the host memory where `place` is mapped.
    pub fn works_in(&self, place: &Place) -> bool {
        place.memory.store.is_shadowed_on(&self.queue.session)
    }

    /// Has the results of earlier commands in the host pointer of `place` as soon as they can be. The program then `reads`
    /// there, or `will_write`, or both.
    pub fn refresh(self, place: &Place, reads: bool, will_write: bool) -> Result {
        self.submit_with(|queue, order| {
            let used = if reads { place.read() } else { place.written() };
            let event = queue.enqueue(Order { wants_event: true, ..order }, Work::Nothing, &[used])?;
            let refreshed = event.as_ref().map(Event::with_results);
            if let Some(refreshed) = refreshed.filter(|_| will_write) {
                let (store, layout) = (place.memory.store.clone(), place.layout);
                refreshed.when_ended(move |_| store.shadows().iter().for_each(|shadow| shadow.expect_writes(&layout)));
            }
            Ok(event)
        })
    }

    pub fn submit_on_host(self, task: impl FnOnce() + Send + 'static) -> Result {
        self.submit_with(|queue, order| queue.enqueue_on_host(order, task))
    }

    fn submit_with(self, enqueue: impl FnOnce(&Arc<Queue>, Order) -> Result<Option<Arc<Event>>>) -> Result {
        let Some(event) = enqueue(&self.queue, self.order)? else { return Ok(()) };
        if self.blocking {
            self.queue.wait_for(&event)?;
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

    /// Hands `place` to the host to overwrite. Nothing is fetched, but its first contents must have left the host.
    pub fn discard(self, place: &Place) -> Result {
        self.submit(Work::Nothing, &[place.written()])
    }

    /// Whether the device can itself move `place` to and from where it is mapped.
    pub fn has_in_file(&self, place: &Place) -> bool {
        let is_run = place.memory.traits.image.is_none();
        place.memory.store.is_shared_with_device() && (is_run || self.queue.device.description().shares_memory)
    }

    /// With `discards`, it only waits for its turn, and fails if the device could not make the memory.
    pub fn read_to_file(self, place: &Place, discards: bool) -> Result {
        let region = Region { size: place.region.size.filter(|_| !discards), ..place.region };
        self.submit(Work::ReadToFile(region, place.mirror()?), &[place.read()])
    }

    pub fn write_from_file(self, place: &Place) -> Result {
        let write = Write { target: Some(place.region), in_file: true, ..Write::default() };
        self.submit(Work::Device(Operation::Write(write)), &[place.written()])
    }

    pub fn read(self, place: &Place, target: HostRegion) -> Result {
        if self.works_in(place) && place.mirror()?.is_same(&target) {
            return self.refresh(place, true, false);
        }
        let work = match self.visitable(place, &target) {
            Some(source) => Work::HostAccess { region: place.region, source, target },
            None => Work::Read(place.region, target),
        };
        self.transfer(place, work, &[place.read()])
    }

    pub fn write(self, place: &Place, source: HostRegion) -> Result {
        if self.works_in(place) && place.mirror()?.is_same(&source) {
            return self.submit(Work::Nothing, &[place.written()]);
        }
        let work = match self.visitable(place, &source) {
            Some(target) => Work::HostAccess { region: place.region, source, target },
            None => Work::Write(place.region, source),
        };
        self.transfer(place, work, &[place.written()])
    }

    /// The device's own bytes of `place`, if it is quicker to copy between those and `host` here.
    fn visitable(&self, place: &Place, host: &HostRegion) -> Option<HostRegion> {
        let is_long_run = host.bytes() >= LEAST_VISITED_BYTES && host.is_contiguous() && place.layout.is_contiguous();
        if !is_long_run || place.memory.traits.image.is_some() || !self.queue.device.description().shares_memory {
            return None;
        }
        let store = &place.memory.store;
        store.note_transfer(&place.memory.context, host.bytes());
        let shared = store.is_shared_with_device().then(|| place.mirror().ok())??;
        (!overlap(&shared.addresses(), &host.addresses())).then_some(shared)
    }

    pub fn copy(self, source: &Place, target: &Place) -> Result {
        ensure!(!source.overlaps(target), CL_MEM_COPY_OVERLAP, "the source and the destination overlap");
        let copy = Copy { source: Some(source.region), target: Some(target.region) };
        self.transfer(target, Work::Device(Operation::Copy(copy)), &[source.read(), target.written()])
    }

    pub fn fill(self, target: &Place, pattern: Vec<u8>) -> Result {
        let fill = Fill { target: Some(target.region), pattern: pattern.into() };
        self.transfer(target, Work::Device(Operation::Fill(fill)), &[target.written()])
    }

    fn transfer(self, place: &Place, work: Work, uses: &[Use]) -> Result {
        if place.layout.bytes() == 0 { self.pass() } else { self.submit(work, uses) }
    }
}
