//! Continues a session on a new gRPC stream, from the exact byte at which the last stream broke.

use std::task::Poll;

use bytes::Bytes;
use ferricl_ipc::frame;
use ferricl_net::resume::{Backlog, Count};
use ferricl_proto::v1::CommandBatch;

use super::outbox::Batch;

#[derive(Default)]
pub struct Resume {
    /// The number of the current stream.
    pub attempt: u32,
    /// The daemon has not yet said how many bytes it received before the stream broke.
    pub is_disconnected: bool,
    pub reports: Count,
    /// `None` if the session cannot be resumed.
    backlog: Option<Backlog>,
}

impl Resume {
    pub fn new(is_resumable: bool) -> Self {
        Self { backlog: is_resumable.then(Backlog::default), ..Self::default() }
    }

    pub fn disconnect(&mut self) {
        (self.attempt, self.is_disconnected) = (self.attempt + 1, true);
    }

    /// Takes the daemon's count of command bytes. Returns false if the session cannot continue from there.
    pub fn connect(&mut self, count: Option<u64>) -> bool {
        self.is_disconnected =
            self.is_disconnected && !self.backlog.as_mut().zip(count).is_some_and(|(it, count)| it.rewind(count));
        !self.is_disconnected
    }

    /// Counts `bytes` of reports, and forgets the commands up to `receipt`. Returns true if a receipt is due.
    pub fn receive(&mut self, bytes: usize, receipt: u64) -> bool {
        if let Some(backlog) = &mut self.backlog {
            backlog.acknowledge(receipt);
            self.reports.add(bytes);
        }
        self.reports.is_due()
    }

    /// The message that says the client will not resume. `None` while earlier bytes must be sent first.
    pub fn leaving_message(&mut self) -> Option<Bytes> {
        let backlog = self.backlog.as_mut().filter(|backlog| backlog.is_drained() && !self.is_disconnected)?;
        backlog.push(frame::encode(&CommandBatch { leaving: true, ..Default::default() }).ok()?.into());
        backlog.take()
    }

    /// The next bytes to send: replayed ones, or else a receipt and the `next` batch. `None` ends the stream.
    pub fn transmit(&mut self, next: impl FnOnce() -> Poll<Option<Batch>>) -> Poll<Option<Bytes>> {
        if self.is_disconnected {
            return Poll::Pending;
        }
        if let Some(replayed) = self.backlog.as_mut().and_then(Backlog::take) {
            return Poll::Ready(Some(replayed));
        }
        let receipt = self.reports.take_due().map(|received| CommandBatch { received, ..Default::default() });
        let mut bytes = receipt.and_then(|receipt| frame::encode(&receipt).ok()).unwrap_or_default();
        match next() {
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Ready(Some(batch)) => {
                batch.put_head(&mut bytes);
                bytes.reserve_exact(batch.tail().len());
                bytes.extend_from_slice(batch.tail());
            }
            Poll::Pending if bytes.is_empty() => return Poll::Pending,
            Poll::Pending => {}
        }
        let Some(backlog) = &mut self.backlog else { return Poll::Ready(Some(bytes.into())) };
        backlog.push(bytes.into());
        Poll::Ready(backlog.take())
    }
}
