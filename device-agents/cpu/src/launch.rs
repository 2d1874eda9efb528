//! Runs a launch's work-groups, shared out among threads.

use std::ops::Range as Span;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ferricl_abi::call::{Group, Range};
use ferricl_core::{Failure, Host, Launch, saturate};

use crate::plan::{Plan, interchange};
use crate::pool::Pool;
use crate::program::{Code, Program};
use crate::subnormals::Flushing;
use crate::workspace::Workspace;
use crate::{fault, printf};

/// A launch that takes less time than this would end before a helper thread could wake.
const WORTH_SHARING: Duration = Duration::from_micros(20);

/// A thread takes its share in about this many pieces, so that others can take the last ones.
const PIECES_PER_SHARE: u64 = 64;

/// The most private memory of one work-group.
const MAX_PRIVATE_BYTES: u64 = 2 << 30;

/// An output of `streamed_bytes` or more may bypass the caches.
pub fn run(
    pool: &mut Pool,
    streamed_bytes: u64,
    program: &mut Program,
    launch: &Launch<'_>,
    host: &mut dyn Host,
) -> Result<(), Failure> {
    let (plan, code) = program.prepare(launch, host)?;
    let private_bytes = code.private_bytes(plan.local_size);
    if private_bytes > MAX_PRIVATE_BYTES {
        let cause = format!("a work-group needs {private_bytes} bytes, and the limit is {MAX_PRIVATE_BYTES}");
        return Err(Failure::out_of_resources(format!("too much private memory: {cause}")));
    }
    let (size, items) =
        (interchange(launch.size, plan.variant.interchanged_axis), launch.size.global_size.iter().product());
    code.arguments.pack(launch, &code.layout, saturate(code.needs.local_bytes))?;
    let job = Job {
        launch,
        code,
        private_bytes: saturate(private_bytes),
        range: Range {
            dimensions: size.dimensions.into(),
            global_offset: size.global_offset,
            global_size: size.global_size,
            enqueued_local_size: plan.local_size,
            group_count: plan.group_count,
            least_streamed_bytes: streamed_bytes.div_ceil(items),
        },
        plan,
    };
    let time = job.run(pool);
    printf::flush(|text| host.print(text));
    let time = time.map_err(|error| Failure::out_of_resources(format!("no memory for a work-group: {error}")))?;
    code.last_launch = time.map(|time| (time, items)).or(code.last_launch);
    Ok(())
}

struct Job<'a> {
    launch: &'a Launch<'a>,
    code: &'a Code,
    plan: Plan,
    private_bytes: usize,
    range: Range,
}

