//! Where the bytes of a box lie in linear memory. A program's sizes and pitches are checked for overflow here, once.

use std::ops::Range;

use ferricl_proto::v1::region::Start;
use ferricl_proto::v1::{BufferLayout, Region, Triple};

use crate::error::Result;

/// A box of bytes by rows by slices, whose rows rise through memory and do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    offset: usize,
    size: [usize; 3],
    row_pitch: usize,
    slice_pitch: usize,
    end: usize,
}

impl Layout {
    pub fn linear(offset: usize, size: usize) -> Result<Self> {
        Self::new([offset, 0, 0], [size, 1, 1], size, size)
    }

    pub fn of_range(range: Range<usize>) -> Self {
        let size = range.len();
        Self { offset: range.start, size: [size, 1, 1], row_pitch: size, slice_pitch: size, end: range.start + size }
    }

    pub fn new(origin: [usize; 3], size: [usize; 3], row_pitch: usize, slice_pitch: usize) -> Result<Self> {
        let [width, rows, slices] = size;
        ensure!(rows > 0 && slices > 0, CL_INVALID_VALUE, "the region {size:?} is empty");
        ensure!(row_pitch >= width, CL_INVALID_VALUE, "the row pitch {row_pitch} is less than a row's {width} bytes");
        ensure!(
            row_pitch.checked_mul(rows).is_some_and(|slice| slice_pitch >= slice),
            CL_INVALID_VALUE,
            "the slice pitch {slice_pitch} is less than {rows} rows of {row_pitch} bytes"
        );
        let at =
            |[x, y, z]: [usize; 3]| x.checked_add(y.checked_mul(row_pitch)?)?.checked_add(z.checked_mul(slice_pitch)?);
        let bounds = || Some((at(origin)?, at(origin)?.checked_add(at([width, rows - 1, slices - 1])?)?));
        let (offset, end) =
            bounds().ok_or_else(|| error!(CL_INVALID_VALUE, "the region {size:?} at {origin:?} overflows size_t"))?;
        Ok(Self { offset, size, row_pitch, slice_pitch, end })
    }

    pub fn size(&self) -> [usize; 3] {
        self.size
    }

    pub fn row_pitch(&self) -> usize {
        self.row_pitch
    }

    pub fn slice_pitch(&self) -> usize {
        self.slice_pitch
    }

    /// The number of bytes in the box.
    pub fn bytes(&self) -> usize {
        self.size.iter().product()
    }

    /// From the box's first byte to its last.
    pub fn range(&self) -> Range<usize> {
        self.offset..self.end
    }

    pub fn is_contiguous(&self) -> bool {
        self.bytes() == self.range().len()
    }

    /// The same box, in a memory where this one's starts at `start`.
    pub fn moved(&self, start: usize) -> Self {
        Self { offset: self.offset + start, end: self.end + start, ..*self }
    }

    /// Where the bytes `packed` of the box lie, counted row after row.
    pub fn runs(&self, packed: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let layout = if self.is_contiguous() { Self::of_range(self.range()) } else { *self };
        let [width, rows, _] = layout.size;
        let (mut next, end) = (packed.start, packed.end.min(layout.bytes()));
        std::iter::from_fn(move || {
            (next < end).then(|| {
                let (row, x) = (next / width, next % width);
                let start = layout.offset + row / rows * layout.slice_pitch + row % rows * layout.row_pitch + x;
                let length = (width - x).min(end - next);
                next += length;
                start..start + length
            })
        })
    }

    /// How many of the box's bytes lie before `offset`.
    pub fn bytes_before(&self, offset: usize) -> usize {
        let (within, [width, rows, _]) = (offset.clamp(self.offset, self.end) - self.offset, self.size);
        if self.is_contiguous() {
            return within;
        }
        let (slice, within) = (within / self.slice_pitch, within % self.slice_pitch);
        let (row, x) = (within / self.row_pitch, within % self.row_pitch);
        slice * rows * width + (row * width + x.min(width)).min(rows * width)
    }

    /// Whether the boxes would be the same bytes if they started at the same place.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        let [_, rows, slices] = self.size;
        self.size == other.size
            && (rows == 1 || self.row_pitch == other.row_pitch)
            && (slices == 1 || self.slice_pitch == other.slice_pitch)
    }

    /// This box within the buffer `memory`, as the protocol describes it.
    pub fn in_buffer(&self, memory: u64) -> Region {
        let Triple { x: offset, y: row_pitch, z: slice_pitch } =
            triple([self.offset, self.row_pitch, self.slice_pitch]);
        let start = Start::Buffer(BufferLayout { offset, row_pitch, slice_pitch });
        Region { memory, size: Some(triple(self.size)), start: Some(start) }
    }

    /// Whether the boxes share a byte.
    pub fn overlaps(&self, other: &Self) -> bool {
        if !overlap(&self.range(), &other.range()) {
            return false;
        }
        let mut others = other.runs(0..other.bytes()).peekable();
        self.runs(0..self.bytes()).any(|run| {
            while others.next_if(|earlier| earlier.end <= run.start).is_some() {}
            others.peek().is_some_and(|next| next.start < run.end)
        })
    }
}

pub fn triple([x, y, z]: [usize; 3]) -> Triple {
    Triple { x: x as u64, y: y as u64, z: z as u64 }
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(layout: &Layout) -> Vec<usize> {
        layout.runs(0..layout.bytes()).flatten().collect()
    }

    #[test]
    fn runs_may_start_and_end_within_rows() {
        let layout = Layout::new([1, 1, 0], [3, 2, 2], 10, 100).unwrap();
        assert_eq!(layout.runs(2..10).collect::<Vec<_>>(), [13..14, 21..24, 111..114, 121..122]);
        assert_eq!(layout.range(), 11..124);
    }

    #[test]
    fn bytes_before_agrees_with_counting_them() {
        let layout = Layout::new([1, 1, 0], [3, 2, 2], 10, 100).unwrap();
        for offset in 0..130 {
            assert_eq!(layout.bytes_before(offset), bytes_of(&layout).iter().filter(|&&at| at < offset).count());
        }
    }

    #[test]
    fn overflow_is_refused() {
        assert!(Layout::linear(usize::MAX, 2).is_err());
        assert!(Layout::new([0, 0, usize::MAX / 2], [1, 1, 1], 4, 4).is_err());
    }

    #[test]
    fn overlap_agrees_with_comparing_every_byte() {
        let boxes: Vec<_> = (0..216)
            .map(|n| Layout::new([n % 6, n / 6 % 3, 0], [1 + n / 18 % 3, 1 + n / 54 % 2, 1 + n / 108], 5, 15).unwrap())
            .collect();
        for a in &boxes {
            for b in &boxes {
                let shared = bytes_of(a).iter().any(|byte| bytes_of(b).contains(byte));
                assert_eq!(a.overlaps(b), shared, "{a:?} {b:?}");
            }
        }
    }
}
