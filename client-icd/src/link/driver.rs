//! Who runs the connections.
//!
//! They are tasks of a single-threaded runtime. A thread of the program that has to wait runs that runtime itself, so
//! a round trip involves no other thread. A background thread takes over once nobody has waited for a moment.
//! On a worker's own ring, a short wait needs not even the runtime: the thread moves the bytes itself.

use std::future::{Future, poll_fn};
use std::pin::pin;
use std::sync::{Arc, Condvar, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use ferricl_ipc::ring::{self, Spin};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use super::{Session, direct};
use crate::error::Result;
use crate::host::fork::PerProcess;
use crate::host::thread;
use crate::lock::Lock;
use crate::trace::Span;

/// How long after the program's last wait the background thread holds back, in case another follows.
const PATIENCE: Duration = Duration::from_millis(1);

pub struct Driver {
    runtime: Runtime,
    turn: Lock<Turn>,
    changed: Condvar,
}

#[derive(Default)]
struct Turn {
    /// The program's threads that are running the connections.
    inside: usize,
    /// Counts the waits that have ended.
    waits: u64,
    background: Background,
    spin: Spin,
    /// When a wait on a ring last gave the runtime a turn.
    tended: Option<Instant>,
}

#[derive(Default)]
enum Background {
    #[default]
    Absent,
    /// It looks at intervals for a pause between waits.
    Watching,
    /// It sleeps until a long wait ends.
    Asleep,
    /// It is to take over at once.
    Called,
    /// It runs the runtime until this waker makes it step aside.
    Driving(Waker),
}

pub fn get() -> Result<&'static Driver> {
    static DRIVER: PerProcess<Result<Driver>> = PerProcess::new();
    // The runtime starts a thread of its own only to look up a host's name.
    let quieten = || _ = thread::block_signals();
    let make = || match Builder::new_current_thread().enable_all().on_thread_start(quieten).build() {
        Ok(runtime) => Ok(Driver { runtime, turn: Lock::default(), changed: Condvar::new() }),
        Err(cause) => Err(error!(CL_OUT_OF_HOST_MEMORY, "cannot start the event loop: {cause}")),
    };
    DRIVER.get_or_init(make).as_ref().map_err(Clone::clone)
}

/// Whether this thread is running the connections, and so must not run the program's code.
pub fn is_driving() -> bool {
    direct::is_pumping() || Handle::try_current().is_ok()
}

/// `exit` destroys a thread's local storage, which the runtime needs, before it runs the program's destructors.
fn is_exiting() -> bool {
    Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
}

