//! Everything that goes back to the client: completions, the bytes of reads, and `printf` output.

use std::io::{self, Write};
use std::ops::Range;

use bytes::Bytes;
use ferricl_ipc::bulk::{self, REPORTS_FIELD};
use ferricl_ipc::frame;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, Completion, Repeated, Times};
use ferricl_proto::{CHUNK_BYTES, repeated_block};
use foldhash::HashMap;
use prost::encoding::message;

use crate::daemon;
use crate::failure::Failure;
use crate::submission::{Ticket, clock};

/// A read of up to this size is published together with its completion.
const SMALL_READ_BYTES: usize = 16 << 10;

/// The size of a read's pieces: small enough to stay in cache while the client decodes one.
const PIECE_BYTES: usize = 256 << 10;

/// Writes `ReportBatch`es. The session flushes it whenever a backend's call returns.
pub struct Reports {
    stream: Box<dyn Write>,
    /// The encoded reports of the next batch.
    batch: Vec<u8>,
    unflushed: bool,
    /// The commands whose ends are awaited, each with whether its dependents wait for that too.
    in_flight: HashMap<u64, (Ticket, bool)>,
    /// The name and the bytes so far of each parcel that a read is making.
    parcels: HashMap<u64, (Bytes, Vec<u8>)>,
    /// The commands that have ended and have dependents to release, each with whether it succeeded.
    pub(crate) ended: Vec<(u64, bool)>,
}

impl Reports {
    pub(crate) fn new(stream: Box<dyn Write>) -> Self {
        let (batch, in_flight, parcels, ended) = Default::default();
        Self { stream, batch, unflushed: false, in_flight, parcels, ended }
    }

    /// Reports the end of a command that was queued or running. `times` is for a device that has its own clock.
    pub fn finish(&mut self, event: u64, outcome: Result<(), Failure>, times: Option<Times>) {
        let Some((mut ticket, blocks_dependents)) = self.in_flight.remove(&event) else { return };
        ticket.failure = ticket.failure.or(outcome.err());
        let succeeded = self.complete(event, ticket, times);
        self.ended.extend(blocks_dependents.then_some((event, succeeded)));
    }

    /// Sends the next `count` bytes of a read, and waits whenever the client is not taking them. `write` puts each
    /// range of them straight into the stream, with no copy in between.
    pub fn send(
        &mut self,
        event: u64,
        count: usize,
        mut write: impl FnMut(&mut dyn Write, Range<usize>) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some((_, contents)) = self.parcels.get_mut(&event) {
            contents.reserve(count);
            return write(contents, 0..count);
        }
        for start in (0..count).step_by(PIECE_BYTES) {
            let length = PIECE_BYTES.min(count - start);
            self.write_batch()?;
            bulk::put_head(&mut self.batch, REPORTS_FIELD, event, length);
            self.stream.write_all(&self.batch)?;
            self.batch.clear();
            write(&mut self.stream, start..start + length)?;
            self.unflushed = true;
            if length > SMALL_READ_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// The same, for contiguous bytes.
    pub fn send_bytes(&mut self, event: u64, bytes: &[u8]) -> io::Result<()> {
        self.send(event, bytes.len(), |stream, piece| stream.write_all(&bytes[piece]))
    }

    /// The same, for a read with `only_changes`.
    pub fn send_changed(&mut self, event: u64, bytes: &[u8]) -> io::Result<()> {
        let Some(block) = repeated_block(bytes).map(Bytes::copy_from_slice) else {
            return self.send_bytes(event, bytes);
        };
        self.push(Report::Repeated(Repeated { event, count: bytes.len() as u64, block }));
        self.flush()
    }

    /// Whether the bytes of this read go into the ring. Otherwise they make a parcel.
    pub fn goes_to_ring(&self, event: u64) -> bool {
        !self.parcels.contains_key(&event)
    }

    /// Sends `printf` output.
    pub fn print(&mut self, text: &[u8]) -> io::Result<()> {
        text.chunks(CHUNK_BYTES).try_for_each(|piece| {
            self.push(Report::Printed(Bytes::copy_from_slice(piece)));
            self.flush()
        })
    }

    pub fn push(&mut self, report: Report) {
        message::encode(REPORTS_FIELD, &v1::Report { report: Some(report) }, &mut self.batch);
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.write_batch()?;
        if std::mem::take(&mut self.unflushed) { self.stream.flush() } else { Ok(()) }
    }

    /// A parcel takes memory only as its bytes come, because any number of reads may start before the heap is charged.
    pub(crate) fn open_parcel(&mut self, event: u64, name: Bytes) {
        self.parcels.insert(event, (name, Vec::new()));
    }

    /// Keeps a ticket until [`finish`](Self::finish).
    pub(crate) fn await_end(&mut self, event: u64, ticket: Ticket, blocks_dependents: bool) {
        self.in_flight.insert(event, (ticket, blocks_dependents));
    }

    /// Reports a command's end, and returns whether it succeeded.
    pub(crate) fn complete(&mut self, event: u64, ticket: Ticket, device_times: Option<Times>) -> bool {
        let Ticket { queue_id: queue, report, makes_parcel, inheritance, times, mut failure, .. } = ticket;
        if makes_parcel && let Some((name, contents)) = self.parcels.remove(&event) {
            failure = failure.or_else(|| daemon::deposit_parcel(name, contents.into()).err());
        }
        let completion = || Completion { event, queue, cancelled: inheritance.is_cancelled(), ..Completion::default() };
        if let Some(Failure { status, reason }) = failure {
            inheritance.pass_on(event);
            self.push(Report::Completion(Completion { status, reason, ..completion() }));
            return false;
        }
        if report {
            let on_host = |[queued, started]: [u64; 2]| Times { queued, submitted: queued, started, ended: clock() };
            self.push(Report::Completion(Completion { times: device_times.or(times.map(on_host)), ..completion() }));
        }
        true
    }

    fn write_batch(&mut self) -> io::Result<()> {
        if !self.batch.is_empty() {
            self.stream.write_all(&frame::header(self.batch.len()))?;
            self.stream.write_all(&self.batch)?;
            self.batch.clear();
            self.unflushed = true;
        }
        Ok(())
    }
}
