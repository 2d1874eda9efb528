//! Compresses content while that takes less time than it saves.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ferricl_proto::v1::packed::Content;
use ferricl_proto::v1::{Packed, Packing};

use super::rate::{LinkRate, SLOW_BYTES_PER_SECOND};
use super::{CONTENT_BYTES, LEAST_CONTENT_BYTES};

/// A link that has not been timed yet, and is this far behind, is taken for one of 1 Gbit/s. The sender would otherwise
/// fill its whole window with plain bytes.
const BEHIND_BYTES: u64 = 1 << 20;
const ASSUMED_BYTES_PER_SECOND: u64 = 125_000_000;

/// The receiver's work adds about this share to the sender's.
const DECOMPRESSION_SHARE: f64 = 0.3;

/// After each attempt that did not pay, it lets twice as much go by as the last time, up to this many times the attempt.
const MOST_SKIPPED: usize = 32;

pub struct Compressor {
    pub packing: Packing,
    pub link: LinkRate,
    /// The bytes that have been sent and not acknowledged, if that is known.
    pub in_flight: u64,
    /// The bytes to let by before the next attempt.
    skip: usize,
    backoff: usize,
    scratch: Vec<u8>,
}

impl Compressor {
    pub fn new(packing: Packing) -> Self {
        Self { packing, link: LinkRate::default(), in_flight: 0, skip: 0, backoff: 0, scratch: Vec::new() }
    }

    /// Whether to try compressing the next `bytes`.
    pub fn wants(&mut self, bytes: usize) -> bool {
        match self.packing {
            _ if bytes < LEAST_CONTENT_BYTES => false,
            Packing::Auto if self.skip > 0 => {
                self.skip = self.skip.saturating_sub(bytes);
                false
            }
            Packing::Auto => {
                self.link.bytes_per_second().map_or(self.in_flight >= BEHIND_BYTES, |rate| rate < SLOW_BYTES_PER_SECOND)
            }
            packing => packing == Packing::Always,
        }
    }

    /// `None` if the content hardly shrinks.
    pub fn compress(&mut self, content: &[u8]) -> Option<Packed> {
        assert!(content.len() <= CONTENT_BYTES);
        let room = lz4_flex::block::get_maximum_output_size(content.len());
        self.scratch.resize(room.max(self.scratch.len()), 0);
        let start = Instant::now();
        let size = lz4_flex::block::compress_into(content, &mut self.scratch).ok()?;
        self.note(content.len(), size, start.elapsed());
        let packed = || Packed {
            content: Some(Content::Lz4(Bytes::copy_from_slice(&self.scratch[..size]))),
            size: content.len().try_into().unwrap_or(u32::MAX),
            ..Packed::default()
        };
        (size < content.len() - content.len() / 16).then(packed)
    }

    /// An attempt pays only if it would even with nothing to overlap it, as in a transfer of one piece.
    pub(super) fn note(&mut self, bytes: usize, compressed: usize, took: Duration) {
        let saved = bytes.saturating_sub(compressed) as f64
            / self.link.bytes_per_second().unwrap_or(ASSUMED_BYTES_PER_SECOND) as f64;
        let has_paid = saved > took.as_secs_f64() * (1.0 + DECOMPRESSION_SHARE);
        // One bad attempt may only have lost the processor for a moment, so it skips nothing.
        self.skip = if has_paid { 0 } else { self.backoff * bytes };
        self.backoff = if has_paid { 0 } else { (2 * self.backoff).clamp(1, MOST_SKIPPED) };
    }

    pub fn held_bytes(&self) -> usize {
        self.scratch.len()
    }
}
