//! A memory object: a buffer or an image, which is a view of some [`Store`].

use std::ops::Range;
use std::sync::Arc;

use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::region::Start;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{CreateSubBuffer, Region};
use opencl_sys as cl;

use super::callbacks::Destructors;
use super::handle::{Identity, object};
use super::last_uses::LastUses;
use super::replica::Replicas;
use super::shadow::Shadow;
use super::store::{Backing, SNAPSHOT_BYTES, Store};
use super::{Context, Device, Event, Image, results};
use crate::error::Result;
use crate::host::region::{HostRegion, Owner};
use crate::layout::{Layout, triple};
use crate::link::Session;
use crate::lock::Lock;

pub struct Memory {
    destructors: Destructors,
    identity: Identity,
    pub attributes: Attributes,
    /// Absent when this is the store's own object.
    view: Option<View>,
    pub store: Arc<Store>,
    /// Where it starts in the store.
    start: usize,
    /// Present if it is unified shared memory or fine-grained SVM.
    pub allocation: Option<Box<Allocation>>,
    pub context: Arc<Context>,
}

object!(Memory, "memory object", CL_INVALID_MEM_OBJECT);

/// What the program asked for.
#[derive(Default)]
pub struct Attributes {
    pub flags: cl::cl_mem_flags,
    pub size: usize,
    pub image: Option<Image>,
    pub properties: Vec<u64>,
}

/// A part of a heap's segment.
pub struct Allocation {
    /// As in `heap::Request`, and so are the next two.
    pub kind: u32,
    pub device: Option<Arc<Device>>,
    pub hints: u64,
    /// The host has all its bytes. The library itself must not touch any other kind, since it could not serve that fault.
    pub is_on_host: bool,
    /// With its padding.
    pub(super) taken: Range<usize>,
    pub(super) last_uses: Lock<LastUses>,
}

struct View {
    replicas: Replicas,
    parent: Arc<Memory>,
    offset: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Every byte of the range is replaced.
    Overwrite,
}

/// What a command does to some memory.
pub struct Use {
    pub memory: Arc<Memory>,
    /// Within the store.
    pub layout: Layout,
    pub access: Access,
}

/// A box that lies within a memory object.
#[derive(Clone)]
pub struct MemoryRegion {
    pub memory: Arc<Memory>,
    pub region: Region,
    /// Within the store, as it is laid out when mapped.
    pub layout: Layout,
}

impl Memory {
    pub fn new(context: Arc<Context>, attributes: Attributes, backing: Backing) -> Result<Arc<Self>> {
        let copied = matches!(backing, Backing::Copied(_));
        let borrowed = copied && attributes.size > SNAPSHOT_BYTES;
        let on_chip = attributes.flags & ferricl_proto::ti::MEMORY_ON_CHIP != 0;
        let store = Arc::new(Store::new(&context, attributes.size, attributes.image.clone(), on_chip, backing));
        let (destructors, identity, view, start, allocation) = Default::default();
        let memory = Arc::new(Self { destructors, identity, attributes, view, store, start, allocation, context });
        if borrowed || (copied && !memory.context.is_distributed()) {
            memory.upload(borrowed)?;
        }
        Ok(memory)
    }

    /// Sends the first contents to a device now, so that the host need not keep them.
    fn upload(self: &Arc<Self>, borrowed: bool) -> Result {
        let sessions = &self.context.sessions;
        let suits = |session: &&Arc<Session>| {
            let device = &session.device.description;
            let takes = |image: &Image| device.image_formats.iter().any(|entry| entry.format == Some(image.format));
            session.check().is_ok()
                && self.attributes.size as u64 <= device.max_allocation_bytes
                && self.attributes.image.as_ref().is_none_or(takes)
        };
        let session = sessions.iter().find(suits).unwrap_or(&sessions[0]);
        let (whole, mut arrivals) = (0..self.attributes.size, Vec::new());
        self.prepare_on(session, &whole, false, &mut arrivals)?;
        if borrowed {
            for arrival in &arrivals {
                // If the device then has no room, the object's first use fails, as it does for any other.
                let is_sent = arrival.home.get().is_some_and(|(home, id)| home.wait_until_sent(*id));
                if is_sent { arrival.result() } else { arrival.wait_for_command() }?;
            }
            // The program may now free its memory, so only the device's copy counts.
            arrivals.iter().for_each(|arrival| self.store.note_write(session, &whole, arrival));
        }
        session.pace();
        Ok(())
    }

