//! The transport on the daemon's own machine: the worker's shared-memory ring, with the daemon left out.
//!
//! Any thread may move the ring's bytes, and a thread that waits does so itself. One task covers the rest of the time,
//! and only that task sleeps on the doorbell.

use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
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

use super::event_loop::{self, EventLoop};
use super::protocol::{Decoder, Source, Violation};
use super::shared::Shared;
use crate::host::fork::ParentOnly;
use crate::host::os::{self, SharedFile};
use crate::lock::Lock;

/// The bytes of a write that go in one message. With its head, the message fits in a [`STEP`].
const PIECE_BYTES: usize = STEP / 2;

/// The most batches that are sent at a time, so that `clFlush` does not stay for a whole upload.
const BATCHES_PER_TURN: usize = 8;

const CORRUPT: Violation = "its ring is corrupt";

pub struct RingTransport {
    shared: Arc<Shared>,
    /// Set once it is known whether the session has a ring.
    pub(super) decided: SetOnce<()>,
    attached: AtomicBool,
    pipe: Lock<Option<Pipe>>,
}

struct Pipe {
    _unshared: ParentOnly,
    ring: Ring,
    /// Encoded commands, of which the first `sent` bytes are in the ring.
    held: Vec<u8>,
    sent: usize,
    decoder: Decoder,
}

/// A ring, and how many of its bytes are readable.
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
    /// Returns whether any byte was read.
    fn receive(&mut self, shared: &Shared) -> Result<bool, Violation> {
        let count = self.ring.readable().map_err(|_| CORRUPT)?;
        shared.receive(&mut self.decoder, &mut Readable(&self.ring, count))?;
        Ok(count > 0)
    }

    /// Returns whether any byte was written.
    fn send(&mut self, shared: &Shared) -> io::Result<bool> {
        let mut moved = false;
        for _ in 0..BATCHES_PER_TURN {
            if self.ring.writable()? < STEP {
                break;
            }
            let mut batch = None;
            if self.held.is_empty() {
                let Poll::Ready(Some(next)) = shared.poll_batch(PIECE_BYTES, None) else { break };
                batch.insert(next).put_head(&mut self.held);
            }
            let mut tail = batch.as_ref().map_or(&[][..], |batch| batch.tail());
            let is_long = batch.as_ref().is_some_and(|batch| batch.write_bytes >= streaming::WORTHWHILE_BYTES);
            self.sent += self.ring.try_write(&self.held[self.sent..])?;
            if self.sent == self.held.len() {
                self.sent = 0;
                self.held.clear();
                self.held.shrink_to(STEP);
                tail = &tail[self.ring.try_write_with(tail, is_long && shared.device.description.is_discrete())?..];
            }
            self.held.extend_from_slice(tail);
            self.ring.publish();
            moved = true;
        }
        Ok(moved)
    }
}

