//! A context's index of stale shadows: those whose device may have changes that the program's memory lacks.
//!
//! A shadow refers to its context, so the index does not name the shadow's type.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use crate::lock::Lock;

#[derive(Default)]
pub struct StaleIndex {
    any: AtomicBool,
    /// The highest sequence number of an event whose results have reached the program's memory.
    pub newest_published: AtomicU64,
    entries: Lock<Entries>,
}

#[derive(Default)]
struct Entries {
    /// Keyed by the address of the program's memory, and then by the shadow's own address.
    shadows: BTreeMap<(usize, usize), Weak<dyn Any + Send + Sync>>,
    longest: usize,
}

impl StaleIndex {
    pub fn is_empty(&self) -> bool {
        !self.any.load(Ordering::Acquire)
    }

    pub fn insert(&self, addresses: Range<usize>, shadow: Weak<impl Any + Send + Sync>) {
        let mut entries = self.entries.lock();
        entries.longest = entries.longest.max(addresses.len());
        entries.shadows.insert((addresses.start, shadow.as_ptr().addr()), shadow);
        self.any.store(true, Ordering::Release);
    }

    pub fn remove<T>(&self, addresses: Range<usize>, shadow: &T) {
        let mut entries = self.entries.lock();
        entries.shadows.remove(&(addresses.start, std::ptr::from_ref(shadow).addr()));
        self.any.store(!entries.shadows.is_empty(), Ordering::Release);
    }

    /// Every shadow that overlaps `addresses`, and perhaps some that do not.
    pub fn near<T: Any + Send + Sync>(&self, addresses: &Range<usize>) -> Vec<Arc<T>> {
        if self.is_empty() {
            return Vec::new();
        }
        let entries = self.entries.lock();
        let near = entries.shadows.range((addresses.start.saturating_sub(entries.longest), 0)..(addresses.end, 0));
        near.filter_map(|(_, shadow)| shadow.upgrade()?.downcast().ok()).collect()
    }
}
