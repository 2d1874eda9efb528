//! Zeroed memory for buffers, each ending in a guard page.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::ptr;
use std::rc::Rc;
use std::{io, slice};

pub use ferricl_proto::file::BUFFER_ALIGNMENT as ALIGNMENT;
use foldhash::HashMap;
use opencl_sys::CL_MEM_OBJECT_ALLOCATION_FAILURE;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags};

use crate::Failure;
use crate::agent::{DeviceMemory, Lent};
use crate::daemon::Reservation;
use crate::failure::require;

const HUGE_PAGE: usize = 2 << 20;
/// Freed mappings up to this size are kept, because clearing one is cheaper than mapping afresh.
const LARGEST_KEPT: usize = 1 << 20;
const TOTAL_KEPT: usize = 8 << 20;
/// An old kernel spends two of a process's 65,530 mappings on each guarded buffer. Past this many
/// buffers, it gives new ones no guard.
const MOST_PROTECTED: usize = 24_000;
const MADV_COLLAPSE: libc::c_int = 25;
const MADV_GUARD_INSTALL: libc::c_int = 102;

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
        let start =
            if address.is_some() { mapping.base } else { mapping.guard.wrapping_sub(size.next_multiple_of(ALIGNMENT)) };
        let mut pages =
            Pages { start, size, mapping: Some(mapping), lent: None, _reservation, allocator: Rc::clone(self) };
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
        self.mapping.as_ref().is_some_and(|mapping| mapping.origin == Origin::File)
    }

    /// Copies the bytes into `file`, which then takes their place at the same address.
    pub fn move_into(&mut self, file: &OwnedFd) -> io::Result<()> {
        let mapping =
            self.mapping.as_mut().filter(|mapping| mapping.origin == Origin::Free).ok_or(io::ErrorKind::Unsupported)?;
        let usable = self.size.next_multiple_of(page_size());
        let draft = Mapping::new(usable, None, false)?;
        let (old, new) = (mapping.guard.wrapping_sub(usable), draft.guard.wrapping_sub(usable));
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
        mapping.origin = Origin::File;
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
        let allocator = &self.allocator;
        allocator.used.set(allocator.used.get() - self.size);
        if self.lent.is_some() {
            return;
        }
        allocator.live.set(allocator.live.get() - 1);
        let usable = self.size.next_multiple_of(page_size());
        if usable <= LARGEST_KEPT
            && allocator.kept_bytes.get() + usable <= TOTAL_KEPT
            && let Some(mapping) = self.mapping.take().filter(|mapping| mapping.origin == Origin::Free)
        {
            allocator.kept_bytes.set(allocator.kept_bytes.get() + usable);
            allocator.kept.borrow_mut().entry(usable).or_default().push(mapping);
        }
    }
}

struct Mapping {
    base: *mut u8,
    length: usize,
    /// The page after the usable bytes.
    guard: *mut u8,
    origin: Origin,
}

#[derive(PartialEq, Eq)]
enum Origin {
    /// It can be used again for another buffer.
    Free,
    /// The client chose its address.
    Placed,
    /// The client shares it.
    File,
}

impl Mapping {
    fn new(usable: usize, address: Option<usize>, may_protect: bool) -> io::Result<Self> {
        let (page, placed) = (page_size(), address.is_some());
        let alignment = if usable >= HUGE_PAGE && !placed { HUGE_PAGE } else { page };
        let length = usable + alignment;
        let wanted = ptr::without_provenance_mut(address.unwrap_or(0));
        let flags = if placed { MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE } else { MapFlags::PRIVATE };
        // SAFETY: a new mapping, which replaces no other.
        let base = unsafe { mm::mmap_anonymous(wanted, length, ProtFlags::READ | ProtFlags::WRITE, flags) }?;
        let start = base.map_addr(|address| address.next_multiple_of(alignment));
        let guard = start.wrapping_byte_add(usable);
        let origin = if placed { Origin::Placed } else { Origin::Free };
        let mapping = Self { base: base.cast(), length, guard: guard.cast(), origin };
        // SAFETY: both ranges lie within the new mapping, to which nothing refers yet.
        unsafe {
            if usable >= HUGE_PAGE {
                let _ = mm::madvise(start, usable, Advice::LinuxHugepage);
            }
            if libc::madvise(guard, page, MADV_GUARD_INSTALL) != 0 && may_protect {
                mm::mprotect(guard, page, MprotectFlags::empty())?;
            }
        }
        Ok(mapping)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and the `Pages` that lent out its bytes has gone.
        let _ = unsafe { mm::munmap(self.base.cast(), self.length) };
    }
}

/// From the C library, which noted it at start-up. The sandbox hides the kernel's answer.
pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).expect("Linux has a page size")
}
