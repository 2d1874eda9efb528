//! The bytes behind a buffer or an image, which its sub-buffers and other views share: where they are, how they reach
//! a device that lacks them, and where they appear on the host when mapped.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use ferricl_ipc::file::HUGE_PAGE;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::region::Start;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{CreateBuffer, Fill, Region, Triple};

use super::last_uses::LastUses;
use super::migrate::Migration;
use super::placement::{Placed, Placement};
use super::replica::Replicas;
use super::residency::{self, Holder, Residency};
use super::shadow::{Results, Shadow};
use super::spare::{self, SharedBuffer, Spare};
use super::{Context, Event, Image};
use crate::error::Result;
use crate::host::os::SharedFile;
use crate::host::os::pages::Pages;
use crate::host::region::{HostMemory, HostRegion, Owner};
use crate::layout::{Layout, triple};
use crate::link::{Session, Work};
use crate::lock::Lock;

/// Below this size, copying a buffer at each map is as quick as the round trip that the map needs anyway.
pub const MIN_SHARED_BYTES: usize = 64 << 10;

/// Buffers of these sizes are shared at their first long write. A smaller file gets no huge page, and so costs more to
/// make than private memory does to fill. A larger one would add much to the program's own resident memory.
const SHARED_AT_ONCE_BYTES: RangeInclusive<usize> = HUGE_PAGE / 2..=128 << 20;

/// Moving any other buffer into a file costs about what is saved on transfers of this many times its size.
const TRANSFERS_BEFORE_SHARING: u64 = 3;

/// `CL_MEM_COPY_HOST_PTR` copies this much at most. Larger contents are sent from the program's memory while it waits.
pub const SNAPSHOT_BYTES: usize = 1 << 20;

/// The context and the memory object for which bytes are moved. The object is kept alive until they have arrived.
type User<'a> = (&'a Arc<Context>, &'a Owner);
type Span = residency::Span<Arc<Session>, Arc<Event>>;

pub struct Store {
    pub replicas: Replicas,
    size: usize,
    shape: Shape,
    contents: Lock<Contents>,
    /// Where the bytes are mapped: the program's own memory, or pages that are made for the first map.
    mirror: Lock<Option<HostMemory>>,
    /// The mirror is a file that the device has too.
    shared: AtomicBool,
    /// The device works in that file, and has given it its first contents.
    pub is_in_file: AtomicBool,
    /// The total size of the transfers that a shared file would have made quicker.
    transferred: AtomicU64,
    pub mappings: Lock<Vec<Mapping>>,
    pub last_uses: Lock<LastUses>,
    /// Present if the mirror is the program's own memory.
    host_pointer: Option<HostPointer>,
    /// For a plain buffer whose only device can work in shared memory, that device's session.
    sharer: Option<Arc<Session>>,
    /// For shared virtual memory, if a device chose its address.
    placed: Option<Placed>,
}

struct HostPointer {
    /// Empty until a device that works in host pointers uses the store. From then on, every device that uses it gets a
    /// shadow, and `contents` is not used.
    shadows: Lock<Vec<Arc<Shadow>>>,
    /// On a device that tracks changes, the buffer that holds an image's pixels.
    pixels: Replicas,
}

pub enum Backing {
    Zeros,
    /// `CL_MEM_COPY_HOST_PTR`.
    Copied(HostMemory),
    /// `CL_MEM_USE_HOST_PTR`.
    Host(HostMemory),
    /// Shared virtual memory, at the same address on the host and the devices.
    Shared(HostMemory, Option<Placement>),
    /// The same, but the program uses it without a map, as it may a host pointer. It starts as zeros.
    Unified(HostMemory, Option<Placement>),
}

enum Shape {
    /// A buffer, with its address if it is shared virtual memory.
    Linear { address: usize, on_chip: bool },
    /// An image with storage of its own. Only the device knows its layout, so it moves whole.
    Image(Image),
}

struct Contents {
    /// What the bytes start as, if not zeros.
    first: Option<HostRegion>,
    /// The device's buffer is a spare, which still holds another buffer's bytes.
    is_stale: bool,
    residency: Residency<Arc<Session>, Arc<Event>>,
}

/// A region that is mapped.
#[derive(Clone)]
pub struct Mapping {
    /// The id of the view that was mapped.
    pub memory: u64,
    pub address: usize,
    pub region: Region,
    /// Within the store.
    pub layout: Layout,
    pub writes: bool,
}

