//! Writes, reads, copies and fills.
//!
//! A transfer crosses to the device a piece at a time through pinned memory. So the device moves one piece while the
//! network moves the next, and no call into the driver waits for a kernel.

use std::io::Read;
use std::ops::Range;

use ferricl_core::{Error, Failure, Payload, Region, Reports};
use ferricl_ipc::ring::Ring;
use opencl_sys::CL_INVALID_OPERATION;

use super::allocator::Allocator;
use super::in_flight::InFlight;
use super::memory::Buffer;
use super::queue::{Action, Command, enqueue};
use super::staging::{BLOCK_BYTES, Staging};
use crate::driver::{Block, Context, Queue};
use crate::process;

/// Enough pinned memory to take in the next buffer while a kernel runs, and to keep a read ahead of the network.
const UPLOAD_BLOCKS: usize = 32;
const DOWNLOAD_BLOCKS: usize = 8;

/// A piece this large gets an event, so that its pinned memory is soon free again.
const WATCHED_BYTES: usize = BLOCK_BYTES / 4;

/// From these sizes on, it pays to wait while the device copies straight to or from the ring, since that saves a copy.
const DIRECT_READ_BYTES: usize = BLOCK_BYTES / 4;
const DIRECT_WRITE_BYTES: usize = 64 << 10;

pub struct Transfers {
    uploads: Staging,
    downloads: Staging,
    /// The session's ring, if the device can reach it by itself.
    pub pinned_ring: Option<&'static Ring>,
}

impl Transfers {
    pub fn new(context: Context, queue: &Queue) -> Result<Self, Failure> {
        let uploads = Staging::new(context, queue, UPLOAD_BLOCKS)?;
        Ok(Self { uploads, downloads: Staging::new(context, queue, DOWNLOAD_BLOCKS)?, pinned_ring: None })
    }

    pub fn write(
        &mut self,
        command: &Command,
        target: &Region<Buffer>,
        mut part: Range<usize>,
        payload: &mut Payload<'_>,
        in_flight: &mut InFlight,
        reports: &mut Reports,
    ) -> Result<(), Error> {
        let (whole, buffer) = (Block::of(target), target.storage.handle());
        let in_ring = part.len().saturating_sub(payload.buffered());
        if in_ring > 0 {
            in_flight.poll(reports)?;
        }
        let has_arrived =
            |ring: &Ring| ring.readable().is_ok_and(|bytes| (DIRECT_WRITE_BYTES..=bytes).contains(&in_ring));
        let direct = self.pinned_ring.filter(|ring| has_arrived(ring) && command.queue.is_empty()).zip(whole.run());
        part.end -= direct.map_or(0, |_| in_ring);

        for start in part.clone().step_by(BLOCK_BYTES) {
            let length = BLOCK_BYTES.min(part.end - start);
            let mut piece = loop {
                match self.uploads.take(length) {
                    Some(piece) => break piece,
                    None => in_flight.wait(None, reports)?,
                }
            };
            payload.read_exact(piece.bytes())?;
            let outcome = whole.split(start..start + length).try_for_each(|(at, block)| {
                // SAFETY: the block lies within the piece, which is next held, untouched, until this work has ended.
                enqueue(command, None, |queue, watched| unsafe {
                    queue.write(buffer, block, piece.address(at), watched || length >= WATCHED_BYTES)
                })
            });
            command.queue.push_action(Action::release((piece, target.storage.clone())));
            in_flight.track(&command.queue);
            outcome?;
        }

        let Some((ring, offset)) = direct else { return Ok(()) };
        ring.read_in_place(in_ring, |source, count| {
            let block = Block::packed(offset + part.end, [count, 1, 1]);
            // SAFETY: the ring keeps these bytes until this closure returns, which is after the work has ended.
            enqueue(command, None, |queue, _| unsafe { queue.write(buffer, block, source, true) })?;
            in_flight.track(&command.queue);
            while !command.queue.is_empty() {
                in_flight.wait(None, reports)?;
            }
            part.end += count;
            payload.note_taken(count);
            Ok(())
        })
    }

    /// Asks the driver for as much of `rest` as there is pinned memory for.
    pub fn read(
        &mut self,
        command: &Command,
        source: &Region<Buffer>,
        rest: Range<usize>,
        reports: &mut Reports,
    ) -> Result<usize, Error> {
        let (whole, buffer) = (Block::of(source), source.storage.handle());
        let may_be_direct =
            whole.bytes() >= DIRECT_READ_BYTES && reports.goes_to_ring(command.event) && !command.wants_times();
        if let Some((ring, start)) = self.pinned_ring.filter(|_| may_be_direct).zip(whole.run()) {
            let length = if command.queue.is_empty() { BLOCK_BYTES.min(rest.len()) } else { 0 };
            let mut offset = start + rest.start;
            let mut fetch = |target, count| {
                // SAFETY: the ring has room for these bytes, and does nothing with them until this has returned.
                let read =
                    unsafe { command.queue.handle.read(buffer, Block::packed(offset, [count, 1, 1]), target, true) };
                if let Err(failure) = read.and_then(|event| event.map_or(Ok(()), |event| event.wait())) {
                    process::report_fault(format_args!("the device faulted: {failure}"));
                }
                offset += count;
            };
            reports.send(command.event, length, |_, piece| ring.write_in_place(piece.len(), &mut fetch))?;
            return Ok(length);
        }
        for start in rest.clone().step_by(BLOCK_BYTES) {
            let length = BLOCK_BYTES.min(rest.end - start);
            let Some(piece) = self.downloads.take(length) else { return Ok(start - rest.start) };
            let outcome = whole.split(start..start + length).try_for_each(|(at, block)| {
                // SAFETY: the block lies within the piece, which is next held, untouched, until this work has ended.
                enqueue(command, None, |queue, _| unsafe { queue.read(buffer, block, piece.address(at), true) })
            });
            command.queue.push_action(match outcome {
                Ok(()) => Action::Send(command.event, piece),
                Err(_) => Action::release(piece),
            });
            command.queue.push_action(Action::release(source.storage.clone()));
            outcome?;
        }
        Ok(rest.len())
    }
}