impl Job<'_> {
    /// Returns the time that one thread would have taken, if there was a choice of how many to use.
    fn run(&self, pool: &mut Pool) -> std::io::Result<Option<Duration>> {
        let mut left = 0..self.plan.group_count.iter().product();
        let threads = self.launch.compute_units;
        if threads == 1 || left.end == 1 {
            return self.on_this_thread(|run_groups| run_groups(left)).map(|()| None);
        }
        let start = Instant::now();
        // A group that waits for a later one needs another thread to be running that.
        if self.looks_short() && !self.code.needs.may_wait {
            // Run it here in steps that double, so that it can still be shared out if it proves long.
            self.on_this_thread(|run_groups| {
                while !left.is_empty() && (left.start == 0 || start.elapsed() < 2 * WORTH_SHARING) {
                    let end = left.end.min(left.start.saturating_mul(2) + 1);
                    run_groups(std::mem::replace(&mut left.start, end)..end);
                }
            })?;
        }
        if left.is_empty() {
            return Ok(Some(start.elapsed()));
        }

        let shares = Shares::of(left, threads.into());
        let (failure, busy) = (OnceLock::new(), AtomicU64::new(0));
        pool.run(shares.shares.len(), &|thread| {
            let mut worked = Duration::ZERO;
            let outcome = self.on_this_thread(|run_groups| {
                let start = Instant::now();
                shares.pieces(thread).for_each(run_groups);
                worked = start.elapsed();
            });
            busy.fetch_add(worked.as_nanos().try_into().unwrap_or(0), Relaxed);
            // A helper without memory leaves its share to the others.
            if let (Err(error), 0) = (outcome, thread) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(Some(Duration::from_nanos(busy.into_inner()))), Err)
    }

    fn looks_short(&self) -> bool {
        let items: u64 = self.range.global_size.iter().product();
        self.code.last_launch.is_some_and(|(time, last_items)| {
            time.as_nanos() * u128::from(items) < WORTH_SHARING.as_nanos() * u128::from(last_items)
        })
    }

    /// Gives `work` a way to run groups by their indices.
    fn on_this_thread(&self, work: impl FnOnce(&mut dyn FnMut(Span<u64>))) -> std::io::Result<()> {
        Workspace::enter(self.code.arguments.local_bytes, self.private_bytes, |workspace| {
            let [local_memory, private_memory, stack] = [&workspace.local, &workspace.private, &workspace.stack]
                .map(|memory| [memory.start().addr() as u64, memory.size() as u64]);
            let mut group = Group { local_memory, private_memory, stack, ..Group::default() };
            fault::attribute_to(self.launch, &self.code.loaded, || {
                work(&mut |indices| {
                    let _flushing = self.code.flushes_subnormals.then(Flushing::start);
                    indices.for_each(|index| self.run_group(index, &mut group, workspace));
                });
            });
            // SAFETY: every x86-64 has SSE. Until this fence, other threads may miss what was stored past the caches.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::x86_64::_mm_sfence();
            }
        })
    }

    fn run_group(&self, index: u64, group: &mut Group, workspace: &Workspace) {
        let range = &self.range;
        group.id = self.plan.group_at(index);
        for axis in 0..3 {
            let first = group.id[axis] * range.enqueued_local_size[axis];
            group.size[axis] = range.enqueued_local_size[axis].min(range.global_size[axis] - first);
            group.origin[axis] = range.global_offset[axis] + first;
        }
        let (local, private) = (workspace.local.start(), workspace.private.start());
        // SAFETY: the call is as the code expects it. What the kernel then does is bounded by the sandbox alone.
        unsafe { (self.code.entry)(self.code.arguments.block(), range, group, local, private) };
    }
}

/// Each thread starts on a share of its own, the same from launch to launch, which keeps data in its cache.
struct Shares {
    shares: Vec<Share>,
    piece: u64,
}

#[repr(align(128))]
struct Share {
    next: AtomicU64,
    end: u64,
}

impl Shares {
    fn of(groups: Span<u64>, threads: u64) -> Self {
        let count = groups.end - groups.start;
        let threads = threads.min(count);
        let boundary = |thread: u64| groups.start + count / threads * thread + thread.min(count % threads);
        let share = |thread| Share { next: boundary(thread).into(), end: boundary(thread + 1) };
        Self { shares: (0..threads).map(share).collect(), piece: (count / threads / PIECES_PER_SHARE).max(1) }
    }

    /// Takes pieces of this thread's share, and then of the others'.
    fn pieces(&self, thread: usize) -> impl Iterator<Item = Span<u64>> {
        let (before, own_and_after) = self.shares.split_at(thread);
        own_and_after.iter().chain(before).flat_map(move |share| {
            let end_from = move |start: u64| start.saturating_add(self.piece).min(share.end);
            std::iter::from_fn(move || {
                let start = share.next.fetch_update(Relaxed, Relaxed, |at| (at < share.end).then(|| end_from(at)));
                start.ok().map(|start| start..end_from(start))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Shares;

    #[test]
    fn any_one_thread_takes_every_group_once() {
        for (groups, threads) in [(0..1, 8), (3..10, 3), (7..100_000, 6)] {
            let shares = Shares::of(groups.clone(), threads);
            let mut taken: Vec<_> = shares.pieces(shares.shares.len() - 1).flatten().collect();
            taken.sort_unstable();
            assert_eq!(taken, groups.collect::<Vec<_>>());
            assert_eq!(shares.pieces(0).count(), 0);
        }
    }
}
