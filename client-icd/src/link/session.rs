//! A session on one device, as the rest of the library sees it. It chooses a transport, and starts it on first use.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{CreateQueue, OpenSession};
use tokio::sync::Semaphore;

use super::event_loop::{self, EventLoop};
use super::grpc;
use super::protocol::{COMMAND_WEIGHT, Submission, Watcher, Work};
use super::ring::RingTransport;
use super::server::{QUEUE_TIME, RemoteDevice, queue_ms};
use super::shared::Shared;
use crate::error::{Error, Result};
use crate::host::fork::PerProcess;
use crate::host::region::HostRegion;
use crate::lock::Lock;
use crate::trace::Span;
use crate::{log, stats};

/// A thread stops to send once it has enqueued this much. A ring is sent to more often, since that needs no system call.
const GRPC_SEND_WEIGHT: usize = 256 * COMMAND_WEIGHT;
const RING_SEND_WEIGHT: usize = 32 * COMMAND_WEIGHT;

/// A command that comes this long after the last goes into a ring at once, so that the device works while the program
/// does. Those of a quick series are cheaper to send together.
const PAUSE: Duration = Duration::from_micros(10);

/// How many parcels may be on their way to one session.
const MAX_PARCELS: usize = 4;

pub struct Session {
    pub device: &'static RemoteDevice,
    pub event_loop: &'static EventLoop,
    pub ring: RingTransport,
    pub parcels: Arc<Semaphore>,
    shared: Arc<Shared>,
    started: AtomicBool,
    last_command: Lock<Instant>,
}

