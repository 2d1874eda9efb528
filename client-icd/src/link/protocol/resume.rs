//! Continues a session on a new gRPC stream, from the exact byte at which the last stream broke.

use std::task::Poll;

use bytes::Bytes;
use ferricl_ipc::frame;
use ferricl_net::pack::{self, RateMeter};
use ferricl_net::resume::{Backlog, Count};
use ferricl_proto::v1::{CommandBatch, Packed};

use super::outbox::Batch;
use super::packer::Packer;

pub struct Resume {
    /// The number of the current stream.
    pub attempt: u32,
    /// The daemon has not yet said how many bytes it received before the stream broke.
    pub is_disconnected: bool,
    pub reports: Count,
    pub packer: Packer,
    /// `None` if the daemon is not to hear how fast its reports arrive.
    pub meter: Option<RateMeter>,
    is_resumable: bool,
    backlog: Backlog,
}

impl Resume {
    pub fn new(is_resumable: bool, packer: Packer) -> Self {
        let ((reports, backlog), meter) = (Default::default(), packer.is_automatic().then(RateMeter::default));
        Self { attempt: 0, is_disconnected: false, reports, packer, meter, is_resumable, backlog }
    }

    pub fn disconnect(&mut self) {
        (self.attempt, self.is_disconnected) = (self.attempt + 1, true);
        self.meter.iter_mut().for_each(RateMeter::interrupt);
    }

    /// Takes the daemon's count of command bytes. Returns false if the session cannot continue from there.
    pub fn connect(&mut self, count: Option<u64>) -> bool {
        self.is_disconnected =
            self.is_disconnected && !(self.is_resumable && count.is_some_and(|count| self.backlog.rewind(count)));
        !self.is_disconnected
    }

    /// Counts `bytes` of reports, and forgets the commands up to `receipt`. Returns true if the daemon is due some news.
    pub fn receive(&mut self, bytes: usize, receipt: u64) -> bool {
        if self.is_resumable {
            self.backlog.acknowledge(receipt);
            self.reports.add(bytes);
        }
        self.reports.is_due() || self.meter.as_ref().is_some_and(|meter| meter.news().is_some())
    }

    /// The message that says the client will not resume. `None` while earlier bytes must be sent first.
    pub fn leaving_message(&mut self) -> Option<Bytes> {
        let backlog = Some(&mut self.backlog).filter(|backlog| backlog.is_drained() && !self.is_disconnected)?;
        backlog.push(frame::encode(&CommandBatch { leaving: true, ..Default::default() }).ok()?.into());
        backlog.take()
    }

    /// The next bytes to send: replayed ones, or else a receipt and the `next` batch. `None` ends the stream.
    pub fn transmit(&mut self, next: impl FnOnce() -> Poll<Option<Batch>>) -> Poll<Option<Bytes>> {
        if self.is_disconnected {
            return Poll::Pending;
        }
        if self.backlog.is_drained() {
            let receipt = self.reports.take_due().map(|received| CommandBatch { received, ..Default::default() });
            let mut bytes = receipt.and_then(|receipt| frame::encode(&receipt).ok()).unwrap_or_default();
            if let Some(bytes_per_second) = self.meter.as_mut().and_then(RateMeter::take_news) {
                pack::put(&Packed { bytes_per_second, ..Packed::default() }, &mut bytes);
            }
            let next = if self.packer.is_ready() { next() } else { Poll::Pending };
            let mut bytes = match next {
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Ready(Some(batch)) => self.packer.encode(&batch, bytes, self.backlog.kept_bytes()),
                Poll::Pending if bytes.is_empty() => return Poll::Pending,
                Poll::Pending => bytes.into(),
            };
            self.packer.split_lead(&mut bytes).into_iter().chain([bytes]).for_each(|frame| self.backlog.push(frame));
        }
        let bytes = self.backlog.take();
        if !self.is_resumable {
            self.backlog.acknowledge(u64::MAX);
        }
        Poll::Ready(bytes)
    }
}
