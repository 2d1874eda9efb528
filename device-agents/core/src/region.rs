//! A client's box of bytes or pixels, checked once and then walked as runs of contiguous bytes.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::rc::Rc;

use ferricl_proto::v1::{Region, Triple, region};
use opencl_sys::{CL_INVALID_MEM_OBJECT, CL_INVALID_OPERATION, CL_INVALID_VALUE};

use crate::failure::{Failure, require};
use crate::memory::{Memory, saturate};
use crate::pages::Pages;

/// The longest pattern of a fill: the size of the largest OpenCL C type.
const MOST_PATTERN_BYTES: usize = 128;

/// Bytes that lie within their memory object.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// From the object's start.
    pub offset: usize,
    /// Bytes, rows and slices. Rows that touch have been merged.
    pub size: [usize; 3],
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

/// Bytes that lie within their allocation, and a place among them.
pub struct Span {
    pages: Rc<RefCell<Pages>>,
    start: usize,
    pub extent: Extent,
    /// The bytes that have been walked or passed over, counted row after row.
    done: usize,
    /// The bytes still to walk before `runs` says what comes next.
    run_left: usize,
    /// Counts to pass over, and then to walk.
    runs: std::vec::IntoIter<[usize; 2]>,
    remaining: usize,
}

/// The next bytes of a span, as they compare with the client's copy.
pub enum Difference<'a> {
    Unchanged(usize),
    Changed(&'a [u8]),
}

pub fn components(triple: Option<Triple>) -> [u64; 3] {
    triple.map_or([0; 3], |Triple { x, y, z }| [x, y, z])
}

impl Extent {
    pub fn new<S>(region: &Region, memory: &Memory<S>) -> Result<Self, Failure> {
        let mut size = components(region.size).map(saturate);
        let (offset, row_pitch, slice_pitch) = match (region.start, memory.image) {
            (Some(region::Start::Buffer(at)), None) => {
                (saturate(at.offset), saturate(at.row_pitch), saturate(at.slice_pitch))
            }
            (Some(region::Start::Pixel(origin)), Some(image)) => {
                let origin = components(Some(origin)).map(saturate);
                require!(
                    (0..3).all(|i| origin[i].saturating_add(size[i].max(1)) <= image.size[i]),
                    CL_INVALID_VALUE,
                    "{size:?} pixels at {origin:?} are outside an image of {:?}",
                    image.size
                );
                size[0] *= image.pixel_bytes;
                let pitches = [image.pixel_bytes, image.row_pitch, image.slice_pitch];
                ((0..3).map(|i| origin[i] * pitches[i]).sum(), image.row_pitch, image.slice_pitch)
            }
            _ => {
                let reason = "a region starts at an offset in a buffer, or at a pixel in an image";
                return Err(Failure::new(CL_INVALID_MEM_OBJECT, reason));
            }
        };
        if size.contains(&0) {
            size = [0, 1, 1];
        }
        let [mut bytes, mut rows, mut slices] = size;
        let slice_bytes = (rows - 1).saturating_mul(row_pitch).saturating_add(bytes);
        let extent = (slices - 1).saturating_mul(slice_pitch).saturating_add(slice_bytes);
        require!(
            offset.saturating_add(extent) <= memory.size,
            CL_INVALID_VALUE,
            "a region that spans {extent} bytes at offset {offset} is outside a buffer of {} bytes",
            memory.size
        );
        require!(
            (rows == 1 || row_pitch >= bytes) && (slices == 1 || slice_pitch >= slice_bytes),
            CL_INVALID_VALUE,
            "with pitches of {row_pitch} and {slice_pitch}, a region of {size:?} overlaps itself"
        );
        if row_pitch == bytes {
            (bytes, rows) = (bytes * rows, 1);
        }
        if rows == 1 && slice_pitch == bytes {
            (bytes, slices) = (bytes * slices, 1);
        }
        Ok(Self { offset, size: [bytes, rows, slices], row_pitch, slice_pitch })
    }

    pub fn bytes(&self) -> usize {
        self.size.iter().product()
    }

    pub fn check_copy_to(&self, target: &Self) -> Result<(), Failure> {
        let (from, to) = (self.bytes(), target.bytes());
        require!(from == to, CL_INVALID_VALUE, "cannot copy {from} bytes to {to} bytes");
        Ok(())
    }

    /// Each run must hold a whole number of patterns.
    pub fn check_pattern(&self, length: usize) -> Result<(), Failure> {
        require!(
            (1..=MOST_PATTERN_BYTES).contains(&length) && self.size[0].is_multiple_of(length),
            CL_INVALID_VALUE,
            "a pattern of {length} bytes is over {MOST_PATTERN_BYTES}, or does not divide the region"
        );
        Ok(())
    }
}

impl Span {
    pub fn new(region: &Region, memory: &Memory) -> Result<Self, Failure> {
        let extent = Extent::new(region, memory)?;
        let (pages, start, bytes) = (Rc::clone(&memory.pages), memory.offset + extent.offset, extent.bytes());
        Ok(Self { pages, start, extent, done: 0, run_left: bytes, runs: Default::default(), remaining: bytes })
    }

