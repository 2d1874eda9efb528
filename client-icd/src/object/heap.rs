//! A context's unified shared memory and fine-grained SVM.
//!
//! A kernel with indirect access may reach every allocation. They are cut from a few large [`Segment`]s, so that its launch
//! has work to do for each segment at most, and not for each allocation. An allocation is a sub-buffer of its segment.

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use ferricl_ipc::file::{self, BUFFER_ALIGNMENT, HUGE_PAGE};
use rustc_hash::FxHashMap;

use super::last_uses::LastUses;
use super::memory::Allocation;
use super::results::{settle, when_all};
use super::segment::{Segment, Sharing};
use super::shadow::Shadow;
use super::{Attributes, Context, Device, Event, Memory, Queue, Use, callbacks, paging, svm};
use crate::error::Result;
use crate::host::fork::PerProcess;
use crate::host::os::faults::{self, Fault};
use crate::link::Session;
use crate::lock::Lock;

/// A new segment grows with the heap, and has room for up to this many allocations like its first.
const MOST_ALIKE: usize = 256;
const MOST_SEGMENT_BYTES: usize = 256 << 20;

/// An empty segment is kept for this long, because many programs make a new allocation for each result.
const SPARE_LIFETIME: Duration = Duration::from_millis(500);

/// Empty segments, and the unused part of a new one, may each take this fraction of the device's memory.
const SPARE_FRACTION: u64 = 16;

/// The kinds of allocation that a kernel may reach through pointers that are not its arguments.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Indirect {
    pub host: bool,
    pub shared: bool,
    pub device: bool,
}

impl Indirect {
    /// Whether it includes every segment that has shadows.
    pub fn reaches_shadows(self) -> bool {
        self.host || self.shared
    }

    pub fn or(self, other: Self) -> Self {
        Self { host: self.host || other.host, shared: self.shared || other.shared, device: self.device || other.device }
    }
}

#[derive(Default)]
struct Heap {
    segments: Vec<Segment>,
    /// The commands with indirect access, each of which uses every allocation.
    indirect_uses: LastUses,
    /// The task that frees empty segments is running.
    is_expiring: bool,
}

/// By their contexts' addresses, which their segments keep alive. No segment is dropped while this is locked.
fn heaps() -> MutexGuard<'static, FxHashMap<usize, Heap>> {
    static HEAPS: PerProcess<Lock<FxHashMap<usize, Heap>>> = PerProcess::new();
    HEAPS.get_or_init(Lock::default).lock()
}

fn key(context: &Context) -> usize {
    std::ptr::from_ref(context).addr()
}

pub struct Request {
    /// A `cl_unified_shared_memory_type_intel`. Fine-grained SVM has the unknown type.
    pub kind: u32,
    /// The device that the program named.
    pub device: Option<Arc<Device>>,
    /// A `cl_mem_alloc_flags_intel`.
    pub hints: u64,
    /// A `cl_mem_flags`.
    pub flags: u64,
    pub size: usize,
    pub alignment: usize,
}

/// The allocation starts on `home`.
pub fn allocate(context: &Arc<Context>, home: &Arc<Session>, request: Request) -> Result<usize> {
    let Request { kind, device, hints, flags, size, alignment } = request;
    let fits_file = || file::check_length(size.max(MOST_SEGMENT_BYTES) as u64 + HUGE_PAGE as u64).is_ok();
    let may_share = !context.is_distributed() && home.device.description.shares_memory;
    let sharing = if may_share && home.can_share() && fits_file() {
        Sharing::File
    } else if kind == opencl_sys::CL_MEM_TYPE_DEVICE_INTEL {
        Sharing::DeviceOnly(home.clone())
    } else {
        Sharing::Shadowed
    };
    let padded = size + alignment.saturating_sub(BUFFER_ALIGNMENT);
    let cut = |segment: &mut Segment| {
        let suits = segment.sharing == sharing && segment.memory.store.has_address_on(home);
        let taken = suits.then(|| segment.take(padded))??;
        let offset = taken.start.next_multiple_of(alignment.max(1));
        let (is_on_host, last_uses) = (!matches!(sharing, Sharing::DeviceOnly(_)), Lock::default());
        let allocation = Allocation { kind, device: device.clone(), hints, is_on_host, taken, last_uses };
        let attributes = Attributes { flags, size, ..Attributes::default() };
        Some((segment.addresses(), offset, segment.memory.allocation(offset, attributes, allocation)))
    };
    let found = heaps().get_mut(&key(context)).and_then(|heap| heap.segments.iter_mut().find_map(cut));
    let (addresses, offset, memory) = match found {
        Some(found) => found,
        None => {
            let mut segment = grow(context, home, &sharing, padded)?;
            let made = cut(&mut segment).expect("a new segment has room");
            heaps().entry(key(context)).or_default().segments.push(segment);
            made
        }
    };
    let address = addresses.start + offset;
    svm::register(address, memory);
    if let Sharing::DeviceOnly(_) = sharing {
        faults::watch(&addresses, serve_fault).inspect_err(|_| drop(free(context, address, false, false)))?;
    }
    Ok(address)
}

/// A fault outside the segments that have device allocations is the program's own.
fn serve_fault(fault: Fault) {
    let holds = |it: &&Segment| it.addresses().contains(&fault.address) && it.empty_since.is_none();
    let parts = |it: &Segment| (it.memory.clone(), it.pages.clone(), it.sharing.clone());
    let found = heaps().values().flat_map(|heap| &heap.segments).find(holds).map(parts);
    if let Some((memory, pages, Sharing::DeviceOnly(home))) = found {
        paging::page_in(fault, memory, pages, home);
    }
}

