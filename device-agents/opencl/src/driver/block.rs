//! Splits any part of a client's region into boxes that one call of the driver can transfer.

use std::ops::Range;

use ferricl_core::{Extent, Pixels, Region};

/// Where a box starts in a memory object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Buffer { offset: usize, row_pitch: usize, slice_pitch: usize },
    Image { origin: [usize; 3], pixel_bytes: usize },
}

/// A box of a memory object. The driver takes only blocks that are packed or come from [`Block::split`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub start: Start,
    /// Bytes, rows and slices.
    pub size: [usize; 3],
}

impl Block {
    /// The region's object starts `lead` bytes into the driver's.
    pub fn of<S>(region: &Region<S>, lead: usize) -> Self {
        let Extent { offset, size, row_pitch, slice_pitch } = region.extent;
        let offset = lead + offset;
        match (region.pixels, size) {
            (Some(Pixels { origin, size: [width, rows, slices], pixel_bytes }), _) => {
                Self { start: Start::Image { origin, pixel_bytes }, size: [width * pixel_bytes, rows, slices] }
            }
            (_, [bytes, 1, slices]) => Self {
                start: Start::Buffer { offset, row_pitch: slice_pitch, slice_pitch: 0 },
                size: [bytes, slices, 1],
            },
            _ => Self { start: Start::Buffer { offset, row_pitch, slice_pitch }, size },
        }
    }

    /// `size` packed into a buffer, from `offset` on.
    pub fn packed(offset: usize, size: [usize; 3]) -> Self {
        Self { start: Start::Buffer { offset, row_pitch: size[0], slice_pitch: size[0] * size[1] }, size }
    }

    pub fn bytes(&self) -> usize {
        self.size.iter().product()
    }

    /// Its offset, if its bytes are contiguous in a buffer.
    pub fn run(&self) -> Option<usize> {
        let (Start::Buffer { offset, row_pitch, slice_pitch }, [bytes, rows, slices]) = (self.start, self.size) else {
            return None;
        };
        ((rows == 1 || row_pitch == bytes) && (slices == 1 || slice_pitch == bytes * rows)).then_some(offset)
    }

    /// The row and slice pitches, or `None` in an image.
    pub(super) fn pitches(&self) -> Option<[usize; 2]> {
        if let Start::Buffer { row_pitch, slice_pitch, .. } = self.start {
            Some([row_pitch, slice_pitch])
        } else {
            None
        }
    }

    /// `None` in a buffer.
    pub fn pixel_bytes(&self) -> Option<usize> {
        if let Start::Image { pixel_bytes, .. } = self.start { Some(pixel_bytes) } else { None }
    }

    /// The blocks that hold `part` of its bytes, each with its distance from the part's start. Their pitches are ones
    /// that OpenCL allows: no smaller than the block, and the second a multiple of the first.
    pub fn split(self, part: Range<usize>) -> impl Iterator<Item = (usize, Self)> {
        let mut at = part.start;
        std::iter::from_fn(move || {
            let block = (at < part.end).then(|| first_block(self, at..part.end))?;
            at += block.bytes();
            Some((at - block.bytes() - part.start, block))
        })
    }

    /// All of it, if the driver can transfer that in one call.
    pub fn unsplit(self) -> Option<Self> {
        self.split(0..self.bytes()).next().map(|(_, block)| block).filter(|block| block.bytes() == self.bytes())
    }

    /// The `origin` and `region` of the driver's functions.
    pub(super) fn origin_and_region(&self) -> ([usize; 3], [usize; 3]) {
        match (self.start, self.size) {
            (Start::Buffer { offset, row_pitch, slice_pitch }, size) => {
                ([offset % row_pitch, offset % slice_pitch / row_pitch, offset / slice_pitch], size)
            }
            (Start::Image { origin, pixel_bytes }, [bytes, rows, slices]) => {
                (origin, [bytes / pixel_bytes, rows, slices])
            }
        }
    }
}

/// The largest block that `range` starts with: part of a row, whole rows, or whole slices.
fn first_block(whole: Block, range: Range<usize>) -> Block {
    let [width, height, _] = whole.size;
    let (x, y, z) = (range.start % width, range.start / width % height, range.start / width / height);
    let slices_stack = match whole.start {
        Start::Buffer { row_pitch, slice_pitch, .. } => slice_pitch > 0 && slice_pitch.is_multiple_of(row_pitch),
        Start::Image { .. } => true,
    };
    let size = match range.len() / width {
        rows if x > 0 || rows == 0 => [range.len().min(width - x), 1, 1],
        rows if y > 0 || rows < height || !slices_stack => [width, rows.min(height - y), 1],
        rows => [width, height, rows / height],
    };
    let start = match whole.start {
        Start::Image { origin: [left, top, front], pixel_bytes } => {
            Start::Image { origin: [left + x / pixel_bytes, top + y, front + z], pixel_bytes }
        }
        Start::Buffer { offset, row_pitch, slice_pitch } => {
            let offset = offset + x + y * row_pitch + z * slice_pitch;
            match size {
                [_, 1, 1] => return Block::packed(offset, size),
                // One slice, tall enough to start at the buffer's start.
                [_, rows, 1] => {
                    Start::Buffer { offset, row_pitch, slice_pitch: (offset / row_pitch + rows) * row_pitch }
                }
                _ => Start::Buffer { offset, row_pitch, slice_pitch },
            }
        }
    };
    Block { start, size }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(block: Block) -> Vec<usize> {
        let (Start::Buffer { offset, row_pitch, slice_pitch }, [width, height, _]) = (block.start, block.size) else {
            unreachable!()
        };
        let place = |at| offset + at % width + at / width % height * row_pitch + at / width / height * slice_pitch;
        (0..block.bytes()).map(place).collect()
    }

    #[test]
    fn any_range_is_covered_exactly_by_blocks_with_pitches_that_opencl_allows() {
        for slice_pitch in [13, 15, 20] {
            let whole = Block { start: Start::Buffer { offset: 7, row_pitch: 5, slice_pitch }, size: [3, 3, 4] };
            for (start, end) in (0..36).flat_map(|start| (start + 1..=36).map(move |end| (start, end))) {
                let mut covered = Vec::new();
                while start + covered.len() < end {
                    let block = first_block(whole, start + covered.len()..end);
                    let Start::Buffer { row_pitch, slice_pitch, .. } = block.start else { unreachable!() };
                    assert!(row_pitch >= block.size[0] && slice_pitch >= row_pitch * block.size[1]);
                    assert_eq!(slice_pitch % row_pitch, 0);
                    covered.extend(offsets(block));
                }
                assert_eq!(covered, offsets(whole)[start..end]);
            }
        }
    }
}
