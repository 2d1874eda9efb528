//! Writes `ReportBatch`es. The bytes of a large read go from their buffer straight into the ring.

use std::io::{self, Write};

use bytes::Bytes;
use ferricl_proto::v1::{Report, report};
use ferricl_proto::{CHUNK_BYTES, frame};
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, message, uint64};

use crate::region::Span;

/// A read of up to this size shares a batch with its completion.
const SMALL_READ_BYTES: usize = 16 << 10;

/// The size of a read's pieces: small enough to stay in cache while the client decodes one.
const PIECE_BYTES: usize = 256 << 10;

/// `ReportBatch.reports`.
const REPORTS_FIELD: u32 = 1;

pub struct Outbox<W> {
    stream: W,
    /// The encoded reports of the next batch.
    batch: Vec<u8>,
}

impl<W: Write> Outbox<W> {
    pub fn new(stream: W) -> Self {
        Self { stream, batch: Vec::new() }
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

    fn send_pieces(
        &mut self,
        event: u64,
        mut remaining: usize,
        mut write: impl FnMut(&mut dyn Write, usize) -> io::Result<()>,
    ) -> io::Result<()> {
        while let count @ 1.. = remaining.min(PIECE_BYTES) {
            remaining -= count;
            self.push_data_head(event, count);
            if count <= SMALL_READ_BYTES {
                write(&mut self.batch, count)?;
            } else {
                self.write_batch(count)?;
                write(&mut self.stream, count)?;
                self.stream.flush()?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        self.write_batch(0)?;
        self.stream.flush()
    }

    /// Writes the batch, leaving its last `to_follow` bytes to the caller.
    fn write_batch(&mut self, to_follow: usize) -> io::Result<()> {
        self.stream.write_all(&frame::header(self.batch.len() + to_follow))?;
        self.stream.write_all(&self.batch)?;
        self.batch.clear();
        Ok(())
    }

    /// Encodes `Report { data: Data { event, bytes } }` as far as its `count` bytes.
    fn push_data_head(&mut self, event: u64, count: usize) {
        let field_bytes = |length: usize| 1 + encoded_len_varint(length as u64) + length;
        let open_field = |batch: &mut Vec<u8>, number, length: usize| {
            encode_key(number, WireType::LengthDelimited, batch);
            encode_varint(length as u64, batch);
        };
        let data_bytes = uint64::encoded_len(1, &event) + field_bytes(count);
        open_field(&mut self.batch, REPORTS_FIELD, field_bytes(data_bytes));
        open_field(&mut self.batch, 2, data_bytes);
        uint64::encode(1, &event, &mut self.batch);
        open_field(&mut self.batch, 2, count);
    }
}
