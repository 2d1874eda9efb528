//! What each end of a resumable session keeps, so that a new stream can go on from the byte at which the last broke.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};
use ferricl_proto::CHUNK_BYTES;

use crate::connect::STREAM_WINDOW_BYTES;

/// The response header that holds the daemon's count.
pub const RECEIVED_HEADER: &str = "ferricl-received";

/// The header, in every answer to `Execute` and its trailers, that tells this daemon's answers from a proxy's or another
/// daemon's. A daemon that restarts on the same machine and port gives the same value.
pub const DAEMON_HEADER: &str = "ferricl-daemon";

/// Flow control guarantees that the peer has received anything older than this, even if it sends no receipt.
const MAX_KEPT_BYTES: usize = 2 * STREAM_WINDOW_BYTES as usize;

/// Smaller pieces are kept as copies, side by side.
const SMALL_BYTES: usize = 4 << 10;

/// A count is sent each time that it has risen by this much.
const RECEIPT_BYTES: u64 = 64 << 10;

/// The bytes of one direction that the peer may not have received.
#[derive(Default)]
pub struct Backlog {
    /// The position of the first byte in `sent`, and of the byte after `tail`.
    start: u64,
    end: u64,
    sent: VecDeque<Bytes>,
    tail: BytesMut,
    unsent: VecDeque<Bytes>,
}

impl Backlog {
    pub fn push(&mut self, bytes: Bytes) {
        self.unsent.push_back(bytes);
    }

    /// The next bytes to send, of which it keeps a copy.
    pub fn take(&mut self) -> Option<Bytes> {
        let next = self.unsent.front_mut()?;
        let piece = if next.len() > CHUNK_BYTES { next.split_to(CHUNK_BYTES) } else { self.unsent.pop_front()? };
        if piece.len() >= SMALL_BYTES || self.tail.len() >= SMALL_BYTES {
            self.close_tail();
        }
        if piece.len() < SMALL_BYTES {
            self.tail.extend_from_slice(&piece);
        } else {
            self.sent.push_back(piece.clone());
        }
        self.end += piece.len() as u64;
        self.acknowledge(self.end.saturating_sub(MAX_KEPT_BYTES as u64));
        Some(piece)
    }

    /// Whether [`Self::take`] has nothing more to give.
    pub fn is_drained(&self) -> bool {
        self.unsent.is_empty()
    }

    /// How much it keeps of what has been sent.
    pub fn kept_bytes(&self) -> u64 {
        self.end - self.start
    }

    /// Frees what the peer has received.
    pub fn acknowledge(&mut self, received: u64) {
        while let Some(oldest) = self.sent.pop_front_if(|oldest| self.start + oldest.len() as u64 <= received) {
            self.start += oldest.len() as u64;
        }
    }

    /// Makes the bytes from the peer's count onwards the next to send. Returns false if they are no longer kept.
    pub fn rewind(&mut self, received: u64) -> bool {
        if !(self.start..=self.end).contains(&received) {
            return false;
        }
        self.close_tail();
        self.acknowledge(received);
        if let Some(oldest) = self.sent.front_mut() {
            oldest.advance(usize::try_from(received - self.start).expect("the count lies within this piece"));
        }
        self.sent.append(&mut self.unsent);
        (self.unsent, self.start, self.end) = (std::mem::take(&mut self.sent), received, received);
        true
    }

    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            self.sent.push_back(self.tail.split().freeze());
        }
    }
}

/// How many bytes have come from the peer.
#[derive(Default)]
pub struct Count {
    received: u64,
    told: u64,
}

impl Count {
    pub fn add(&mut self, bytes: usize) {
        self.received += bytes as u64;
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn is_due(&self) -> bool {
        self.received - self.told >= RECEIPT_BYTES
    }

    /// The count, if it is time to tell the peer.
    pub fn take_due(&mut self) -> Option<u64> {
        self.is_due().then(|| {
            self.told = self.received;
            self.told
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_arrives_once_wherever_the_stream_is_cut() {
        for seed in 0..50 {
            let (mut random, mut backlog) = (fastrand::Rng::with_seed(seed), Backlog::default());
            let (mut written, mut in_flight, mut arrived) = (Vec::new(), Vec::new(), Vec::new());
            for _ in 0..300 {
                match random.u8(..8) {
                    0..3 => {
                        let mut bytes = vec![0; random.choice([1, 20, SMALL_BYTES - 1, 9000]).unwrap()];
                        random.fill(&mut bytes);
                        written.extend(&bytes);
                        backlog.push(bytes.into());
                    }
                    3..5 => in_flight.extend(backlog.take().unwrap_or_default()),
                    5 => arrived.extend(in_flight.drain(..random.usize(..=in_flight.len()))),
                    6 => backlog.acknowledge(random.u64(..=arrived.len() as u64)),
                    _ => {
                        in_flight.clear();
                        assert!(backlog.rewind(arrived.len() as u64));
                    }
                }
            }
            arrived.extend(in_flight.into_iter().chain(std::iter::from_fn(|| backlog.take()).flatten()));
            assert!(arrived == written, "seed {seed}");
        }
    }

    #[test]
    fn a_peer_that_never_counts_cannot_make_it_grow_or_ask_for_what_was_never_sent() {
        let mut backlog = Backlog::default();
        backlog.push(vec![0; 2 * MAX_KEPT_BYTES].into());
        while backlog.take().is_some() {}
        assert_eq!(backlog.sent.iter().map(Bytes::len).sum::<usize>(), MAX_KEPT_BYTES);
        assert!(!backlog.rewind(0) && !backlog.rewind(backlog.end + 1) && backlog.rewind(backlog.start));
    }
}
