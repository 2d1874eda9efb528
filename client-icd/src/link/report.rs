//! What a session does with the device's reports, and with its loss. A report is a stranger's word: none can reach
//! outside the host memory that its command named, or pass off a short read as a whole one.

use std::ops::Range;

use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{Completion, ReportBatch, Unchanged};

use super::decode::Source;
use super::session::{Session, Sink, Transfer};
use crate::error::Error;
use crate::host::stdio;
use crate::log;

/// Each streamed copy ends by waiting for the memory.
const LEAST_STREAMED_RUN: usize = 8 << 10;

/// A fetch's bytes pass through the nearest cache, this many at a time.
const FETCHED_PIECE_BYTES: usize = 16 << 10;

const TOO_MANY: Violation = "it sent more bytes than a read asked for";

/// How a device broke the protocol.
pub type Violation = &'static str;

impl Session {
    pub(super) fn receive(&self, batch: ReportBatch) -> Result<(), Violation> {
        batch.reports.into_iter().filter_map(|report| report.report).try_for_each(|report| match report {
            Report::Completion(completion) => self.complete(completion),
            Report::Data(data) => self.store(data.event, data.bytes.len(), &mut &*data.bytes),
            Report::Ready(event) => self.begin(event),
            Report::Unchanged(Unchanged { event, count }) => self.pass_over(event, count),
            Report::Started(event) => {
                let listener = self.state.lock().pending.get(&event).and_then(|pending| pending.listener.clone());
                listener.inspect(|listener| listener.start());
                Ok(())
            }
            Report::Printed(text) => {
                stdio::write_output(&text);
                Ok(())
            }
        })
    }

    /// Takes the next `count` bytes of a read.
    pub(super) fn store(&self, event: u64, count: usize, source: &mut impl Source) -> Result<(), Violation> {
        let mut state = self.state.lock();
        let (target, at) = match state.pending.get_mut(&event).and_then(|pending| pending.transfer.as_mut()) {
            Some(Transfer::Read { target, received }) => (target.clone(), advance(received, count, target.bytes())?),
            Some(Transfer::Fetch { sink, bytes, received }) => {
                let (sink, at) = (sink.clone(), advance(received, count, *bytes)?);
                drop(state);
                return pour(source, at..at + count, &sink);
            }
            _ => return Err("it sent bytes that no read asked for"),
        };
        drop(state);
        let streaming = target.bytes() >= ferricl_ipc::streaming::WORTHWHILE_BYTES;
        target.store_with(at..at + count, |run| source.fill(run, streaming && run.len() >= LEAST_STREAMED_RUN))
    }

    fn pass_over(&self, event: u64, count: u64) -> Result<(), Violation> {
        match self.state.lock().pending.get_mut(&event).and_then(|pending| pending.transfer.as_mut()) {
            Some(Transfer::Fetch { bytes, received, .. }) => {
                advance(received, count.try_into().map_err(|_| TOO_MANY)?, *bytes).map(drop)
            }
            _ => Err("it left out bytes that a read asked for"),
        }
    }

    /// Does the client's part of a write or a visit, whose turn has come.
    fn begin(&self, event: u64) -> Result<(), Violation> {
        const UNOFFERED: Violation = "it was ready for a write or a visit that was not offered";
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let transfer = &mut state.pending.get_mut(&event).ok_or(UNOFFERED)?.transfer;
        if let Some(Transfer::HostAccess { source, target }) =
            transfer.take_if(|it| matches!(it, Transfer::HostAccess { .. }))
        {
            drop(guard);
            target.copy_from(&source);
            let mut state = self.state.lock();
            state.gates.remove(&event);
            state.reads.remove(&event);
            state.send(Command::ReleaseHostAccess(event));
            drop(state);
            return Ok(());
        }
        match transfer {
            Some(Transfer::Write(source)) if state.gates.remove(&event) => {
                state.outbox.push_upload(event, source.clone());
                Ok(())
            }
            _ => Err(UNOFFERED),
        }
    }

