//! Writes, reads, copies and fills.
//!
//! A transfer crosses to the device a piece at a time through pinned memory, so the device moves one piece while the
//! network moves the next, and no call of the driver's waits for a kernel.

use std::io::Read;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use ferricl_core::inbox::{self, Payload};
use ferricl_core::{Failure, Fatal, require};
use ferricl_ipc::ring::Ring;
use ferricl_proto::v1::report::Report;
use opencl_sys as cl;

use super::lane::{Duty, Ticket};
use super::memory::{Allocator, Storage};
use super::place::Place;
use super::run::Runner;
use super::staging::BLOCK_BYTES;
use crate::driver::{Block, Site};

/// A piece this large has an event, so that its memory comes back soon.
const WATCHED_BYTES: usize = BLOCK_BYTES / 4;

/// A read this large is worth waiting for piece by piece, to save a copy.
const IN_PLACE_BYTES: usize = BLOCK_BYTES / 4;

/// So is this much of a write.
const IN_PLACE_PIECE_BYTES: usize = 64 << 10;

pub struct PendingWrite {
    target: Place,
    /// The bytes still to arrive.
    awaited: usize,
    /// Those that arrived before it could start.
    early: Vec<Bytes>,
    /// Those that the driver has.
    done: usize,
    /// The start of a pixel whose end has yet to arrive.
    partial: Vec<u8>,
    on_request: bool,
    started: Option<Ticket>,
    outcome: Result<(), Failure>,
}

pub struct PendingRead {
    pub ticket: Ticket,
    pub source: Place,
    pub parcel: Option<Bytes>,
    /// The bytes that the driver has been asked for.
    pub done: usize,
    /// The device puts its bytes straight into the ring, once all that is before it has ended.
    pub in_place: bool,
}

