//! When a host pointer's memory and its [`Shadow`]s are brought into step, so that a device seems to work in that memory.
//!
//! - Before a command runs, the program's changes go to the device. That is at the enqueue, unless the memory may
//!   rightly change until the command's turn. Then the command is held back, and they go at its turn.
//! - Before the program can learn that a command has ended, the changes of all that has ended before it are fetched.
//!
//! Two devices, and two objects on the same memory, each have a shadow, and meet only in the program's memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use ferricl_proto::v1::Times;

use super::shadow::{Results, Shadow};
use super::{Access, Event, Memory, Queue, Use};
use crate::error::Result;
use crate::host::region::HostRegion;
use crate::layout::{Layout, overlap};
use crate::link::{Listener, Work, driver};
use crate::lock::Lock;

/// A context's shadows whose device may have changes that the program's memory lacks.
#[derive(Default)]
pub struct StaleShadows {
    any: AtomicBool,
    /// The highest sequence number of an event that has ended with its results.
    pub(super) newest_published: AtomicU64,
    index: Lock<Index>,
}

#[derive(Default)]
struct Index {
    /// By the address of the program's memory, and then their own.
    shadows: BTreeMap<(usize, usize), Weak<Shadow>>,
    longest: usize,
}

fn key(shadow: &Shadow) -> (usize, usize) {
    (shadow.host().addresses().start, std::ptr::from_ref(shadow).addr())
}

impl StaleShadows {
    pub fn is_empty(&self) -> bool {
        !self.any.load(Ordering::Acquire)
    }

    pub(super) fn insert(&self, shadow: &Arc<Shadow>) {
        let mut index = self.index.lock();
        index.longest = index.longest.max(shadow.host().addresses().len());
        index.shadows.insert(key(shadow), Arc::downgrade(shadow));
        self.any.store(true, Ordering::Release);
    }

    pub(super) fn remove(&self, shadow: &Shadow) {
        let mut index = self.index.lock();
        index.shadows.remove(&key(shadow));
        self.any.store(!index.shadows.is_empty(), Ordering::Release);
    }

    fn all(&self) -> Vec<Arc<Shadow>> {
        self.within(&(0..usize::MAX))
    }

    fn within(&self, addresses: &Range<usize>) -> Vec<Arc<Shadow>> {
        if self.is_empty() {
            return Vec::new();
        }
        let index = self.index.lock();
        let near = index.shadows.range((addresses.start.saturating_sub(index.longest), 0)..(addresses.end, 0));
        let mut shadows: Vec<_> = near.filter_map(|(_, shadow)| shadow.upgrade()).collect();
        drop(index);
        shadows.retain(|shadow| overlap(&shadow.host().addresses(), addresses) && shadow.is_stale());
        shadows
    }
}

/// What one command does with host pointers' memory.
#[derive(Default)]
pub struct HostUses {
    uses: Vec<HostUse>,
    /// The shadows whose changes the command must see, or must not be undone by.
    others: Vec<Arc<Shadow>>,
}

struct HostUse {
    shadow: Arc<Shadow>,
    place: Layout,
    /// How its writes come back, if it may make any.
    results: Option<Results>,
    _memory: Arc<Memory>,
}

impl HostUses {
    pub fn add(&mut self, shadow: Arc<Shadow>, used: &Use, work: &Work) {
        // A device that does not track changes may report a write's end before that of an older fetch.
        let is_tracked = shadow.tracks_changes();
        let results = match (work, used.access) {
            (Work::Nothing, Access::Read) if is_tracked => Some(Results::Mapped),
            (Work::Nothing, _) => return,
            (_, Access::Read) => None,
            (Work::Write(..), _) if is_tracked => Some(Results::Known),
            _ => Some(Results::Unfetched),
        };
        if !matches!(work, Work::Nothing) {
            let stale = used.memory.context.stale.within(&shadow.host().addresses());
            self.others.extend(stale.into_iter().filter(|other| !Arc::ptr_eq(other, &shadow)));
        }
        self.uses.push(HostUse { shadow, place: used.layout, results, _memory: used.memory.clone() });
    }

