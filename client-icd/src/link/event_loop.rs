//! The event loop, and which thread runs it.
//!
//! Connections are tasks of a single-threaded tokio runtime. A thread of the program that has to wait runs that runtime
//! itself, so a round trip involves no other thread. A background thread takes over when no thread has waited for a
//! moment. On a ring, a short wait skips the runtime too: the waiting thread polls the ring directly.

use std::cell::Cell;
use std::future::{Future, poll_fn};
use std::sync::{Condvar, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use ferricl_ipc::spin::{DISCRETE_SPIN_TIME, Spin};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use crate::error::Result;
use crate::host::fork::PerProcess;
use crate::host::os::{block_signals, hold_closed_streams};
use crate::host::thread;
use crate::lock::Lock;
use crate::trace::Span;

/// How long after the program's last wait the background thread takes over. Another wait often follows sooner.
const TAKEOVER_DELAY: Duration = Duration::from_millis(1);

/// Between two waits, a program's thread sends its commands over a network at intervals, so that the device works while
/// the program does. Each send costs a system call, so the intervals grow by this step, up to a limit.
const SEND_STEP: Duration = Duration::from_micros(25);
const MOST_SEND_STEPS: u32 = 8;

thread_local!(static INLINE: Cell<bool> = const { Cell::new(false) });
thread_local!(static HAS_REPORTS: Cell<bool> = const { Cell::new(false) });

pub struct EventLoop {
    runtime: Runtime,
    threads: Lock<Threads>,
    changed: Condvar,
}

#[derive(Default)]
struct Threads {
    /// The program's threads that are running the connections.
    inside: usize,
    /// Counts the waits that have ended.
    waits: u64,
    background: Background,
    spin: Spin,
    /// When a thread that was polling a ring last ran the runtime.
    last_run: Option<Instant>,
    /// When a thread of the program last stopped running the connections, and how often one has since the last wait.
    last_left: Option<Instant>,
    polls: u32,
    callbacks: Callbacks,
}

/// Learns whether the program waits soon after it sets a callback. If it does, it will see the command end by itself, and
/// waking the background thread would only take a core from the device.
#[derive(Default)]
struct Callbacks {
    /// When the first was set since the program last waited.
    set_at: Option<Instant>,
    /// How many times in a row it has then waited soon.
    prompt_waits: u32,
    /// How many times that guess has been wrong, and so has delayed a callback. The first few make it slower to guess again.
    mistakes: u32,
}

impl Callbacks {
    fn expects_wait(&self) -> bool {
        self.prompt_waits >= 4_u32.pow(self.mistakes.min(3) + 1)
    }

    fn note_wait(&mut self) {
        if let Some(set_at) = self.set_at.take() {
            self.prompt_waits = if set_at.elapsed() < TAKEOVER_DELAY { self.prompt_waits.saturating_add(1) } else { 0 };
        }
    }

    /// The background thread has taken over without being called.
    fn note_pause(&mut self) {
        if self.set_at.take().is_some() {
            self.mistakes += u32::from(self.expects_wait());
            self.prompt_waits = 0;
        }
    }
}

#[derive(Default)]
enum Background {
    #[default]
    Absent,
    /// It checks at intervals whether the program has stopped waiting.
    Watching,
    /// It sleeps until a long wait ends.
    Asleep,
    /// It is to take over at once.
    Called,
    /// It runs the runtime until this waker makes it step aside.
    Running(Waker),
}

pub fn get() -> Result<&'static EventLoop> {
    static EVENT_LOOP: PerProcess<Result<EventLoop>> = PerProcess::new();
    // The runtime starts a thread of its own only to look up a host's name.
    let make = || match Builder::new_current_thread().enable_all().on_thread_start(block_signals).build() {
        Ok(runtime) => Ok(EventLoop { runtime, threads: Lock::default(), changed: Condvar::new() }),
        Err(cause) => Err(error!(CL_OUT_OF_HOST_MEMORY, "cannot start the event loop: {cause}")),
    };
    // Not only the first time, when the ICD loader's own files may have those numbers.
    hold_closed_streams();
    EVENT_LOOP.get_or_init(make).as_ref().map_err(Clone::clone)
}

