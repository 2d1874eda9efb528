//! The daemon's end of a session that packs its bytes. It expands the client's, and compresses the worker's.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use ferricl_ipc::frame::Tracker;
use ferricl_net::pack::{self, Compressor, RateMeter, Unpacked, Unpacker};
use ferricl_proto::v1::packed::Content;
use ferricl_proto::v1::{Packed, Packing};
use tokio::task::JoinHandle;
use tonic::Status;

use crate::metrics::Counters;
use crate::uploads::{Fetch, Lease};

pub struct Codec {
    /// Bytes from the client that have not been unpacked.
    arrived: Bytes,
    unpacker: Unpacker,
    /// The content that follows the last head.
    content: Option<Fetch>,
    meter: RateMeter,
    lease: Option<Lease>,
    /// The client has been told what is kept for it.
    has_greeted: bool,
    compressor: Compressor,
    /// The last reports were packed.
    is_wrapping: bool,
    /// The next ones are to be compressed.
    compresses: bool,
    counters: Counters,
}

impl Codec {
    pub fn new(packing: Packing, lease: Option<Lease>, counters: Counters) -> Self {
        let (arrived, unpacker, content, meter, has_greeted, is_wrapping, compresses) = Default::default();
        let compressor = Compressor::new(packing);
        Self { arrived, unpacker, content, meter, lease, has_greeted, compressor, is_wrapping, compresses, counters }
    }

    /// Takes the client's next bytes, once [`Self::poll_commands`] has returned `None`.
    pub fn arrive(&mut self, bytes: Bytes) {
        self.meter.arrive(bytes.len(), Instant::now());
        self.arrived = bytes;
    }

    /// Notes that the client has sent no more.
    pub fn wait(&mut self) {
        self.meter.wait(self.unpacker.is_within_message(), Instant::now);
    }

    pub fn interrupt(&mut self) {
        self.meter.interrupt();
    }

    /// The next bytes for the worker, or `None` if the client must send more.
    pub fn poll_commands(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Status>> {
        if let Some(Fetch::Reading(reading)) = &mut self.content {
            let read = ready!(poll_read(reading, cx));
            self.content = None;
            self.content = Some(Fetch::Ready(read?));
        }
        if let Some(Fetch::Ready(content)) = self.content.take() {
            return Poll::Ready(Ok(Some(content)));
        }
        Poll::Ready(match self.unpacker.next(&mut self.arrived).map_err(invalid)? {
            None => Ok(None),
            Some(Unpacked::Plain(bytes)) => Ok(Some(bytes)),
            Some(Unpacked::Packed(packed)) => self.expand(packed).map(Some),
        })
    }

    /// Returns the head, and starts to find the content.
    fn expand(&mut self, packed: Packed) -> Result<Bytes, Status> {
        let Packed { head, content, size, keep, bytes_per_second, .. } = packed;
        self.compressor.link.update(bytes_per_second);
        let (content, block) = match content {
            None => return Ok(head),
            Some(Content::Plain(content)) => (content, None),
            Some(Content::Lz4(block)) => {
                let content = pack::decompress(&block, size).map_err(invalid)?;
                self.counters.compressed_away.inc_by(content.len().saturating_sub(block.len()) as u64);
                (content, Some(block))
            }
            Some(Content::Hash(hash)) => {
                let found = self.lease.as_ref().and_then(|lease| lease.fetch(&hash));
                let (fetch, size) = found.ok_or_else(|| invalid("a hash is of nothing that the daemon has named"))?;
                self.counters.not_uploaded.inc_by(size as u64);
                self.content = Some(fetch);
                return Ok(head);
            }
        };
        if let Some(lease) = self.lease.as_ref().filter(|_| keep && !self.is_link_fast()) {
            lease.keep(&content, block.as_deref());
        }
        self.content = Some(Fetch::Ready(content));
        Ok(head)
    }

    fn is_link_fast(&self) -> bool {
        self.compressor.packing == Packing::Auto && self.meter.told.is_fast()
    }

    /// What the client should hear of its link and of what is kept for it. Call this only between two reports.
    pub fn take_news(&mut self) -> Option<Bytes> {
        let (rate, kept) = (self.meter.take_news(), self.lease.as_ref().map(Lease::take_news).unwrap_or_default());
        rate.inspect(|bytes_per_second| tracing::debug!(bytes_per_second, "timed a client's link"));
        if let Some(lease) = self.lease.as_ref().filter(|_| rate.is_some()) {
            lease.note_link(self.is_link_fast());
        }
        let is_due = !std::mem::replace(&mut self.has_greeted, true) || rate.is_some() || !kept.is_empty();
        is_due.then(|| pack::encode(&Packed { kept, bytes_per_second: rate.unwrap_or(0), ..Packed::default() }))
    }

    /// Chooses how the next reports will go, and returns how many of the `readable` bytes to take. A message that has
    /// begun packed must end packed, and the other way round.
    pub fn plan(&mut self, readable: usize, reports: &Tracker, in_flight: u64) -> usize {
        self.compressor.in_flight = in_flight;
        self.compresses = self.compressor.wants(readable);
        if reports.is_between_messages() {
            self.is_wrapping = self.compresses;
        }
        if self.is_wrapping == self.compresses { readable } else { readable.min(reports.rest_of_message()) }
    }

    /// The planned reports as they go to the client, in one or two frames.
    pub fn wrap(&mut self, mut bytes: Bytes) -> (Bytes, Option<Bytes>) {
        if self.is_wrapping {
            let (size, packed) = (bytes.len(), self.compresses.then(|| self.compressor.compress(&bytes)).flatten());
            bytes =
                pack::encode(&packed.unwrap_or(Packed { content: Some(Content::Plain(bytes)), ..Packed::default() }));
            self.counters.compressed_away.inc_by(size.saturating_sub(bytes.len()) as u64);
        }
        match self.compressor.link.split_lead(&mut bytes) {
            Some(lead) => (lead, Some(bytes)),
            None => (bytes, None),
        }
    }

    /// The memory that it holds between polls.
    pub fn held_bytes(&self) -> u64 {
        (self.unpacker.held_bytes() + self.compressor.held_bytes() + self.lease.as_ref().map_or(0, Lease::held_bytes))
            as u64
    }
}

fn poll_read(reading: &mut JoinHandle<std::io::Result<Bytes>>, cx: &mut Context<'_>) -> Poll<Result<Bytes, Status>> {
    let read = ready!(Pin::new(reading).poll(cx)).unwrap_or_else(|panic| Err(panic.into()));
    Poll::Ready(
        read.map_err(|error| Status::data_loss(format!("the server cannot read an upload that it kept: {error}"))),
    )
}

fn invalid(cause: impl ToString) -> Status {
    Status::invalid_argument(cause.to_string())
}