impl RingTransport {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, decided: SetOnce::new(), attached: false.into(), pipe: Lock::default() }
    }

    pub fn is_attached(&self) -> bool {
        self.attached.load(Ordering::Relaxed)
    }

    /// Sends and receives what it can, unless another thread is doing so. Returns whether any byte moved.
    pub(super) fn pump(&self) -> bool {
        self.pipe.try_lock().is_some_and(|mut pipe| event_loop::run_inline(|| self.exchange(&mut pipe)))
    }

    /// Sends what it can while the bytes are still in the cache. It reads no report, so the caller may hold any lock.
    pub fn send_ahead(&self) {
        if let Some(pipe) = self.pipe.try_lock().as_mut().and_then(|pipe| pipe.as_mut()) {
            // An error is left for the next exchange to find.
            event_loop::run_inline(|| while self.is_attached() && pipe.send(&self.shared).unwrap_or(false) {});
        }
    }

    fn exchange(&self, pipe: &mut Option<Pipe>) -> bool {
        let Some(pipe) = pipe.as_mut().filter(|_| self.is_attached()) else { return false };
        let sent = pipe.send(&self.shared).map_err(|_| CORRUPT);
        sent.and_then(|sent| Ok(pipe.receive(&self.shared)? | sent)).unwrap_or_else(|violation| {
            self.attached.store(false, Ordering::Relaxed);
            self.shared.lose(violation);
            true
        })
    }

    /// Gives the device the `file` of the buffer `memory`. Returns false if the file could not be sent.
    pub fn share(&self, memory: u64, file: &SharedFile) -> bool {
        // The lock keeps the files in the order of their commands.
        let pipe = self.pipe.lock();
        let sent = pipe.as_ref().is_some_and(|pipe| pipe.ring.send_file(file.as_fd()).is_ok());
        if sent {
            self.shared.with(|state, _| state.send(Command::ShareMemory(ShareMemory { memory })));
        }
        sent
    }

    /// Stops every thread from using the ring.
    pub(super) fn detach(&self) {
        self.attached.store(false, Ordering::Relaxed);
        self.decided.set(()).ok();
        self.pipe.lock().take();
    }

    /// Runs the session until it ends, and returns the reason. Returns `None` if the daemon hands over no ring.
    pub(super) async fn run(&self, socket: &Path, open: &OpenSession, event_loop: &EventLoop) -> Option<String> {
        let mut daemon = UnixStream::connect(socket).await.ok()?;
        let _unshared = ParentOnly::new(os::descriptor(&daemon));
        daemon.write_all(&frame::encode(open).ok()?).await.ok()?;
        let files = daemon.async_io(Interest::READABLE, || descriptors::receive(&daemon)).await.ok()??;
        let ring = Ring::adopt(files).ok()?;
        let doorbell = ring.doorbell().try_clone().ok()?;
        doorbell.set_nonblocking(true).ok()?;
        let doorbell = UnixStream::from_std(doorbell).ok()?;
        let _unshared = ParentOnly::new(os::descriptor(&doorbell));
        let _unshared = ParentOnly::new(os::descriptor(&ring.doorbell()));
        *self.pipe.lock() = Some(Pipe { _unshared, ring, held: Vec::new(), sent: 0, decoder: Decoder::default() });
        self.attached.store(true, Ordering::Relaxed);
        self.decided.set(()).ok();

        let mut spin = Spin::default();
        let end = tokio::select! {
            end = read_end(&mut daemon) => end,
            () = poll_fn(|cx| self.poll_lost(&doorbell, &mut spin, event_loop, cx)) => None,
        };
        let Some(SessionEnd { reason, last_reports }) = end else { return Some("the daemon has stopped".to_owned()) };
        let mut pipe = self.pipe.lock();
        let rest = pipe.as_mut().filter(|_| self.is_attached()).map_or(Ok(false), |pipe| pipe.receive(&self.shared));
        // A kernel that faulted may have damaged the ring first, so the daemon's reason is the better one.
        rest.and_then(|_| self.shared.handle(last_reports.unwrap_or_default())).ok();
        Some(reason)
    }

    /// Moves bytes whenever there are any. It is ready only once the session has been lost.
    fn poll_lost(&self, doorbell: &UnixStream, spin: &mut Spin, event_loop: &EventLoop, cx: &mut Context) -> Poll<()> {
        loop {
            let mut guard = self.pipe.lock();
            let moved = self.exchange(&mut guard);
            let Some(Pipe { ring, held, .. }) = guard.as_ref().filter(|_| self.is_attached()) else {
                return Poll::Ready(());
            };
            if moved {
                spin.restart();
            }
            if moved || (event_loop.is_awaited() && spin.turn()) {
                // Unlike a plain wake-up, this lets the runtime look at its sockets first.
                ready!(pin!(tokio::task::yield_now()).poll(cx));
            }
            let has_commands = self.shared.with(|state, wakers| {
                wakers.sender = Some(cx.waker().clone());
                !state.outbox.is_empty()
            });
            let wants = Wants { data: true, space: has_commands || !held.is_empty() };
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
}

async fn read_end(daemon: &mut UnixStream) -> Option<SessionEnd> {
    let mut bytes = Vec::new();
    daemon.take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut bytes).await.ok()?;
    frame::read(&mut &*bytes).ok()?
}
