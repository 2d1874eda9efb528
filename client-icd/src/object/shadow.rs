//! Synchronises a host pointer's memory, which the program uses with no OpenCL call, with one device's copy of it.
//!
//! The shadow is a third copy, which holds the bytes as of the last synchronisation. Host bytes that differ from it are
//! uploaded, and device bytes that differ from it are merged into the host's. So the two may write different bytes of
//! one page.
//!
//! Uploads and fetches are commands outside any queue. A fetch waits for the uploads before it, and nothing is uploaded
//! while a fetch is under way, since its older bytes would undo the upload.
//!
//! Ranges here count the shadow's bytes, which leave out the padding of an image's rows.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::region::Start;
use ferricl_proto::v1::{Read, Region, Write};
use ferricl_proto::{CHUNK_BYTES, TRACKED_BLOCK_BYTES as BLOCK, repeated_block};

use super::{Context, Event};
use crate::error::Result;
use crate::host::diff::{self, Precision};
use crate::host::region::{HostMemory, HostRegion};
use crate::host::written::WriteTracker;
use crate::layout::{Layout, overlap};
use crate::link::{Session, Work};
use crate::lock::Lock;

/// A run this long is a write of its own, sent straight from the shadow. Shorter ones are copied into one command.
const LONG_RUN_BYTES: usize = 32 << 10;

pub struct Shadow {
    pub session: Arc<Session>,
    /// All of the device's copy: a buffer's bytes, or else an image, which moves whole.
    region: Region,
    /// Where the bytes lie in `host`, and so in the store.
    layout: Layout,
    host: HostMemory,
    bytes: HostRegion,
    context: Arc<Context>,
    tracks_changes: bool,
    state: Lock<State>,
}

struct State {
    tracker: WriteTracker,
    /// The shadow starts as zeros but the device's copy did not, so the first upload must send every byte.
    differs_anywhere: bool,
    uploads: Vec<Arc<Event>>,
    fetches: Vec<Arc<Event>>,
    /// The commands whose writes the program's memory lacks, oldest first.
    writers: VecDeque<Writer>,
}

struct Writer {
    event: Arc<Event>,
    range: Range<usize>,
    results: Results,
}

/// How a writer's bytes reach the program's memory.
#[derive(Clone)]
pub enum Results {
    Unfetched,
    /// Unfetched, for a map. A map writes nothing, but a kernel may have written through a pointer that it had kept. The
    /// program does not touch the range until the map ends.
    Mapped,
    Fetching(Arc<Event>),
    /// They come from the host, and are merged as the command ends.
    Known,
}

impl Writer {
    fn is_unfetched(&self) -> bool {
        match &self.results {
            Results::Unfetched | Results::Mapped => self.event.status() >= 0,
            Results::Fetching(fetch) => fetch.status() < 0 && self.event.status() >= 0,
            Results::Known => false,
        }
    }

    fn is_settled(&self) -> bool {
        let is_fetching = matches!(&self.results, Results::Fetching(fetch) if !fetch.has_ended());
        self.event.has_ended() && !is_fetching && !self.is_unfetched()
    }
}

impl State {
    fn tidy(&mut self) {
        self.uploads.retain(|upload| !upload.has_ended());
        self.fetches.retain(|fetch| !fetch.has_ended());
        while self.writers.pop_front_if(|writer| writer.is_settled()).is_some() {}
        // Merges the launches that have ended without a wait, so that the list stays short.
        let has_ended = |writer: &Writer| writer.event.has_ended() && writer.is_unfetched();
        while self.writers.front().is_some_and(has_ended)
            && let Some(second) = self.writers.get(1).filter(|second| has_ended(second) || second.is_settled())
        {
            if second.is_unfetched() {
                self.writers[0].range = hull(&self.writers[0].range, &second.range);
                self.writers[0].results = Results::Unfetched;
            }
            self.writers.remove(1);
        }
    }
}

fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.min(b.start)..a.end.max(b.end)
}