    /// A sub-buffer or an image that starts `offset` bytes into this object.
    pub fn view(self: &Arc<Self>, offset: usize, attributes: Attributes) -> Arc<Self> {
        self.part(offset, attributes, None)
    }

    /// The same, for a heap's segment.
    pub(super) fn allocation(self: &Arc<Self>, offset: usize, attributes: Attributes, it: Allocation) -> Arc<Self> {
        self.part(offset, attributes, Some(Box::new(it)))
    }

    fn part(self: &Arc<Self>, offset: usize, attributes: Attributes, allocation: Option<Box<Allocation>>) -> Arc<Self> {
        Arc::new(Self {
            destructors: Destructors::default(),
            identity: Identity::default(),
            attributes,
            view: Some(View { replicas: Replicas::new(Object::Memory), parent: self.clone(), offset }),
            store: self.store.clone(),
            start: self.start + offset,
            allocation,
            context: self.context.clone(),
        })
    }

    pub fn id(&self) -> u64 {
        self.view.as_ref().map_or(self.store.replicas.id, |view| view.replicas.id)
    }

    /// The object that the program made this one from, and the offset into it. A buffer made on shared virtual memory
    /// has none.
    pub fn parent(&self) -> Option<(&Arc<Self>, usize)> {
        let view = self.view.as_ref().filter(|view| !view.parent.is_pointer())?;
        Some((&view.parent, view.offset))
    }

    /// Whether the program knows it by an address, and has no handle to it.
    fn is_pointer(&self) -> bool {
        self.allocation.is_some() || (self.view.is_none() && self.store.is_shared_virtual())
    }

    pub fn is_usm(&self) -> bool {
        self.allocation.as_ref().is_some_and(|allocation| allocation.kind != cl::CL_MEM_TYPE_UNKNOWN_INTEL)
    }

    /// Whether it is unified memory that comes to the host only when the program touches it.
    pub fn is_only_on_device(&self) -> bool {
        self.allocation.as_ref().is_some_and(|allocation| !allocation.is_on_host)
    }

    /// The commands that may be using it, and perhaps others. An allocation has a list of its own, so that freeing it
    /// does not wait for its neighbours' commands.
    pub(super) fn last_uses(&self) -> &Lock<LastUses> {
        match (&self.allocation, &self.view) {
            (Some(allocation), _) => &allocation.last_uses,
            (None, Some(view)) => view.parent.last_uses(),
            (None, None) => &self.store.last_uses,
        }
    }

