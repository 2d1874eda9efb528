//! Zeroed memory for buffers. Each ends where its pages do, so that an overrun meets a guard page.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::{io, slice};

use ferricl_ipc::file::BUFFER_ALIGNMENT;
use foldhash::HashMap;
use opencl_sys::CL_MEM_OBJECT_ALLOCATION_FAILURE;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use super::changes::Changes;
use super::mapping::{HUGE_PAGE, Mapping};
use crate::failure::Failure;
use crate::memory::Reservation;
use crate::size::page_size;

/// Freed mappings up to this size are kept, because clearing one is cheaper than mapping afresh.
const LARGEST_KEPT: usize = 1 << 20;
const TOTAL_KEPT: usize = 8 << 20;
/// An old kernel spends two of a process's 65,530 mappings on each guarded buffer. Past this many
/// buffers, it gives new ones no guard.
const MOST_PROTECTED: usize = 24_000;
const MADV_COLLAPSE: libc::c_int = 25;

/// Part of a device's memory that is mapped into the worker. It is freed when dropped.
///
/// # Safety
///
/// Until then its bytes must stay valid for reading and writing, and belong to no other block.
pub unsafe trait DeviceBlock {
    fn start(&self) -> *mut u8;
}

/// Maps buffers in the worker's own memory.
#[derive(Default)]
pub struct Allocator {
    live: Cell<usize>,
    /// Freed mappings, by usable size.
    kept: RefCell<HashMap<usize, Vec<Mapping>>>,
    kept_bytes: Cell<usize>,
}

impl Allocator {
    /// With an `address`, which must be aligned to a page, the bytes start there.
    pub fn allocate(
        self: &Rc<Self>,
        size: usize,
        address: Option<usize>,
        reservation: Reservation,
    ) -> Result<Pages, Failure> {
        let usable = size.next_multiple_of(page_size());
        let kept = self.kept.borrow_mut().get_mut(&usable).filter(|_| address.is_none()).and_then(Vec::pop);
        let reused = kept.is_some();
        let mapping = kept.map_or_else(|| Mapping::new(usable, address, self.live.get() < MOST_PROTECTED), Ok);
        let mapping = mapping.map_err(|cause| {
            Failure::new(CL_MEM_OBJECT_ALLOCATION_FAILURE, format!("the server cannot allocate {size} bytes: {cause}"))
        })?;
        self.live.update(|live| live + 1);
        let (origin, lead) = match address {
            Some(_) => (Origin::Placed, 0),
            None => (Origin::Free, usable - size.next_multiple_of(BUFFER_ALIGNMENT)),
        };
        let (start, mapping) = (mapping.start().wrapping_add(lead), Some((mapping, Rc::clone(self))));
        let mut pages = Pages { start, size, changes: None, origin, mapping, block: None, _reservation: reservation };
        if reused {
            self.kept_bytes.update(|kept| kept - usable);
            pages.fill(0);
        }
        Ok(pages)
    }
}

/// One allocation's bytes.
pub struct Pages {
    start: *mut u8,
    size: usize,
    changes: Option<Changes>,
    origin: Origin,
    /// One of these two owns the bytes.
    mapping: Option<(Mapping, Rc<Allocator>)>,
    block: Option<Box<dyn DeviceBlock>>,
    _reservation: Reservation,
}

impl Pages {
    pub fn of_device(block: Box<dyn DeviceBlock>, size: usize, _reservation: Reservation) -> Self {
        let start = block.start();
        Self { start, size, changes: None, origin: Origin::Free, mapping: None, block: Some(block), _reservation }
    }

    /// For a kernel, which may use it while no slice of these pages exists.
    pub fn address(&self) -> usize {
        self.start.expose_provenance()
    }

    pub fn is_in_file(&self) -> bool {
        self.origin == Origin::File
    }

    /// If so, kernels may be writing these bytes while the worker reads them.
    pub fn is_on_device(&self) -> bool {
        self.block.is_some()
    }

    /// Starts to track how these bytes, which are still zeros, come to differ from the client's copy.
    pub fn track_changes(&mut self) {
        let protection = self.mapping.as_ref().and_then(|(mapping, _)| mapping.protection());
        self.changes = Some(Changes::new(self.address()..self.address() + self.size, protection));
    }

    /// The bytes, and their changes if those are tracked.
    pub fn with_changes(&mut self) -> Option<(&[u8], &mut Changes)> {
        // SAFETY: this value owns these bytes.
        Some((unsafe { slice::from_raw_parts(self.start, self.size) }, self.changes.as_mut()?))
    }

    /// Copies the bytes into `file`, which then takes their place at the same address.
    pub fn move_into(&mut self, file: &OwnedFd) -> io::Result<()> {
        let is_free = self.origin == Origin::Free && self.changes.is_none();
        let (mapping, _) = self.mapping.as_ref().filter(|_| is_free).ok_or(io::ErrorKind::Unsupported)?;
        let usable = self.size.next_multiple_of(page_size());
        let draft = Mapping::new(usable, None, false)?;
        let (old, new) = (mapping.start(), draft.start());
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: both ranges are the usable bytes of mappings that are ours, and no slice of either exists. The client
        // may write to the file at any time, but these bytes are only ever copied, or given to its own kernels.
        unsafe {
            mm::mmap(new.cast(), usable, access, flags, file, 0)?;
            // A part at a time, so that the buffer never takes twice its size.
            for offset in (0..usable).step_by(HUGE_PAGE) {
                let (old, new, count) = (old.add(offset), new.add(offset), HUGE_PAGE.min(usable - offset));
                // Linux gives shared memory huge pages only when asked like this, and only where a page has been
                // touched.
                new.write_volatile(0);
                libc::madvise(new.cast(), count - count % HUGE_PAGE, MADV_COLLAPSE);
                new.copy_from_nonoverlapping(old, count);
                mm::madvise(old.cast(), count, Advice::LinuxDontNeed)?;
            }
            mm::mremap_fixed(new.cast(), usable, usable, MremapFlags::MAYMOVE, old.cast())?;
        }
        self.origin = Origin::File;
        Ok(())
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: this value owns these bytes.
        unsafe { slice::from_raw_parts(self.start, self.size) }
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: this value owns these bytes.
        unsafe { slice::from_raw_parts_mut(self.start, self.size) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // Its protection must end before the mapping is used again.
        self.changes = None;
        let Some((mapping, allocator)) = self.mapping.take() else { return };
        allocator.live.update(|live| live - 1);
        let usable = self.size.next_multiple_of(page_size());
        if usable <= LARGEST_KEPT && allocator.kept_bytes.get() + usable <= TOTAL_KEPT && self.origin == Origin::Free {
            allocator.kept_bytes.update(|kept| kept + usable);
            allocator.kept.borrow_mut().entry(usable).or_default().push(mapping);
        }
    }
}

#[derive(PartialEq, Eq)]
enum Origin {
    /// Its mapping can be used again for another buffer.
    Free,
    /// The client chose its address.
    Placed,
    /// The client shares it.
    File,
}
