//! Chooses which of a host pointer's pages to write-protect. A page that is still protected need not be compared with
//! its shadow. But protecting a page costs about one comparison, and a write to a protected page costs several.

use std::ops::Range;

use ferricl_ipc::file::HUGE_PAGE;

use super::os::page_size;
use super::os::protection::WriteProtection;

/// With fewer pages than this, comparing them is as quick as asking Linux.
const MIN_PAGES: usize = 16;

/// After a fault, a page stays unprotected until it has been found unchanged this many times in a row.
const COOLING: Page = Page::Cooling(3);

/// Once the library's own stores form a run this long, the run is assumed to continue.
const LONG_RUN_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    /// Just written. It may be written again after one command, so protecting it would cost more than it saves.
    New,
    /// It is protected when it is next compared.
    Due,
    Cooling(u8),
    /// Write-protected, unless a write has since lifted the protection.
    Protected,
}

/// Tracks the whole pages within some memory.
pub struct WriteTracker {
    addresses: Range<usize>,
    /// Empty if they cannot be tracked.
    pages: Vec<Page>,
    /// Set once the pages have been claimed. Memory that is used only once never is.
    protection: Option<&'static WriteProtection>,
    /// The library's latest stores, with no gap between them.
    run: Range<usize>,
}

impl WriteTracker {
    pub fn new(addresses: Range<usize>) -> Self {
        let addresses = whole_pages(&addresses);
        let count = addresses.len() / page_size();
        Self {
            addresses,
            pages: vec![Page::New; if count < MIN_PAGES { 0 } else { count }],
            protection: None,
            run: 0..0,
        }
    }

    /// The parts of `addresses` that may have been written since they were last compared.
    pub fn possibly_written(&self, addresses: Range<usize>) -> Vec<Range<usize>> {
        let pages = self.addresses_of(self.indices(&whole_pages(&addresses)));
        let unwritten = self.protection.map(|protection| protection.unwritten(pages)).unwrap_or_default();
        let starts = [addresses.start].into_iter().chain(unwritten.iter().map(|run| run.end));
        let ends = unwritten.iter().map(|run| run.start).chain([addresses.end]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|run| !run.is_empty()).collect()
    }

    /// Called before `addresses` are compared and their changes uploaded. Pages are protected before the comparison, or
    /// a write between the two steps would be missed.
    pub fn before_comparing(&mut self, addresses: &Range<usize>) {
        let indices = self.indices(&whole_pages(addresses));
        for page in &mut self.pages[indices.clone()] {
            *page = match *page {
                Page::New => Page::Due,
                Page::Due | Page::Cooling(0) => Page::Protected,
                Page::Cooling(left) => Page::Cooling(left - 1),
                Page::Protected => COOLING,
            };
        }
        if self.protection.is_none() && self.pages[indices.clone()].contains(&Page::Protected) {
            self.protection = WriteProtection::get().filter(|protection| protection.claim(&self.addresses));
            if self.protection.is_none() {
                return self.pages.clear();
            }
        }
        let mut start = indices.start;
        for run in self.pages[indices].chunk_by(|page, next| page == next) {
            if let (Some(protection), Page::Protected) = (self.protection, run[0]) {
                protection.set(&self.addresses_of(start..start + run.len()), true);
            }
            start += run.len();
        }
    }

    /// Notes that the program has changed `addresses`, and so is likely to again.
    pub fn note_change(&mut self, addresses: &Range<usize>) {
        let indices = self.indices(addresses);
        self.pages[indices].iter_mut().filter(|page| matches!(page, Page::Cooling(_))).for_each(|page| *page = COOLING);
    }

    /// Lifts the protection before a known write, to avoid its page faults. The pages then count as possibly written.
    pub fn unprotect(&mut self, addresses: &Range<usize>) {
        let indices = self.indices(addresses);
        if let Some(protection) = self.protection.filter(|_| self.pages[indices.clone()].contains(&Page::Protected)) {
            protection.set(&self.addresses_of(indices.clone()), false);
        }
        self.pages[indices].fill(Page::New);
    }

    /// Says that the library is about to store to `addresses`.
    pub fn before_storing(&mut self, addresses: &Range<usize>) {
        let start = if self.run.end == addresses.start { self.run.start } else { addresses.start };
        let was_long = start < addresses.start && self.run.len() >= LONG_RUN_BYTES;
        self.run = start..addresses.end;
        let end = addresses.end.next_multiple_of(HUGE_PAGE);
        if self.run.len() >= LONG_RUN_BYTES && (!was_long || addresses.start.next_multiple_of(HUGE_PAGE) < end) {
            self.unprotect(&(addresses.start..end));
        }
    }

    /// The indices of the tracked pages that `addresses` touch.
    fn indices(&self, addresses: &Range<usize>) -> Range<usize> {
        let [start, end] = [addresses.start, addresses.end].map(|at| at.saturating_sub(self.addresses.start));
        let end = end.div_ceil(page_size()).min(self.pages.len());
        (start / page_size()).min(end)..end
    }

    fn addresses_of(&self, indices: Range<usize>) -> Range<usize> {
        self.addresses.start + indices.start * page_size()..self.addresses.start + indices.end * page_size()
    }
}

impl Drop for WriteTracker {
    fn drop(&mut self) {
        if let Some(protection) = self.protection {
            protection.release(&self.addresses);
        }
    }
}

fn whole_pages(addresses: &Range<usize>) -> Range<usize> {
    let start = addresses.start.next_multiple_of(page_size());
    start..start.max(addresses.end - addresses.end % page_size())
}
