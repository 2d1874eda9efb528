//! A client's box of bytes or pixels, and the blocks that the driver can transfer any run of its bytes in.

use std::ops::Range;

use ferricl_core::Failure;
use ferricl_core::memory::saturate;
use ferricl_core::region::{Extent, components};
use ferricl_proto::v1::{Region, region};

use super::memory::{Memory, Storage};
use crate::driver::{Block, Site};

pub struct Place {
    pub storage: Storage,
    pub extent: Extent,
    /// Its pitches may be ones that OpenCL does not allow.
    whole: Block,
}

impl Place {
    pub fn new(region: &Region, memory: &Memory) -> Result<Self, Failure> {
        let extent = Extent::new(region, memory)?;
        let Extent { offset, size, row_pitch, slice_pitch } = extent;
        let whole = match (region.start, memory.image, size) {
            (Some(region::Start::Pixel(origin)), Some(image), _) => {
                let ([width, rows, slices], pixel_bytes) = (components(region.size).map(saturate), image.pixel_bytes);
                let origin = components(Some(origin)).map(saturate);
                Block { site: Site::Image { origin, pixel_bytes }, size: [width * pixel_bytes, rows, slices] }
            }
            (.., [bytes, 1, slices]) => Block {
                site: Site::Buffer { offset, row_pitch: slice_pitch, slice_pitch: 0 },
                size: [bytes, slices, 1],
            },
            _ => Block { site: Site::Buffer { offset, row_pitch, slice_pitch }, size },
        };
        Ok(Self { storage: memory.pages.clone(), extent, whole })
    }

    /// Its offset, if its bytes lie together in a buffer.
    pub fn run(&self) -> Option<usize> {
        self.whole.run()
    }

    /// A range of its bytes must start and end at multiples of this.
    pub fn grain(&self) -> usize {
        match self.whole.site {
            Site::Buffer { .. } => 1,
            Site::Image { pixel_bytes, .. } => pixel_bytes,
        }
    }

    /// The blocks that hold `range` of its packed bytes, each with its distance from the range's start.
    pub fn blocks(&self, range: Range<usize>) -> impl Iterator<Item = (usize, Block)> + use<> {
        let (whole, mut at) = (self.whole, range.start);
        std::iter::from_fn(move || {
            let block = (at < range.end).then(|| first_block(whole, at..range.end))?;
            at += block.bytes();
            Some((at - block.bytes() - range.start, block))
        })
    }

    pub fn all_blocks(&self) -> impl Iterator<Item = (usize, Block)> + use<> {
        self.blocks(0..self.extent.bytes())
    }
}

/// The largest block that `range` starts with: part of a row, whole rows, or whole slices.
fn first_block(whole: Block, range: Range<usize>) -> Block {
    let [width, height, _] = whole.size;
    let (x, y, z) = (range.start % width, range.start / width % height, range.start / width / height);
    let slices_stack = match whole.site {
        Site::Buffer { row_pitch, slice_pitch, .. } => slice_pitch > 0 && slice_pitch.is_multiple_of(row_pitch),
        Site::Image { .. } => true,
    };
    let size = match range.len() / width {
        rows if x > 0 || rows == 0 => [range.len().min(width - x), 1, 1],
        rows if y > 0 || rows < height || !slices_stack => [width, rows.min(height - y), 1],
        rows => [width, height, rows / height],
    };
    let site = match whole.site {
        Site::Image { origin: [left, top, front], pixel_bytes } => {
            Site::Image { origin: [left + x / pixel_bytes, top + y, front + z], pixel_bytes }
        }
        Site::Buffer { offset, row_pitch, slice_pitch } => {
            let offset = offset + x + y * row_pitch + z * slice_pitch;
            match size {
                [_, 1, 1] => return Block::packed(offset, size),
                // One slice, tall enough to start at the buffer's start.
                [_, rows, 1] => {
                    Site::Buffer { offset, row_pitch, slice_pitch: (offset / row_pitch + rows) * row_pitch }
                }
                _ => Site::Buffer { offset, row_pitch, slice_pitch },
            }
        }
    };
    Block { site, size }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(block: Block) -> Vec<usize> {
        let (Site::Buffer { offset, row_pitch, slice_pitch }, [width, height, _]) = (block.site, block.size) else {
            unreachable!()
        };
        let place = |at| offset + at % width + at / width % height * row_pitch + at / width / height * slice_pitch;
        (0..block.bytes()).map(place).collect()
    }

    #[test]
    fn any_range_is_covered_exactly_by_blocks_with_pitches_that_opencl_allows() {
        for slice_pitch in [13, 15, 20] {
            let whole = Block { site: Site::Buffer { offset: 7, row_pitch: 5, slice_pitch }, size: [3, 3, 4] };
            for (start, end) in (0..36).flat_map(|start| (start + 1..=36).map(move |end| (start, end))) {
                let mut covered = Vec::new();
                while start + covered.len() < end {
                    let block = first_block(whole, start + covered.len()..end);
                    let Site::Buffer { row_pitch, slice_pitch, .. } = block.site else { unreachable!() };
                    assert!(row_pitch >= block.size[0] && slice_pitch >= row_pitch * block.size[1]);
                    assert_eq!(slice_pitch % row_pitch, 0);
                    covered.extend(offsets(block));
                }
                assert_eq!(covered, offsets(whole)[start..end]);
            }
        }
    }
}