impl Store {
    pub fn new(context: &Context, size: usize, image: Option<Image>, on_chip: bool, mut backing: Backing) -> Self {
        let layout = image.as_ref().map_or(Layout::of_range(0..size), |image| image.whole);
        let host_pointer = matches!(backing, Backing::Host(_) | Backing::Unified(..))
            .then(|| HostPointer { shadows: Lock::default(), pixels: Replicas::new(Object::Memory) });
        let is_plain = image.is_none() && matches!(backing, Backing::Zeros | Backing::Copied(_));
        let sharer = match &*context.sessions {
            [only] if is_plain && size >= MIN_SHARED_BYTES && only.device.description.shares_memory => {
                Some(only.clone())
            }
            _ => None,
        };
        let (spare, has_hint) = match spare::note_created(size, sharer.as_ref()) {
            Some(Spare::Buffer(buffer)) => (Some(buffer), false),
            hint => (None, hint.is_some()),
        };
        let is_stale = spare.is_some() && matches!(backing, Backing::Zeros);
        let (replicas, file) = spare.map_or((Replicas::new(Object::Memory), None), |it| (it.replicas, Some(it.memory)));
        let placement = match &mut backing {
            Backing::Shared(_, placement) | Backing::Unified(_, placement) => placement.take(),
            _ => None,
        };
        let (replicas, placed) = placement.map_or((replicas, None), |it| (it.replicas, Some(it.placed)));
        let shared = AtomicBool::new(file.is_some());
        let (first, mirror, address) = match (backing, file) {
            (Backing::Zeros, file) => (None, file, 0),
            (Backing::Copied(host), Some(file)) => {
                file.region(layout).copy_from(&host.region(layout));
                (None, Some(file), 0)
            }
            (Backing::Copied(host), None) if size > SNAPSHOT_BYTES => (Some(host.region(layout)), None, 0),
            (Backing::Copied(host), None) => (Some(host.region(layout).snapshot()), None, 0),
            (Backing::Host(host), _) => (Some(host.region(layout)), Some(host), 0),
            (Backing::Shared(host, _) | Backing::Unified(host, _), _) => (None, Some(host.clone()), host.address()),
        };
        let shape = image.map_or(Shape::Linear { address, on_chip }, Shape::Image);
        let is_long_upload = first.is_some() && SHARED_AT_ONCE_BYTES.contains(&size);
        let transferred = AtomicU64::new(if is_long_upload { size as u64 } else { 0 });
        let shares_now = has_hint || sharer.is_some() && is_long_upload && size > SNAPSHOT_BYTES;
        let (contents, mirror) =
            (Lock::new(Contents { first, is_stale, residency: Residency::new(size) }), Lock::new(mirror));
        let (is_in_file, mappings, last_uses) = Default::default();
        let store = Self {
            replicas,
            size,
            shape,
            contents,
            mirror,
            shared,
            is_in_file,
            transferred,
            mappings,
            last_uses,
            host_pointer,
            sharer,
            placed,
        };
        if shares_now {
            store.share_with_device(context, size);
        }
        store
    }

    pub fn is_shared_virtual(&self) -> bool {
        matches!(self.shape, Shape::Linear { address, .. } if address != 0)
    }

    /// Whether the kernels of `session` see this shared virtual memory where the program does.
    pub fn has_address_on(&self, session: &Arc<Session>) -> bool {
        self.placed.as_ref().map_or(!session.device.description.chooses_addresses, |it| it.session == *session)
    }

    pub fn create_on(&self, session: &Arc<Session>) -> u64 {
        let tracked = self.host_pointer.as_ref().filter(|_| session.device.description.tracks_changes);
        let buffer = |memory, size: usize| CreateBuffer {
            memory,
            size: size as u64,
            track_changes: tracked.is_some(),
            ..CreateBuffer::default()
        };
        self.replicas.ensure(session, |memory| match &self.shape {
            &Shape::Linear { address, on_chip } => {
                let address = if self.has_address_on(session) { address } else { 0 };
                Command::CreateBuffer(CreateBuffer { address: address as u64, on_chip, ..buffer(memory, self.size) })
            }
            Shape::Image(image) => {
                let create = |pixels| Command::CreateBuffer(buffer(pixels, image.packed_bytes()));
                image.create(memory, tracked.map_or(0, |host| host.pixels.ensure(session, create)), 0)
            }
        })
    }

    pub fn has_shadows(&self) -> bool {
        self.host_pointer.as_ref().is_some_and(|host| !host.shadows.lock().is_empty())
    }

    pub fn shadows(&self) -> Vec<Arc<Shadow>> {
        self.host_pointer.as_ref().map(|host| host.shadows.lock().clone()).unwrap_or_default()
    }

    /// Whether commands of `session` seem to work in the program's own memory.
    pub fn is_shadowed_on(&self, session: &Session) -> bool {
        let works_in_it = session.device.description.works_in_host_pointers() || self.is_shared_virtual();
        self.host_pointer.is_some() && (works_in_it || self.has_shadows())
    }