    /// Where it lies in its store.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.attributes.size
    }

    pub fn has_flags(&self, any: cl::cl_mem_flags) -> bool {
        self.attributes.flags & any != 0
    }

    /// Fails if the object's flags forbid the host to read it, or to write it.
    pub fn check_host_access(&self, reads: bool, writes: bool) -> Result {
        let allows = |forbidden| !self.has_flags(forbidden | cl::CL_MEM_HOST_NO_ACCESS);
        ensure!(!reads || allows(cl::CL_MEM_HOST_WRITE_ONLY), CL_INVALID_OPERATION, "the host may not read it");
        ensure!(!writes || allows(cl::CL_MEM_HOST_READ_ONLY), CL_INVALID_OPERATION, "the host may not write it");
        Ok(())
    }

    /// Whether the program will notice its deletion, which must then wait for the commands that use it.
    pub(super) fn is_watched(&self) -> bool {
        !self.destructors.is_empty() || self.view.as_ref().is_some_and(|view| view.parent.is_watched())
    }

    /// Has `callback` run when the object is deleted, which is after the commands that already use it.
    pub fn add_destructor(self: &Arc<Self>, callback: impl FnOnce() + Send + 'static) {
        self.destructors.push(callback);
        let uses = self.last_uses().lock().events(&self.context);
        for event in uses {
            let kept = self.clone();
            event.when_ended(move |_| drop(kept));
        }
    }

    pub fn used(self: &Arc<Self>, access: Access) -> Use {
        Use { memory: self.clone(), layout: Layout::of_range(self.range()), access }
    }

    /// Creates this object on `session`, and gets `range` of its store ready for a command there. A host pointer gets a
    /// shadow, which is returned, and any other store is made resident. `after` gets the events to wait for.
    pub(super) fn prepare_on(
        self: &Arc<Self>,
        session: &Arc<Session>,
        range: &Range<usize>,
        overwrite: bool,
        after: &mut Vec<Arc<Event>>,
    ) -> Result<Option<Arc<Shadow>>> {
        self.create_on(session);
        let user = (&self.context, &(self.clone() as Owner));
        match self.store.is_shadowed_on(session) {
            true => self.store.shadow_on(user, session, after).map(Some),
            false => self.store.make_resident(user, session, range, overwrite, after).map(|()| None),
        }
    }

    /// Creates it on `session`, unless it is there already, and returns its id. No bytes move.
    pub fn create_on(&self, session: &Arc<Session>) -> u64 {
        let Some(view) = &self.view else { return self.store.create_on(session) };
        view.replicas.ensure(session, |memory| {
            let parent = view.parent.create_on(session);
            match &self.attributes.image {
                Some(image) => image.create(memory, parent, self.device_row_pitch()),
                None => {
                    let (offset, size) = (view.offset as u64, self.attributes.size as u64);
                    Command::CreateSubBuffer(CreateSubBuffer { memory, parent, offset, size })
                }
            }
        })
    }

    /// An image's row pitch on a device, or zero where the device chose it.
    fn device_row_pitch(&self) -> usize {
        match (&self.view, &self.attributes.image) {
            (Some(view), _) if view.parent.attributes.image.is_some() => view.parent.device_row_pitch(),
            (Some(_), Some(image)) => image.row_pitch,
            _ => 0,
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // The program cannot tell when a view without a destructor callback is deleted.
        if self.store.has_shadows() && (self.view.is_none() || !self.destructors.is_empty()) {
            let kept = (std::mem::take(&mut self.destructors), self.view.take(), self.store.clone());
            results::keep_until_fetched(self.store.shadows(), kept);
        }
    }
}

impl MemoryRegion {
    /// The bytes `layout` of a buffer.
    pub fn bytes(memory: Arc<Memory>, layout: Layout) -> Result<Self> {
        let (range, size) = (layout.range(), memory.attributes.size);
        ensure!(range.end <= size, CL_INVALID_VALUE, "the bytes {range:?} are not within the buffer's {size}");
        Ok(Self { region: layout.in_buffer(memory.id()), layout: layout.moved(memory.start), memory })
    }

    /// A box of an image's pixels.
    pub fn pixels(memory: &Arc<Memory>, image: &Image, origin: [usize; 3], size: [usize; 3]) -> Result<Self> {
        let layout = image.layout_of(origin, size)?.moved(memory.start);
        let region =
            Region { memory: memory.id(), size: Some(triple(size)), start: Some(Start::Pixel(triple(origin))) };
        Ok(Self { memory: memory.clone(), region, layout })
    }

    pub fn read(&self) -> Use {
        Use { memory: self.memory.clone(), layout: self.layout, access: Access::Read }
    }

    pub fn written(&self) -> Use {
        Use { access: if self.layout.is_contiguous() { Access::Overwrite } else { Access::Write }, ..self.read() }
    }

    /// Where the box appears when it is mapped.
    pub fn mirror(&self) -> Result<HostRegion> {
        Ok(self.memory.store.mirror()?.region(self.layout).keeping(self.memory.clone()))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.memory.store, &other.memory.store) && self.layout.overlaps(&other.layout)
    }
}
