//! Which thread serves the session, when its backend runs kernels on the worker's own threads.
//!
//! The thread that holds the session is the *leader*. It runs each [`Job`] itself, so a short launch involves no other
//! thread, but it unlocks the session meanwhile. If the job proves long, a *standby* thread takes the session over and
//! serves the other queues. Whichever thread ends a job leads next, unless another already does.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Next, Session};
use crate::backend::{Backend, Job};
use crate::failure::Fatal;
use crate::inbox::Inbox;
use crate::submission::{clock, coarse_clock};

// Times are in nanoseconds, as `clock` gives them.

/// How long a job may keep the session waiting, if some commands could pass it. The standby wakes this often.
const TAKEOVER_DELAY: u64 = 400_000;
/// The same in a session of one in-order queue, where only a new queue's commands could.
const SERIAL_TAKEOVER_DELAY: u64 = 20_000_000;

/// A series of jobs counts as one long job, unless they are so short that parking them would take as long.
const SHORT_JOB: u64 = 50_000;

/// The standby sleeps for good once there has been no job for this long.
const STANDBY_TIME: u64 = 40_000_000;

/// The least that the standby sleeps, for a leader that is about to unlock the session.
const SHORTEST_SLEEP: u64 = 20_000;

/// With this many jobs running, the session waits for one to end.
const MOST_THREADS: usize = 16;
const STACK_BYTES: usize = 8 << 20;

const NEVER: u64 = u64::MAX;

pub struct Threads<B: Backend> {
    session: Mutex<(Session<B>, Inbox)>,
    /// Given the session's outcome, on whichever thread leads then. It returns the process's exit status.
    end: Box<dyn Fn(Result<(), Fatal>) -> i32 + Sync>,
    /// When the standby is to take over.
    due: AtomicU64,
    /// The start of the latest job, and the delay that it was allowed.
    latest_job: [AtomicU64; 2],
    /// The time that jobs have taken since the standby last took over.
    unserved: AtomicU64,
    /// A job has ended whose thread could not lead.
    has_ended_job: AtomicBool,
    /// The standby holds this, and other threads that have nothing to do wait for it.
    standby: Mutex<()>,
    standby_wakes_at: AtomicU64,
    /// The last leader is idle, and leaves the doorbell to the standby.
    standby_is_called: AtomicBool,
    /// A byte written to the first wakes the standby sooner.
    alarm: [UnixStream; 2],
    doorbell: &'static UnixStream,
    threads: AtomicUsize,
    idle_threads: AtomicUsize,
}

// SAFETY: a second thread starts only for a backend that has jobs, and `Backend::take_job` has such a backend promise to
// suit any thread. Every `Rc` and `Cell` that the session can reach, the ring's too, is reached only through its mutex.
unsafe impl<B: Backend> Sync for Threads<B> {}

/// What a thread has when it stops leading.
enum Unlocked {
    Job(Job),
    /// Other threads have jobs, and nothing can be done until one ends or, if it `awaits_command`, the doorbell rings.
    Idle {
        awaits_command: bool,
    },
}

/// The sandbox does not allow this, so it is called first.
pub fn alarm() -> io::Result<[UnixStream; 2]> {
    let pair: [UnixStream; 2] = UnixStream::pair()?.into();
    pair.iter().try_for_each(|end| end.set_nonblocking(true)).map(|()| pair)
}