    /// Returns the shadow for `session`, and makes it if need be. If it is the first, and other devices have written to the
    /// store, their bytes are read into the program's memory, and that read is added to `after`.
    pub fn shadow_on(
        &self,
        (context, user): User,
        session: &Arc<Session>,
        after: &mut Vec<Arc<Event>>,
    ) -> Result<Arc<Shadow>> {
        let host = self.host_pointer.as_ref().expect("only a host pointer is shadowed");
        let mut shadows = host.shadows.lock();
        if let Some(shadow) = shadows.iter().find(|shadow| Arc::ptr_eq(&shadow.session, session)) {
            return Ok(shadow.clone());
        }
        let (whole, mirror) = (0..self.size, self.mirror()?);
        let (layout, region) = match &self.shape {
            Shape::Image(image) if session.device.description.tracks_changes => {
                (image.whole, Layout::of_range(0..image.packed_bytes()).in_buffer(host.pixels.id))
            }
            Shape::Image(image) => (image.whole, self.region(&whole)),
            Shape::Linear { .. } => (Layout::of_range(whole.clone()), self.region(&whole)),
        };
        let (is_blank, is_written) = {
            let residency = &mut self.contents.lock().residency;
            let spans = residency.spans(&whole);
            (spans.iter().all(|span| span.holders.is_empty()), spans.iter().any(|span| !span.pristine))
        };
        let is_tracked =
            session.device.description.tracks_changes || self.placed.as_ref().is_some_and(|it| it.session == *session);
        let shadow = Shadow::new(context, session, region, (mirror, layout), is_blank, is_tracked)?;
        if is_written && shadows.is_empty() {
            let mut arrivals = Vec::new();
            self.make_resident((context, user), session, &whole, false, &mut arrivals)?;
            let read = Work::Read(self.region(&whole), shadow.host().keeping(user.clone()));
            let read = Event::run(context, session, read, &arrivals)?;
            shadow.admit(Some((&read, shadow.range_of(&layout), Results::Fetching(read.clone()))), after);
            after.push(read);
        }
        shadows.push(shadow.clone());
        Ok(shadow)
    }

    pub fn mirror(&self) -> Result<HostMemory> {
        let mut mirror = self.mirror.lock();
        if let Some(mirror) = &*mirror {
            return Ok(mirror.clone());
        }
        let pages = Pages::new(self.size)
            .map_err(|cause| error!(CL_MAP_FAILURE, "cannot map {} bytes on the host: {cause}", self.size))?;
        Ok(mirror.insert(HostMemory::owned(pages)).clone())
    }

    pub fn is_shared_with_device(&self) -> bool {
        self.shared.load(Ordering::Relaxed)
    }

    /// Notes a long transfer. The memory is shared once there have been enough, or at once if it is still unused, so
    /// that there is nothing to move.
    pub fn note_transfer(&self, context: &Context, bytes: usize) {
        let before = self.transferred.fetch_add(bytes as u64, Ordering::Relaxed);
        let is_unused = || self.contents.lock().residency.spans(&(0..self.size)).iter().all(|it| it.holders.is_empty());
        let times = if SHARED_AT_ONCE_BYTES.contains(&self.size) { 1 } else { TRANSFERS_BEFORE_SHARING };
        if before >= times * self.size as u64 {
            self.share_with_device(context, self.size);
        } else if SHARED_AT_ONCE_BYTES.contains(&self.size) && is_unused() {
            self.share_with_device(context, bytes);
        }
    }

    /// At the first map, of `mapped_bytes`, tries to make the mirror a file that the context's only device shares.
    pub fn share_with_device(&self, context: &Context, mapped_bytes: usize) {
        let (mut mirror, [session]) = (self.mirror.lock(), &*context.sessions) else { return };
        // Sharing touches every page, which a map of a small part would not.
        let worthwhile = self.size >= MIN_SHARED_BYTES && mapped_bytes >= self.size / 2;
        if mirror.is_none()
            && worthwhile
            && matches!(self.shape, Shape::Linear { .. })
            && session.can_share()
            && let Ok((pages, file)) = Pages::in_file(self.size)
            && session.ring.share(self.create_on(session), &file)
        {
            *mirror = Some(HostMemory::owned(pages));
            self.shared.store(true, Ordering::Relaxed);
        }
    }

    /// Gives `session` the file that the mirror of an unused store is already mapped from. Returns whether it was sent.
    pub fn share_own_file(&self, session: &Arc<Session>, file: &SharedFile) -> bool {
        let is_sent = session.ring.share(self.create_on(session), file);
        self.shared.store(is_sent, Ordering::Relaxed);
        is_sent
    }

