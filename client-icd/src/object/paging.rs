//! Fetches the part of a device allocation that the program has touched.
//!
//! The extension forbids such an access, but CPU runtimes allow it, and oneMKL makes it for any CPU device.

use std::ops::Range;
use std::sync::Arc;

use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{Read, Region, Times};

use super::host_cache::Part;
use super::{Event, Memory};
use crate::error::Result;
use crate::host::os::faults::Fault;
use crate::host::os::pages::{Overlay, Pages};
use crate::layout::Layout;
use crate::link::{Listener, Session, Submission, Work};
use crate::lock::Lock;
use crate::log;

/// A read that puts its bytes into the cache as it ends. So the end of any command that the device ran after it is seen
/// later, and empties the cache again.
struct PageIn {
    segment: Arc<Memory>,
    pages: Arc<Pages>,
    home: Arc<Session>,
    /// Within the segment.
    range: Range<usize>,
    bytes: Lock<Vec<u8>>,
    fault: Lock<Option<Fault>>,
    done: Arc<Event>,
}

/// Serves a fault in the `pages` of a segment that is for the device of `home`.
pub fn page_in(fault: Fault, segment: Arc<Memory>, pages: Arc<Pages>, home: Arc<Session>) {
    let (context, start) = (segment.context.clone(), pages.address());
    let Some(addresses) = context.host_cache.missing(fault.address, start + segment.attributes.size) else {
        return fault.resume();
    };
    let (range, done) = (addresses.start - start..addresses.end - start, Event::internal(&context));
    let (bytes, fault) = (Lock::new(Vec::with_capacity(range.len())), Lock::new(Some(fault)));
    let this = Arc::new(PageIn { segment, pages, home, range, bytes, fault, done });
    if let Err(error) = this.start().and_then(|()| this.done.wait_for_command()) {
        log::error(format_args!("cannot fetch the device memory that the program has touched: {}", error.reason));
    }
}

impl PageIn {
    fn start(self: &Arc<Self>) -> Result {
        let _placement = self.segment.context.order_placement();
        let wait_for = self.arrivals()?.iter().map(|arrival| arrival.id_on(&self.home)).collect();
        let (read, this) = (Read { source: Some(self.region()), ..Read::default() }, self.clone());
        let sink = Arc::new(move |_, bytes: &[u8]| this.bytes.lock().extend_from_slice(bytes));
        let work = Work::Fetch { operation: Operation::Read(read), bytes: self.range.len(), sink };
        self.home.submit(Submission { queue: 0, wait_for, work, listener: Some(self.clone()) }).map(drop)
    }

    fn region(&self) -> Region {
        Layout::of_range(self.range.clone()).in_buffer(self.segment.id())
    }

    /// The transfers that bring the newest bytes home, if another device has used them.
    fn arrivals(&self) -> Result<Vec<Arc<Event>>> {
        let mut arrivals = Vec::new();
        self.segment.prepare_on(&self.home, &self.range, false, &mut arrivals).map(|_| arrivals)
    }

    /// If another device has taken the bytes meanwhile, this does nothing, and the access faults again.
    fn insert(&self) -> Result {
        let (context, fetched) = (&self.segment.context, std::mem::take(&mut *self.bytes.lock()));
        ensure!(fetched.len() == self.range.len(), CL_OUT_OF_RESOURCES, "the device left out some bytes");
        let placement = context.order_placement();
        if placement.is_some() {
            if !self.arrivals()?.iter().all(|arrival| arrival.has_ended()) {
                return Ok(());
            }
            // The program may write to them, which makes other devices' copies stale.
            self.segment.store.note_write(&self.home, &self.range, &self.done);
        }
        context.host_cache.insert(|| {
            let pages = Overlay::new(self.pages.clone(), self.range.start, &fetched)
                .map_err(|cause| error!(CL_OUT_OF_HOST_MEMORY, "cannot map {} bytes: {cause}", fetched.len()))?;
            Ok(Part { pages, fetched, session: self.home.clone(), region: self.region() })
        })
    }
}

impl Listener for PageIn {
    fn complete(&self, outcome: Result<Option<Times>>) {
        let inserted = outcome.and_then(|_| self.insert());
        self.fault.lock().take_if(|_| inserted.is_ok()).into_iter().for_each(Fault::resume);
        self.done.end(inserted.map(|()| None));
    }
}
