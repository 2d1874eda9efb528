//! Long copies. One core cannot keep the memory busy, so they are shared among a few.

use std::ptr::{copy_nonoverlapping, with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{Builder, available_parallelism, scope};

use ferricl_ipc::streaming;

use super::os::without_signals;

/// A thread is worth starting for this many bytes.
const BYTES_PER_THREAD: usize = 4 << 20;
const MAX_THREADS: usize = 4;
const PIECE_BYTES: usize = 1 << 20;

/// # Safety
///
/// As for [`copy_nonoverlapping`], with exposed addresses.
pub unsafe fn between(source: usize, target: usize, count: usize) {
    let copy = if count >= streaming::WORTHWHILE_BYTES { streaming::copy } else { copy_nonoverlapping };
    let next = AtomicUsize::new(0);
    let work = || {
        while let at = next.fetch_add(PIECE_BYTES, Ordering::Relaxed)
            && at < count
        {
            let (source, target) =
                (with_exposed_provenance::<u8>(source + at), with_exposed_provenance_mut(target + at));
            // SAFETY: the caller's promise. No other thread has this piece.
            unsafe { copy(source, target, PIECE_BYTES.min(count - at)) };
        }
    };
    let threads = MAX_THREADS.min(count / BYTES_PER_THREAD);
    if threads < 2 {
        return work();
    }
    scope(|scope| {
        for _ in 1..threads.min(available_parallelism().map_or(1, usize::from)) {
            // A thread that cannot be started leaves its pieces to the others.
            drop(without_signals(|| Builder::new().name("ferricl-copy".into()).spawn_scoped(scope, work)));
        }
        work();
    });
}
