//! Learns from Linux which pages the program has not written, so that they need not be compared with their shadow.
//!
//! A page is write-protected through userfaultfd in its asynchronous mode, in which a write just ends the protection,
//! with no signal. `PAGEMAP_SCAN` then lists the pages that still have it. Both came in Linux 6.7, and a container may
//! forbid them. Whatever fails, the only effect is that more pages are compared.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

use linux_raw_sys::general::{
    PAGE_IS_FILE, PAGE_IS_PRESENT, PAGE_IS_WPALLOWED, PAGE_IS_WRITTEN, UFFD_API, UFFD_FEATURE_WP_ASYNC,
    UFFD_USER_MODE_ONLY, UFFDIO_REGISTER_MODE_WP, page_region, pm_scan_arg, uffdio_api, uffdio_range, uffdio_register,
    uffdio_writeprotect,
};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WRITEPROTECT};
use rustix::mm::{UserfaultfdFlags, userfaultfd};
use rustix::param::page_size;

use super::fork::PerProcess;
use crate::lock::Lock;

/// `_IOWR('f', 16, struct pm_scan_arg)`.
const PAGEMAP_SCAN: u32 = 0xc060_6610;
const UFFDIO_WRITEPROTECT_MODE_WP: u64 = 1;

/// Fewer pages are compared as quickly as Linux can be asked.
const LEAST_PAGES: usize = 16;

/// A page is protected once it has been found unchanged this many times in a row, which costs about as much as a fault.
const UNCHANGED_BEFORE_PROTECTING: u8 = 4;

struct Kernel {
    userfaultfd: OwnedFd,
    pagemap: File,
    /// From start to end. A page has one bit of protection, so it can serve only one tracker.
    claimed: Lock<BTreeMap<usize, usize>>,
}

impl Kernel {
    fn get() -> Option<&'static Self> {
        static KERNEL: PerProcess<Option<Kernel>> = PerProcess::new();
        let open = || {
            let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
            // SAFETY: in the asynchronous mode, no thread ever waits for this descriptor.
            let userfaultfd = unsafe { userfaultfd(flags) }.ok()?;
            let mut api = uffdio_api { api: UFFD_API.into(), features: UFFD_FEATURE_WP_ASYNC.into(), ioctls: 0 };
            // SAFETY: the request takes this structure.
            unsafe { ioctl(&userfaultfd, UFFDIO_API, &mut api) }?;
            Some(Self { userfaultfd, pagemap: File::open("/proc/self/pagemap").ok()?, claimed: Lock::default() })
        };
        KERNEL.get_or_init(open).as_ref()
    }

    fn claim(&self, pages: &Range<usize>) -> bool {
        let mut claimed = self.claimed.lock();
        let is_free = claimed.range(..pages.end).next_back().is_none_or(|(_, &end)| end <= pages.start);
        let mut register = uffdio_register { range: span(pages), mode: UFFDIO_REGISTER_MODE_WP.into(), ioctls: 0 };
        // SAFETY: the request takes this structure.
        let registered = is_free && unsafe { ioctl(&self.userfaultfd, UFFDIO_REGISTER, &mut register) }.is_some();
        claimed.extend(registered.then_some((pages.start, pages.end)));
        registered
    }

    fn release(&self, pages: &Range<usize>) {
        // SAFETY: the request takes this structure.
        unsafe { ioctl(&self.userfaultfd, UFFDIO_UNREGISTER, &mut span(pages)) };
        self.claimed.lock().remove(&pages.start);
    }

    fn protect(&self, pages: &Range<usize>) {
        let mut protect = uffdio_writeprotect { range: span(pages), mode: UFFDIO_WRITEPROTECT_MODE_WP };
        // SAFETY: the request takes this structure, and writes to the pages go on as before.
        unsafe { ioctl(&self.userfaultfd, UFFDIO_WRITEPROTECT, &mut protect) };
    }

    /// Those of `pages` that are still protected. A file's never count, since another process may write to them.
    fn unwritten(&self, pages: Range<usize>) -> Vec<Range<usize>> {
        let (mut found, mut regions) = (Vec::new(), [page_region { start: 0, end: 0, categories: 0 }; 64]);
        let mut scan = pm_scan_arg {
            size: size_of::<pm_scan_arg>() as u64,
            flags: 0,
            start: pages.start as u64,
            end: pages.end as u64,
            walk_end: 0,
            vec: regions.as_mut_ptr().expose_provenance() as u64,
            vec_len: regions.len() as u64,
            max_pages: 0,
            category_inverted: (PAGE_IS_WRITTEN | PAGE_IS_FILE).into(),
            category_mask: (PAGE_IS_WRITTEN | PAGE_IS_FILE | PAGE_IS_PRESENT | PAGE_IS_WPALLOWED).into(),
            category_anyof_mask: 0,
            return_mask: PAGE_IS_PRESENT.into(),
        };
        while scan.start < scan.end
            // SAFETY: the request takes this structure, which gives the room that `regions` has.
            && let Some(count) = unsafe { ioctl(&self.pagemap, PAGEMAP_SCAN, &mut scan) }
        {
            let address = |address| usize::try_from(address).unwrap_or(pages.end);
            found.extend(regions[..count].iter().map(|region| address(region.start)..address(region.end)));
            scan.start = if count == regions.len() { regions[count - 1].end } else { scan.end };
        }
        found
    }
}

