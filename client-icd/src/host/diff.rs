//! Compares the program's memory with its shadow, the copy that was last synchronised with a device.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferricl_proto::TRACKED_BLOCK_BYTES as BLOCK;

/// Which bytes [`take_changes`] takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    /// Only the changed bytes, because a kernel may have written their neighbours.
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
/// The program's own changes to other bytes stay. Unless `is_exclusive`, one of its threads may be making them now.
pub fn merge(device: &[u8], host: &mut [u8], shadow: &mut [u8], is_exclusive: bool) {
    for ((device, host), shadow) in device.chunks(BLOCK).zip(host.chunks_mut(BLOCK)).zip(shadow.chunks_mut(BLOCK)) {
        if device == shadow {
            continue;
        }
        if is_exclusive && host == shadow {
            host.copy_from_slice(device)
        } else {
            store_changed(device, shadow, host)
        }
        shadow.copy_from_slice(device);
    }
}

/// Stores the bytes of `new` that differ from `old`, and no other.
fn store_changed(new: &[u8], old: &[u8], target: &mut [u8]) {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    // SAFETY: any eight aligned bytes are a valid `AtomicU64`.
    let (head, words, tail) = unsafe { target.align_to_mut::<AtomicU64>() };
    for (start, bytes) in [(new.len() - tail.len(), tail), (0, &mut *head)] {
        (start..).zip(bytes).filter(|&(at, _)| new[at] != old[at]).for_each(|(at, byte)| *byte = new[at]);
    }
    let [new, old] = [new, old].map(|bytes| bytes[head.len()..].as_chunks().0.iter().copied().map(u64::from_ne_bytes));
    for ((word, new), old) in words.iter().zip(new).zip(old) {
        let difference = new ^ old;
        // All ones in each byte that differs.
        match ((((difference & LOW_BITS) + LOW_BITS) | difference) & !LOW_BITS) / 0x80 * 0xff {
            0 => {}
            u64::MAX => word.store(new, Relaxed),
            changed => _ = word.fetch_update(Relaxed, Relaxed, |own| Some(own & !changed | new & changed)),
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
        let (device, own) = ([0, 0x80, 1].repeat(20), [5, 0, 0].repeat(20));
        for (start, is_exclusive) in (0..9).zip([false, true].into_iter().cycle()) {
            let (mut host, mut shadow) = (own.clone(), [0; 60]);
            merge(&device[start..], &mut host[start..], &mut shadow[start..], is_exclusive);
            assert_eq!((&host[start..], &shadow[start..]), (&[5, 0x80, 1].repeat(20)[start..], &device[start..]));
        }
    }
}
