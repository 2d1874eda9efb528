//! Compares the program's memory with its shadow, the copy that holds what a device last agreed on.

use std::ops::Range;

use ferricl_proto::TRACKED_BLOCK_BYTES as BLOCK;

/// What a kernel most often writes at once.
const WORD: usize = 4;

/// How closely [`take_changes`] keeps to the bytes that have changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    /// No other byte, since a kernel may have written it.
    Bytes,
    /// Unchanged neighbours too, where that is quicker.
    Blocks,
    /// Every byte, changed or not.
    All,
}

/// Copies the program's changes to the shadow, and adds where they are to `runs`. The slices start at `offset`.
pub fn take_changes(offset: usize, host: &[u8], shadow: &mut [u8], precision: Precision, runs: &mut Vec<Range<usize>>) {
    for block in blocks(offset, host.len()) {
        let (at, host, shadow) = (offset + block.start, &host[block.clone()], &mut shadow[block]);
        let mut take = |run: Range<usize>, shadow: &mut [u8]| {
            shadow[run.clone()].copy_from_slice(&host[run.clone()]);
            match runs.last_mut() {
                Some(last) if last.end == at + run.start => last.end = at + run.end,
                _ => runs.push(at + run.start..at + run.end),
            }
        };
        match precision {
            Precision::All => take(0..host.len(), shadow),
            _ if host == shadow => {}
            Precision::Blocks => {
                let differs = |(new, old): (&u8, &u8)| new != old;
                let start = host.iter().zip(&*shadow).position(differs).unwrap_or(0);
                let end = host.iter().zip(&*shadow).rposition(differs).map_or(host.len(), |last| last + 1);
                take(
                    if end.saturating_sub(start) > host.len() / 2 { 0..host.len() } else { start..end.max(start) },
                    shadow,
                );
            }
            Precision::Bytes => {
                let mut end = 0;
                while let Some(start) = (end..host.len()).find(|&at| host[at] != shadow[at]) {
                    end = (start + 1..host.len()).find(|&at| host[at] == shadow[at]).unwrap_or(host.len());
                    take(start..end, shadow);
                }
            }
        }
    }
}

/// Copies a device's changes, the bytes of `device` that differ from the shadow, to the shadow and the program's memory.
/// The program's own changes to other bytes stay.
pub fn merge(device: &[u8], host: &mut [u8], shadow: &mut [u8]) {
    for ((device, host), shadow) in device.chunks(BLOCK).zip(host.chunks_mut(BLOCK)).zip(shadow.chunks_mut(BLOCK)) {
        if device == shadow {
            continue;
        }
        let ((new, rest), (old, _)) = (device.as_chunks::<WORD>(), shadow.as_chunks::<WORD>());
        let words = new.iter().zip(old).zip(host.as_chunks::<WORD>().0);
        let (all_changed, untouched) = words
            .fold((true, rest.is_empty()), |(all, same), ((new, old), own)| (all & (new != old), same & (own == old)));
        // The bytes of a changed word may go together, unless the program is at work in this block.
        match (untouched, all_changed) {
            (true, true) => host.copy_from_slice(device),
            (true, false) => store_changed(new, old, host.as_chunks_mut().0),
            (false, _) => store_changed(device, shadow, host),
        }
        shadow.copy_from_slice(device);
    }
}

fn store_changed<T: Copy + PartialEq>(new: &[T], old: &[T], target: &mut [T]) {
    for ((new, old), target) in new.iter().zip(old).zip(target) {
        if new != old {
            *target = *new;
        }
    }
}

/// Cuts `count` bytes that start at `offset` where blocks end.
fn blocks(offset: usize, count: usize) -> impl Iterator<Item = Range<usize>> {
    let ends = (BLOCK - offset % BLOCK..count).step_by(BLOCK).chain([count]);
    ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_runs_hold_only_what_has_changed_and_join_across_blocks() {
        let (mut host, mut shadow, mut runs) = (vec![0; 3 * BLOCK], vec![0; 3 * BLOCK], Vec::new());
        host[BLOCK - 12..BLOCK].fill(1);
        host[BLOCK + 1] = 2;
        take_changes(10, &host, &mut shadow, Precision::Bytes, &mut runs);
        assert_eq!(runs, [BLOCK - 2..BLOCK + 10, BLOCK + 11..BLOCK + 12]);
        assert_eq!(shadow, host);
    }

    #[test]
    fn a_merge_keeps_what_each_side_has_written_in_one_word() {
        let (mut host, mut shadow) = ([1, 0, 0, 0], [0; 4]);
        merge(&[0, 0, 3, 0], &mut host, &mut shadow);
        assert_eq!((host, shadow), ([1, 0, 3, 0], [0, 0, 3, 0]));
    }
}
