//! Shares a launch's work-groups out among threads.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A thread takes its share in about this many pieces, so that others can take the last ones.
const PIECES_PER_SHARE: u64 = 64;

/// Each thread starts on a share of its own, the same from launch to launch. That keeps its data in its cache, and its
/// pages on its NUMA node. It then steals from the shares that are not finished.
pub struct Shares {
    shares: Vec<Share>,
    /// A bit for each share that may have groups left, so that a thread need not look at every other's.
    unfinished: Vec<AtomicU64>,
    piece: u64,
}

#[repr(align(128))]
struct Share {
    next: AtomicU64,
    end: u64,
    /// How long the share's thread has worked, in nanoseconds.
    worked: AtomicU64,
}

impl Shares {
    pub fn of(groups: Range<u64>, threads: u64) -> Self {
        let count = groups.end - groups.start;
        let threads = threads.min(count);
        let boundary = |thread: u64| groups.start + count / threads * thread + thread.min(count % threads);
        let share = |thread| Share { next: boundary(thread).into(), end: boundary(thread + 1), worked: 0.into() };
        let bits = |first: u64| AtomicU64::new(u64::MAX >> 64_u64.saturating_sub(threads - first));
        Self {
            shares: (0..threads).map(share).collect(),
            unfinished: (0..threads).step_by(64).map(bits).collect(),
            piece: (count / threads / PIECES_PER_SHARE).max(1),
        }
    }

    pub fn threads(&self) -> usize {
        self.shares.len()
    }

    /// Takes pieces until every group has been taken by some thread.
    pub fn pieces(&self, thread: usize) -> impl Iterator<Item = Range<u64>> {
        self.visits(thread).flat_map(move |index| std::iter::from_fn(move || self.take(index)))
    }

    pub fn note_time(&self, thread: usize, nanoseconds: u64) {
        self.shares[thread].worked.store(nanoseconds, Relaxed);
    }

    pub fn total_time(&self) -> u64 {
        self.shares.iter().map(|share| share.worked.load(Relaxed)).sum()
    }

    /// The shares that a thread takes from: its own, and then each time the next that is unfinished.
    fn visits(&self, thread: usize) -> impl Iterator<Item = usize> {
        let mut last = None;
        std::iter::from_fn(move || {
            last = Some(last.map_or(Some(thread), |last| self.unfinished_from((last + 1) % self.shares.len()))?);
            last
        })
    }

    fn unfinished_from(&self, first: usize) -> Option<usize> {
        // The first word comes twice: for its bits from `first` on, and at last for those before.
        (0..=self.unfinished.len()).find_map(|step| {
            let word = (first / 64 + step) % self.unfinished.len();
            let bits = self.unfinished[word].load(Relaxed) & (u64::MAX << if step == 0 { first % 64 } else { 0 });
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        })
    }

    fn take(&self, index: usize) -> Option<Range<u64>> {
        let (share, word, bit) = (&self.shares[index], &self.unfinished[index / 64], 1 << (index % 64));
        let end_from = |start: u64| start.saturating_add(self.piece).min(share.end);
        let start = share.next.fetch_update(Relaxed, Relaxed, |at| (at < share.end).then(|| end_from(at)));
        let piece = start.ok().map(|start| start..end_from(start));
        if piece.as_ref().is_none_or(|piece| piece.end == share.end) && word.load(Relaxed) & bit != 0 {
            word.fetch_and(!bit, Relaxed);
        }
        piece
    }
}

#[cfg(test)]
mod tests {
    use super::Shares;

    #[test]
    fn any_one_thread_takes_every_group_once() {
        for (groups, threads) in [(0..1, 8), (3..10, 3), (7..100_000, 6), (0..64, 64), (0..1000, 65), (5..9999, 384)] {
            let shares = Shares::of(groups.clone(), threads);
            let mut taken: Vec<_> = shares.pieces(shares.threads() / 2).flatten().collect();
            taken.sort_unstable();
            assert_eq!(taken, groups.collect::<Vec<_>>());
            assert_eq!(shares.pieces(0).count(), 0);
        }
    }

    /// Steps 128 threads in turn. One never starts, and one is ten times slower than the rest.
    #[test]
    fn many_threads_visit_few_shares_and_even_out_their_work() {
        let (groups, threads) = (1 << 20, 128);
        let shares = Shares::of(0..groups, threads as u64);
        let mut visits: Vec<_> = (0..threads).map(|thread| shares.visits(thread)).collect();
        let mut at: Vec<_> = visits.iter_mut().map(Iterator::next).collect();
        let (mut steps, mut stolen_from, mut taken) = (0, 0, 0);
        while at[0].is_some() {
            for thread in (0..threads).filter(|&thread| thread != 5 && (thread != 70 || steps % 10 == 0)) {
                match at[thread].map(|index| shares.take(index)) {
                    Some(Some(piece)) => taken += piece.end - piece.start,
                    Some(None) => (at[thread], stolen_from) = (visits[thread].next(), stolen_from + 1),
                    None => {}
                }
            }
            steps += 1;
        }
        assert_eq!(taken, groups);
        assert!(stolen_from <= 4 * threads && steps <= 72, "{stolen_from} visits in {steps} steps");
    }
}
