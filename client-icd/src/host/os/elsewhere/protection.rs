//! No page is write-protected, so a host pointer's pages are always compared with their shadow.

use std::ops::Range;

pub enum WriteProtection {}

impl WriteProtection {
    pub fn get() -> Option<&'static Self> {
        None
    }

    pub fn claim(&self, _pages: &Range<usize>) -> bool {
        match *self {}
    }

    pub fn release(&self, _pages: &Range<usize>) {}

    pub fn set(&self, _pages: &Range<usize>, _is_protected: bool) {}

    pub fn unwritten(&self, _pages: Range<usize>) -> Vec<Range<usize>> {
        match *self {}
    }
}