    fn complete(&self, completion: Completion) -> Result<(), Violation> {
        let mut state = self.state.lock();
        state.timeline.complete(&completion, &self.device.description.id);
        let Completion { event, status, reason, times, queue, cancelled } = completion;
        let failure = (status < 0).then_some(Error { code: status, reason, is_cancelled: cancelled });
        match state.pending.get(&event).and_then(|pending| pending.transfer.as_ref()) {
            _ if status > 0 => return Err("it completed a command with a positive status"),
            Some(Transfer::Read { target, received }) if status == 0 && *received < target.bytes() => {
                return Err("it completed a read before sending its bytes");
            }
            Some(Transfer::Fetch { bytes, received, .. }) if status == 0 && received < bytes => {
                return Err("it completed a read before sending its bytes");
            }
            Some(Transfer::Read { .. }) => drop(state.reads.remove(&event)),
            Some(Transfer::HostAccess { .. }) if status == 0 => return Err("it completed a visit before it began"),
            Some(Transfer::HostAccess { .. }) => {
                state.gates.remove(&event);
                state.reads.remove(&event);
            }
            Some(Transfer::Write(_)) => {
                state.gates.remove(&event);
                state.outbox.cancel_upload(event);
            }
            Some(Transfer::Fetch { .. }) | None => {}
        }
        if failure.is_some() {
            state.outbox.wake_crowd();
        }
        let (transfer, listener) = state.pending.remove(&event).map_or((None, None), |it| (it.transfer, it.listener));
        if failure.is_some() && listener.is_none() {
            state.release(Object::Event(event));
        }
        let watcher = failure.as_ref().zip(state.queues.get_mut(&queue)).map(|(error, record)| {
            record.failures.add(event, error);
            record.watcher.clone()
        });
        drop(state);

        drop(transfer);
        if let Some(error) = failure.as_ref().filter(|error| !error.is_inherited()) {
            log::error(&error.reason);
            if let Some(watcher) = watcher.and_then(|watcher| watcher.upgrade()) {
                watcher.failed(error);
            }
        }
        if let Some(listener) = listener {
            listener.complete(failure.map_or(Ok(times), Err));
        }
        Ok(())
    }

    /// Ends the session: every command that is under way fails, and so does each later one.
    pub(super) fn lose(&self, cause: &str) {
        let error = error!(CL_OUT_OF_RESOURCES, "lost {}: {cause}", self.device);
        let mut state = self.state.lock();
        if state.lost.is_some() {
            return;
        }
        state.lost = Some(error.clone());
        let pending = std::mem::take(&mut state.pending);
        let watchers = std::mem::take(&mut state.watchers);
        let unsent = state.outbox.clear();
        drop(state);
        drop(unsent);

        let watchers: Vec<_> = watchers.iter().filter_map(std::sync::Weak::upgrade).collect();
        if !watchers.is_empty() {
            log::error(&error.reason);
        }
        for watcher in watchers {
            watcher.failed(&error);
        }
        for listener in pending.into_values().filter_map(|pending| pending.listener) {
            listener.complete(Err(error.clone()));
        }
    }
}

/// Counts `count` more of a read's `bytes`, and gives their place.
fn advance(received: &mut usize, count: usize, bytes: usize) -> Result<usize, Violation> {
    if count > bytes - *received { Err(TOO_MANY) } else { Ok(std::mem::replace(received, *received + count)) }
}

fn pour(source: &mut impl Source, range: Range<usize>, sink: &Sink) -> Result<(), Violation> {
    let mut piece = [0; FETCHED_PIECE_BYTES];
    range.clone().step_by(FETCHED_PIECE_BYTES).try_for_each(|at| {
        let piece = &mut piece[..FETCHED_PIECE_BYTES.min(range.end - at)];
        source.fill(piece, false).map(|()| sink(at, piece))
    })
}
