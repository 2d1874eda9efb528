//! A write whose bytes arrive in pieces, before or after it can start.

use std::io::Read;
use std::ops::Range;
use std::vec;

use bytes::Bytes;
use ferricl_proto::{CHUNK_BYTES, TRACKED_BLOCK_BYTES as BLOCK, v1};
use opencl_sys::CL_INVALID_VALUE;

use crate::daemon;
use crate::failure::{Error, Failure, require};
use crate::inbox::Payload;
use crate::region::Region;
use crate::size::saturate;

pub struct PendingWrite<S> {
    target: Region<S>,
    /// How many bytes the client sends in all.
    pub size: usize,
    /// How many of them are still to arrive.
    pub awaited: usize,
    /// The pieces that arrived before it could start.
    pub early: Vec<Bytes>,
    /// The client sends nothing more until it is asked.
    pub on_request: bool,
    /// The part of the target that the next bytes go to, and the parts that follow.
    part: Range<usize>,
    later_parts: vec::IntoIter<Range<usize>>,
    /// A backend is given multiples of this many bytes.
    unit: usize,
    /// The start of a pixel whose end has yet to arrive.
    partial_pixel: Vec<u8>,
}

impl<S> PendingWrite<S> {
    pub fn new(target: Region<S>, mut write: v1::Write) -> Result<Self, Failure> {
        let parts = check_runs(&write.runs, target.extent.bytes())?;
        let (part, unit) = if parts.is_empty() { (0..target.extent.bytes(), target.pixel_bytes()) } else { (0..0, 1) };
        let size = parts.iter().map(Range::len).sum::<usize>() + part.len();
        daemon::unpack_parcel(&mut write, size)?;
        require!(
            !write.repeats || write.data.len() == BLOCK && size.is_multiple_of(BLOCK) && size <= CHUNK_BYTES,
            CL_INVALID_VALUE,
            "{} bytes cannot be repeated over a region of {size}",
            write.data.len()
        );
        let early = vec![write.data; if write.repeats { size / BLOCK } else { 1 }];
        let sent = early.iter().map(Bytes::len).sum::<usize>();
        require!(sent <= size, CL_INVALID_VALUE, "{sent} bytes were sent for a region of {size}");
        Ok(Self {
            target,
            size,
            awaited: size - sent,
            early,
            on_request: write.on_request,
            part,
            later_parts: parts.into_iter(),
            unit,
            partial_pixel: Vec::new(),
        })
    }

    /// Passes a piece to `write`, split where the target's parts end and joined where it ends within a pixel.
    pub fn split(
        &mut self,
        payload: &mut Payload<'_>,
        mut write: impl FnMut(&Region<S>, Range<usize>, &mut Payload<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while payload.remaining() > 0 {
            while self.part.is_empty() {
                self.part = self.later_parts.next().expect("no more bytes are accepted than the parts hold");
            }
            let (start, held) = (self.part.start, self.partial_pixel.len());
            let whole = payload.remaining().min(self.part.len()) / self.unit * self.unit;
            if held == 0 && whole > 0 {
                self.part.start += whole;
                write(&self.target, start..start + whole, payload)?;
                continue;
            }
            self.partial_pixel.resize(self.unit.min(held + payload.remaining()), 0);
            payload.read_exact(&mut self.partial_pixel[held..])?;
            if self.partial_pixel.len() == self.unit {
                self.part.start += self.unit;
                write(&self.target, start..start + self.unit, &mut Payload::of(&self.partial_pixel))?;
                self.partial_pixel.clear();
            }
        }
        Ok(())
    }
}

/// The parts of a region of `bytes` that `Write.runs` picks.
fn check_runs(runs: &[u64], bytes: usize) -> Result<Vec<Range<usize>>, Failure> {
    let ((pairs, rest), mut end) = (runs.as_chunks(), 0_usize);
    let part = |&[gap, count]: &[u64; 2]| {
        let start = end.saturating_add(saturate(gap));
        end = start.saturating_add(saturate(count));
        start..end
    };
    let parts = pairs.iter().map(part).collect();
    require!(
        rest.is_empty() && end <= bytes,
        CL_INVALID_VALUE,
        "the runs are not in pairs, or do not fit a region of {bytes} bytes"
    );
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::region::{Extent, Pixels};

    #[test]
    fn a_backend_is_given_whole_pixels_however_the_pieces_end() {
        let sent: Vec<u8> = (0..96).collect();
        for piece_bytes in 1..=sent.len() {
            let extent = Extent { offset: 0, size: [96, 1, 1], row_pitch: 96, slice_pitch: 96 };
            let pixels = Some(Pixels { origin: [0; 3], size: [12, 1, 1], pixel_bytes: 8 });
            let mut write = PendingWrite::new(Region { storage: (), extent, pixels }, v1::Write::default()).unwrap();
            let mut written = Vec::new();
            for piece in sent.chunks(piece_bytes) {
                let store = |_: &Region<()>, part: Range<usize>, payload: &mut Payload<'_>| {
                    assert!(part.start == written.len() && part.len().is_multiple_of(8), "{part:?}");
                    written.resize(part.end, 0);
                    Ok(payload.read_exact(&mut written[part])?)
                };
                write.split(&mut Payload::of(piece), store).unwrap();
            }
            assert_eq!(written, sent);
        }
    }
}
