//! A buffer that has one address in the program and on the devices, and from which unified allocations are cut.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use ferricl_ipc::file::{BUFFER_ALIGNMENT, HUGE_PAGE};
use ferricl_proto::v1::Fill;
use ferricl_proto::v1::enqueue::Operation;
use range_alloc::RangeAllocator;

use super::{Access, Attributes, Backing, Context, Event, Memory, Use, placement, svm};
use crate::error::Result;
use crate::host::os::pages::Pages;
use crate::host::region::HostMemory;
use crate::layout::Layout;
use crate::link::{Session, Work};

/// How the program's view of a segment follows the devices'.
#[derive(Clone, PartialEq)]
pub enum Sharing {
    /// The program and its only device map the same file, so nothing is ever copied.
    File,
    /// Each side has a copy, and their changes are exchanged as a host pointer's are.
    Shadowed,
    /// It is on the device of this session. What the program touches of it is fetched then, by the `paging` module.
    DeviceOnly(Arc<Session>),
}

pub struct Segment {
    pub memory: Arc<Memory>,
    pub pages: Arc<Pages>,
    pub sharing: Sharing,
    /// It holds one allocation at a time, so that a small one cannot keep all of it from being freed.
    is_single: bool,
    free: RangeAllocator<usize>,
    /// No allocation lies past this offset.
    end: usize,
    pub empty_since: Option<Instant>,
}

impl Segment {
    /// Waits until `session` has made it. A kernel would fault in a segment that its device had refused.
    pub fn new(
        context: &Arc<Context>,
        session: &Arc<Session>,
        sharing: Sharing,
        size: usize,
        is_single: bool,
    ) -> Result<Self> {
        let no_memory = |cause| error!(CL_OUT_OF_HOST_MEMORY, "cannot map {size} bytes of unified memory: {cause}");
        let (mut pages, placement) = if session.device.description.chooses_addresses {
            let placed = placement::place(context, session, size, svm::GRAIN, sharing == Sharing::Shadowed)?;
            (placed.0, Some(placed.1))
        } else {
            (svm::reserve(context, size, HUGE_PAGE).map_err(no_memory)?, None)
        };
        let is_made = placement.is_some();
        let file = match sharing {
            Sharing::File => Some(pages.open_in_file(size).map_err(no_memory)?),
            Sharing::Shadowed => pages.open_huge().map(|()| None).map_err(no_memory)?,
            Sharing::DeviceOnly(_) => None,
        };
        let pages = Arc::new(pages);
        let host = HostMemory::shared(pages.clone());
        let backing = if sharing == Sharing::Shadowed {
            Backing::Unified(host, placement)
        } else {
            Backing::Shared(host, placement)
        };
        let memory = Memory::new(context.clone(), Attributes { size, ..Attributes::default() }, backing)?;
        if let Some(file) = file {
            let is_sent = memory.store.share_own_file(session, &file);
            ensure!(is_sent, CL_OUT_OF_RESOURCES, "cannot send the device a file of unified memory");
        }
        if !is_made {
            let nothing = Layout::of_range(0..0).in_buffer(memory.create_on(session));
            let probe = Operation::Fill(Fill { target: Some(nothing), pattern: vec![0].into() });
            let made = Event::run(context, session, Work::Device(probe), &[])?.wait_for_command();
            made.map_err(|cause| error!(CL_OUT_OF_RESOURCES, "{}", cause.reason))?;
        }
        let free = RangeAllocator::new(0..size);
        Ok(Self { memory, pages, sharing, is_single, free, end: 0, empty_since: None })
    }

    pub fn size(&self) -> usize {
        self.memory.attributes.size
    }

    pub fn addresses(&self) -> Range<usize> {
        self.pages.address()..self.pages.address() + self.size()
    }

    /// Takes room for `size` bytes, if it has some that suits.
    pub fn take(&mut self, size: usize) -> Option<Range<usize>> {
        let length = match self.is_single {
            true => (self.size() / 2..=self.size()).contains(&size).then_some(self.size())?,
            // A pointer just past one allocation must not be the next one's.
            false => (size + 1).next_multiple_of(BUFFER_ALIGNMENT),
        };
        let taken = self.free.allocate_range(length).ok()?;
        (self.end, self.empty_since) = (self.end.max(taken.start + size), None);
        Some(taken)
    }

    pub fn give_back(&mut self, taken: Range<usize>) {
        let mut freed = self.pages.address() + taken.start..self.pages.address() + taken.end;
        self.free.free_range(taken);
        if self.free.is_empty() {
            (self.end, self.empty_since, freed) = (0, Some(Instant::now()), self.addresses());
        }
        self.memory.context.host_cache.forget(freed);
    }

    /// What a kernel that may reach any allocation does to it.
    pub fn used(&self) -> Option<Use> {
        let layout = Layout::of_range(0..self.end);
        (self.end > 0).then(|| Use { memory: self.memory.clone(), layout, access: Access::Write })
    }
}