impl Shadow {
    /// `is_blank` says that the device's copy is still zeros.
    pub fn new(
        context: &Arc<Context>,
        session: &Arc<Session>,
        region: Region,
        (host, layout): (HostMemory, Layout),
        is_blank: bool,
        tracks_changes: bool,
    ) -> Result<Arc<Self>> {
        let size = layout.bytes();
        let bytes = HostMemory::zeroed(size)
            .map_err(|cause| error!(CL_OUT_OF_HOST_MEMORY, "cannot shadow {size} bytes of a host pointer: {cause}"))?;
        let (uploads, fetches, writers) = Default::default();
        let tracker = WriteTracker::new(host.region(layout).addresses());
        let state = Lock::new(State { tracker, differs_anywhere: !is_blank, uploads, fetches, writers });
        let (bytes, session, context) = (bytes.region(Layout::of_range(0..size)), session.clone(), context.clone());
        Ok(Arc::new(Self { session, region, layout, host, bytes, context, tracks_changes, state }))
    }

    /// The context's stale shadows that overlap these addresses of the program's memory.
    pub fn stale_within(context: &Context, addresses: &Range<usize>) -> Vec<Arc<Self>> {
        let mut shadows: Vec<Arc<Self>> = context.stale.near(addresses);
        shadows.retain(|shadow| overlap(&shadow.host().addresses(), addresses) && shadow.is_stale());
        shadows
    }

    /// The program's memory.
    pub fn host(&self) -> HostRegion {
        self.host.region(self.layout)
    }

    /// The bytes from the first to the last of a box in the store.
    pub fn range_of(&self, area: &Layout) -> Range<usize> {
        self.layout.bytes_before(area.range().start)..self.layout.bytes_before(area.range().end)
    }

    pub fn tracks_changes(&self) -> bool {
        self.tracks_changes
    }

    /// Uploads the program's changes within `range`. Returns false if a fetch must end first. `turn` is the command that
    /// needs the changes, if that command is next to run and waits for nothing else.
    pub fn upload(&self, range: Range<usize>, turn: Option<&Event>) -> Result<bool> {
        let state = &mut *self.state.lock();
        state.tidy();
        let moves_whole = state.differs_anywhere || !matches!(self.region.start, Some(Start::Buffer(_)));
        let range = if moves_whole { 0..self.layout.bytes() } else { range };
        let possibly_written = state.tracker.possibly_written(self.addresses(&range));
        let may_run = |writer: &&Writer| !turn.is_some_and(|turn| turn.is_or_precedes(&writer.event));
        let is_written = state.writers.iter().filter(may_run).any(|it| overlap(&it.range, &range) && !it.is_settled());
        // Without runs, each stretch of changed bytes would be a command, so the device's changes are fetched first.
        if !state.fetches.is_empty() || (is_written && !self.tracks_changes() && turn.is_none()) {
            return Ok(!state.differs_anywhere && possibly_written.iter().all(|addresses| self.is_unchanged(addresses)));
        }
        let precision = match std::mem::take(&mut state.differs_anywhere) {
            true => Precision::All,
            false if is_written => Precision::Bytes,
            false => Precision::Blocks,
        };
        let (mut runs, mut image_has_changed) = (Vec::new(), false);
        for addresses in possibly_written {
            state.tracker.before_comparing(&addresses);
            for piece in pieces(self.range_at(&addresses), CHUNK_BYTES) {
                self.for_each_run(piece, |at, host, shadow| diff::take_changes(at, host, shadow, precision, &mut runs));
                runs.iter().for_each(|run| state.tracker.note_change(&self.addresses(run)));
                match self.region.start {
                    Some(Start::Buffer(_)) => self.send(&runs, state)?,
                    _ => image_has_changed |= !runs.is_empty(),
                }
                runs.clear();
                self.session.ring.send_ahead();
            }
        }
        if image_has_changed {
            state.uploads.push(self.run(Work::Write(self.region, self.bytes.clone()), &[])?);
        }
        if state.uploads.len() > 1 {
            state.uploads = vec![self.run(Work::Nothing, &state.uploads)?];
        }
        Ok(true)
    }

    fn is_unchanged(&self, addresses: &Range<usize>) -> bool {
        let mut same = true;
        self.for_each_run(self.range_at(addresses), |_, host, shadow| same = same && host == shadow);
        same
    }

    fn send(&self, runs: &[Range<usize>], state: &mut State) -> Result {
        let (mut write, mut data, mut end) = (Write { target: Some(self.region), ..Write::default() }, Vec::new(), 0);
        for run in runs {
            let run = &(self.send_repeats(run, state)?..run.end);
            if run.len() >= LONG_RUN_BYTES || !self.tracks_changes() {
                state.uploads.push(self.run(Work::Write(self.region_of(run), self.bytes.part(run.clone())), &[])?);
            } else {
                write.runs.extend([run.start - end, run.len()].map(|count| count as u64));
                self.bytes.append_to(run.clone(), &mut data);
                end = run.end;
            }
        }
        if !data.is_empty() {
            let write = Operation::Write(Write { data: data.into(), ..write });
            state.uploads.push(self.run(Work::Device(write), &[])?);
        }
        Ok(())
    }