/// Runs a transport's code on this thread, outside the runtime.
pub(super) fn run_inline<T>(act: impl FnOnce() -> T) -> T {
    INLINE.set(true);
    let result = act();
    INLINE.set(false);
    result
}

/// Tells this thread, if it is polling its sockets, that a device is at work.
pub(super) fn note_reports() {
    HAS_REPORTS.set(true);
}

/// Whether this thread is running a transport, and so must not run the program's code.
pub fn is_current_thread() -> bool {
    INLINE.get() || Handle::try_current().is_ok()
}

/// `exit` destroys a thread's local storage, which the runtime needs, before it runs the program's destructors.
fn is_exiting() -> bool {
    Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
}

impl EventLoop {
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runtime.spawn(task)
    }

    /// Spawns `task` and waits for its result.
    pub fn run<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> Result<T> {
        self.wait(self.spawn(task)).map_err(|panic| error!(CL_OUT_OF_HOST_MEMORY, "{panic}"))
    }

    /// Starts the background thread, so that tasks run while no thread waits.
    pub fn keep_running(&'static self) -> Result {
        let mut threads = self.threads.lock();
        if matches!(threads.background, Background::Absent) {
            thread::spawn("ferricl-link", || self.run_background())?;
            threads.background = Background::Watching;
        }
        Ok(())
    }

    /// Runs the connections until `future` is ready. It must leave its I/O and timers to spawned tasks.
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let _span = Span::round_trip();
        self.sleep_on(future)
    }

    /// Waits until `check` is ready. If there is a `pump`, which moves bytes and says whether there were any, the thread
    /// polls it before sleeping, and for longer if a device `is_discrete`.
    pub(super) fn wait_until<T>(
        &self,
        mut check: impl FnMut(Option<&Waker>) -> Poll<T>,
        pump: Option<impl Fn() -> bool>,
        is_discrete: bool,
    ) -> T {
        let mut span = None;
        if let Some(pump) = pump {
            let (_inside, mut spin) = self.enter();
            let (mut moved, mut quiet_since) = (true, None);
            let found = loop {
                moved |= pump();
                if let Poll::Ready(value) = check(None) {
                    break Some(value);
                }
                span = span.or_else(Span::round_trip);
                if std::mem::take(&mut moved) {
                    spin.restart();
                    quiet_since = None;
                } else if !spin.turn() {
                    if !is_discrete || quiet_since.get_or_insert_with(Instant::now).elapsed() > DISCRETE_SPIN_TIME {
                        break None;
                    }
                    self.run_if_overdue();
                    std::thread::yield_now();
                }
            };
            self.threads.lock().spin = spin;
            if let Some(value) = found {
                self.run_if_overdue();
                return value;
            }
        } else if let Poll::Ready(value) = check(None) {
            return value;
        } else if !is_exiting() {
            span = Span::round_trip();
            if let Some(value) = self.poll_sockets(&mut check, is_discrete) {
                return value;
            }
        }
        let _span = span.or_else(Span::round_trip);
        self.sleep_on(poll_fn(|cx| check(Some(cx.waker()))))
    }

    /// Runs the runtime without letting it sleep, since an answer from nearby comes sooner than a thread can wake.
    fn poll_sockets<T>(&self, mut check: impl FnMut(Option<&Waker>) -> Poll<T>, is_discrete: bool) -> Option<T> {
        let (_inside, spin) = self.enter();
        let mut spin = spin.for_device(is_discrete);
        spin.restart();
        let found = self.runtime.block_on(async {
            loop {
                tokio::task::yield_now().await;
                if let Poll::Ready(value) = check(None) {
                    return Some(value);
                }
                if HAS_REPORTS.take() && is_discrete {
                    spin.restart();
                }
                if !spin.turn() {
                    return None;
                }
            }
        });
        self.threads.lock().spin = spin.for_device(false);
        found
    }

    /// A polling thread keeps the background thread out, so it must run other sessions and builds now and then.
    fn run_if_overdue(&self) {
        let mut threads = self.threads.lock();
        if threads.last_run.is_none_or(|when| when.elapsed() > TAKEOVER_DELAY) && !is_exiting() {
            threads.last_run = Some(Instant::now());
            drop(threads);
            self.runtime.block_on(tokio::task::yield_now());
        }
    }

    pub(super) fn sleep_on<T>(&self, future: impl Future<Output = T>) -> T {
        if is_exiting() {
            self.hand_over();
            // Version 0.4 of pollster uses no thread-local storage.
            return pollster::block_on(future);
        }
        let _inside = self.enter();
        self.runtime.block_on(future)
    }

    /// Makes the background thread step aside until the result is dropped.
    fn enter(&self) -> (Inside<'_>, Spin) {
        let mut threads = self.threads.lock();
        threads.inside += 1;
        threads.callbacks.note_wait();
        if let Background::Running(waker) = &threads.background {
            waker.wake_by_ref();
        }
        (Inside { event_loop: self, waits: 1 }, threads.spin)
    }

    /// Whether a thread of the program is waiting. Polling then costs it nothing.
    pub(super) fn is_awaited(&self) -> bool {
        self.threads.lock().inside > 0
    }

    /// Sends and receives what it can without waiting, unless another thread is doing so.
    pub fn poll(&self) {
        let mut threads = self.threads.lock();
        if threads.inside == 0 && !matches!(threads.background, Background::Running(_)) && !is_exiting() {
            threads.inside += 1;
            drop(threads);
            let _inside = Inside { event_loop: self, waits: 0 };
            self.runtime.block_on(tokio::task::yield_now());
        }
    }

    /// The same, if it is time to send the commands that have been enqueued.
    pub(super) fn poll_if_due(&self) {
        let threads = self.threads.lock();
        let interval = SEND_STEP * MOST_SEND_STEPS.min(threads.polls.saturating_add(1));
        if threads.last_left.is_none_or(|left| left.elapsed() >= interval) {
            drop(threads);
            self.poll();
        }
    }

    /// Notes that the program expects an event's callback, and may never wait.
    pub fn expect_callback(&self) {
        let mut threads = self.threads.lock();
        threads.callbacks.set_at.get_or_insert_with(Instant::now);
        if !threads.callbacks.expects_wait() {
            drop(threads);
            self.hand_over();
        }
    }

    /// Has the background thread take over now.
    pub fn hand_over(&self) {
        let mut threads = self.threads.lock();
        if threads.inside == 0 && matches!(threads.background, Background::Watching) {
            threads.background = Background::Called;
            self.changed.notify_one();
        }
    }

    fn run_background(&self) {
        loop {
            self.await_pause();
            self.runtime.block_on(poll_fn(|cx| {
                let mut threads = self.threads.lock();
                if threads.inside > 0 {
                    threads.background = Background::Watching;
                    return Poll::Ready(());
                }
                threads.background = Background::Running(cx.waker().clone());
                Poll::Pending
            }));
        }
    }

    fn await_pause(&self) {
        let mut threads = self.threads.lock();
        while !matches!(threads.background, Background::Called) {
            let seen = threads.waits;
            threads = self.changed.wait_timeout(threads, TAKEOVER_DELAY).unwrap_or_else(PoisonError::into_inner).0;
            match (threads.waits == seen, threads.inside) {
                (false, _) => {}
                (true, 0) if matches!(threads.background, Background::Called) => return,
                (true, 0) => return threads.callbacks.note_pause(),
                (true, _) => {
                    threads.background = Background::Asleep;
                    let asleep = |threads: &mut Threads| matches!(threads.background, Background::Asleep);
                    threads = self.changed.wait_while(threads, asleep).unwrap_or_else(PoisonError::into_inner);
                }
            }
        }
    }
}

/// A thread of the program that is running the connections.
struct Inside<'a> {
    event_loop: &'a EventLoop,
    waits: u64,
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        let mut threads = self.event_loop.threads.lock();
        threads.inside -= 1;
        threads.waits += self.waits;
        threads.polls = if self.waits > 0 { 0 } else { threads.polls.saturating_add(1) };
        threads.last_left = Some(Instant::now());
        if threads.inside == 0 && matches!(threads.background, Background::Asleep) {
            threads.background = Background::Watching;
            self.event_loop.changed.notify_one();
        }
    }
}