impl Runner<'_> {
    pub fn expect_write(&mut self, event: u64, target: Place, first: Bytes, on_request: bool) -> Result<(), Failure> {
        let (size, sent) = (target.extent.bytes(), first.len());
        require!(sent <= size, cl::CL_INVALID_VALUE, "{sent} bytes were sent for a region of {size}");
        self.early_bytes += sent;
        let (awaited, early, partial) = (size - sent, vec![first], Vec::new());
        self.writes.insert(
            event,
            PendingWrite { target, awaited, early, done: 0, partial, on_request, started: None, outcome: Ok(()) },
        );
        Ok(())
    }

    /// As [`Self::receive`], but an idle device fetches the bytes from the ring by itself.
    pub fn receive_from_ring(
        &mut self,
        event: u64,
        ring: &Ring,
        bytes: &mut Payload<'_, &Ring>,
        count: usize,
    ) -> Result<(), Fatal> {
        let rest = count.saturating_sub(bytes.read_ahead());
        let is_idle = |write: &PendingWrite| write.started.as_ref().is_some_and(|ticket| ticket.lane.is_empty());
        let suits = |write: &PendingWrite| write.target.run().is_some() && write.awaited >= count && is_idle(write);
        let in_place = self.ring_is_pinned && (IN_PLACE_PIECE_BYTES..=ring.readable()?).contains(&rest);
        if in_place {
            self.flight.poll()?;
        }
        if !(in_place && self.writes.get(&event).is_some_and(suits)) {
            return self.receive(event, bytes, count);
        }
        self.receive(event, bytes, count - rest)?;
        let Some(mut write) = self.writes.remove(&event) else { return Ok(inbox::skip(bytes, rest)?) };
        let (Some(mut ticket), Some(start)) = (write.started.take(), write.target.run()) else { unreachable!() };
        ring.read_in_place(rest, |source, count| {
            if write.outcome.is_ok() {
                let block = Block::packed(start + write.done, [count, 1, 1]);
                // SAFETY: the ring keeps these bytes until this returns, which is after the work has ended.
                let event = unsafe { ticket.lane.queue.write(write.target.storage.handle(), block, source, true) };
                write.outcome = event.map(|event| ticket.push_work(event, None));
                write.done += count;
            }
            self.flight.drain(&ticket.lane)
        })?;
        bytes.bypass(rest);
        write.awaited -= rest;
        self.resume_or_end(write, ticket);
        Ok(())
    }

    /// Takes the next `count` bytes of a write.
    pub fn receive(&mut self, event: u64, bytes: &mut impl Read, count: usize) -> Result<(), Fatal> {
        // A write that only waits behind a long read will soon start, so its bytes can wait in the network.
        while !self.reads.is_empty() && self.writes.get(&event).is_some_and(|write| write.started.is_none()) {
            self.advance(None)?;
        }
        let Some(mut write) = self.writes.remove(&event) else {
            if !self.scheduler.has_passed(event) {
                return Err(Fatal::Malformed(format!("there is no write {event} to send bytes to")));
            }
            // The write has failed, which the client did not know when it sent these.
            return Ok(inbox::skip(bytes, count)?);
        };
        let too_many = || Fatal::Malformed(format!("write {event} was sent more bytes than its region holds"));
        write.awaited = write.awaited.checked_sub(count).ok_or_else(too_many)?;
        match write.started.take() {
            Some(mut ticket) => {
                self.flight.poll()?;
                self.upload(&mut write, &mut ticket, bytes, count)?;
                self.resume_or_end(write, ticket);
            }
            None => {
                let mut piece = vec![0; count];
                bytes.read_exact(&mut piece)?;
                write.early.push(piece.into());
                self.early_bytes += count;
                self.writes.insert(event, write);
            }
        }
        Ok(())
    }

    pub(super) fn take_write(&mut self, event: u64) -> Option<PendingWrite> {
        let write = self.writes.remove(&event)?;
        self.early_bytes -= write.early.iter().map(Bytes::len).sum::<usize>();
        Some(write)
    }

    pub(super) fn start_write(&mut self, mut ticket: Ticket) -> Result<(), Fatal> {
        let mut write = self.take_write(ticket.event).expect("a write is expected before it starts");
        for piece in std::mem::take(&mut write.early) {
            self.upload(&mut write, &mut ticket, &mut &*piece, piece.len())?;
        }
        if write.on_request && write.awaited > 0 && write.outcome.is_ok() {
            self.flight.report_in_turn(&ticket, Report::Ready(ticket.event));
        }
        self.resume_or_end(write, ticket);
        Ok(())
    }

    fn resume_or_end(&mut self, write: PendingWrite, ticket: Ticket) {
        if write.awaited == 0 || write.outcome.is_err() {
            ticket.lane.push_duty(Duty::Hold { _held: Box::new(write.target.storage) });
            self.end(ticket, write.outcome, None);
        } else {
            self.writes.insert(ticket.event, PendingWrite { started: Some(ticket), ..write });
        }
    }

    fn upload(
        &mut self,
        write: &mut PendingWrite,
        ticket: &mut Ticket,
        bytes: &mut impl Read,
        mut count: usize,
    ) -> Result<(), Fatal> {
        while count > 0 && write.outcome.is_ok() {
            let (kept, length) = (write.partial.len(), BLOCK_BYTES.min(write.partial.len() + count));
            let mut piece = loop {
                match self.uploads.take(length) {
                    Some(piece) => break piece,
                    None => self.flight.wait(None)?,
                }
            };
            piece.bytes()[..kept].copy_from_slice(&write.partial);
            bytes.read_exact(&mut piece.bytes()[kept..])?;
            count -= length - kept;
            let whole = length - length % write.target.grain();
            write.partial = piece.bytes()[whole..].to_vec();

            let watched = ticket.is_watched() || length >= WATCHED_BYTES;
            write.outcome = write.target.blocks(write.done..write.done + whole).try_for_each(|(at, block)| {
                // SAFETY: the block lies within the piece, which is next held, untouched, until this work has ended.
                let event = unsafe {
                    ticket.lane.queue.write(write.target.storage.handle(), block, piece.address(at), watched)
                };
                event.map(|event| ticket.push_work(event, None))
            });
            write.done += whole;
            ticket.lane.push_duty(Duty::Hold { _held: Box::new(piece) });
            self.flight.track(&ticket.lane);
        }
        Ok(inbox::skip(bytes, count)?)
    }

    pub(super) fn start_read(&mut self, ticket: Ticket, source: Place, parcel: Option<Bytes>) {
        let is_long_run = source.run().is_some() && source.extent.bytes() >= IN_PLACE_BYTES;
        let in_place = self.ring_is_pinned && is_long_run && parcel.is_none() && !ticket.wants_times();
        self.reads.push_back(PendingRead { ticket, source, parcel, done: 0, in_place });
    }

    /// Asks the driver for as much of the waiting reads as there is pinned memory for. They take turns.
    pub(super) fn continue_reads(&mut self) -> Result<(), Fatal> {
        let mut passed = 0;
        while passed < self.reads.len()
            && let Some(mut read) = self.reads.pop_front()
        {
            let (size, ticket) = (read.source.extent.bytes(), &mut read.ticket);
            let length = BLOCK_BYTES.min(size - read.done);
            if let Some(start) = read.source.run().filter(|_| read.in_place && ticket.lane.is_empty()) {
                self.flight.read_in_place(ticket, read.source.storage.handle(), start + read.done, length)?;
                read.done += length;
                if read.done == size {
                    self.end(read.ticket, Ok(()), None);
                    continue;
                }
            }
            let Some(piece) = (!read.in_place).then(|| self.downloads.take(length)).flatten() else {
                self.reads.push_back(read);
                passed += 1;
                continue;
            };
            let outcome = read.source.blocks(read.done..read.done + length).try_for_each(|(at, block)| {
                // SAFETY: the block lies within the piece, which is next held, untouched, until this work has ended.
                let event =
                    unsafe { ticket.lane.queue.read(read.source.storage.handle(), block, piece.address(at), true) };
                event.map(|event| ticket.push_work(event, None))
            });
            read.done += length;
            ticket.lane.push_duty(match outcome {
                Ok(()) => Duty::Deliver { event: ticket.event, piece, to_parcel: read.parcel.is_some() },
                Err(_) => Duty::Hold { _held: Box::new(piece) },
            });
            self.flight.track(&ticket.lane);
            if read.done < size && outcome.is_ok() {
                self.reads.push_back(read);
            } else {
                ticket.lane.push_duty(Duty::Hold { _held: Box::new(read.source.storage) });
                self.end(read.ticket, outcome, read.parcel);
            }
        }
        Ok(())
    }
}

