//! The carrier on the daemon's own machine: the worker's ring, with nothing in between.
//!
//! Any thread may move its bytes, and one that waits does. A task does the rest: it alone sleeps on the doorbell.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use ferricl_ipc::ring::{Ring, STEP, Spin, Wants};
use ferricl_ipc::{descriptors, frame, streaming};
use ferricl_proto::MAX_MESSAGE_BYTES;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::{OpenSession, SessionEnd, ShareMemory};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::sync::SetOnce;

use super::Session;
use super::decode::{Decoder, Source};
use super::report::Violation;
use crate::host::fork::ParentOnly;
use crate::lock::Lock;

/// The bytes of a write that go in one message. With its head, that fits in the room that a sleeper waits for.
const PIECE_BYTES: usize = STEP / 2;

/// The most batches in one turn, so that a call that only flushes does not stay for a whole upload.
const BATCHES_PER_TURN: usize = 8;

const CORRUPT: Violation = "its ring is corrupt";

thread_local! {
    static PUMPING: Cell<bool> = const { Cell::new(false) };
}

pub fn is_pumping() -> bool {
    PUMPING.get()
}

#[derive(Default)]
pub struct Direct {
    /// Set once it is known whether the session has a ring.
    pub decided: SetOnce<()>,
    attached: AtomicBool,
    pipe: Lock<Option<Pipe>>,
}

struct Pipe {
    _unshared: ParentOnly,
    ring: Ring,
    /// Bytes of commands, of which `sent` have gone.
    held: Vec<u8>,
    sent: usize,
    reports: Decoder,
}

struct Readable<'a>(&'a Ring, usize);

impl Source for Readable<'_> {
    fn available(&self) -> usize {
        self.1
    }

    fn fill(&mut self, mut target: &mut [u8], streaming: bool) -> Result<(), Violation> {
        self.0.set_streaming(streaming);
        self.1 -= target.len();
        self.0.try_read(&mut target).ok().filter(|_| target.is_empty()).map(drop).ok_or(CORRUPT)
    }
}

impl Pipe {
    /// Whether any byte moved.
    fn turn(&mut self, session: &Session) -> Result<bool, Violation> {
        let sent = self.send(session).map_err(|_| CORRUPT)?;
        Ok(self.receive(session)? | sent)
    }

    fn receive(&mut self, session: &Session) -> Result<bool, Violation> {
        let count = self.ring.readable().map_err(|_| CORRUPT)?;
        self.reports.feed(&mut Readable(&self.ring, count), session)?;
        Ok(count > 0)
    }

    fn send(&mut self, session: &Session) -> io::Result<bool> {
        let mut moved = false;
        for _ in 0..BATCHES_PER_TURN {
            if self.ring.writable()? < STEP {
                break;
            }
            let mut batch = None;
            if self.held.is_empty() {
                let Poll::Ready(Some(next)) = session.poll_commands(PIECE_BYTES, None) else { break };
                batch.insert(next).put_head(&mut self.held);
            }
            let mut tail = batch.as_ref().map_or(&[][..], |batch| batch.tail());
            let is_long = batch.as_ref().is_some_and(|batch| batch.write_bytes >= streaming::WORTHWHILE_BYTES);
            self.sent += self.ring.try_write(&self.held[self.sent..])?;
            if self.sent == self.held.len() {
                self.sent = 0;
                self.held.clear();
                self.held.shrink_to(STEP);
                tail = &tail[self.ring.try_write_with(tail, is_long && session.device.description.is_discrete())?..];
            }
            self.held.extend_from_slice(tail);
            self.ring.publish();
            moved = true;
        }
        Ok(moved)
    }
}

impl Session {
    pub fn is_direct(&self) -> bool {
        self.direct.attached.load(Ordering::Relaxed)
    }

    /// Moves the bytes that it can, unless another thread is doing so, and says whether there were any.
    pub(super) fn pump(&self) -> bool {
        let Some(mut pipe) = self.direct.pipe.try_lock() else { return false };
        PUMPING.set(true);
        let moved = self.turn(&mut pipe);
        PUMPING.set(false);
        moved
    }

    /// Sends what it can while its bytes are still in the cache. It reads no report, so the caller may hold any lock.
    pub fn send_ahead(&self) {
        if let Some(pipe) = self.direct.pipe.try_lock().as_mut().and_then(|pipe| pipe.as_mut()) {
            PUMPING.set(true);
            // The next turn finds a corrupt ring too.
            while self.is_direct() && pipe.send(self).unwrap_or(false) {}
            PUMPING.set(false);
        }
    }

