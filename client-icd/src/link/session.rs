//! A session on one device: what the program's threads put into it.

mod failures;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use ferricl_proto::v1::command::Command as Kind;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{
    CreateQueue, CreateUserEvent, Enqueue, HostAccess, Marker, Read, Region, Release, SetUserEvent, Times, Write,
};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::Semaphore;

use self::failures::Failures;
use super::RemoteDevice;
use super::direct::Direct;
use super::driver::Driver;
use super::outbox::{Batch, COMMAND_WEIGHT, Outbox};
use super::timeline::Timeline;
use crate::error::{Error, Result};
use crate::host::region::HostRegion;
use crate::layout::overlap;
use crate::lock::Lock;

/// A write up to this size is copied into its command.
const INLINE_BYTES: usize = 32 << 10;

/// With more reads under way than this, a write assumes that one of them fills its memory.
const MAX_READS_COMPARED: usize = 1024;

/// A thread that has added this much stops to send it. Sending into a ring costs no system call.
const STREAM_SEND_WEIGHT: usize = 256 * COMMAND_WEIGHT;
const RING_SEND_WEIGHT: usize = 32 * COMMAND_WEIGHT;

/// While a device waits for our part of a transfer, it reads on and holds every command. This many may follow one.
const MOST_BEHIND_A_TRANSFER: u64 = 1024;

/// How many parcels may be on their way to one session.
const MOST_PARCELS: usize = 4;

/// A callback may be set after its launch has been sent. So this many launches report their start, as all later ones do
/// if the program has shown that it cares.
const LAUNCHES_REPORTING_START: u32 = 256;

/// Hears how one command goes.
pub trait Listener: Send + Sync {
    fn start(&self) {}

    fn complete(&self, outcome: Result<Option<Times>>);
}

/// Hears of failures that the program should be told about.
pub trait Watcher: Send + Sync {
    fn failed(&self, error: &Error);
}

/// Takes bytes of a fetch, and their place in it.
pub type Sink = Arc<dyn Fn(usize, &[u8]) + Send + Sync>;

pub enum Work {
    /// An operation that involves no host memory.
    Device(Operation),
    Write(Region, HostRegion),
    Read(Region, HostRegion),
    /// An operation that answers with this many bytes, or says of some that they are unchanged.
    Fetch {
        operation: Operation,
        bytes: usize,
        sink: Sink,
    },
    /// A read into the buffer's file, of which this host memory is the part that it fills.
    ReadToFile(Region, HostRegion),
    /// A transfer that the client does itself, because the device works in the region's file.
    HostAccess {
        region: Region,
        source: HostRegion,
        target: HostRegion,
    },
    /// Only waits. Unlike a marker, it never waits for the rest of an out-of-order queue.
    Nothing,
}

impl Work {
    /// The host memory that it reads or fills.
    pub fn host_regions(&self) -> impl Iterator<Item = &HostRegion> {
        let regions = match self {
            Self::Write(_, region) | Self::Read(_, region) => [Some(region), None],
            Self::HostAccess { source, target, .. } => [Some(source), Some(target)],
            _ => [None; 2],
        };
        regions.into_iter().flatten()
    }
}

pub struct Submission {
    /// Zero for a command outside any queue.
    pub queue: u64,
    pub wait_for: Vec<u64>,
    pub work: Work,
    pub listener: Option<Arc<dyn Listener>>,
}

pub struct Session {
    pub device: &'static RemoteDevice,
    pub driver: &'static Driver,
    pub(super) state: Lock<State>,
    pub(super) direct: Direct,
    pub parcels: Arc<Semaphore>,
}

/// Nothing that the program can see is dropped while this is locked, since it may send a release.
#[derive(Default)]
pub(super) struct State {
    started: bool,
    last_event: u64,
    /// A user event that is already complete.
    complete_event: Option<u64>,
    pub outbox: Outbox,
    pub pending: FxHashMap<u64, Pending>,
    /// The events that the device cannot finish without us: unset user events, visits, and writes that it has yet to
    /// ask for.
    pub gates: BTreeSet<u64>,
    /// The unset user events before whose end the program, or another device, may write to host memory.
    foreign_events: FxHashSet<u64>,
    launches_with_listeners: u32,
    starts_are_wanted: bool,
    /// The host addresses that unfinished reads and visits will fill.
    pub reads: FxHashMap<u64, Range<usize>>,
    pub queues: FxHashMap<u64, QueueRecord>,
    pub watchers: Vec<Weak<dyn Watcher>>,
    pub lost: Option<Error>,
    pub timeline: Timeline,
}

/// A command whose completion will be reported.
pub(super) struct Pending {
    pub transfer: Option<Transfer>,
    pub listener: Option<Arc<dyn Listener>>,
}

pub(super) enum Transfer {
    Write(HostRegion),
    Read {
        target: HostRegion,
        received: usize,
    },
    Fetch {
        sink: Sink,
        bytes: usize,
        received: usize,
    },
    /// Until it has been done.
    HostAccess {
        source: HostRegion,
        target: HostRegion,
    },
}

