//! Writes, reads, copies and fills.
//!
//! A transfer moves to the device a piece at a time through pinned memory. So the device moves one piece while the
//! network moves the next, and no call into the driver waits for a kernel.

use std::io::Read;
use std::ops::Range;

use ferricl_core::{Error, Extent, Failure, Payload, Region, Reports};
use ferricl_ipc::ring::Ring;
use opencl_sys::CL_INVALID_OPERATION;

use super::allocator::Allocator;
use super::client_queue::Command;
use super::in_flight::InFlight;
use super::memory::{Buffer, block_of};
use super::queue::{Action, enqueue};
use super::staging::{BLOCK_BYTES, Staging};
use crate::driver::Direction::{self, ToDevice, ToHost};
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

/// A command, its region, and the part of that to transfer.
type Part<'a> = (&'a Command, &'a Region<Buffer>, Range<usize>);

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
        (command, region, mut part): Part<'_>,
        payload: &mut Payload<'_>,
        in_flight: &mut InFlight,
        reports: &mut Reports,
    ) -> Result<(), Error> {
        let in_ring = part.len().saturating_sub(payload.buffered());
        if in_ring > 0 {
            in_flight.poll(reports)?;
        }
        let is_ready = |ring: &Ring| ring.readable().is_ok_and(|bytes| (DIRECT_WRITE_BYTES..=bytes).contains(&in_ring));
        let direct = self.pinned_ring.filter(|ring| is_ready(ring) && command.queue.is_empty());
        let (is_run, is_tracked) = (block_of(region).run().is_some(), region.storage.changes().is_some());
        let direct = direct.filter(|_| is_run && !is_tracked);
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
            let watched = length >= WATCHED_BYTES;
            // SAFETY: the piece is next held, untouched, until this work has ended.
            let outcome =
                unsafe { enqueue_part(command, ToDevice, region, start..start + length, piece.start, watched) };
            let Extent { offset, size: [bytes, rows, slices], row_pitch, slice_pitch } = region.extent;
            let written = match is_run {
                true if outcome.is_ok() => offset + start..offset + start + length,
                true => offset..offset,
                false => offset..offset + (slices - 1) * slice_pitch + (rows - 1) * row_pitch + bytes,
            };
            command.queue.push_action(match region.storage.clone() {
                buffer if is_tracked => Action::NoteWrite(Box::new((buffer, written, piece))),
                buffer => Action::release((piece, buffer)),
            });
            in_flight.track(&command.queue);
            outcome?;
        }

        let Some(ring) = direct else { return Ok(()) };
        ring.read_in_place(in_ring, |source, count| {
            part = part.end..part.end + count;
            // SAFETY: the ring keeps these bytes until this closure returns, which is after the work has ended.
            unsafe { enqueue_part(command, ToDevice, region, part.clone(), source.cast_mut(), true) }?;
            in_flight.track(&command.queue);
            while !command.queue.is_empty() {
                in_flight.wait(None, reports)?;
            }
            payload.note_taken(count);
            Ok(())
        })
    }

    /// Asks the driver for as much of the part as there is pinned memory for.
    pub fn read(&mut self, (command, region, part): Part<'_>, reports: &mut Reports) -> Result<usize, Error> {
        let whole = block_of(region);
        let may_be_direct =
            whole.bytes() >= DIRECT_READ_BYTES && reports.goes_to_ring(command.event) && !command.wants_times();
        if let Some((ring, start)) = self.pinned_ring.filter(|_| may_be_direct).zip(whole.run()) {
            let length = if command.queue.is_empty() { BLOCK_BYTES.min(part.len()) } else { 0 };
            let mut offset = start + part.start;
            let mut fetch = |target, count| {
                let block = Block::packed(offset, [count, 1, 1]);
                // SAFETY: the ring has room for these bytes, and does nothing with them until this has returned.
                let read =
                    unsafe { command.queue.handle.transfer(ToHost, region.storage.handle(), block, target, true) };
                if let Err(failure) = read.and_then(|event| event.map_or(Ok(()), |event| event.wait())) {
                    process::report_fault(format_args!("the device faulted: {failure}"));
                }
                offset += count;
            };
            reports.send(command.event, length, |_, piece| ring.write_in_place(piece.len(), &mut fetch))?;
            return Ok(length);
        }
        for start in part.clone().step_by(BLOCK_BYTES) {
            let length = BLOCK_BYTES.min(part.end - start);
            let Some(piece) = self.downloads.take(length) else { return Ok(start - part.start) };
            // SAFETY: the piece is next held, untouched, until this work has ended.
            let outcome = unsafe { enqueue_part(command, ToHost, region, start..start + length, piece.start, true) };
            let action = if outcome.is_ok() { Action::Send(command.event, piece) } else { Action::release(piece) };
            command.queue.push_action(action);
            command.queue.push_action(Action::release(region.storage.clone()));
            outcome?;
        }
        Ok(part.len())
    }
}