    /// Notes the host memory that a transfer reads or fills, which may be a host pointer's.
    pub fn add_transfer(&mut self, queue: &Queue, work: &Work) {
        for region in work.host_regions() {
            self.others.extend(queue.context.stale.within(&region.addresses()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.uses.is_empty() && self.others.is_empty()
    }

    pub fn writes(&self) -> bool {
        self.uses.iter().any(|used| used.results.is_some())
    }

    /// Uploads the program's changes now, if that is as good as at the command's turn.
    pub fn try_upload(&self, queue: &Queue) -> Result<bool> {
        let session = &queue.session;
        let may_change =
            || session.awaits_user_event() || self.uses.iter().any(|it| session.may_fill(&it.shadow.host()));
        Ok(self.others.is_empty() && !may_change() && self.upload(None)?)
    }

    fn upload(&self, turn: Option<&Event>) -> Result<bool> {
        let upload = |HostUse { shadow, place, .. }: &HostUse| shadow.upload(shadow.range_of(place), turn);
        self.uses.iter().try_fold(true, |done, used| Ok(done && upload(used)?))
    }

    /// Notes what the command may write, if it has an `event`, and adds the uploads that it must wait for to `after`.
    pub fn admit(&self, event: Option<&Arc<Event>>, after: &mut Vec<Arc<Event>>) {
        for HostUse { shadow, place, results, .. } in &self.uses {
            shadow.admit(
                event.zip(results.clone()).map(|(event, results)| (event, shadow.range_of(place), results)),
                after,
            );
        }
    }

    /// Who is to hear of the command's end.
    pub fn listener(&self, event: Arc<Event>, work: &Work) -> Arc<dyn Listener> {
        match (work, &*self.uses) {
            (Work::Write(_, source), [HostUse { shadow, place, .. }]) => {
                Arc::new(WriteListener { event, shadow: shadow.clone(), place: *place, source: source.clone() })
            }
            _ => event,
        }
    }

    /// Brings the memory into step once `turn` has ended, and then ends `gate`, which `command` waits for.
    pub fn upload_at(self, turn: &Arc<Event>, command: Arc<Event>, gate: Arc<Event>) {
        let sequence = turn.sequence;
        when_all(vec![turn.clone()], move |reached| {
            let untracked = self.uses.iter().map(|used| &used.shadow).filter(|shadow| !shadow.tracks_changes());
            let first = self.others.iter().chain(untracked).cloned().collect();
            let go_on = move |ready: Result| self.upload_and_open(ready, command, gate);
            if reached.is_ok() { settle(first, sequence, true, Box::new(go_on)) } else { go_on(reached) }
        });
    }

    fn upload_and_open(self, ready: Result, command: Arc<Event>, gate: Arc<Event>) {
        match ready.and_then(|()| self.upload(Some(&command))) {
            Ok(true) => {
                let mut uploads = Vec::new();
                self.admit(None, &mut uploads);
                when_all(uploads, move |uploaded| _ = gate.end(uploaded.map(|()| None)));
            }
            Ok(false) => {
                let fetches = self.uses.iter().flat_map(|used| used.shadow.fetches()).collect();
                when_all(fetches, move |_| self.upload_and_open(Ok(()), command, gate));
            }
            Err(error) => _ = gate.end(Err(error)),
        }
    }
}

/// Puts a write's bytes into the program's memory as it ends, so that they need not come back from the device.
struct WriteListener {
    event: Arc<Event>,
    shadow: Arc<Shadow>,
    place: Layout,
    source: HostRegion,
}

impl Listener for WriteListener {
    fn complete(&self, outcome: Result<Option<Times>>) {
        if outcome.is_ok() {
            self.shadow.merge_write(&self.place, &self.source);
        }
        self.event.complete(outcome);
    }
}

/// An event that ends as `event` does, but only once the program's memory has the results of all before it.
pub fn with_results(event: &Arc<Event>, queue: &Queue) -> Arc<Event> {
    let (session, stale) = (&queue.session, event.context.stale.all());
    if !event.has_ended() && !session.awaits_client() {
        stale.iter().filter(|shadow| Arc::ptr_eq(&shadow.session, session)).for_each(|it| it.fetch_behind(event));
    }
    let (visible, command) = (Event::internal(&event.context), event.clone());
    let ending = visible.clone();
    event.when_ended(move |_| {
        let sequence = command.sequence;
        settle(
            stale,
            sequence,
            true,
            Box::new(move |fetched| {
                command.context.stale.newest_published.fetch_max(sequence, Ordering::Release);
                ending.end(command.result().and(fetched).map(|()| None));
            }),
        );
    });
    visible
}

/// Keeps `kept` until the program's memory has every result of `shadows`, whose memory object is being deleted.
pub fn keep_until_fetched(mut shadows: Vec<Arc<Shadow>>, kept: impl Send + 'static) {
    // The program may free the memory as soon as it has released an object that no command is using.
    let mut fetches = Vec::new();
    shadows.iter().for_each(|shadow| drop(shadow.fetch_ended(u64::MAX, &mut fetches)));
    if !driver::is_driving() {
        fetches.iter().for_each(|fetch| drop(fetch.wait()));
    }
    shadows.retain(|shadow| shadow.is_stale());
    let writers = shadows.iter().flat_map(|shadow| shadow.writers()).collect();
    when_all(writers, move |_| settle(shadows, u64::MAX, true, Box::new(move |_| drop(kept))));
}

/// Fetches the results of the commands that have ended and are no newer than `sequence`, and then calls `then`.
fn settle(shadows: Vec<Arc<Shadow>>, sequence: u64, may_retry: bool, then: Box<dyn FnOnce(Result) + Send>) {
    let mut fetches = Vec::new();
    let started = shadows.iter().map(|shadow| shadow.fetch_ended(sequence, &mut fetches)).fold(Ok(()), Result::and);
    when_all(fetches, move |fetched| {
        let shadows = shadows.into_iter().filter(|shadow| shadow.is_stale()).collect();
        match started {
            // A fetch that was sent ahead fails with the command that it waits for.
            Ok(()) if fetched.is_err() && may_retry => settle(shadows, sequence, false, then),
            _ => then(started.and(fetched)),
        }
    });
}

/// Calls `then` once all of `events` have ended, with the first one's failure if there is any.
fn when_all(events: Vec<Arc<Event>>, then: impl FnOnce(Result) + Send + 'static) {
    struct Join<F: FnOnce(Result)>(Vec<Arc<Event>>, Lock<Option<F>>);
    impl<F: FnOnce(Result)> Drop for Join<F> {
        fn drop(&mut self) {
            let outcome = self.0.iter().try_for_each(|event| event.result());
            self.1.get_mut().take().into_iter().for_each(|then| then(outcome.clone()));
        }
    }
    let join = Arc::new(Join(events, Lock::new(Some(then))));
    for event in &join.0 {
        let share = join.clone();
        event.when_ended(move |_| drop(share));
    }
}
