//! A box of bytes or pixels that is known to lie within its memory object.

use std::ops::Range;

use ferricl_proto::v1::{self, region};
use opencl_sys::{CL_INVALID_MEM_OBJECT, CL_INVALID_VALUE};

use crate::failure::{Failure, require};
use crate::memory::Memory;
use crate::size::{components, saturate};

/// The longest pattern of a fill: the size of the largest OpenCL C type.
const MOST_PATTERN_BYTES: usize = 128;

/// The box that a transfer reads or writes. A *part* of it is a range of its bytes, counted row after row with no gaps.
#[derive(Clone)]
pub struct Region<S> {
    pub storage: S,
    pub extent: Extent,
    /// Set if the memory object is an image.
    pub pixels: Option<Pixels>,
}

/// A region as bytes.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// From the object's start.
    pub offset: usize,
    /// Bytes, rows and slices. Rows that touch have been merged.
    pub size: [usize; 3],
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

/// A region as pixels, for a device whose images are opaque.
#[derive(Clone, Copy, Debug)]
pub struct Pixels {
    pub origin: [usize; 3],
    pub size: [usize; 3],
    pub pixel_bytes: usize,
}

impl<S> Region<S> {
    pub(crate) fn new(region: &v1::Region, memory: &Memory<S>) -> Result<Self, Failure>
    where
        S: Clone,
    {
        let pixels = match (region.start, memory.image) {
            (Some(region::Start::Pixel(origin)), Some(image)) => {
                let [origin, size] = [Some(origin), region.size].map(|triple| components(triple).map(saturate));
                Some(Pixels { origin, size, pixel_bytes: image.pixel_bytes })
            }
            _ => None,
        };
        Ok(Self { extent: Extent::new(region, memory)?, storage: memory.storage.clone(), pixels })
    }

    /// One for a buffer.
    pub fn pixel_bytes(&self) -> usize {
        self.pixels.map_or(1, |pixels| pixels.pixel_bytes)
    }
}

impl Extent {
    fn new<S>(region: &v1::Region, memory: &Memory<S>) -> Result<Self, Failure> {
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

    /// The contiguous ranges of the memory object that hold `part`, in order.
    pub fn runs(self, mut part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let Self { offset, size: [bytes, rows, _], row_pitch, slice_pitch } = self;
        std::iter::from_fn(move || {
            let (row, within) = (!part.is_empty()).then(|| (part.start / bytes, part.start % bytes))?;
            let start = offset + row / rows * slice_pitch + row % rows * row_pitch + within;
            let length = part.len().min(bytes - within);
            part.start += length;
            Some(start..start + length)
        })
    }

    /// The contiguous steps of a copy to `target`: each is an offset here, an offset there, and a length.
    pub fn runs_to(self, &target: &Self) -> impl Iterator<Item = (usize, usize, usize)> + use<> {
        let (mut done, all) = (0, self.bytes());
        std::iter::from_fn(move || {
            let (from, to) = (self.runs(done..all).next()?, target.runs(done..all).next()?);
            let length = from.len().min(to.len());
            done += length;
            Some((from.start, to.start, length))
        })
    }

    pub(crate) fn check_copy_to(&self, target: &Self) -> Result<(), Failure> {
        let (from, to) = (self.bytes(), target.bytes());
        require!(from == to, CL_INVALID_VALUE, "cannot copy {from} bytes to {to} bytes");
        Ok(())
    }

    /// Each run must hold a whole number of patterns.
    pub(crate) fn check_pattern(&self, length: usize) -> Result<(), Failure> {
        require!(
            (1..=MOST_PATTERN_BYTES).contains(&length) && self.size[0].is_multiple_of(length),
            CL_INVALID_VALUE,
            "a pattern of {length} bytes is over {MOST_PATTERN_BYTES}, or does not divide the region"
        );
        Ok(())
    }
}