/// A transfer between a buffer and its client's file.
pub struct Exchange {
    pub storage: Storage,
    /// Where the storage starts in the file.
    pub start: *mut u8,
    pub range: Range<usize>,
    pub to_device: bool,
}

impl Exchange {
    pub fn start(self, ticket: &mut Ticket) -> Result<(), Failure> {
        let (queue, buffer, watched) = (&ticket.lane.queue, self.storage.handle(), ticket.is_watched());
        let block = Block::packed(self.range.start, [self.range.len(), 1, 1]);
        let host = self.start.wrapping_add(self.range.start);
        // SAFETY: the file has room for all of the storage, which is next held until this work has ended.
        let event = unsafe {
            if self.to_device {
                queue.write(buffer, block, host, watched)
            } else {
                queue.read(buffer, block, host, watched)
            }
        };
        ticket.push_work(event?, Duty::hold(self.storage));
        Ok(())
    }
}

pub fn copy([source, target]: [Place; 2], allocator: &Allocator, ticket: &mut Ticket) -> Result<(), Failure> {
    let mut between = None;
    let mut copy = |(source, from): (&Storage, Block), (target, to): (&Storage, Block)| {
        let event = ticket.lane.queue.copy((source.handle(), from), (target.handle(), to), ticket.is_watched())?;
        ticket.push_work(event, None);
        Ok(())
    };
    let packed = |offset, (at, block): (usize, Block)| Block::packed(offset + at, block.size);
    let (from, to) = (&source.storage, &target.storage);
    // Drivers are strict about two boxes of one buffer.
    let apart = !from.shares_bytes_with(to);
    let outcome = match (source.run(), target.run(), only_block(&source).zip(only_block(&target))) {
        (Some(offset), end, _) if apart || end.is_some() => {
            target.all_blocks().try_for_each(|block| copy((from, packed(offset, block)), (to, block.1)))
        }
        (_, Some(offset), _) if apart => {
            source.all_blocks().try_for_each(|block| copy((from, block.1), (to, packed(offset, block))))
        }
        (.., Some((start, end))) if apart && are_alike(start, end) => copy((from, start), (to, end)),
        _ if source.extent.bytes() == 0 => Ok(()),
        _ => {
            let via = &*between.insert(allocator.uncleared(source.extent.bytes())?);
            let gathered = source.all_blocks().try_for_each(|block| copy((from, block.1), (via, packed(0, block))));
            gathered
                .and_then(|()| target.all_blocks().try_for_each(|block| copy((via, packed(0, block)), (to, block.1))))
        }
    };
    ticket.lane.push_duty(Duty::Hold { _held: Box::new((source.storage, target.storage, between)) });
    outcome
}

fn only_block(place: &Place) -> Option<Block> {
    place.all_blocks().next().map(|(_, block)| block).filter(|block| block.bytes() == place.extent.bytes())
}

fn are_alike(first: Block, second: Block) -> bool {
    let pixel_bytes = |block: Block| if let Site::Image { pixel_bytes, .. } = block.site { pixel_bytes } else { 0 };
    first.size == second.size && pixel_bytes(first) == pixel_bytes(second)
}

/// The driver fills only a run of a buffer with bytes: it fills an image with a colour. So the rest are writes.
pub fn fill(target: Place, pattern: &[u8], ticket: &mut Ticket) -> Result<(), Failure> {
    let (size, handle, lane) = (target.extent.bytes(), target.storage.handle(), Rc::clone(&ticket.lane));
    let mut filling = Vec::new();
    let outcome = match target.run() {
        _ if size == 0 => Ok(()),
        Some(offset) if pattern.len().is_power_of_two() && offset.is_multiple_of(pattern.len()) => lane
            .queue
            .fill(handle, pattern, offset, size, ticket.is_watched())
            .map(|event| ticket.push_work(event, None)),
        _ => {
            let unit = pattern.len() * target.grain();
            filling = pattern.repeat(size.min(BLOCK_BYTES / 4).div_ceil(unit) * target.grain());
            let ranges = (0..size).step_by(filling.len()).map(|start| start..size.min(start + filling.len()));
            ranges.flat_map(|range| target.blocks(range)).try_for_each(|(at, block)| {
                // SAFETY: the block lies within `filling`, which is next held, untouched, until this work has ended.
                let event = unsafe { lane.queue.write(handle, block, filling[at..].as_ptr(), ticket.is_watched()) };
                event.map(|event| ticket.push_work(event, None))
            })
        }
    };
    lane.push_duty(Duty::Hold { _held: Box::new((target.storage, filling)) });
    outcome
}
