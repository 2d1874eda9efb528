//! A session's state, shared between the program's threads and the transport. This layer adds what the state machine
//! leaves out: the lock, the clock, waking tasks, and performing each [`Action`].

use std::sync::Weak;
use std::task::{Poll, Waker};

use ferricl_ipc::streaming;
use ferricl_proto::v1::ReportBatch;
use ferricl_proto::v1::report::Report;

use super::protocol::{Action, Batch, Completed, Decoded, Decoder, Destination, SessionState, Source, Violation};
use super::server::RemoteDevice;
use crate::host::os;
use crate::lock::Lock;
use crate::{log, stats, trace};

/// A copy that bypasses the cache ends with a fence, so shorter runs are copied normally.
const MIN_STREAMED_RUN: usize = 8 << 10;

/// A sink gets its bytes in pieces that fit in the first-level cache.
const SINK_PIECE_BYTES: usize = 16 << 10;

pub struct Shared {
    pub device: &'static RemoteDevice,
    locked: Lock<(SessionState, Wakers)>,
}

#[derive(Default)]
pub struct Wakers {
    /// The transport's task, which the next command wakes.
    pub sender: Option<Waker>,
    /// The threads that are waiting for room.
    pub waiters: Vec<Waker>,
}

impl Shared {
    pub fn new(device: &'static RemoteDevice) -> Self {
        Self { device, locked: Lock::default() }
    }

    /// Runs `act` under the lock, and then wakes whoever the change concerns.
    pub fn with<T>(&self, act: impl FnOnce(&mut SessionState, &mut Wakers) -> T) -> T {
        let (state, wakers) = &mut *self.locked.lock();
        state.timeline.now = trace::now();
        let result = act(state, wakers);
        let due = std::mem::take(&mut state.outbox.wakeups);
        wakers.sender.take_if(|_| due.sender).into_iter().for_each(Waker::wake);
        if due.waiters {
            wakers.waiters.drain(..).for_each(Waker::wake);
        }
        result
    }

    /// The next batch to send, or `None` once the session is lost.
    pub fn poll_batch(&self, piece_bytes: usize, waker: Option<&Waker>) -> Poll<Option<Batch>> {
        self.with(|state, wakers| match state.outbox.take_batch(piece_bytes) {
            None if state.check().is_ok() => {
                wakers.sender = waker.cloned().or(wakers.sender.take());
                Poll::Pending
            }
            batch => Poll::Ready(batch),
        })
    }

    /// Decodes and handles all the bytes that are available from `source`.
    pub fn receive(&self, decoder: &mut Decoder, source: &mut impl Source) -> Result<(), Violation> {
        while let Some(decoded) = decoder.next(source)? {
            match decoded {
                Decoded::Reports(batch) => self.handle(batch)?,
                Decoded::Data { event, count } => {
                    let (destination, offset) =
                        self.with(|state, _| state.accept_data(event, count).map(|(to, at)| (to.clone(), at)))?;
                    store(&destination, offset, count, source)?;
                }
            }
        }
        Ok(())
    }

    pub fn handle(&self, batch: ReportBatch) -> Result<(), Violation> {
        stats::reports_arrived();
        for report in batch.reports.into_iter().filter_map(|report| report.report) {
            if matches!(report, Report::Ready(_)) {
                stats::answered_reports("a transfer that had to wait for its turn");
            }
            match self.with(|state, _| state.handle(report))? {
                None => {}
                Some(Action::Store(destination, at, bytes)) => store(&destination, at, bytes.len(), &mut &*bytes)?,
                Some(Action::Repeat(destination, range, block)) => {
                    range.step_by(block.len()).try_for_each(|at| store(&destination, at, block.len(), &mut &*block))?;
                }
                Some(Action::Print(text)) => os::write_output(&text),
                Some(Action::Start(listener)) => listener.start(),
                Some(Action::Copy { event, source, target }) => {
                    target.copy_from(&source);
                    self.with(|state, _| state.release_host_access(event));
                }
                Some(Action::Complete(completed)) => self.complete(completed),
            }
        }
        Ok(())
    }

    fn complete(&self, Completed { outcome, transfer, listener, watcher, span }: Completed) {
        drop(transfer);
        span.into_iter().for_each(|span| trace::record_device_span(span, &self.device.description.id));
        if let Some(error) = outcome.as_ref().err().filter(|error| !error.is_inherited()) {
            log::error(&error.reason);
            watcher.and_then(|watcher| watcher.upgrade()).inspect(|watcher| watcher.failed(error));
        }
        listener.inspect(|listener| listener.complete(outcome));
    }

    /// Ends the session: every unfinished command fails, and so does each later one.
    pub fn lose(&self, cause: &str) {
        let error = error!(CL_OUT_OF_RESOURCES, "lost {}: {cause}", self.device);
        let (watchers, commands) = self.with(|state, _| state.lose(&error));
        let watchers: Vec<_> = watchers.iter().filter_map(Weak::upgrade).collect();
        if !watchers.is_empty() {
            log::error(&error.reason);
        }
        watchers.into_iter().for_each(|watcher| watcher.failed(&error));
        commands.into_iter().filter_map(|it| it.listener).for_each(|it| it.complete(Err(error.clone())));
    }
}

/// Moves `count` bytes from `source` to `destination`, from `offset` on.
fn store(destination: &Destination, offset: usize, count: usize, source: &mut impl Source) -> Result<(), Violation> {
    match destination {
        Destination::Host(target) => {
            let is_long = target.bytes() >= streaming::WORTHWHILE_BYTES;
            target.store_with(offset..offset + count, |run| source.fill(run, is_long && run.len() >= MIN_STREAMED_RUN))
        }
        Destination::Sink(sink) => {
            let mut piece = [0; SINK_PIECE_BYTES];
            (0..count).step_by(SINK_PIECE_BYTES).try_for_each(|done| {
                let piece = &mut piece[..SINK_PIECE_BYTES.min(count - done)];
                source.fill(piece, false).map(|()| sink(offset + done, piece))
            })
        }
    }
}