fn span(pages: &Range<usize>) -> uffdio_range {
    uffdio_range { start: pages.start as u64, len: pages.len() as u64 }
}

/// # Safety
///
/// `request` must take a `T`, and be harmless with it.
unsafe fn ioctl<T>(file: &impl AsRawFd, request: u32, argument: &mut T) -> Option<usize> {
    // SAFETY: the caller's promise.
    unsafe { libc::ioctl(file.as_raw_fd(), libc::Ioctl::from(request), std::ptr::from_mut(argument)) }.try_into().ok()
}

/// Tracks the whole pages within some memory.
pub struct WriteTracker {
    pages: Range<usize>,
    /// For each page, how often in a row it has been compared and found unchanged. Empty if they cannot be tracked.
    unchanged: Vec<u8>,
    /// Set once the pages have been claimed. Memory that changes all the time never is.
    kernel: Option<&'static Kernel>,
}

impl WriteTracker {
    pub fn new(addresses: Range<usize>) -> Self {
        let pages = whole_pages(&addresses);
        let count = pages.len() / page_size();
        Self { pages, unchanged: vec![0; if count < LEAST_PAGES { 0 } else { count }], kernel: None }
    }

    /// The parts of `addresses` that may have been written since they were last compared.
    pub fn suspects(&self, addresses: Range<usize>) -> Vec<Range<usize>> {
        let pages = whole_pages(&(addresses.start.max(self.pages.start)..addresses.end.min(self.pages.end)));
        let unwritten = self.kernel.map(|kernel| kernel.unwritten(pages)).unwrap_or_default();
        let starts = [addresses.start].into_iter().chain(unwritten.iter().map(|run| run.end));
        let ends = unwritten.iter().map(|run| run.start).chain([addresses.end]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|run| !run.is_empty()).collect()
    }

    /// Says that `addresses` are about to be compared, and every change in them taken. The protection must come first,
    /// or a write between the two would be missed.
    pub fn before_comparing(&mut self, addresses: &Range<usize>) {
        let (indices, page) = (self.indices(&whole_pages(addresses)), page_size());
        let mut due = Vec::<Range<usize>>::new();
        for (index, unchanged) in indices.clone().zip(&mut self.unchanged[indices]) {
            *unchanged = (*unchanged + 1) % (UNCHANGED_BEFORE_PROTECTING + 1);
            let start = self.pages.start + index * page;
            match due.last_mut() {
                _ if *unchanged > 0 => {}
                Some(last) if last.end == start => last.end += page,
                _ => due.push(start..start + page),
            }
        }
        if !due.is_empty() && self.kernel.is_none() {
            self.kernel = Kernel::get().filter(|kernel| kernel.claim(&self.pages));
        }
        if let Some(kernel) = self.kernel {
            due.iter().for_each(|pages| kernel.protect(pages));
        }
    }

    /// Notes that the program or a device has changed `addresses`, and so is likely to again.
    pub fn note_change(&mut self, addresses: &Range<usize>) {
        let indices = self.indices(addresses);
        self.unchanged[indices].fill(0);
    }

    /// Of the tracked pages that `addresses` touch.
    fn indices(&self, addresses: &Range<usize>) -> Range<usize> {
        let [start, end] = [addresses.start, addresses.end].map(|address| address.saturating_sub(self.pages.start));
        let end = end.div_ceil(page_size()).min(self.unchanged.len());
        (start / page_size()).min(end)..end
    }
}

impl Drop for WriteTracker {
    fn drop(&mut self) {
        if let Some(kernel) = self.kernel {
            kernel.release(&self.pages);
        }
    }
}

fn whole_pages(addresses: &Range<usize>) -> Range<usize> {
    let start = addresses.start.next_multiple_of(page_size());
    start..start.max(addresses.end - addresses.end % page_size())
}
