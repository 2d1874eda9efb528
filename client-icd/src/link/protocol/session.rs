//! The state of one session: commands and reports go in, and batches and actions come out.
//!
//! The device is not trusted. No report can write outside the host memory that its command named, or pass off a short
//! read as a complete one.
//!
//! No method drops an object of the program's, because that sends a release, which needs this state. Such objects are
//! handed back, for the caller to drop after unlocking.

use std::collections::BTreeSet;
use std::mem::take;
use std::ops::Range;
use std::sync::{Arc, Weak};

use ferricl_proto::TRACKED_BLOCK_BYTES;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{
    Completion, CreateQueue, CreateUserEvent, Enqueue, HostAccess, Marker, Read, Release, Repeated, SetUserEvent,
    Unchanged, Write,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::decode::Violation;
use super::failures::Failures;
use super::outbox::Outbox;
use super::timeline::Timeline;
use super::work::{Action, Completed, Destination, Listener, Submission, Transfer, Watcher, Work};
use crate::error::{Error, Result};
use crate::host::region::HostRegion;
use crate::layout::overlap;

/// A write up to this size is copied into its command.
const INLINE_BYTES: usize = 32 << 10;

/// With more unfinished reads than this, a write assumes that one of them fills its memory.
const MAX_READS_COMPARED: usize = 1024;

/// While a device waits for the client's part of a transfer, it must hold every later command. At most this many are sent.
const MAX_BEHIND_A_TRANSFER: u64 = 1024;

/// A `CL_RUNNING` callback may be set after its launch was sent. So the first launches all report their start, and later
/// ones do once the program has shown an interest.
const LAUNCHES_REPORTING_START: u32 = 256;

#[derive(Default)]
pub struct SessionState {
    pub outbox: Outbox,
    pub timeline: Timeline,
    last_event: u64,
    /// A user event that is already complete.
    complete_event: Option<u64>,
    pending: FxHashMap<u64, Pending>,
    /// The events that the device cannot finish without the client: unset user events, host accesses, and writes whose
    /// bytes it has not yet asked for.
    awaiting_client: BTreeSet<u64>,
    /// The unset user events during which the program, or another device, may write to host memory.
    foreign_events: FxHashSet<u64>,
    launches_with_listeners: u32,
    starts_are_wanted: bool,
    /// The host addresses that unfinished reads and host accesses will fill, by event.
    reads: FxHashMap<u64, Range<usize>>,
    queues: FxHashMap<u64, (Failures, Weak<dyn Watcher>)>,
    watchers: Vec<Weak<dyn Watcher>>,
    lost: Option<Error>,
}

/// A command whose completion the device will report.
#[derive(Default)]
pub struct Pending {
    transfer: Option<Transfer>,
    pub listener: Option<Arc<dyn Listener>>,
}

/// Commands from the program.
impl SessionState {
    pub fn send(&mut self, mut command: Command) {
        if self.lost.is_none() {
            self.timeline.note(&mut command);
            self.outbox.push(command);
        }
    }

    pub fn create_queue(&mut self, queue: CreateQueue, watcher: Weak<dyn Watcher>) {
        self.queues.insert(queue.queue, (Failures::default(), watcher));
        self.send(Command::CreateQueue(queue));
    }

    pub fn release(&mut self, object: Object) {
        if let Object::Queue(queue) = object {
            self.queues.remove(&queue);
        }
        self.send(Command::Release(Release { object: Some(object) }));
    }

    /// `is_foreign` says that the program, or another device, may write to host memory before the event is set.
    pub fn create_user_event(&mut self, is_foreign: bool) -> u64 {
        let event = self.next_event();
        self.awaiting_client.insert(event);
        self.foreign_events.extend(is_foreign.then_some(event));
        self.send(Command::CreateUserEvent(CreateUserEvent { event }));
        event
    }

    pub fn set_user_event(&mut self, event: u64, failure: Option<&Error>) {
        self.awaiting_client.remove(&event);
        self.foreign_events.remove(&event);
        let (status, cancels) = failure.map_or((opencl_sys::CL_COMPLETE, false), |it| (it.code, it.is_cancelled));
        self.send(Command::SetUserEvent(SetUserEvent { event, status, cancels }));
    }

    /// Enqueues a command, and returns the id of its event. It leaves in `submission` what the caller must drop.
    pub fn submit(&mut self, submission: &mut Submission) -> Result<u64> {
        self.check()?;
        let (queue, mut wait_for) = (submission.queue, take(&mut submission.wait_for));
        if matches!(submission.work, Work::Nothing) && wait_for.is_empty() {
            wait_for.push(self.complete_event());
        }
        let (event, mut upload) = (self.next_event(), None);
        let reading = |destination, bytes| Some(Transfer::Read { destination, bytes, received: 0 });
        let (operation, transfer) = match take(&mut submission.work) {
            Work::Device(operation) => (operation, None),
            Work::Nothing => (Operation::Marker(Marker { barrier: false }), None),
            Work::Fetch { operation, bytes, sink } => (operation, reading(Destination::Sink(sink), bytes)),
            Work::Read(source, target) => {
                self.reads.insert(event, target.addresses());
                let (read, bytes) = (Read { source: Some(source), ..Read::default() }, target.bytes());
                (Operation::Read(read), reading(Destination::Host(target), bytes))
            }
            Work::ReadToFile(source, target) => {
                self.reads.insert(event, target.addresses());
                let read = Read { source: Some(source), in_file: true, ..Read::default() };
                (Operation::Read(read), reading(Destination::Host(target), 0))
            }
            Work::HostAccess { region, source, target } => {
                self.reads.insert(event, target.addresses());
                self.awaiting_client.insert(event);
                let access = HostAccess { region: Some(region) };
                (Operation::AcquireHostAccess(access), Some(Transfer::HostAccess { source, target }))
            }
            Work::Write(target, source) => {
                // Until the write runs, an earlier read may fill its source, and so may a program that has yet to set a
                // user event. Then the bytes are sent only when the device asks for them.
                let waits = queue != 0 || !wait_for.is_empty();
                let on_request = waits && (self.awaits_client() || self.may_fill(&source));
                let write = Write { target: Some(target), on_request, ..Write::default() };
                if !on_request && source.bytes() <= INLINE_BYTES {
                    let data = source.copy(0..source.bytes());
                    submission.work = Work::Write(target, source);
                    (Operation::Write(Write { data, ..write }), None)
                } else {
                    self.awaiting_client.extend(on_request.then_some(event));
                    upload = (!on_request).then(|| source.clone());
                    (Operation::Write(write), Some(Transfer::Write(source)))
                }
            }
        };
        let report = transfer.is_some() || submission.listener.is_some();
        if report {
            self.pending.insert(event, Pending { transfer, listener: submission.listener.take() });
        }
        let report_start = report && matches!(operation, Operation::Launch(_)) && self.next_start_is_reported();
        let (operation, acknowledged) = (Some(operation), self.queues.get(&queue).map(|it| it.0.acknowledged()));
        self.send(Command::Enqueue(Enqueue { queue, event, wait_for, report, operation, acknowledged, report_start }));
        if let Some(source) = upload {
            self.outbox.push_upload(event, source);
        }
        Ok(event)
    }

    /// Fails if the session has been lost.
    pub fn check(&self) -> Result {
        self.lost.clone().map_or(Ok(()), Err)
    }

    /// Has `watcher` told if the session is lost.
    pub fn watch(&mut self, watcher: Weak<dyn Watcher>) {
        if self.watchers.len() == self.watchers.capacity() {
            self.watchers.retain(|watcher| watcher.strong_count() > 0);
        }
        self.watchers.push(watcher);
    }

    /// Makes every later launch report its start.
    pub fn want_starts(&mut self) {
        self.starts_are_wanted = true;
    }

    /// Returns, once, the failure of an earlier command of `queue`.
    pub fn take_failure(&mut self, queue: u64) -> Result {
        self.queues.get_mut(&queue).map_or(Ok(()), |(failures, _)| failures.take())
    }

    /// Notes that the program has seen `event` fail.
    pub fn acknowledge(&mut self, queue: u64, event: u64, in_order: bool) {
        self.queues.entry(queue).and_modify(|(failures, _)| failures.acknowledge(event, in_order));
    }

    /// Whether a command may be waiting for a foreign user event.
    pub fn awaits_user_event(&self) -> bool {
        !self.foreign_events.is_empty()
    }

    /// Whether a command may be waiting for anything from this process.
    pub fn awaits_client(&self) -> bool {
        !self.awaiting_client.is_empty()
    }

    /// Whether an unfinished read may still store bytes in `region`.
    pub fn may_fill(&self, region: &HostRegion) -> bool {
        let addresses = region.addresses();
        self.reads.len() > MAX_READS_COMPARED || self.reads.values().any(|read| overlap(read, &addresses))
    }

    /// Whether the program may go on enqueueing, or should wait for the device to catch up.
    pub fn has_room(&self) -> bool {
        // Waiting for a transfer could deadlock unless it precedes every unset user event.
        let is_transfer = |event: &&u64| self.pending.get(event).is_some_and(|pending| pending.transfer.is_some());
        let oldest = self.awaiting_client.first().filter(is_transfer);
        !self.outbox.is_full() && oldest.is_none_or(|event| self.last_event - event <= MAX_BEHIND_A_TRANSFER)
    }

    fn next_event(&mut self) -> u64 {
        self.last_event += 1;
        self.last_event
    }

    fn next_start_is_reported(&mut self) -> bool {
        self.launches_with_listeners = self.launches_with_listeners.saturating_add(1);
        self.starts_are_wanted || self.launches_with_listeners <= LAUNCHES_REPORTING_START
    }

    fn complete_event(&mut self) -> u64 {
        self.complete_event.unwrap_or_else(|| {
            let event = self.create_user_event(false);
            self.set_user_event(event, None);
            *self.complete_event.insert(event)
        })
    }
}

/// Reports from the device.
impl SessionState {
    pub fn handle(&mut self, report: Report) -> Result<Option<Action>, Violation> {
        Ok(match report {
            Report::Completion(completion) => Some(Action::Complete(self.complete(completion)?)),
            Report::Data(data) => {
                let (destination, offset) = self.accept_data(data.event, data.bytes.len())?;
                Some(Action::Store(destination.clone(), offset, data.bytes))
            }
            Report::Unchanged(Unchanged { event, count }) => {
                match self.accept_data(event, count.try_into().unwrap_or(usize::MAX))? {
                    (Destination::Sink(_), _) => None,
                    _ => return Err("it left out bytes that a read asked for"),
                }
            }
            Report::Repeated(Repeated { event, count, block }) => {
                let count = count.try_into().unwrap_or(usize::MAX);
                if block.len() != TRACKED_BLOCK_BYTES || !count.is_multiple_of(TRACKED_BLOCK_BYTES) {
                    return Err("it repeated something other than whole blocks");
                }
                let (destination, offset) = self.accept_data(event, count)?;
                Some(Action::Repeat(destination.clone(), offset..offset + count, block))
            }
            Report::Ready(event) => self.begin_transfer(event)?,
            Report::Started(event) => self.pending.get(&event).and_then(|it| it.listener.clone()).map(Action::Start),
            Report::Printed(text) => Some(Action::Print(text)),
        })
    }

    /// Counts the next `count` bytes of a read, and returns their destination and their offset in it.
    pub fn accept_data(&mut self, event: u64, count: usize) -> Result<(&Destination, usize), Violation> {
        match self.pending.get_mut(&event).and_then(|pending| pending.transfer.as_mut()) {
            Some(Transfer::Read { destination, bytes, received }) => match count <= *bytes - *received {
                true => Ok((destination, std::mem::replace(received, *received + count))),
                false => Err("it sent more bytes than a read asked for"),
            },
            _ => Err("it sent bytes that no read asked for"),
        }
    }

    /// Handles the device's word that a write or a host access is next to run.
    fn begin_transfer(&mut self, event: u64) -> Result<Option<Action>, Violation> {
        const UNEXPECTED: Violation = "it was ready for a write or a host access that was not enqueued";
        let transfer = &mut self.pending.get_mut(&event).ok_or(UNEXPECTED)?.transfer;
        match (transfer.take_if(|it| matches!(it, Transfer::HostAccess { .. })), transfer) {
            (Some(Transfer::HostAccess { source, target }), _) => Ok(Some(Action::Copy { event, source, target })),
            (_, Some(Transfer::Write(source))) if self.awaiting_client.remove(&event) => {
                self.outbox.push_upload(event, source.clone());
                Ok(None)
            }
            _ => Err(UNEXPECTED),
        }
    }

    pub fn release_host_access(&mut self, event: u64) {
        self.awaiting_client.remove(&event);
        self.reads.remove(&event);
        self.send(Command::ReleaseHostAccess(event));
    }

    fn complete(&mut self, completion: Completion) -> Result<Completed, Violation> {
        let span = self.timeline.complete(&completion);
        let Completion { event, status, reason, times, queue, cancelled } = completion;
        match self.pending.get(&event).and_then(|pending| pending.transfer.as_ref()) {
            _ if status > 0 => return Err("it completed a command with a positive status"),
            Some(Transfer::Read { bytes, received, .. }) if status == 0 && received < bytes => {
                return Err("it completed a read before sending its bytes");
            }
            Some(Transfer::HostAccess { .. }) if status == 0 => {
                return Err("it completed a host access before it began");
            }
            Some(_) => {
                self.awaiting_client.remove(&event);
                self.reads.remove(&event);
                self.outbox.cancel_upload(event);
            }
            None => {}
        }
        let Pending { transfer, listener } = self.pending.remove(&event).unwrap_or_default();
        if status == 0 {
            return Ok(Completed { outcome: Ok(times), transfer, listener, watcher: None, span });
        }
        let error = Error { code: status, reason, is_cancelled: cancelled };
        self.outbox.wakeups.waiters = true;
        if listener.is_none() {
            self.release(Object::Event(event));
        }
        let watcher = self.queues.get_mut(&queue).map(|(failures, watcher)| {
            failures.add(event, &error);
            watcher.clone()
        });
        Ok(Completed { outcome: Err(error), transfer, listener, watcher, span })
    }

    /// Ends the session, so that every later command fails with `error`. Returns the watchers and the unfinished commands.
    pub fn lose(&mut self, error: &Error) -> (Vec<Weak<dyn Watcher>>, Vec<Pending>) {
        self.lost.get_or_insert_with(|| error.clone());
        // Each upload's memory is also held by its pending command, so this drops none of it.
        self.outbox.clear();
        (take(&mut self.watchers), take(&mut self.pending).into_values().collect())
    }
}