    /// Starts whatever transfers `session` needs to hold the newest bytes of `range`, and adds to `after` the events
    /// that a command there must wait for. With `overwrite`, the command replaces all of those bytes.
    pub fn make_resident(
        &self,
        (context, user): User,
        session: &Arc<Session>,
        range: &Range<usize>,
        overwrite: bool,
        after: &mut Vec<Arc<Event>>,
    ) -> Result {
        let whole = 0..self.size;
        let in_parts = context.is_distributed() && matches!(self.shape, Shape::Linear { .. });
        let (range, overwrite) = if in_parts { (range, overwrite) } else { (&whole, overwrite && *range == whole) };
        let Contents { first, is_stale, residency } = &mut *self.contents.lock();
        residency.tidy(|event| event.status() == opencl_sys::CL_COMPLETE, |event| event.has_ended());
        for span in residency.spans(range) {
            // A transfer that failed is tried again while there is a source, and forgotten once its bytes are replaced.
            let failed = |holder: &Holder<_, Arc<Event>>| holder.arrival.as_ref().is_some_and(|it| it.status() < 0);
            if overwrite || (!span.pristine && !span.holders.iter().all(failed)) {
                span.holders.retain(|holder| !failed(holder));
            }
            if let Some(holder) = span.holders.iter().find(|holder| holder.device == *session) {
                after.extend(holder.arrival.clone());
                continue;
            }
            let arrival = match &*first {
                _ if overwrite => None,
                None if span.pristine && *is_stale => {
                    let zeros = Fill { target: Some(self.region(&span.range)), pattern: vec![0].into() };
                    Some(Event::run(context, session, Work::Device(Operation::Fill(zeros)), &[])?)
                }
                None if span.pristine => None,
                Some(first) if span.pristine => {
                    let bytes = if in_parts { first.part(span.range.clone()) } else { first.clone() };
                    let (region, source) = (self.region(&span.range), bytes.keeping(user.clone()));
                    let write =
                        match self.is_shared_with_device() && self.sharer.is_some() && self.size > SNAPSHOT_BYTES {
                            true => Work::HostAccess {
                                region,
                                source,
                                target: self.mirror()?.region(Layout::of_range(whole.clone())),
                            },
                            false => Work::Write(region, source),
                        };
                    Some(Event::run(context, session, write, &[])?)
                }
                _ => Some(self.migrate((context, user), span, session)?),
            };
            after.extend(arrival.clone());
            span.holders.push(Holder { device: session.clone(), arrival, writers: Vec::new() });
        }
        if !context.is_distributed() || !residency.is_pristine_anywhere() {
            *first = None;
        }
        Ok(())
    }

    /// Notes that `event`'s command writes `range` on `session`, so that every other copy is stale.
    pub fn note_write(&self, session: &Arc<Session>, range: &Range<usize>, event: &Arc<Event>) {
        let range = if matches!(self.shape, Shape::Linear { .. }) { range.clone() } else { 0..self.size };
        for span in self.contents.lock().residency.spans(&range) {
            span.pristine = false;
            span.holders.retain(|holder| holder.device == *session);
            for holder in &mut span.holders {
                holder.writers.retain(|earlier| !event.follows(earlier));
                holder.writers.push(event.clone());
            }
        }
    }

    /// Moves a span to `target`, from the holder that can send it soonest.
    fn migrate(&self, (context, user): User, span: &Span, target: &Arc<Session>) -> Result<Arc<Event>> {
        let source =
            span.holders.iter().min_by_key(|holder| (holder.device.check().is_err(), holder.arrival.is_some()));
        let source = source.ok_or_else(|| error!(CL_OUT_OF_RESOURCES, "no device holds the memory object's bytes"))?;
        let bytes = match &self.shape {
            Shape::Linear { .. } => span.range.len(),
            Shape::Image(image) => image.packed_bytes(),
        };
        let after = source.writers.iter().chain(&source.arrival).cloned().collect();
        let (context, source, target) = (context.clone(), source.device.clone(), target.clone());
        Migration { context, source, target, region: self.region(&span.range), bytes }.start(after, user.clone())
    }

    fn region(&self, range: &Range<usize>) -> Region {
        let memory = self.replicas.id;
        match &self.shape {
            Shape::Linear { .. } => Layout::of_range(range.clone()).in_buffer(memory),
            Shape::Image(image) => {
                Region { memory, size: Some(triple(image.size)), start: Some(Start::Pixel(Triple::default())) }
            }
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let spare = self.sharer.take().and_then(|session| {
            let spare = match self.mirror.get_mut().take().filter(|_| *self.shared.get_mut()) {
                Some(memory) => {
                    let (replicas, last_uses) = (self.replicas.take(), std::mem::take(self.last_uses.get_mut()));
                    Spare::Buffer(SharedBuffer { replicas, memory, last_uses })
                }
                None if *self.transferred.get_mut() >= self.size as u64 && self.size <= *SHARED_AT_ONCE_BYTES.end() => {
                    Spare::Hint
                }
                None => return None,
            };
            session.ring.is_attached().then_some((session, spare))
        });
        spare::note_released(self.size, spare);
    }
}
