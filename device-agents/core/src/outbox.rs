//! Writes `ReportBatch`es. The bytes of a large read go from their buffer straight into the ring.

use std::io::{self, Write};

use bytes::Bytes;
use ferricl_ipc::bulk::{self, REPORTS_FIELD};
use ferricl_ipc::frame;
use ferricl_proto::CHUNK_BYTES;
use ferricl_proto::v1::{Report, report};
use prost::encoding::message;

use crate::region::Span;

/// A read of up to this size is published together with its completion.
const SMALL_READ_BYTES: usize = 16 << 10;

/// The size of a read's pieces: small enough to stay in cache while the client decodes one.
const PIECE_BYTES: usize = 256 << 10;

pub struct Outbox<W> {
    stream: W,
    /// The encoded reports of the next batch.
    batch: Vec<u8>,
    unflushed: bool,
}

impl<W: Write> Outbox<W> {
    pub fn new(stream: W) -> Self {
        Self { stream, batch: Vec::new(), unflushed: false }
    }

    pub fn push(&mut self, report: report::Report) {
        message::encode(REPORTS_FIELD, &Report { report: Some(report) }, &mut self.batch);
    }

    pub fn print(&mut self, text: &[u8]) -> io::Result<()> {
        text.chunks(CHUNK_BYTES).try_for_each(|piece| {
            self.push(report::Report::Printed(Bytes::copy_from_slice(piece)));
            self.flush()
        })
    }

    /// Sends a read's bytes, and waits whenever the client is not taking them.
    pub fn send_data(&mut self, event: u64, mut source: Span) -> io::Result<()> {
        self.send_pieces(event, source.remaining(), |mut target, count| source.write_to(&mut target, count))
    }

    /// The same, for bytes that lie together.
    pub fn send_bytes(&mut self, event: u64, mut bytes: &[u8]) -> io::Result<()> {
        self.send_pieces(event, bytes.len(), |target, count| {
            target.write_all(bytes.split_off(..count).unwrap_or_default())
        })
    }

    /// The same, for bytes that `write` puts into the stream, as many at a time as it is told.
    pub fn send_pieces(
        &mut self,
        event: u64,
        mut remaining: usize,
        mut write: impl FnMut(&mut dyn Write, usize) -> io::Result<()>,
    ) -> io::Result<()> {
        while let count @ 1.. = remaining.min(PIECE_BYTES) {
            remaining -= count;
            self.write_batch()?;
            bulk::put_head(&mut self.batch, REPORTS_FIELD, event, count);
            self.stream.write_all(&self.batch)?;
            self.batch.clear();
            write(&mut self.stream, count)?;
            self.unflushed = true;
            if count > SMALL_READ_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.write_batch()?;
        if std::mem::take(&mut self.unflushed) { self.stream.flush() } else { Ok(()) }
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