    /// If a long run's whole blocks are all alike, sends just one. Returns the start of what is left to send.
    fn send_repeats(&self, run: &Range<usize>, state: &mut State) -> Result<usize> {
        let blocks = run.start..run.end - run.len() % BLOCK;
        let may_repeat = self.tracks_changes() && run.len() >= LONG_RUN_BYTES && run.start.is_multiple_of(BLOCK);
        let block = || repeated_block(&self.bytes.lend(blocks.clone())).map(Bytes::copy_from_slice);
        let Some(data) = may_repeat.then(block).flatten() else { return Ok(run.start) };
        let write = Write { target: Some(self.region_of(&blocks)), data, repeats: true, ..Write::default() };
        state.uploads.push(self.run(Work::Device(Operation::Write(write)), &[])?);
        Ok(blocks.end)
    }

    /// Adds to `after` the uploads that a command must wait for, and notes what it may write.
    pub fn admit(self: &Arc<Self>, writer: Option<(&Arc<Event>, Range<usize>, Results)>, after: &mut Vec<Arc<Event>>) {
        let mut state = self.state.lock();
        after.extend(state.uploads.iter().cloned());
        let Some((event, range, results)) = writer else { return };
        if let Results::Fetching(fetch) = &results {
            state.fetches.push(fetch.clone());
        }
        if state.writers.is_empty() {
            self.context.stale.insert(self.host().addresses(), Arc::downgrade(self));
        }
        let index = state.writers.partition_point(|writer| writer.event.sequence < event.sequence);
        state.writers.insert(index, Writer { event: event.clone(), range, results });
    }

    /// Enqueues a fetch right behind `event`, for the writers that are sure to end before it. This saves a round trip. No
    /// command that `event` waits for may be waiting for this process.
    pub fn fetch_behind(self: &Arc<Self>, event: &Arc<Event>) {
        let state = &mut *self.state.lock();
        state.tidy();
        let older = state.writers.partition_point(|writer| writer.event.sequence <= event.sequence);
        let newest = (0..older).rev().take_while(|&at| !matches!(state.writers[at].results, Results::Fetching(_)));
        let is_due = |writer: &Writer| writer.event.has_ended() || writer.event.is_or_precedes(event);
        let due = newest.filter(|&at| state.writers[at].is_unfetched() && is_due(&state.writers[at])).collect();
        // If the session is lost, `fetch_ended` will say so.
        drop(self.fetch(state, due, Some(event)));
    }

    /// Fetches the results of the writers that have ended and are no newer than `sequence`, and adds to `fetches` all
    /// that must end before the program's memory has them.
    pub fn fetch_ended(self: &Arc<Self>, sequence: u64, fetches: &mut Vec<Arc<Event>>) -> Result {
        let state = &mut *self.state.lock();
        state.tidy();
        let older = state.writers.partition_point(|writer| writer.event.sequence <= sequence);
        let ended: Vec<_> = (0..older).filter(|&at| state.writers[at].event.has_ended()).collect();
        let due = ended.iter().copied().filter(|&at| state.writers[at].is_unfetched()).collect();
        // If the device is lost, the loss of its changes is reported only once.
        self.fetch(state, due, None).inspect_err(|_| state.writers.clear())?;
        for at in ended {
            if let Results::Fetching(fetch) = &state.writers[at].results
                && !fetches.last().is_some_and(|last| Arc::ptr_eq(last, fetch))
            {
                fetches.push(fetch.clone());
            }
        }
        Ok(())
    }