impl<B: Backend + 'static> Threads<B> {
    /// Serves the session, and then exits. Nothing is dropped, because a destructor could wait for a kernel that never
    /// ends.
    pub fn serve(
        session: (Session<B>, Inbox),
        doorbell: &'static UnixStream,
        alarm: [UnixStream; 2],
        end: Box<dyn Fn(Result<(), Fatal>) -> i32 + Sync>,
    ) -> ! {
        let (due, latest_job, unserved, has_ended_job, standby, standby_wakes_at, standby_is_called) =
            Default::default();
        let (session, threads, idle_threads) = (Mutex::new(session), 1.into(), 1.into());
        let this = Self {
            session,
            end,
            due,
            latest_job,
            unserved,
            has_ended_job,
            standby,
            standby_wakes_at,
            standby_is_called,
            alarm,
            doorbell,
            threads,
            idle_threads,
        };
        Box::leak(Box::new(this)).work()
    }

    fn work(&'static self) -> ! {
        // A panic on any thread ends the worker, as one on the first thread would.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| {
            loop {
                let job = self.stand_by();
                if self.idle_threads.fetch_sub(1, Relaxed) == 1 {
                    self.add_thread();
                }
                self.run_jobs(job);
                self.idle_threads.fetch_add(1, Relaxed);
            }
        }));
        std::process::exit(101)
    }

    /// Without another thread, commands only wait for longer.
    fn add_thread(&'static self) {
        if self.threads.fetch_update(Relaxed, Relaxed, |count| (count < MOST_THREADS).then_some(count + 1)).is_ok() {
            self.idle_threads.fetch_add(1, Relaxed);
            let builder = std::thread::Builder::new().name("session".into()).stack_size(STACK_BYTES);
            if builder.spawn(move || self.work()).is_err() {
                self.idle_threads.fetch_sub(1, Relaxed);
            }
        }
    }

    /// Runs one job after another, for as long as this thread can lead between them.
    fn run_jobs(&self, mut job: Job) {
        loop {
            let [start, delay] = self.latest_job.each_ref().map(|field| field.load(Relaxed));
            job();
            let time = if delay == TAKEOVER_DELAY { clock().saturating_sub(start) } else { 0 };
            if time > SHORT_JOB {
                self.unserved.fetch_add(time, Relaxed);
            }
            let session = self.session.try_lock().or_else(|_| {
                self.has_ended_job.store(true, SeqCst);
                self.session.try_lock()
            });
            match session.map(|session| self.lead(session)) {
                Ok(Unlocked::Job(next)) => job = next,
                Ok(Unlocked::Idle { .. }) => {
                    self.standby_is_called.store(true, SeqCst);
                    return self.wake_standby_by(0);
                }
                Err(_) => return,
            }
        }
    }

    fn lead<'a>(&'a self, mut guard: MutexGuard<'a, (Session<B>, Inbox)>) -> Unlocked {
        loop {
            self.due.store(NEVER, Relaxed);
            let (session, inbox) = &mut *guard;
            let awaits_command = match session.serve_until_job(inbox) {
                // With no queue, commands run in the order of their stream.
                Ok(Next::Job(job)) if session.tables.queues.count() == 0 => {
                    job();
                    continue;
                }
                Ok(Next::Job(job)) => {
                    let (now, delay, unserved) = match session.is_serial() {
                        true => (coarse_clock(), SERIAL_TAKEOVER_DELAY, 0),
                        false => (clock(), TAKEOVER_DELAY, self.unserved.load(Relaxed)),
                    };
                    self.latest_job.iter().zip([now, delay]).for_each(|(field, time)| field.store(time, Relaxed));
                    // The standby is woken only if it would not soon wake anyway.
                    self.due.store(now + delay.saturating_sub(unserved), SeqCst);
                    drop(guard);
                    self.wake_standby_by(now + 2 * delay);
                    return Unlocked::Job(job);
                }
                Ok(Next::Wait { for_command }) => for_command,
                outcome => std::process::exit((self.end)(outcome.map(drop))),
            };
            drop(guard);
            match self.has_ended_job.swap(false, SeqCst).then(|| self.session.try_lock()) {
                Some(Ok(again)) => guard = again,
                _ => return Unlocked::Idle { awaits_command },
            }
        }
    }

    fn wake_standby_by(&self, time: u64) {
        if self.standby_wakes_at.load(SeqCst) > time && self.standby_wakes_at.swap(0, SeqCst) > time {
            // If the socket is full, the standby wakes anyway.
            drop((&self.alarm[0]).write(&[0]));
        }
    }

    /// Becomes the standby, and leads whenever that is due, until that gives this thread a job.
    fn stand_by(&self) -> Job {
        let _standby = self.standby.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut awaits_command, mut has_rung) = (false, false);
        loop {
            if self.standby_is_called.swap(false, SeqCst) || has_rung || self.due.load(SeqCst) <= clock() {
                self.unserved.store(0, Relaxed);
                awaits_command = match self.session.try_lock().map(|session| self.lead(session)) {
                    Ok(Unlocked::Job(job)) => return job,
                    Ok(Unlocked::Idle { awaits_command }) => awaits_command,
                    Err(_) => false,
                };
            }
            has_rung = self.sleep(awaits_command);
            // Another thread has led since the doorbell was armed.
            awaits_command &= self.due.load(SeqCst) == NEVER;
        }
    }

    /// Sleeps until a takeover may be due. Returns whether the doorbell has rung.
    fn sleep(&self, awaits_command: bool) -> bool {
        let (now, [latest, delay]) = (clock(), self.latest_job.each_ref().map(|field| field.load(Relaxed)));
        // While jobs keep coming, waking at intervals is cheaper than being woken for each.
        let next_look = if now < latest + STANDBY_TIME { now + delay } else { NEVER };
        self.standby_wakes_at.store(next_look, SeqCst);
        let due = if self.standby_is_called.load(SeqCst) { now } else { self.due.load(SeqCst) };
        let until = next_look.min(due.max(now + SHORTEST_SLEEP));
        let timeout = (until != NEVER).then(|| Timespec::try_from(Duration::from_nanos(until - now)).ok()).flatten();
        let mut files = [&self.alarm[1], self.doorbell].map(|file| PollFd::new(file, PollFlags::IN));
        // Whatever ends the sleep, the caller looks again.
        let _ = poll(&mut files[..=usize::from(awaits_command)], timeout.as_ref());
        if !files[0].revents().is_empty() {
            drop((&self.alarm[1]).read(&mut [0; 64]));
        }
        !files[1].revents().is_empty()
    }
}
