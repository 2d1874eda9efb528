//! Asks Linux which pages the program has not written.
//!
//! A page is write-protected through userfaultfd in its asynchronous mode, in which a write just ends the protection,
//! with no signal. `PAGEMAP_SCAN` then lists the pages that still have it. Both came in Linux 6.7, and a container may
//! forbid them. Whatever fails, the only effect is that fewer pages are listed.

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

use crate::host::fork::PerProcess;
use crate::lock::Lock;

/// `_IOWR('f', 16, struct pm_scan_arg)`.
const PAGEMAP_SCAN: u32 = 0xc060_6610;
const UFFDIO_WRITEPROTECT_MODE_WP: u64 = 1;

pub struct WriteProtection {
    userfaultfd: OwnedFd,
    pagemap: File,
    /// From start to end. A page has one bit of protection, so it can serve only one tracker.
    claimed: Lock<BTreeMap<usize, usize>>,
}

impl WriteProtection {
    pub fn get() -> Option<&'static Self> {
        static OPENED: PerProcess<Option<WriteProtection>> = PerProcess::new();
        let open = || {
            let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
            // SAFETY: in the asynchronous mode, no thread ever waits for this descriptor.
            let userfaultfd = unsafe { userfaultfd(flags) }.ok()?;
            let mut api = uffdio_api { api: UFFD_API.into(), features: UFFD_FEATURE_WP_ASYNC.into(), ioctls: 0 };
            // SAFETY: the request takes this structure.
            unsafe { ioctl(&userfaultfd, UFFDIO_API, &mut api) }?;
            Some(Self { userfaultfd, pagemap: File::open("/proc/self/pagemap").ok()?, claimed: Lock::default() })
        };
        OPENED.get_or_init(open).as_ref()
    }

    pub fn claim(&self, pages: &Range<usize>) -> bool {
        let mut claimed = self.claimed.lock();
        let is_free = claimed.range(..pages.end).next_back().is_none_or(|(_, &end)| end <= pages.start);
        let mut register = uffdio_register { range: span(pages), mode: UFFDIO_REGISTER_MODE_WP.into(), ioctls: 0 };
        // SAFETY: the request takes this structure.
        let registered = is_free && unsafe { ioctl(&self.userfaultfd, UFFDIO_REGISTER, &mut register) }.is_some();
        claimed.extend(registered.then_some((pages.start, pages.end)));
        registered
    }

    pub fn release(&self, pages: &Range<usize>) {
        // SAFETY: the request takes this structure.
        unsafe { ioctl(&self.userfaultfd, UFFDIO_UNREGISTER, &mut span(pages)) };
        self.claimed.lock().remove(&pages.start);
    }

    pub fn set(&self, pages: &Range<usize>, is_protected: bool) {
        let mode = if is_protected { UFFDIO_WRITEPROTECT_MODE_WP } else { 0 };
        let mut protect = uffdio_writeprotect { range: span(pages), mode };
        // SAFETY: the request takes this structure, and writes to the pages go on as before.
        unsafe { ioctl(&self.userfaultfd, UFFDIO_WRITEPROTECT, &mut protect) };
    }

    /// The pages that are still protected. File-backed pages never count, since another process may write to them.
    pub fn unwritten(&self, pages: Range<usize>) -> Vec<Range<usize>> {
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
#[allow(clippy::cast_possible_wrap, reason = "musl's type is signed")]
unsafe fn ioctl<T>(file: &impl AsRawFd, request: u32, argument: &mut T) -> Option<usize> {
    // SAFETY: the caller's promise.
    unsafe { libc::ioctl(file.as_raw_fd(), request as libc::Ioctl, std::ptr::from_mut(argument)) }.try_into().ok()
}