/// Copies between `part` of a region and packed bytes at `host`. With `needs_event`, its end is seen promptly.
///
/// # Safety
///
/// `host` must have room for the part, and nothing else may use those bytes until this work has ended.
unsafe fn enqueue_part(
    command: &Command,
    way: Direction,
    region: &Region<Buffer>,
    part: Range<usize>,
    host: *mut u8,
    needs_event: bool,
) -> Result<(), Failure> {
    block_of(region).split(part).try_for_each(|(at, block)| {
        // SAFETY: the block lies within the part, and the rest is the caller's promise.
        enqueue(command, None, |queue, watched| unsafe {
            queue.transfer(way, region.storage.handle(), block, host.add(at), watched || needs_event)
        })
    })
}

/// A transfer between a buffer and its client's file.
pub fn file_transfer(command: &Command, region: Region<Buffer>, way: Direction) -> Result<(), Failure> {
    let scattered = || Failure::new(CL_INVALID_OPERATION, "the bytes are not contiguous in a buffer that has a file");
    let (start, offset) = region.storage.in_file().zip(block_of(&region).run()).ok_or_else(scattered)?;
    // SAFETY: the file has room for all of the buffer, which is next held until this work has ended.
    unsafe { enqueue_part(command, way, &region, 0..region.extent.bytes(), start.add(offset), false) }?;
    command.queue.push_action(Action::release(region.storage));
    Ok(())
}

pub fn copy(command: &Command, [source, target]: [Region<Buffer>; 2], allocator: &Allocator) -> Result<(), Failure> {
    let ((from, source), (to, target)) = ((block_of(&source), source.storage), (block_of(&target), target.storage));
    let copy = |(source, from): (&Buffer, Block), (target, to): (&Buffer, Block)| {
        enqueue(command, None, |queue, watched| queue.copy((source.handle(), from), (target.handle(), to), watched))
    };
    // Each block of a box, with the block that holds the same bytes packed from `offset` on.
    let pairs = |whole: Block, offset: usize| {
        whole.split(0..whole.bytes()).map(move |(at, block)| (block, Block::packed(offset + at, block.size)))
    };
    let gather = |run: &Buffer, at| pairs(from, at).try_for_each(|(it, packed)| copy((&source, it), (run, packed)));
    let scatter = |run: &Buffer, at| pairs(to, at).try_for_each(|(it, packed)| copy((run, packed), (&target, it)));
    // Drivers are strict about two boxes of one buffer.
    let (distinct, mut temporary) = (!source.shares_bytes_with(&target), None);
    let are_alike = |from: Block, to: Block| from.size == to.size && from.pixel_bytes() == to.pixel_bytes();
    let outcome = match (from.run(), to.run(), from.unsplit().zip(to.unsplit())) {
        (Some(offset), end, _) if distinct || end.is_some() => scatter(&source, offset),
        (_, Some(offset), _) if distinct => gather(&target, offset),
        (.., Some((from, to))) if distinct && are_alike(from, to) => copy((&source, from), (&target, to)),
        _ if from.bytes() == 0 => Ok(()),
        _ => {
            let reservation = source.reservation().quota().reserve(from.bytes())?;
            let between = temporary.insert(allocator.uncleared(reservation)?);
            gather(between, 0).and_then(|()| scatter(between, 0))
        }
    };
    command.queue.push_action(Action::release((source, target, temporary)));
    outcome
}

/// The driver fills only a contiguous range of a buffer with bytes: it fills an image with a colour. So any other fill
/// becomes writes.
pub fn fill(command: &Command, target: Region<Buffer>, pattern: &[u8]) -> Result<(), Failure> {
    let (whole, size, buffer) = (block_of(&target), target.extent.bytes(), target.storage.handle());
    let mut filling = Vec::new();
    let outcome = match whole.run() {
        _ if size == 0 => Ok(()),
        Some(offset) if pattern.len().is_power_of_two() && offset.is_multiple_of(pattern.len()) => {
            enqueue(command, None, |queue, watched| queue.fill(buffer, pattern, offset, size, watched))
        }
        _ => {
            let unit = pattern.len() * target.pixel_bytes();
            filling = pattern.repeat(size.min(BLOCK_BYTES / 4).div_ceil(unit) * target.pixel_bytes());
            let (step, host) = (filling.len(), filling.as_mut_ptr());
            // SAFETY: no part is longer than `filling`, which is next held, and only read, until this work has ended.
            let write = |start: usize| unsafe {
                enqueue_part(command, ToDevice, &target, start..size.min(start + step), host, false)
            };
            (0..size).step_by(step).try_for_each(write)
        }
    };
    command.queue.push_action(Action::release((target.storage, filling)));
    outcome
}
