//! Runs a launch's work-groups, on as many threads as it is worth.

use std::cell::RefCell;
use std::io;
use std::ops::Range as Span;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use ferricl_abi::call::{Group, Range};
use ferricl_core::host::Task;
use ferricl_core::{Failure, Host, Launch, saturate};

use crate::arguments::Arguments;
use crate::plan::{Plan, interchange};
use crate::pool::Pool;
use crate::program::{Code, Program};
use crate::shares::Shares;
use crate::subnormals::Flushing;
use crate::workspace::Workspace;
use crate::{fault, printf};

/// A launch that takes less time than this would end before a helper thread could wake.
const WORTH_SHARING: Duration = Duration::from_micros(20);

/// Each thread should get this much work, because a further one costs a wake-up.
const WORK_PER_THREAD: Duration = Duration::from_micros(5);

/// The most private memory of one work-group.
const MAX_PRIVATE_BYTES: u64 = 2 << 30;

/// One launch at a time has the helpers. Another runs on its own thread until they are free.
static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);

thread_local!(static ARGUMENTS: RefCell<Arguments> = RefCell::default());

/// Gets a launch's code. An output of `streamed_bytes` or more may bypass the caches.
pub fn prepare(
    streamed_bytes: u64,
    program: &mut Program,
    launch: &Launch<'_>,
    host: &mut dyn Host,
) -> Result<Task, Failure> {
    let (plan, code) = program.prepare(launch, host)?;
    let private_bytes = code.private_bytes(plan.local_size);
    if private_bytes > MAX_PRIVATE_BYTES {
        let cause = format!("a work-group needs {private_bytes} bytes, and the limit is {MAX_PRIVATE_BYTES}");
        return Err(Failure::out_of_resources(format!("too much private memory: {cause}")));
    }
    let size = interchange(launch.size, plan.variant.interchanged_axis);
    let range = Range {
        dimensions: size.dimensions.into(),
        global_offset: size.global_offset,
        global_size: size.global_size,
        enqueued_local_size: plan.local_size,
        group_count: plan.group_count,
        least_streamed_bytes: streamed_bytes.div_ceil(size.global_size.iter().product()),
    };
    let (code, private_bytes) = (Arc::clone(code), saturate(private_bytes));
    Ok(Box::new(move |launch| {
        let outcome = ARGUMENTS.with_borrow_mut(|arguments| {
            arguments.pack(launch, &code.layout, saturate(code.needs.local_bytes))?;
            let outcome = Job { launch, code: &code, arguments, plan, private_bytes, range }.run();
            outcome.map_err(|error| Failure::out_of_resources(format!("no memory for a work-group: {error}")))
        });
        (printf::take(), outcome)
    }))
}

/// Lends the helpers, if no launch has them. They share the indices out as they would a kernel's groups, so each is
/// likely to get the bytes that it will next work on.
pub fn for_each(count: usize, threads: usize, task: &(dyn Fn(usize) + Sync)) {
    let Ok(mut pool) = POOL.try_lock() else { return (0..count).for_each(task) };
    let shares = Shares::of(0..count as u64, threads as u64);
    pool.run(shares.threads(), &|thread| shares.pieces(thread).flatten().map(saturate).for_each(task));
}

struct Job<'a> {
    launch: &'a Launch<'a>,
    code: &'a Code,
    arguments: &'a Arguments,
    plan: Plan,
    private_bytes: usize,
    range: Range,
}

impl Job<'_> {
    fn run(&self) -> io::Result<()> {
        let mut left = 0..self.plan.group_count.iter().product();
        let mut threads = u64::from(self.launch.compute_units);
        if threads == 1 || left.end == 1 {
            return self.on_this_thread(|run_groups| run_groups(left));
        }
        let (start, items) = (Instant::now(), self.range.global_size.iter().product());
        // A group that waits for a later one needs another thread to be running that.
        let pool = if self.code.needs.may_wait {
            Some(POOL.lock().unwrap_or_else(PoisonError::into_inner))
        } else {
            let (estimate, mut pool) = (self.code.estimate.of(items), None);
            if estimate >= WORTH_SHARING {
                let worthwhile = estimate.as_nanos() / WORK_PER_THREAD.as_nanos();
                threads = threads.min(worthwhile.try_into().unwrap_or(u64::MAX));
                pool = POOL.try_lock().ok();
            }
            if pool.is_none() {
                // It runs here in steps that double, so that it can still be shared out if it proves long.
                self.on_this_thread(|run_groups| {
                    while !left.is_empty() && pool.is_none() {
                        let step = (left.start + 1).min(left.end.div_ceil(4));
                        let end = left.end.min(left.start + step);
                        run_groups(std::mem::replace(&mut left.start, end)..end);
                        if !left.is_empty() && start.elapsed() >= 2 * WORTH_SHARING {
                            pool = POOL.try_lock().ok();
                        }
                    }
                })?;
            }
            pool
        };
        let alone = start.elapsed();
        let shared = pool.map_or(Ok(Duration::ZERO), |mut pool| self.share(&mut pool, &Shares::of(left, threads)))?;
        self.code.estimate.update(alone + shared, items);
        Ok(())
    }

    /// Returns the time that one thread would have taken.
    fn share(&self, pool: &mut Pool, shares: &Shares) -> io::Result<Duration> {
        let failure = OnceLock::new();
        pool.run(shares.threads(), &|thread| {
            let outcome = self.on_this_thread(|run_groups| {
                let start = Instant::now();
                shares.pieces(thread).for_each(run_groups);
                shares.note_time(thread, start.elapsed().as_nanos().try_into().unwrap_or(0));
            });
            // A helper without memory leaves its share to the others.
            if let (Err(error), 0) = (outcome, thread) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(Duration::from_nanos(shares.total_time())), Err)
    }

    /// Gives `work` a way to run groups by their indices.
    fn on_this_thread(&self, work: impl FnOnce(&mut dyn FnMut(Span<u64>))) -> io::Result<()> {
        Workspace::enter(self.arguments.local_bytes, self.private_bytes, |workspace| {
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
        unsafe { (self.code.entry)(self.arguments.block(), range, group, local, private) };
    }
}
