//! Host memory of the library's own, which costs nothing until it is touched.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use ferricl_ipc::file::{self, HUGE_PAGE, Layout};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags};

/// Pages of zeros.
pub struct Pages {
    address: usize,
    size: usize,
    /// How many bytes come before those that were asked for.
    lead: usize,
}

impl Pages {
    pub fn new(size: usize) -> io::Result<Self> {
        Self::map(0, size, ProtFlags::READ | ProtFlags::WRITE, MapFlags::empty())
    }

    /// For pages that will all be used.
    pub fn huge(size: usize) -> io::Result<Self> {
        let mut pages = Self::new(size + HUGE_PAGE)?;
        pages.lead = pages.address.next_multiple_of(HUGE_PAGE) - pages.address;
        // SAFETY: the advice changes no byte.
        let _ =
            unsafe { mm::madvise(std::ptr::with_exposed_provenance_mut(pages.address()), size, Advice::LinuxHugepage) };
        Ok(pages)
    }

    /// Pages that fault until they are opened. Fails with `AlreadyExists` if the program has something there.
    pub fn at(address: usize, size: usize) -> io::Result<Self> {
        let pages = Self::map(address, size, ProtFlags::empty(), MapFlags::FIXED_NOREPLACE)?;
        // Kernels before 4.17 take the address as a hint.
        if pages.address == address { Ok(pages) } else { Err(io::ErrorKind::AlreadyExists.into()) }
    }

    pub fn open(&mut self) -> io::Result<()> {
        let start = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the mapping is ours, and only gains access.
        Ok(unsafe { mm::mprotect(start, self.size, MprotectFlags::READ | MprotectFlags::WRITE) }?)
    }

    pub fn open_huge(&mut self) -> io::Result<()> {
        // SAFETY: the advice changes no byte.
        let _ = unsafe {
            mm::madvise(std::ptr::with_exposed_provenance_mut(self.address), self.size, Advice::LinuxHugepage)
        };
        self.open()
    }

    /// Opens unused pages, and puts a new file in the place of their first `size` bytes.
    pub fn open_in_file(&mut self, size: usize) -> io::Result<OwnedFd> {
        let length = size.next_multiple_of(rustix::param::page_size());
        assert!(length <= self.size);
        let file = file::sealed("ferricl-unified", length as u64)?;
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: it replaces a part of our own mapping, which nothing uses yet.
        unsafe { mm::mmap(std::ptr::with_exposed_provenance_mut(self.address), length, access, flags, &file, 0) }?;
        self.open().map(|()| file)
    }

    /// Bytes of a new file, laid out as `ShareMemory` says.
    pub fn in_file(size: usize) -> io::Result<(Self, OwnedFd)> {
        let Layout { length, lead } = Layout::of(size, rustix::param::page_size());
        // A huge page costs less than half as many small ones. The device asks for those that its bytes fill.
        let has_huge_tail = length % HUGE_PAGE >= HUGE_PAGE / 2;
        let length = if has_huge_tail { length.next_multiple_of(HUGE_PAGE) } else { length };
        let file = file::sealed("ferricl-buffer", length as u64)?;
        let mut pages = Self::new(length + HUGE_PAGE)?;
        let start = pages.address.next_multiple_of(HUGE_PAGE);
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: it replaces a part of `pages`, which nothing uses yet.
        unsafe { mm::mmap(std::ptr::with_exposed_provenance_mut(start), length, access, flags, &file, 0) }?;
        if has_huge_tail {
            // SAFETY: that is the end of the file.
            unsafe { file::make_huge(std::ptr::with_exposed_provenance_mut(start + length - HUGE_PAGE)) };
        }
        pages.lead = start - pages.address + lead;
        Ok((pages, file))
    }

    fn map(address: usize, size: usize, access: ProtFlags, flags: MapFlags) -> io::Result<Self> {
        let hint = std::ptr::without_provenance_mut(address);
        // SAFETY: without `MAP_FIXED`, the call replaces nothing.
        let mapped = unsafe { mm::mmap_anonymous(hint, size, access, flags | MapFlags::PRIVATE) }?;
        Ok(Self { address: mapped.expose_provenance(), size, lead: 0 })
    }

    pub fn address(&self) -> usize {
        self.address + self.lead
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every region within it keeps it alive.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.address), self.size) };
    }
}

/// Some bytes in the place of pages that were never opened. Those fault again once this is dropped.
pub struct Overlay {
    addresses: Range<usize>,
    _pages: Arc<Pages>,
}

impl Overlay {
    /// All of `bytes` appear at once, so no thread of the program sees a part of them. `offset` is that of a page.
    pub fn new(pages: Arc<Pages>, offset: usize, bytes: &[u8]) -> io::Result<Self> {
        let (start, length) = (pages.address + offset, bytes.len());
        assert!(offset + length <= pages.size);
        let draft = Pages::map(0, length, ProtFlags::READ | ProtFlags::WRITE, MapFlags::POPULATE)?;
        let [from, to] = [draft.address, start].map(std::ptr::with_exposed_provenance_mut::<u8>);
        // SAFETY: the draft has room for the bytes, and then replaces a part of `pages` to which we hold no reference.
        unsafe {
            from.copy_from_nonoverlapping(bytes.as_ptr(), length);
            mm::mremap_fixed(from.cast(), length, length, MremapFlags::MAYMOVE, to.cast())?;
        }
        std::mem::forget(draft);
        Ok(Self { addresses: start..start + length, _pages: pages })
    }

    pub fn addresses(&self) -> Range<usize> {
        self.addresses.clone()
    }

    /// The bytes, as they are once the program's writes to them fault.
    pub fn freeze(&self) -> &[u8] {
        let start = std::ptr::with_exposed_provenance_mut::<u8>(self.addresses.start);
        // SAFETY: the pages are ours, and stay readable for as long as this value lives.
        unsafe {
            let _ = mm::mprotect(start.cast(), self.addresses.len(), MprotectFlags::READ);
            std::slice::from_raw_parts(start, self.addresses.len())
        }
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        let (start, flags) =
            (std::ptr::with_exposed_provenance_mut(self.addresses.start), MapFlags::PRIVATE | MapFlags::FIXED);
        // SAFETY: it replaces only this value's own pages.
        let _ = unsafe { mm::mmap_anonymous(start, self.addresses.len(), ProtFlags::empty(), flags) };
    }
}