/// Defines methods that take the lock and call the `SessionState` method of the same name.
macro_rules! forward {
    ($(pub fn $name:ident(&self $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)+) => {$(
        pub fn $name(&self $(, $argument: $type)*) $(-> $result)? {
            self.shared.with(|state, _| state.$name($($argument),*))
        }
    )+};
}

impl Session {
    /// The session that all of this process's contexts share for `device`. After a loss, later contexts get a new one.
    pub fn of(device: &'static RemoteDevice) -> Result<Arc<Self>> {
        static SESSIONS: PerProcess<Lock<Vec<Arc<Session>>>> = PerProcess::new();
        let event_loop = event_loop::get()?;
        event_loop.keep_running()?;
        let mut sessions = SESSIONS.get_or_init(Lock::default).lock();
        sessions.retain(|session| session.check().is_ok());
        if let Some(session) = sessions.iter().find(|session| std::ptr::eq(session.device, device)) {
            return Ok(session.clone());
        }
        let (shared, parcels) = (Arc::new(Shared::new(device)), Arc::new(Semaphore::new(MAX_PARCELS)));
        let ring = RingTransport::new(shared.clone());
        let (started, last_command) = (false.into(), Lock::new(Instant::now()));
        let session = Arc::new(Self { device, event_loop, ring, parcels, shared, started, last_command });
        sessions.push(session.clone());
        Ok(session)
    }

    forward! {
        pub fn check(&self) -> Result;
        pub fn watch(&self, watcher: Weak<dyn Watcher>);
        pub fn send(&self, command: Command);
        pub fn release(&self, object: Object);
        pub fn create_user_event(&self, is_foreign: bool) -> u64;
        pub fn want_starts(&self);
        pub fn take_failure(&self, queue: u64) -> Result;
        pub fn acknowledge(&self, queue: u64, event: u64, in_order: bool);
        pub fn awaits_user_event(&self) -> bool;
        pub fn awaits_client(&self) -> bool;
        pub fn may_fill(&self, region: &HostRegion) -> bool;
    }

    pub fn create_queue(self: &Arc<Self>, queue: CreateQueue, watcher: Weak<dyn Watcher>) {
        self.start();
        self.shared.with(|state, _| state.create_queue(queue, watcher));
    }

    /// Enqueues a command, and returns the id of its event.
    pub fn submit(self: &Arc<Self>, mut submission: Submission) -> Result<u64> {
        self.start();
        if stats::is_on() {
            count(&submission.work);
        }
        self.shared.with(|state, _| state.submit(&mut submission))
    }

    pub fn set_user_event(&self, event: u64, failure: Option<&Error>) {
        if stats::is_on() && event_loop::is_current_thread() {
            stats::answered_reports("a command that the library held back");
        }
        self.shared.with(|state, _| state.set_user_event(event, failure));
    }

    /// Sends the commands that have piled up, and waits if the device is far behind. Call it with no lock held.
    pub fn pace(self: &Arc<Self>) {
        let has_ring = self.ring.is_attached();
        let weight = if has_ring { RING_SEND_WEIGHT } else { GRPC_SEND_WEIGHT };
        // Commands that are sent at once never become due, but the device must hold them all the same.
        if !self.shared.with(|state, _| state.outbox.take_due(weight) || !state.has_room()) {
            if has_ring && self.follows_a_pause() {
                self.ring.pump();
            } else if !has_ring {
                self.event_loop.poll_if_due();
            }
            return;
        }
        if !has_ring {
            self.event_loop.sleep_on(tokio::task::yield_now());
        }
        Self::wait(std::slice::from_ref(self), |waker| {
            self.shared.with(|state, wakers| {
                if state.has_room() {
                    return Poll::Ready(());
                }
                wakers.waiters.extend(waker.cloned());
                Poll::Pending
            })
        });
    }

    /// Over a network, waits until the write `event` has no more need of its memory, and returns true. That takes no round
    /// trip. The write must be outside any queue, and wait for nothing.
    pub fn wait_until_sent(&self, event: u64) -> bool {
        if self.device.server.ring_socket().is_some() {
            return false;
        }
        let _span = Span::sending();
        self.event_loop.sleep_on(poll_fn(|cx| {
            self.shared.with(|state, wakers| {
                if !state.outbox.needs_source(event) {
                    return Poll::Ready(true);
                }
                wakers.waiters.push(cx.waker().clone());
                Poll::Pending
            })
        }))
    }

    fn follows_a_pause(&self) -> bool {
        let now = Instant::now();
        now - std::mem::replace(&mut *self.last_command.lock(), now) >= PAUSE
    }

    /// Sends and receives what it can without waiting.
    pub fn flush(&self) {
        if self.ring.is_attached() { _ = self.ring.pump() } else { self.event_loop.poll() }
    }

    /// Runs `sessions` until `check` is ready. When `check` is given a waker, it must arrange for that to be woken.
    pub fn wait<T>(sessions: &[Arc<Self>], check: impl FnMut(Option<&Waker>) -> Poll<T>) -> T {
        let pump = || sessions.iter().fold(false, |moved, session| session.ring.pump() | moved);
        let pump = sessions.iter().all(|session| session.ring.is_attached()).then_some(pump);
        let is_discrete = sessions.iter().any(|session| session.device.description.is_discrete());
        sessions[0].event_loop.wait_until(check, pump, is_discrete)
    }

    /// Whether the device can be given a buffer's file. This may wait for the session to open.
    pub fn can_share(self: &Arc<Self>) -> bool {
        self.start();
        let may_share = self.device.description.takes_files() && self.device.server.ring_socket().is_some();
        if may_share && !self.ring.decided.initialized() {
            self.event_loop.wait(self.ring.decided.wait());
        }
        may_share && self.ring.is_attached()
    }

    /// Starts the transport, and with it the device's worker. Nothing waits for a reply.
    fn start(self: &Arc<Self>) {
        if !self.started.load(Ordering::Relaxed) && !self.started.swap(true, Ordering::Relaxed) {
            let guard = LoseOnDrop(self.clone());
            self.event_loop.spawn(async move { guard.0.end(&guard.0.run().await) });
        }
    }

    /// Runs the session until it ends, and returns the reason.
    async fn run(&self) -> String {
        let (device, start, program) = (self.device, Instant::now(), std::env::current_exe().unwrap_or_default());
        if device.server.hello.is_full && !QUEUE_TIME.is_zero() {
            log::error(format_args!("{device} is at its limit of sessions: waiting for up to {:?}", *QUEUE_TIME));
        }
        let open = || OpenSession {
            version: PROTOCOL_VERSION,
            device_id: device.description.id.clone(),
            client_name: program.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            resumption: None,
            queue_ms: queue_ms(start),
            ..OpenSession::default()
        };
        if let Some(socket) = device.server.ring_socket()
            && let Some(cause) = self.ring.run(socket, &open(), self.event_loop).await
        {
            return cause;
        }
        self.ring.detach();
        grpc::run(self.shared.clone(), open()).await
    }

    fn end(&self, cause: &str) {
        self.ring.detach();
        self.shared.lose(cause);
    }
}

/// Adds a command to the program's statistics.
fn count(work: &Work) {
    stats::count(|stats| match work {
        Work::Write(_, source) => stats.written += source.bytes() as u64,
        Work::Read(_, target) => stats.read += target.bytes() as u64,
        Work::Device(Operation::Write(write)) => stats.written += write.data.len() as u64,
        _ => {}
    });
    if event_loop::is_current_thread() {
        stats::answered_reports("a transfer that the library held back");
    }
}

impl PartialEq for Session {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Ends a session if its task panics, so that no thread waits on it for ever.
struct LoseOnDrop(Arc<Session>);

impl Drop for LoseOnDrop {
    fn drop(&mut self) {
        self.0.end("the client failed");
    }
}
