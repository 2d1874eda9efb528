//! Reads of shared virtual memory that the client merges with its own copy.
//!
//! The client must see such bytes, and the ends of the commands that write them, in the order that they came about. So
//! the read waits for its turn like any other, but is then made and sent in one step, with no report in between.

use std::ops::Range;

use ferricl_core::{Failure, Fatal, Region, Reports};
use ferricl_proto::v1::Unchanged;
use ferricl_proto::v1::report::Report;

use super::memory::{Buffer, block_of};
use crate::driver::{Block, Context, Direction, Queue};
use crate::process;

/// Small enough to be hashed and sent from the processor's cache, and a multiple of the tracked blocks.
const PIECE_BYTES: usize = 512 << 10;

pub struct Fetch {
    event: u64,
    buffer: Buffer,
    /// Within the buffer.
    bytes: Range<usize>,
    /// Where those start in the driver's object.
    start: usize,
    only_changes: bool,
}

impl Fetch {
    /// `None` unless the bytes are contiguous in shared virtual memory, which with `only_changes` must be tracked.
    pub fn new(event: u64, region: &Region<Buffer>, only_changes: bool) -> Option<Self> {
        let (start, buffer, offset) = (block_of(region).run()?, &region.storage, region.extent.offset);
        let is_possible = buffer.pointer().is_some() && (!only_changes || buffer.changes().is_some());
        let bytes = offset..offset + region.extent.bytes();
        is_possible.then(|| Self { event, buffer: buffer.clone(), bytes, start, only_changes })
    }
}

pub struct Fetcher {
    /// It has no other work, so a read never waits for a kernel.
    queue: Queue,
    piece: Vec<u8>,
}

impl Fetcher {
    pub fn new(context: Context) -> Result<Self, Failure> {
        Ok(Self { queue: context.queue(false)?, piece: Vec::new() })
    }

    pub fn send(&mut self, fetch: &Fetch, reports: &mut Reports) -> Result<(), Fatal> {
        let (&Fetch { event, start, .. }, bytes) = (fetch, &fetch.bytes);
        let changes = fetch.buffer.changes().filter(|_| fetch.only_changes);
        let skip = |reports: &mut Reports, count: usize| {
            if count > 0 {
                reports.push(Report::Unchanged(Unchanged { event, count: count as u64 }));
            }
        };
        let mut sent = 0;
        for at in (0..bytes.len()).step_by(PIECE_BYTES) {
            let piece = self.read(&fetch.buffer, start + at, PIECE_BYTES.min(bytes.len() - at));
            let Some((changes, offset)) = changes else {
                reports.send_bytes(event, piece)?;
                sent = at + piece.len();
                continue;
            };
            for run in changes.borrow_mut().take(offset + bytes.start + at, piece) {
                skip(reports, at + run.start - sent);
                sent = at + run.end;
                reports.send_changed(event, &piece[run])?;
            }
        }
        skip(reports, bytes.len() - sent);
        Ok(())
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, count: usize) -> &[u8] {
        self.piece.resize(self.piece.len().max(count), 0);
        let (block, target) = (Block::packed(offset, [count, 1, 1]), self.piece.as_mut_ptr());
        // SAFETY: the piece has room, and the process ends unless the read does before this returns.
        let read = unsafe { self.queue.transfer(Direction::ToHost, buffer.handle(), block, target, true) };
        if let Err(failure) = read.and_then(|event| event.map_or(Ok(()), |event| event.wait())) {
            process::report_fault(format_args!("the device faulted: {failure}"));
        }
        &self.piece[..count]
    }
}
