//! Zeroed memory for buffers. Each ends where its pages do, so that an overrun meets a guard page.

use std::cell::Cell;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::{io, slice};

use ferricl_ipc::file::{self, HUGE_PAGE, Layout};
use opencl_sys::CL_MEM_OBJECT_ALLOCATION_FAILURE;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use super::changes::Changes;
use super::mapping::Mapping;
use super::parallel::Parallel;
use super::spare;
use crate::failure::Failure;
use crate::memory::Reservation;
use crate::size::page_size;

/// An old kernel spends two of a process's 65,530 mappings on each guarded buffer. Past this many
/// buffers, it gives new ones no guard.
const MOST_PROTECTED: usize = 24_000;

/// A read of a file's page makes Linux map this many bytes around it. A write maps only that page.
const FAULT_AROUND_BYTES: usize = 64 << 10;

/// Part of a device's memory that is mapped into the worker, or a staging copy of it. It is freed when dropped.
///
/// # Safety
///
/// Until then its bytes must stay valid for reading and writing, and belong to no other block.
pub unsafe trait DeviceBlock {
    fn start(&self) -> *mut u8;

    /// Comes before the worker reads these bytes. A staging copy takes them from the device.
    fn fetch(&self, _bytes: Range<usize>) {}

    /// Follows the worker's writing these bytes. A staging copy gives them to the device.
    fn store(&self, _bytes: Range<usize>) {}
}

/// Maps buffers in the worker's own memory.
#[derive(Default)]
pub struct Allocator {
    live: Cell<usize>,
    pub parallel: Cell<Parallel>,
}

impl Allocator {
    /// With an `address`, which must be aligned to a page, the bytes start there.
    pub fn allocate(self: &Rc<Self>, address: Option<usize>, reservation: Reservation) -> Result<Pages, Failure> {
        let size = reservation.size();
        let Layout { length, lead } = Layout::of(size, page_size());
        let spare = address.is_none().then(|| spare::take(length)).flatten();
        let is_stale = spare.is_some();
        let mapping = spare.map_or_else(|| Mapping::new(length, address, self.live.get() < MOST_PROTECTED), Ok);
        let mapping = mapping.map_err(|cause| {
            Failure::new(CL_MEM_OBJECT_ALLOCATION_FAILURE, format!("the server cannot allocate {size} bytes: {cause}"))
        })?;
        self.live.update(|live| live + 1);
        let (origin, lead) = if address.is_some() { (Origin::Placed, 0) } else { (Origin::Free, lead) };
        if is_stale {
            // SAFETY: the mapping has these bytes, which lie on both sides of the buffer's.
            unsafe {
                mapping.start().write_bytes(0, lead);
                mapping.start().add(lead + size).write_bytes(0, length - lead - size);
            }
        }
        let (start, mapping) = (mapping.start().wrapping_add(lead), Some((mapping, Rc::clone(self))));
        Ok(Pages { start, size, used: 0, is_stale, changes: None, origin, mapping, block: None, reservation })
    }
}

/// One allocation's bytes. [`Self::prepare`] or [`Self::prepare_to_overwrite`] comes before any use of them.
pub struct Pages {
    start: *mut u8,
    size: usize,
    /// No command has used the bytes from here on.
    used: usize,
    /// Those bytes are still an earlier buffer's. They are cleared only if a command could see them.
    is_stale: bool,
    changes: Option<Changes>,
    origin: Origin,
    /// One of these two owns the bytes.
    mapping: Option<(Mapping, Rc<Allocator>)>,
    block: Option<Box<dyn DeviceBlock>>,
    reservation: Reservation,
}

impl Pages {
    pub fn of_device(block: Box<dyn DeviceBlock>, reservation: Reservation) -> Self {
        let (start, size, origin, block) = (block.start(), reservation.size(), Origin::Free, Some(block));
        Self { start, size, used: 0, is_stale: false, changes: None, origin, mapping: None, block, reservation }
    }

    pub fn parallel(&self) -> Parallel {
        self.mapping.as_ref().map(|(_, allocator)| allocator.parallel.get()).unwrap_or_default()
    }

    /// Makes every byte that has not been written a zero.
    pub fn prepare(&mut self) {
        self.prepare_to_overwrite(self.size..self.size);
    }

    /// The same for the bytes before `run`, which the caller is about to replace.
    pub fn prepare_to_overwrite(&mut self, run: Range<usize>) -> &mut [u8] {
        let used = self.used;
        if self.is_stale && used < run.start {
            self.parallel().change(&mut self[used..run.start], 1, |_, piece| piece.fill(0));
        }
        self.used = used.max(run.end);
        &mut self[run]
    }

    /// Comes before reading `run`, which a device may have written.
    pub fn fetch(&mut self, run: Range<usize>) {
        self.block.iter().for_each(|block| block.fetch(run.clone()));
    }

    /// Follows writing `run`, which a device may then read.
    pub fn store(&mut self, run: Range<usize>) {
        self.block.iter().for_each(|block| block.store(run.clone()));
    }

    /// For a kernel, which may use it while no slice of these pages exists.
    pub fn address(&self) -> usize {
        self.start.expose_provenance()
    }

    pub fn is_in_file(&self) -> bool {
        self.origin == Origin::File
    }

    /// Starts to track how these bytes, which are still zeros, come to differ from the client's copy.
    pub fn track_changes(&mut self) {
        self.prepare();
        let protection = self.mapping.as_ref().and_then(|(mapping, _)| mapping.protection());
        self.changes = Some(Changes::new(self.address()..self.address() + self.size, protection));
    }

    /// The bytes, and their changes if those are tracked.
    pub fn with_changes(&mut self) -> Option<(&[u8], &mut Changes)> {
        // SAFETY: this value owns these bytes.
        Some((unsafe { slice::from_raw_parts(self.start, self.size) }, self.changes.as_mut()?))
    }

    /// Copies the bytes into `file`, which is zeros, and which then takes their place at the same address. A running
    /// kernel's write faults until its page has moved, so there may be such a kernel only if those faults are resumed.
    pub fn move_into(&mut self, file: &OwnedFd) -> io::Result<()> {
        let may_move = self.origin != Origin::File && self.changes.is_none();
        let (mapping, _) = self.mapping.as_ref().filter(|_| may_move).ok_or(io::ErrorKind::Unsupported)?;
        let (old, length) = (mapping.start(), mapping.size());
        let (draft, used) = (Mapping::new(length, None, false)?, self.start.addr() - old.addr() + self.used);
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: both ranges are the usable bytes of mappings that are ours, and no slice of either exists. The client
        // may write to the file at any time, but these bytes are only ever copied, or given to its own kernels.
        unsafe {
            mm::mmap(draft.start().cast(), length, access, flags, file, 0)?;
            mm::mprotect(old.cast(), length, MprotectFlags::READ)?;
            // A part at a time, so that the buffer never takes twice its size.
            for offset in (0..length).step_by(HUGE_PAGE) {
                let (old, new, count) = (old.add(offset), draft.start().add(offset), HUGE_PAGE.min(length - offset));
                if count == HUGE_PAGE {
                    file::make_huge(new);
                }
                new.copy_from_nonoverlapping(old, count.min(used.saturating_sub(offset)));
                mm::mmap(old.cast(), count, access, flags, file, offset as u64)?;
            }
            drop(draft);
            (0..length).step_by(FAULT_AROUND_BYTES).for_each(|offset| _ = old.add(offset).read_volatile());
        }
        (self.origin, self.is_stale) = (Origin::File, false);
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
        if self.origin == Origin::Free {
            spare::keep(mapping, self.reservation.take_charge());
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