    /// One fetch for the writers at the indices `due`.
    fn fetch(self: &Arc<Self>, state: &mut State, due: Vec<usize>, behind: Option<&Arc<Event>>) -> Result {
        let written = due.iter().map(|&at| state.writers[at].range.clone()).reduce(|a, b| hull(&a, &b));
        let Some(Range { start, end }) = written else { return Ok(()) };
        let range = match self.region.start {
            Some(Start::Buffer(_)) => start - start % BLOCK..end.next_multiple_of(BLOCK).min(self.layout.bytes()),
            _ => 0..self.layout.bytes(),
        };
        let mapped = due.iter().map(|&at| &state.writers[at]).find(|writer| matches!(writer.results, Results::Mapped));
        let (this, mapped) = (self.clone(), mapped.map(|writer| writer.range.clone()).unwrap_or_default());
        let read =
            Read { source: Some(self.region_of(&range)), only_changes: self.tracks_changes(), ..Read::default() };
        let work = Work::Fetch {
            operation: Operation::Read(read),
            bytes: range.len(),
            sink: Arc::new(move |at, bytes| {
                let start = range.start + at;
                this.merge(start, bytes, mapped.start <= start && start + bytes.len() <= mapped.end);
            }),
        };
        let fetch = self.run(work, &Vec::from_iter(state.uploads.iter().chain(behind).cloned()))?;
        due.into_iter().for_each(|at| state.writers[at].results = Results::Fetching(fetch.clone()));
        state.fetches.push(fetch);
        Ok(())
    }

    fn merge(&self, offset: usize, device: &[u8], is_exclusive: bool) {
        let (mut state, range) = (self.state.lock(), offset..offset + device.len());
        state.tracker.before_storing(&self.addresses(&range));
        self.for_each_run(range, |at, host, shadow| {
            diff::merge(&device[at - offset..][..host.len()], host, shadow, is_exclusive)
        });
    }

    /// Notes that the program is about to write to a box of the store.
    pub fn expect_writes(&self, area: &Layout) {
        self.state.lock().tracker.unprotect(&self.addresses(&self.range_of(area)));
    }

    /// Merges the bytes that a write has taken from `source` to a box of the store.
    pub fn merge_write(&self, area: &Layout, source: &HostRegion) {
        let (mut taken, mut bytes) = (0, Vec::new());
        for run in area.runs(0..area.bytes()).flat_map(|run| pieces(run, 4 * BLOCK)) {
            bytes.clear();
            source.append_to(taken..taken + run.len(), &mut bytes);
            self.merge(self.layout.bytes_before(run.start), &bytes, true);
            taken += run.len();
        }
    }

    /// Whether the program's memory lacks some command's writes. If not, the shadow leaves its context's list.
    pub fn is_stale(&self) -> bool {
        let mut state = self.state.lock();
        state.tidy();
        if state.writers.is_empty() {
            self.context.stale.remove(self.host().addresses(), self);
        }
        !state.writers.is_empty()
    }

    pub fn writers(&self) -> Vec<Arc<Event>> {
        self.state.lock().writers.iter().map(|writer| writer.event.clone()).collect()
    }

    pub fn fetches(&self) -> Vec<Arc<Event>> {
        self.state.lock().fetches.clone()
    }

    fn run(&self, work: Work, after: &[Arc<Event>]) -> Result<Arc<Event>> {
        Event::run(&self.context, &self.session, work, after)
    }

    fn region_of(&self, range: &Range<usize>) -> Region {
        match self.region.start {
            Some(Start::Buffer(_)) => Layout::of_range(range.clone()).in_buffer(self.region.memory),
            _ => self.region,
        }
    }

    /// Gives `act` each stretch of `range`: its start, and its bytes in the program's memory and in the shadow.
    fn for_each_run(&self, range: Range<usize>, mut act: impl FnMut(usize, &mut [u8], &mut [u8])) {
        let mut at = range.start;
        let Ok(()) = self.host().store_with::<Infallible>(range, |host| {
            at += host.len();
            self.bytes.store_with(at - host.len()..at, |shadow| {
                act(at - host.len(), host, shadow);
                Ok(())
            })
        });
    }

    fn addresses(&self, range: &Range<usize>) -> Range<usize> {
        let address = |at: usize| self.layout.runs(at..at + 1).next().map_or(self.layout.range().end, |run| run.start);
        self.host.address() + address(range.start)..self.host.address() + address(range.end)
    }

    fn range_at(&self, addresses: &Range<usize>) -> Range<usize> {
        let start = self.host.address();
        self.range_of(&Layout::of_range(addresses.start - start..addresses.end - start))
    }
}

/// Cuts `range` at the multiples of `step`.
fn pieces(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let (first, end) = (range.start / step, range.end.div_ceil(step));
    (first..end).map(move |index| range.start.max(index * step)..range.end.min((index + 1) * step))
}
