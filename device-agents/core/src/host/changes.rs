//! Finds the blocks of a buffer that differ from the copy which its client keeps.
//!
//! It holds a hash of each block as the client has it. Hashing a large buffer after every launch would cost more than a
//! small kernel does, so a chunk that stays the same is write-protected, and passed over until something writes to it.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use ferricl_proto::TRACKED_BLOCK_BYTES as BLOCK;
use twox_hash::XxHash3_128;
use twox_hash::xxhash3_128::DEFAULT_SECRET_LENGTH;

use super::mapping::Protection;

/// Stands for the hash of a block whose contents on the client are not known.
const UNKNOWN: u128 = 0;

/// A chunk is protected once it has been found unchanged this many times in a row, which costs about as much as a
/// fault.
const UNCHANGED_BEFORE_PROTECTING: u8 = 4;

pub struct Changes {
    /// Random, so that no data collides every time.
    secret: [u8; DEFAULT_SECRET_LENGTH],
    hashes: Vec<u128>,
    /// The buffer's addresses.
    buffer: Range<usize>,
    protection: Option<Protection>,
    /// For each chunk, how often in a row it has been found unchanged.
    unchanged: Vec<u8>,
}

impl Changes {
    /// For a buffer of zeros at these addresses.
    pub(crate) fn new(buffer: Range<usize>, protection: Option<Protection>) -> Self {
        let (random, mut secret) = (RandomState::new(), [0; DEFAULT_SECRET_LENGTH]);
        for (index, word) in secret.as_chunks_mut().0.iter_mut().enumerate() {
            *word = random.hash_one(index).to_ne_bytes();
        }
        let (size, unchanged) = (buffer.len(), vec![0; protection.as_ref().map_or(0, Protection::count)]);
        let mut changes = Self { secret, hashes: Vec::new(), buffer, protection, unchanged };
        changes.hashes = vec![changes.hash(&[0; BLOCK]); size / BLOCK];
        changes.hashes.extend((size % BLOCK > 0).then_some(changes.hash(&[0; BLOCK][..size % BLOCK])));
        changes
    }

    /// For a buffer of zeros that the worker cannot protect.
    pub fn of_size(size: usize) -> Self {
        Self::new(0..size, None)
    }

    /// Notes that the client may hold anything in `range`.
    pub fn forget(&mut self, range: Range<usize>) {
        self.hashes[range.start / BLOCK..range.end.div_ceil(BLOCK)].fill(UNKNOWN);
    }

    /// Notes that the client has written `bytes` at `offset`, and so has them too.
    pub fn note_write(&mut self, offset: usize, bytes: &[u8]) {
        for (part, is_whole) in self.blocks(offset..offset + bytes.len()) {
            let hash = is_whole.then(|| self.hash(&bytes[part.start - offset..part.end - offset]));
            self.hashes[part.start / BLOCK] = hash.unwrap_or(UNKNOWN);
        }
    }

    /// The runs of `bytes`, which lie at `offset`, that the client lacks and must now be sent.
    pub fn take(&mut self, offset: usize, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut runs = Vec::<Range<usize>>::new();
        for (part, is_whole) in self.blocks(offset..offset + bytes.len()) {
            let (within, chunks) = (part.start - offset..part.end - offset, self.chunks(&part));
            if self.protection.as_ref().is_some_and(|it| chunks.clone().all(|chunk| it.is_protected(chunk))) {
                continue;
            }
            let hash = is_whole.then(|| self.hash(&bytes[within.clone()]));
            if Some(std::mem::replace(&mut self.hashes[part.start / BLOCK], hash.unwrap_or(UNKNOWN))) == hash {
                continue;
            }
            self.unchanged[chunks].fill(0);
            match runs.last_mut() {
                Some(last) if last.end == within.start => last.end = within.end,
                _ => runs.push(within),
            }
        }
        runs
    }

    /// How many bytes from the start of `range` are protected, and so need not be looked at.
    pub fn protected_prefix(&self, range: &Range<usize>) -> usize {
        let Some(protection) = self.protection.as_ref().filter(|_| !range.is_empty()) else { return 0 };
        let Some(open) = self.chunks(range).find(|&chunk| !protection.is_protected(chunk)) else { return range.len() };
        let offset = protection.addresses(open).start.saturating_sub(self.buffer.start);
        (offset - offset % BLOCK).saturating_sub(range.start)
    }

    /// Notes that all the changes in `range` have just been taken.
    pub fn note_read(&mut self, range: Range<usize>) {
        let Some(protection) = self.protection.as_ref().filter(|_| !range.is_empty()) else { return };
        let (read, mut due) = (self.buffer.start + range.start..self.buffer.start + range.end, Vec::new());
        for chunk in protection.chunks(read.clone()).filter(|&chunk| !protection.is_protected(chunk)) {
            let Range { start, end } = protection.addresses(chunk);
            if read.start <= start.max(self.buffer.start) && end.min(self.buffer.end) <= read.end {
                self.unchanged[chunk] += 1;
            }
            if self.unchanged[chunk] > UNCHANGED_BEFORE_PROTECTING {
                self.unchanged[chunk] = 0;
                due.push(chunk);
            }
        }
        for run in due.chunk_by(|chunk, next| chunk + 1 == *next) {
            protection.protect(run[0]..run[0] + run.len());
        }
    }

    fn chunks(&self, range: &Range<usize>) -> Range<usize> {
        let start = self.buffer.start;
        self.protection.as_ref().map_or(0..0, |protection| protection.chunks(start + range.start..start + range.end))
    }

    /// The part of `range` in each block, and whether that is the whole block.
    fn blocks(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, bool)> + use<> {
        let size = self.buffer.len();
        let end = if range.is_empty() { 0 } else { range.end.div_ceil(BLOCK) };
        (range.start / BLOCK..end).map(move |index| {
            let block = index * BLOCK..size.min((index + 1) * BLOCK);
            let part = block.start.max(range.start)..block.end.min(range.end);
            (part.clone(), part == block)
        })
    }

    fn hash(&self, bytes: &[u8]) -> u128 {
        XxHash3_128::oneshot_with_secret(&self.secret, bytes).expect("the secret has the default length")
    }
}