/// A transfer between a buffer and its client's file.
pub fn synchronise(command: &Command, region: Region<Buffer>, to_device: bool) -> Result<(), Failure> {
    let (block, buffer) = (Block::of(&region), region.storage.handle());
    let (start, offset) = (region.storage.in_file().zip(block.run())).ok_or_else(|| {
        Failure::new(CL_INVALID_OPERATION, "the bytes are not contiguous in a buffer that has a file")
    })?;
    let host = start.wrapping_add(offset);
    // SAFETY: the file has room for all of the buffer, which is held until this work has ended.
    enqueue(command, Some(Action::release(region.storage.clone())), |queue, watched| unsafe {
        if to_device { queue.write(buffer, block, host, watched) } else { queue.read(buffer, block, host, watched) }
    })
}

pub fn copy(
    command: &Command,
    source: Region<Buffer>,
    target: Region<Buffer>,
    allocator: &Allocator,
) -> Result<(), Failure> {
    let copy = |(source, from): (&Buffer, Block), (target, to): (&Buffer, Block)| {
        enqueue(command, None, |queue, watched| queue.copy((source.handle(), from), (target.handle(), to), watched))
    };
    let (from, to) = (Block::of(&source), Block::of(&target));
    let gather = |packed: &Buffer, offset: usize| {
        let mut blocks = from.split(0..from.bytes());
        blocks.try_for_each(|(at, block)| {
            copy((&source.storage, block), (packed, Block::packed(offset + at, block.size)))
        })
    };
    let scatter = |packed: &Buffer, offset: usize| {
        let mut blocks = to.split(0..to.bytes());
        blocks.try_for_each(|(at, block)| {
            copy((packed, Block::packed(offset + at, block.size)), (&target.storage, block))
        })
    };
    // Drivers are strict about two boxes of one buffer.
    let (distinct, mut temporary) = (!source.storage.shares_bytes_with(&target.storage), None);
    let are_alike = |from: Block, to: Block| from.size == to.size && from.pixel_bytes() == to.pixel_bytes();
    let outcome = match (from.run(), to.run(), from.unsplit().zip(to.unsplit())) {
        (Some(offset), end, _) if distinct || end.is_some() => scatter(&source.storage, offset),
        (_, Some(offset), _) if distinct => gather(&target.storage, offset),
        (.., Some((from, to))) if distinct && are_alike(from, to) => {
            copy((&source.storage, from), (&target.storage, to))
        }
        _ if from.bytes() == 0 => Ok(()),
        _ => {
            let reservation = source.storage.reservation().quota().reserve(from.bytes())?;
            let between = temporary.insert(allocator.uncleared(from.bytes(), reservation)?);
            gather(between, 0).and_then(|()| scatter(between, 0))
        }
    };
    command.queue.push_action(Action::release((source.storage, target.storage, temporary)));
    outcome
}

/// The driver fills only a contiguous range of a buffer with bytes: it fills an image with a colour. So any other fill
/// becomes writes.
pub fn fill(command: &Command, target: Region<Buffer>, pattern: &[u8]) -> Result<(), Failure> {
    let (whole, size, buffer) = (Block::of(&target), target.extent.bytes(), target.storage.handle());
    let mut filling = Vec::new();
    let outcome = match whole.run() {
        _ if size == 0 => Ok(()),
        Some(offset) if pattern.len().is_power_of_two() && offset.is_multiple_of(pattern.len()) => {
            enqueue(command, None, |queue, watched| queue.fill(buffer, pattern, offset, size, watched))
        }
        _ => {
            let unit = pattern.len() * target.pixel_bytes();
            filling = pattern.repeat(size.min(BLOCK_BYTES / 4).div_ceil(unit) * target.pixel_bytes());
            let parts = (0..size).step_by(filling.len()).map(|start| start..size.min(start + filling.len()));
            parts.flat_map(|part| whole.split(part)).try_for_each(|(at, block)| {
                // SAFETY: the block lies within `filling`, which is next held, untouched, until this work has ended.
                enqueue(command, None, |queue, watched| unsafe {
                    queue.write(buffer, block, filling[at..].as_ptr(), watched)
                })
            })
        }
    };
    command.queue.push_action(Action::release((target.storage, filling)));
    outcome
}