    /// Only the bytes that `runs` picks, as in `Write.runs`.
    pub fn pick(self, runs: &[u64]) -> Result<Self, Failure> {
        if runs.is_empty() {
            return Ok(self);
        }
        let ((pairs, rest), bytes) = (runs.as_chunks(), self.extent.bytes());
        require!(
            rest.is_empty() && runs.iter().fold(0, |sum, &count| saturate(count).saturating_add(sum)) <= bytes,
            CL_INVALID_VALUE,
            "the runs are not in pairs, or do not fit a region of {bytes} bytes"
        );
        let runs: Vec<[usize; 2]> = pairs.iter().map(|pair: &[u64; 2]| pair.map(saturate)).collect();
        Ok(Self { run_left: 0, remaining: runs.iter().map(|[_, count]| count).sum(), runs: runs.into_iter(), ..self })
    }

    /// Checks that [`Self::walk_changes`] can be used.
    pub fn check_tracked(&self) -> Result<(), Failure> {
        require!(
            self.extent.size[1..] == [1, 1] && self.pages.borrow_mut().with_changes().is_some(),
            CL_INVALID_OPERATION,
            "the bytes do not lie together in a buffer whose changes are tracked"
        );
        Ok(())
    }

    /// Gives `send` all the bytes in turn, for the client's copy.
    pub fn walk_changes(self, mut send: impl FnMut(Difference<'_>) -> io::Result<()>) -> io::Result<()> {
        // Short enough to be sent while it is still in the cache.
        const STEP_BYTES: usize = 256 << 10;
        let mut pages = self.pages.borrow_mut();
        let is_lent = pages.is_lent();
        let (bytes, changes) = pages.with_changes().expect("the span has been checked");
        let (end, mut at, mut sent) = (self.start + self.remaining, self.start, self.start);
        while at < end {
            at += changes.protected_prefix(&(at..end));
            let piece = &bytes[at..end.min(at + STEP_BYTES)];
            // What is sent must be what was hashed.
            let piece = if is_lent { Cow::Owned(piece.to_vec()) } else { Cow::Borrowed(piece) };
            for run in changes.take(at, &piece) {
                send(Difference::Unchanged(at + run.start - sent))?;
                sent = at + run.end;
                send(Difference::Changed(&piece[run]))?;
            }
            at += piece.len();
        }
        changes.note_read(self.start..end);
        send(Difference::Unchanged(end - sent))
    }

    /// The bytes not yet walked.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Fills the next `count` bytes, which must remain.
    pub fn read_from(&mut self, source: &mut impl Read, mut count: usize) -> io::Result<()> {
        while let Some(run) = self.next_run(count) {
            count -= run.len();
            let mut pages = self.pages.borrow_mut();
            source.read_exact(&mut pages[run.clone()])?;
            if let Some((bytes, changes)) = pages.with_changes() {
                changes.note_write(run.start, &bytes[run]);
            }
        }
        Ok(())
    }

    /// Sends the next `count` bytes, which must remain.
    pub fn write_to(&mut self, target: &mut impl Write, mut count: usize) -> io::Result<()> {
        while let Some(run) = self.next_run(count) {
            count -= run.len();
            target.write_all(&self.pages.borrow()[run])?;
        }
        Ok(())
    }

    pub fn copy_from(mut self, mut source: Self) {
        while let Some(mut from) = source.next_run(usize::MAX) {
            while let Some(to) = self.next_run(from.len()) {
                let part = from.start..from.start + to.len();
                from.start = part.end;
                if Rc::ptr_eq(&self.pages, &source.pages) {
                    self.pages.borrow_mut().copy_within(part, to.start);
                } else {
                    self.pages.borrow_mut()[to].copy_from_slice(&source.pages.borrow()[part]);
                }
            }
        }
    }

    pub fn fill(mut self, pattern: &[u8]) {
        // Long enough to copy at full speed, and short enough to stay in the nearest cache.
        const BLOCK_BYTES: usize = 16 << 10;
        let block = pattern.repeat((self.extent.size[0].min(BLOCK_BYTES) / pattern.len()).max(1));
        while let Some(run) = self.next_run(block.len()) {
            let bytes = &block[..run.len()];
            self.pages.borrow_mut()[run].copy_from_slice(bytes);
        }
    }

    /// Walks up to `most` contiguous bytes, and gives their place in the allocation.
    fn next_run(&mut self, most: usize) -> Option<Range<usize>> {
        if most == 0 || self.remaining() == 0 {
            return None;
        }
        while self.run_left == 0 {
            let [gap, count] = self.runs.next()?;
            (self.done, self.run_left) = (self.done + gap, count);
        }
        let Extent { size: [bytes, rows, _], row_pitch, slice_pitch, .. } = self.extent;
        let (row, within) = (self.done / bytes, self.done % bytes);
        let start = self.start + row / rows * slice_pitch + row % rows * row_pitch + within;
        let length = most.min(bytes - within).min(self.run_left);
        self.done += length;
        self.run_left -= length;
        self.remaining -= length;
        Some(start..start + length)
    }
}