pub(super) struct QueueRecord {
    pub watcher: Weak<dyn Watcher>,
    pub failures: Failures,
}

impl Session {
    pub(super) fn new(device: &'static RemoteDevice, driver: &'static Driver) -> Self {
        let parcels = Arc::new(Semaphore::new(MOST_PARCELS));
        Self { device, driver, state: Lock::default(), direct: Direct::default(), parcels }
    }

    /// Starts the carrier, and with it the device's worker. Nothing waits for a reply.
    pub fn start(self: &Arc<Self>) {
        if !std::mem::replace(&mut self.state.lock().started, true) {
            self.device.carry(self.clone());
        }
    }

    /// Fails if the device has been lost.
    pub fn check(&self) -> Result {
        self.state.lock().lost.clone().map_or(Ok(()), Err)
    }

    /// Tells `watcher` if the device is lost.
    pub fn watch(&self, watcher: Weak<dyn Watcher>) {
        let mut state = self.state.lock();
        if state.watchers.len() == state.watchers.capacity() {
            state.watchers.retain(|watcher| watcher.strong_count() > 0);
        }
        state.watchers.push(watcher);
    }

    pub fn create(&self, command: Kind) {
        self.state.lock().send(command);
    }

    pub fn create_queue(self: &Arc<Self>, queue: CreateQueue, watcher: Weak<dyn Watcher>) {
        self.start();
        let mut state = self.state.lock();
        state.queues.insert(queue.queue, QueueRecord { watcher, failures: Failures::default() });
        state.send(Kind::CreateQueue(queue));
    }

    pub fn release(&self, object: Object) {
        self.state.lock().release(object);
    }

    /// `is_foreign` says that the program, or another device, may write to host memory before it is set.
    pub fn create_user_event(&self, is_foreign: bool) -> u64 {
        let mut state = self.state.lock();
        let event = state.create_user_event();
        state.foreign_events.extend(is_foreign.then_some(event));
        event
    }

    pub fn set_user_event(&self, event: u64, failure: Option<&Error>) {
        self.state.lock().set_user_event(event, failure);
    }

    /// Whether a command may be waiting for a foreign user event.
    pub fn awaits_user_event(&self) -> bool {
        !self.state.lock().foreign_events.is_empty()
    }

    /// Whether a command may be waiting for anything from this process.
    pub fn awaits_client(&self) -> bool {
        !self.state.lock().gates.is_empty()
    }

    /// Has every later launch report its start.
    pub fn want_starts(&self) {
        self.state.lock().starts_are_wanted = true;
    }

    /// Appends a command to the stream, and returns the id of its event.
    pub fn submit(self: &Arc<Self>, submission: Submission) -> Result<u64> {
        let Submission { queue, mut wait_for, work, listener } = submission;
        self.start();
        let mut state = self.state.lock();
        if let Some(error) = &state.lost {
            return Err(error.clone());
        }
        if matches!(work, Work::Nothing) && wait_for.is_empty() {
            wait_for.push(state.complete_event());
        }
        let event = state.next_event();
        let (mut upload, mut copied) = (None, None);
        let (operation, transfer) = match work {
            Work::Device(operation) => (operation, None),
            Work::Nothing => (Operation::Marker(Marker { barrier: false }), None),
            Work::Read(source, target) => {
                state.reads.insert(event, target.addresses());
                (
                    Operation::Read(Read { source: Some(source), ..Read::default() }),
                    Some(Transfer::Read { target, received: 0 }),
                )
            }
            Work::Fetch { operation, bytes, sink } => (operation, Some(Transfer::Fetch { sink, bytes, received: 0 })),
            Work::ReadToFile(source, shared) => {
                state.reads.insert(event, shared.addresses());
                let read = Read { source: Some(source), in_file: true, ..Read::default() };
                (Operation::Read(read), Some(Transfer::Read { target: shared.emptied(), received: 0 }))
            }
            Work::HostAccess { region, source, target } => {
                state.reads.insert(event, target.addresses());
                state.gates.insert(event);
                (
                    Operation::AcquireHostAccess(HostAccess { region: Some(region) }),
                    Some(Transfer::HostAccess { source, target }),
                )
            }
            Work::Write(target, source) => {
                let waits = queue != 0 || !wait_for.is_empty();
                let on_request = waits && state.may_change(&source);
                let mut write = Write { target: Some(target), on_request, ..Write::default() };
                if on_request {
                    state.gates.insert(event);
                } else if source.bytes() <= INLINE_BYTES {
                    write.data = source.copy(0..source.bytes());
                    copied = Some(source.clone());
                } else {
                    upload = Some(source.clone());
                }
                (Operation::Write(write), copied.is_none().then_some(Transfer::Write(source)))
            }
        };
        let report = transfer.is_some() || listener.is_some();
        if report {
            state.pending.insert(event, Pending { transfer, listener });
        }
        let report_start = report && matches!(operation, Operation::Launch(_)) && state.next_start_is_reported();
        let (operation, acknowledged) =
            (Some(operation), state.queues.get(&queue).map(|it| it.failures.acknowledged()));
        state.send(Kind::Enqueue(Enqueue { queue, event, wait_for, report, operation, acknowledged, report_start }));
        if let Some(source) = upload {
            state.outbox.push_upload(event, source);
        }
        drop(state);
        Ok(event)
    }