    fn turn(&self, pipe: &mut Option<Pipe>) -> bool {
        let Some(open) = pipe.as_mut().filter(|_| self.is_direct()) else { return false };
        open.turn(self).unwrap_or_else(|violation| {
            self.direct.attached.store(false, Ordering::Relaxed);
            self.lose(violation);
            true
        })
    }

    /// Gives the device a buffer's `file`. False if it cannot be asked to.
    pub fn share(self: &Arc<Self>, memory: u64, file: BorrowedFd<'_>) -> bool {
        // The lock keeps the files in the order of their commands.
        let pipe = self.direct.pipe.lock();
        let sent = pipe.as_ref().is_some_and(|pipe| pipe.ring.send_file(file).is_ok());
        if sent {
            self.create(Command::ShareMemory(ShareMemory { memory }));
        }
        sent
    }

    /// Whether [`Self::share`] is worth trying. It may wait for the session to open.
    pub fn can_share(self: &Arc<Self>) -> bool {
        self.start();
        let hopeful = self.device.description.takes_files() && self.device.ring_socket().is_some();
        if hopeful && !self.direct.decided.initialized() {
            self.driver.wait(self.direct.decided.wait());
        }
        hopeful && self.is_direct()
    }

    /// Ends the use of the ring by every thread.
    pub(super) fn detach(&self) {
        self.direct.attached.store(false, Ordering::Relaxed);
        self.direct.decided.set(()).ok();
        self.direct.pipe.lock().take();
    }
}

/// Carries a session on its ring, and gives the reason for its end. `None` if the daemon did not hand one over.
pub async fn carry(session: &Session, socket: &Path, open: &OpenSession) -> Option<String> {
    let mut daemon = UnixStream::connect(socket).await.ok()?;
    let _unshared = ParentOnly::new(daemon.as_raw_fd());
    let open = frame::encode(open).ok()?;
    daemon.write_all(&open).await.ok()?;
    let files = daemon.async_io(Interest::READABLE, || descriptors::receive(&daemon)).await.ok()??;
    let ring = Ring::adopt(files).ok()?;
    let doorbell = ring.doorbell().try_clone().ok()?;
    doorbell.set_nonblocking(true).ok()?;
    let doorbell = UnixStream::from_std(doorbell).ok()?;
    let _unshared = ParentOnly::new(doorbell.as_raw_fd());
    *session.direct.pipe.lock() = Some(Pipe {
        _unshared: ParentOnly::new(ring.doorbell().as_raw_fd()),
        ring,
        held: Vec::new(),
        sent: 0,
        reports: Decoder::default(),
    });
    session.direct.attached.store(true, Ordering::Relaxed);
    session.direct.decided.set(()).ok();

    let mut spin = Spin::default();
    let end = tokio::select! {
        end = read_end(&mut daemon) => end,
        () = poll_fn(|cx| tend(session, &doorbell, &mut spin, cx)) => None,
    };
    let Some(SessionEnd { reason, last_reports }) = end else {
        return Some("the daemon has stopped".to_owned());
    };
    let mut pipe = session.direct.pipe.lock();
    let rest = pipe.as_mut().filter(|_| session.is_direct()).map_or(Ok(false), |pipe| pipe.receive(session));
    // A kernel that faulted may have damaged the ring first, so the daemon's reason is the better one.
    rest.and_then(|_| session.receive(last_reports.unwrap_or_default())).ok();
    Some(reason)
}

async fn read_end(daemon: &mut UnixStream) -> Option<SessionEnd> {
    let mut bytes = Vec::new();
    daemon.take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut bytes).await.ok()?;
    frame::read(&mut &*bytes).ok()?
}

/// Moves bytes whenever there are any. It is ready only if the session has been lost.
fn tend(session: &Session, doorbell: &UnixStream, spin: &mut Spin, cx: &mut Context<'_>) -> Poll<()> {
    loop {
        let mut guard = session.direct.pipe.lock();
        let moved = session.turn(&mut guard);
        let Some(Pipe { ring, held, .. }) = guard.as_ref().filter(|_| session.is_direct()) else {
            return Poll::Ready(());
        };
        if moved {
            spin.restart();
        }
        if moved || (session.driver.is_awaited() && spin.turn()) {
            // Unlike a plain wake-up, this lets the runtime look at its sockets first.
            ready!(pin!(tokio::task::yield_now()).poll(cx));
        }
        let wants = Wants { data: true, space: session.state.lock().outbox.watch(cx.waker()) || !held.is_empty() };
        if !ring.prepare_to_sleep(wants).unwrap_or(false) {
            continue;
        }
        match ready!(doorbell.poll_read_ready(cx)).and_then(|()| doorbell.try_read(&mut [0; 64])) {
            Ok(1..) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The worker has gone, and the daemon will say why.
            _ => return Poll::Pending,
        }
    }
}