impl Driver {
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runtime.spawn(task)
    }

    /// Makes sure that tasks run while nobody waits.
    pub fn keep_running(&'static self) -> Result {
        let mut turn = self.turn.lock();
        if matches!(turn.background, Background::Absent) {
            thread::spawn("ferricl-link", || self.run_background())?;
            turn.background = Background::Watching;
        }
        Ok(())
    }

    /// Runs the connections until `future` is ready. It must leave its I/O and timers to spawned tasks.
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let _span = Span::start("round trip", "wait for the server");
        self.sleep_on(future)
    }

    /// Waits until `check` is ready, which depends on these sessions. With a waker, it must arrange to wake that.
    pub fn wait_on<T>(&self, sessions: &[Arc<Session>], mut check: impl FnMut(Option<&Waker>) -> Poll<T>) -> T {
        let mut span = None;
        if sessions.iter().all(|session| session.is_direct()) {
            let (_inside, mut spin) = self.enter();
            let (mut moved, mut quiet_since) = (true, None);
            let polls_long = sessions.iter().any(|session| session.device.description.is_discrete());
            let found = loop {
                moved = sessions.iter().fold(moved, |moved, session| session.pump() | moved);
                if let Poll::Ready(value) = check(None) {
                    break Some(value);
                }
                span = span.or_else(|| Span::start("round trip", "wait for the server"));
                if std::mem::take(&mut moved) {
                    spin.restart();
                    quiet_since = None;
                } else if !spin.turn() {
                    if !polls_long || quiet_since.get_or_insert_with(Instant::now).elapsed() > ring::DISCRETE_SPIN_TIME
                    {
                        break None;
                    }
                    self.tend_if_neglected();
                    std::thread::yield_now();
                }
            };
            self.turn.lock().spin = spin;
            if let Some(value) = found {
                self.tend_if_neglected();
                return value;
            }
        } else if let Poll::Ready(value) = check(None) {
            return value;
        }
        let _span = span.or_else(|| Span::start("round trip", "wait for the server"));
        self.sleep_on(poll_fn(|cx| check(Some(cx.waker()))))
    }

    /// Polling keeps the background thread out, and other sessions and builds must still go on.
    fn tend_if_neglected(&self) {
        let mut turn = self.turn.lock();
        if turn.tended.is_none_or(|when| when.elapsed() > PATIENCE) && !is_exiting() {
            turn.tended = Some(Instant::now());
            drop(turn);
            self.runtime.block_on(tokio::task::yield_now());
        }
    }

    fn sleep_on<T>(&self, future: impl Future<Output = T>) -> T {
        if is_exiting() {
            self.hand_over();
            return sleep_until(future);
        }
        let _inside = self.enter();
        self.runtime.block_on(future)
    }

    /// Has the background thread step aside.
    fn enter(&self) -> (Inside<'_>, Spin) {
        let mut turn = self.turn.lock();
        turn.inside += 1;
        if let Background::Driving(waker) = &turn.background {
            waker.wake_by_ref();
        }
        (Inside { driver: self, waits: 1 }, turn.spin)
    }

    /// Whether a thread of the program is waiting, and so has nothing better to do than to poll.
    pub(super) fn is_awaited(&self) -> bool {
        self.turn.lock().inside > 0
    }

    /// Sends and receives what it can without waiting, unless another thread is doing so.
    pub fn poll(&self) {
        let mut turn = self.turn.lock();
        if turn.inside == 0 && !matches!(turn.background, Background::Driving(_)) && !is_exiting() {
            turn.inside += 1;
            drop(turn);
            let _inside = Inside { driver: self, waits: 0 };
            self.runtime.block_on(tokio::task::yield_now());
        }
    }

    /// Has the background thread take over now, because the program expects a callback and may never wait.
    pub fn hand_over(&self) {
        let mut turn = self.turn.lock();
        if turn.inside == 0 && matches!(turn.background, Background::Watching) {
            turn.background = Background::Called;
            self.changed.notify_one();
        }
    }

    fn run_background(&self) {
        loop {
            self.await_pause();
            self.runtime.block_on(poll_fn(|cx| {
                let mut turn = self.turn.lock();
                if turn.inside > 0 {
                    turn.background = Background::Watching;
                    return Poll::Ready(());
                }
                turn.background = Background::Driving(cx.waker().clone());
                Poll::Pending
            }));
        }
    }

    fn await_pause(&self) {
        let mut turn = self.turn.lock();
        while !matches!(turn.background, Background::Called) {
            let seen = turn.waits;
            turn = self.changed.wait_timeout(turn, PATIENCE).unwrap_or_else(PoisonError::into_inner).0;
            match (turn.waits == seen, turn.inside) {
                (false, _) => {}
                (true, 0) => return,
                (true, _) => {
                    turn.background = Background::Asleep;
                    let asleep = |turn: &mut Turn| matches!(turn.background, Background::Asleep);
                    turn = self.changed.wait_while(turn, asleep).unwrap_or_else(PoisonError::into_inner);
                }
            }
        }
    }
}

/// A thread of the program that is running the connections.
struct Inside<'a> {
    driver: &'a Driver,
    waits: u64,
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        let mut turn = self.driver.turn.lock();
        turn.inside -= 1;
        turn.waits += self.waits;
        if turn.inside == 0 && matches!(turn.background, Background::Asleep) {
            turn.background = Background::Watching;
            self.driver.changed.notify_one();
        }
    }
}

/// Waits for `future` with no thread-local storage, while other threads run the connections.
fn sleep_until<T>(future: impl Future<Output = T>) -> T {
    #[derive(Default)]
    struct Bell(Lock<bool>, Condvar);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            *self.0.lock() = true;
            self.1.notify_one();
        }
    }

    let bell = Arc::new(Bell::default());
    let waker = Waker::from(bell.clone());
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return value;
        }
        *bell.1.wait_while(bell.0.lock(), |rung| !*rung).unwrap_or_else(PoisonError::into_inner) = false;
    }
}