    /// Sends what has piled up, and waits if the device is far behind. Call it with no lock held.
    pub fn pace(self: &Arc<Self>) {
        let direct = self.is_direct();
        if !self.state.lock().outbox.take_due(if direct { RING_SEND_WEIGHT } else { STREAM_SEND_WEIGHT }) {
            return;
        }
        if !direct {
            self.driver.wait(tokio::task::yield_now());
        }
        self.driver.wait_on(std::slice::from_ref(self), |waker| self.state.lock().poll_room(waker));
    }

    /// Whether an unfinished read may have bytes still to store in `region`.
    pub fn may_fill(&self, region: &HostRegion) -> bool {
        self.state.lock().may_fill(region)
    }

    /// Sends and receives what it can without waiting.
    pub fn flush(&self) {
        if self.is_direct() { _ = self.pump() } else { self.driver.poll() }
    }

    /// Returns, once, the failure of an earlier command of `queue`.
    pub fn take_failure(&self, queue: u64) -> Result {
        self.state.lock().queues.get_mut(&queue).map_or(Ok(()), |record| record.failures.take())
    }

    /// Notes that the program has seen `event` fail.
    pub fn acknowledge(&self, queue: u64, event: u64, in_order: bool) {
        if let Some(record) = self.state.lock().queues.get_mut(&queue) {
            record.failures.acknowledge(event, in_order);
        }
    }

    /// The carrier's next batch, or `None` once the session is over.
    pub(super) fn poll_commands(&self, piece_bytes: usize, waker: Option<&Waker>) -> Poll<Option<Batch>> {
        let mut state = self.state.lock();
        if state.lost.is_some() { Poll::Ready(None) } else { state.outbox.poll_batch(piece_bytes, waker).map(Some) }
    }
}

impl State {
    pub fn send(&mut self, mut command: Kind) {
        if self.lost.is_none() {
            self.timeline.note(&mut command);
            self.outbox.push(command);
        }
    }

    pub fn release(&mut self, object: Object) {
        if let Object::Queue(queue) = object {
            self.queues.remove(&queue);
        }
        self.send(Kind::Release(Release { object: Some(object) }));
    }

    fn poll_room(&mut self, waker: Option<&Waker>) -> Poll<()> {
        // Only a transfer that is older than every unset user event is sure to have its turn.
        let is_transfer = |gate: &&u64| self.pending.get(gate).is_some_and(|pending| pending.transfer.is_some());
        let oldest = self.gates.first().filter(is_transfer);
        if self.outbox.is_full() || oldest.is_some_and(|gate| self.last_event - gate > MOST_BEHIND_A_TRANSFER) {
            self.outbox.join_crowd(waker);
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn next_event(&mut self) -> u64 {
        self.last_event += 1;
        self.last_event
    }

    fn create_user_event(&mut self) -> u64 {
        let event = self.next_event();
        self.gates.insert(event);
        self.send(Kind::CreateUserEvent(CreateUserEvent { event }));
        event
    }

    fn set_user_event(&mut self, event: u64, failure: Option<&Error>) {
        self.gates.remove(&event);
        self.foreign_events.remove(&event);
        let (status, cancels) =
            failure.map_or((opencl_sys::CL_COMPLETE, false), |error| (error.code, error.is_cancelled));
        self.send(Kind::SetUserEvent(SetUserEvent { event, status, cancels }));
    }

    fn next_start_is_reported(&mut self) -> bool {
        self.launches_with_listeners = self.launches_with_listeners.saturating_add(1);
        self.starts_are_wanted || self.launches_with_listeners <= LAUNCHES_REPORTING_START
    }

    fn complete_event(&mut self) -> u64 {
        self.complete_event.unwrap_or_else(|| {
            let event = self.create_user_event();
            self.set_user_event(event, None);
            *self.complete_event.insert(event)
        })
    }

    /// Whether `source` may hold other bytes by the time that a write of it runs: the program may fill it before it
    /// sets a user event, or an earlier read may.
    fn may_change(&self, source: &HostRegion) -> bool {
        !self.gates.is_empty() || self.may_fill(source)
    }

    fn may_fill(&self, region: &HostRegion) -> bool {
        let addresses = region.addresses();
        self.reads.len() > MAX_READS_COMPARED || self.reads.values().any(|read| overlap(read, &addresses))
    }
}
