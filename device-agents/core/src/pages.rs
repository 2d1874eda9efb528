//! Zeroed memory for buffers. Each ends where its pages do, so that an overrun meets a guard page.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::{io, slice};

pub use ferricl_ipc::file::BUFFER_ALIGNMENT as ALIGNMENT;
use foldhash::HashMap;
use opencl_sys::CL_MEM_OBJECT_ALLOCATION_FAILURE;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use crate::Failure;
use crate::agent::{DeviceMemory, Lent};
use crate::changes::Changes;
use crate::daemon::Reservation;
use crate::failure::require;
use crate::mapping::{HUGE_PAGE, Mapping, page_size};

/// Freed mappings up to this size are kept, because clearing one is cheaper than mapping afresh.
const LARGEST_KEPT: usize = 1 << 20;
const TOTAL_KEPT: usize = 8 << 20;
/// An old kernel spends two of a process's 65,530 mappings on each guarded buffer. Past this many
/// buffers, it gives new ones no guard.
const MOST_PROTECTED: usize = 24_000;
const MADV_COLLAPSE: libc::c_int = 25;

/// A session's memory, held to the device's limits.
pub struct Allocator {
    limit: usize,
    used: Cell<usize>,
    live: Cell<usize>,
    largest_placed: Cell<usize>,
    /// By usable size.
    kept: RefCell<HashMap<usize, Vec<Mapping>>>,
    kept_bytes: Cell<usize>,
    device: Option<Box<dyn DeviceMemory>>,
}

impl Allocator {
    pub fn new(limit: usize, device: Option<Box<dyn DeviceMemory>>) -> Rc<Self> {
        let (used, live, largest_placed, kept, kept_bytes) = Default::default();
        Rc::new(Self { limit, used, live, largest_placed, kept, kept_bytes, device })
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    /// The largest size that has been allocated at an address.
    pub fn largest_placed(&self) -> usize {
        self.largest_placed.get()
    }

    /// With an `address`, which must be aligned to a page, the bytes start there.
    pub fn allocate(self: &Rc<Self>, size: usize, address: Option<usize>, on_chip: bool) -> Result<Pages, Failure> {
        let free = self.limit - self.used.get();
        require!(
            size <= free,
            CL_MEM_OBJECT_ALLOCATION_FAILURE,
            "{size} bytes do not fit: the device has {free} of its {} bytes free",
            self.limit
        );
        let _reservation = Reservation::new(size as u64)?;
        if let Some(device) = &self.device {
            let lent = device.allocate(size, on_chip)?;
            self.used.set(self.used.get() + size);
            return Ok(Pages {
                start: lent.start(),
                size,
                changes: None,
                origin: Origin::Free,
                mapping: None,
                lent: Some(lent),
                _reservation,
                allocator: Rc::clone(self),
            });
        }
        let usable = size.next_multiple_of(page_size());
        let kept = self.kept.borrow_mut().get_mut(&usable).filter(|_| address.is_none()).and_then(Vec::pop);
        let reused = kept.is_some();
        let mapping = match kept {
            Some(mapping) => mapping,
            None => Mapping::new(usable, address, self.live.get() < MOST_PROTECTED).map_err(|cause| {
                let reason = format!("the server cannot allocate {size} bytes: {cause}");
                Failure::new(CL_MEM_OBJECT_ALLOCATION_FAILURE, reason)
            })?,
        };
        self.used.set(self.used.get() + size);
        self.live.set(self.live.get() + 1);
        self.largest_placed.update(|largest| largest.max(address.map_or(0, |_| size)));
        let (origin, lead) = match address {
            Some(_) => (Origin::Placed, 0),
            None => (Origin::Free, usable - size.next_multiple_of(ALIGNMENT)),
        };
        let (start, mapping, allocator) = (mapping.start().wrapping_add(lead), Some(mapping), Rc::clone(self));
        let mut pages = Pages { start, size, changes: None, origin, mapping, lent: None, _reservation, allocator };
        if reused {
            self.kept_bytes.set(self.kept_bytes.get() - usable);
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
    mapping: Option<Mapping>,
    lent: Option<Box<dyn Lent>>,
    _reservation: Reservation,
    allocator: Rc<Allocator>,
}

impl Pages {
    /// For a kernel, which may use it while no slice of these pages exists.
    pub fn address(&self) -> usize {
        self.start.expose_provenance()
    }

    pub fn is_in_file(&self) -> bool {
        self.origin == Origin::File
    }

    /// Whether kernels may be writing these bytes while the worker reads them.
    pub fn is_lent(&self) -> bool {
        self.lent.is_some()
    }

    /// Starts to track how these bytes, which are still zeros, come to differ from the client's copy.
    pub fn track_changes(&mut self) {
        let protection = self.mapping.as_ref().and_then(Mapping::protection);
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
        let mapping = self.mapping.as_ref().filter(|_| is_free).ok_or(io::ErrorKind::Unsupported)?;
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
                // Linux gives shared memory huge pages only when asked like this, and only where a page has been touched.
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
        let allocator = &self.allocator;
        allocator.used.set(allocator.used.get() - self.size);
        if self.lent.is_some() {
            return;
        }
        allocator.live.set(allocator.live.get() - 1);
        let usable = self.size.next_multiple_of(page_size());
        if usable <= LARGEST_KEPT
            && allocator.kept_bytes.get() + usable <= TOTAL_KEPT
            && self.origin == Origin::Free
            && let Some(mapping) = self.mapping.take()
        {
            allocator.kept_bytes.set(allocator.kept_bytes.get() + usable);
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