/// Makes a segment for an allocation of `size`. If the device is nearly full, that gets no more than it needs.
fn grow(context: &Arc<Context>, home: &Arc<Session>, sharing: &Sharing, size: usize) -> Result<Segment> {
    let total: usize = heaps().get(&key(context)).map_or(0, |heap| heap.segments.iter().map(Segment::size).sum());
    let wanted = (total / 4).min(size.saturating_mul(MOST_ALIKE)).clamp(HUGE_PAGE, MOST_SEGMENT_BYTES);
    let pooled = wanted.next_multiple_of(HUGE_PAGE).min(spare_bytes(home));
    let is_single = size + BUFFER_ALIGNMENT > pooled;
    let make = |size, is_single| Segment::new(context, home, sharing.clone(), size, is_single);
    make(if is_single { size } else { pooled }, is_single).or_else(|refusal| {
        let has_freed = !take_empty(key(context), |_, _| true).is_empty();
        if has_freed || !is_single { make(size, true) } else { Err(refusal) }
    })
}

fn spare_bytes(session: &Session) -> usize {
    usize::try_from(session.device.description.global_memory_bytes / SPARE_FRACTION).unwrap_or(usize::MAX)
}

/// Frees the allocation, of any kind, that starts at `address`. Its bytes are used again only when its commands have
/// ended, and the program's memory has their results. With `waits`, this returns only then.
pub fn free(context: &Arc<Context>, address: usize, is_svm: bool, waits: bool) -> Result {
    let memory = svm::unregister(context, address, is_svm)?;
    let Some(allocation) = &memory.allocation else { return Ok(()) };
    let indirect = heaps().get(&key(context)).map(|heap| heap.indirect_uses.clone()).unwrap_or_default();
    let mut commands = allocation.last_uses.lock().events(context);
    commands.extend(indirect.events(context));
    let (taken, freed) = (allocation.taken.clone(), Event::internal(context));
    let ending = freed.clone();
    when_all(commands, move |_| {
        let stale = Shadow::stale_within(&memory.context, &(0..usize::MAX));
        let release = move |_| {
            give_back(&memory, taken, &indirect);
            ending.end(Ok(None));
        };
        settle(stale, u64::MAX, true, Box::new(release));
    });
    // SYCL's runtime frees memory in callbacks, and a command may be waiting for a later callback.
    if waits && !callbacks::is_current_thread() { freed.wait_for_command() } else { Ok(()) }
}

fn give_back(memory: &Memory, taken: std::ops::Range<usize>, ended: &LastUses) {
    let (context, mut heaps) = (&memory.context, heaps());
    let Some(heap) = heaps.get_mut(&key(context)) else { return };
    heap.indirect_uses.forget(ended);
    let Some(segment) = heap.segments.iter_mut().find(|it| Arc::ptr_eq(&it.memory.store, &memory.store)) else {
        return;
    };
    segment.give_back(taken);
    if segment.empty_since.is_none() {
        return;
    }
    if !std::mem::replace(&mut heap.is_expiring, true) {
        context.event_loop().spawn(expire(context.clone()));
    }
    drop(heaps);
    let most = context.sessions.iter().map(|session| spare_bytes(session)).max().unwrap_or(0);
    take_empty(key(context), |_, spare| spare > most);
}

/// Removes the empty segments that `is_due`, the oldest first. It is also given the size of all that are still empty.
fn take_empty(key: usize, is_due: impl Fn(Duration, usize) -> bool) -> Vec<Segment> {
    let (mut heaps, mut taken) = (heaps(), Vec::new());
    let Some(Heap { segments, .. }) = heaps.get_mut(&key) else { return taken };
    let mut spare = segments.iter().filter(|it| it.empty_since.is_some()).map(Segment::size).sum();
    while let Some((since, index)) = segments.iter().zip(0..).filter_map(|(it, at)| Some((it.empty_since?, at))).min()
        && is_due(since.elapsed(), spare)
    {
        spare -= segments[index].size();
        taken.push(segments.remove(index));
    }
    taken
}

/// Runs until the heap has no empty segment, and forgets a heap that has none at all.
async fn expire(context: Arc<Context>) {
    loop {
        tokio::time::sleep(SPARE_LIFETIME / 2).await;
        take_empty(key(&context), |age, _| age >= SPARE_LIFETIME);
        let mut heaps = heaps();
        let Some(heap) = heaps.get_mut(&key(&context)) else { return };
        heap.is_expiring = heap.segments.iter().any(|segment| segment.empty_since.is_some());
        if heap.segments.is_empty() {
            heaps.remove(&key(&context));
            return;
        } else if !heap.is_expiring {
            return;
        }
    }
}

/// The segments that a command of `queue` may reach, and whose bytes may have to move for it.
pub fn reached(queue: &Queue, indirect: Indirect) -> Vec<Use> {
    let may_move = |segment: &&Segment| match &segment.sharing {
        Sharing::File => false,
        Sharing::Shadowed => indirect.reaches_shadows(),
        Sharing::DeviceOnly(home) => indirect.device && queue.context.is_distributed() && *home == queue.session,
    };
    let heaps = heaps();
    let segments = heaps.get(&key(&queue.context)).map_or(&[][..], |heap| &heap.segments);
    let is_reachable = |segment: &&Segment| segment.memory.store.has_address_on(&queue.session);
    segments.iter().filter(may_move).filter(is_reachable).filter_map(Segment::used).collect()
}

/// Notes a command with indirect access.
pub fn note_use(queue: &Arc<Queue>, event: u64) {
    if let Some(heap) = heaps().get_mut(&key(&queue.context)) {
        heap.indirect_uses.note(queue, event);
    }
}
