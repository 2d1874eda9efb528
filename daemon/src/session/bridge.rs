//! Moves a session's bytes between its HTTP/2 stream and its worker's ring, without decoding them.
//!
//! It holds one piece in each direction, so each end's pace is the other's: a full ring closes the
//! client's window, and a client that does not read fills the ring. All of it happens as the
//! response is polled, with no task or queue in between.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use ferricl_proto::frame::Tracker;
use ferricl_proto::ring::{Ring, Spin, Wants};
use http::HeaderMap;
use http_body::Frame;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tonic::Status;
use tonic::body::Body;

use crate::child;

/// The most that one HTTP/2 frame takes from the ring.
const PIECE_BYTES: usize = 512 << 10;

/// How a stream ends, once its worker has.
pub struct Closing {
    /// A framed `ReportBatch`.
    pub last_reports: Option<Bytes>,
    pub status: Status,
}

pub struct Bridge {
    ring: Ring,
    doorbell: UnixStream,
    /// `None` once the client has sent everything.
    commands: Option<Body>,
    /// Bytes from the client for which the ring had no room.
    held: Bytes,
    reports: Tracker,
    spin: Spin,
    /// Dropping it has the worker killed.
    closing: oneshot::Receiver<Closing>,
    stage: Stage,
}

enum Stage {
    Open,
    /// The worker has hung up. What it left in the ring still goes to the client.
    Draining,
    Closing(Status),
    Closed,
}

impl Bridge {
    pub fn new(ring: Ring, received: Bytes, commands: Body, closing: oneshot::Receiver<Closing>) -> io::Result<Self> {
        let doorbell = child::to_async(ring.doorbell().try_clone()?)?;
        let (reports, spin) = Default::default();
        Ok(Self {
            ring,
            doorbell,
            commands: Some(commands),
            held: received,
            reports,
            spin,
            closing,
            stage: Stage::Open,
        })
    }

    /// The worker's next bytes, or `None` when it has hung up.
    fn poll_open(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Status>> {
        self.ring.stay_awake();
        loop {
            self.forward_commands(cx)?;
            if let Some(bytes) = self.take_reports()? {
                return Poll::Ready(Ok(Some(bytes)));
            }
            if self.spin.turn() {
                // Unlike a plain wake-up, this lets the runtime look at its sockets first.
                ready!(pin!(tokio::task::yield_now()).poll(cx));
            }
            let wants = Wants { data: true, space: !self.held.is_empty() };
            if !self.ring.prepare_to_sleep(wants).map_err(garbled)? {
                continue;
            }
            let mut rings = [0; 64];
            let mut rings = ReadBuf::new(&mut rings);
            if ready!(Pin::new(&mut self.doorbell).poll_read(cx, &mut rings)).is_err() || rings.filled().is_empty() {
                return Poll::Ready(Ok(None));
            }
        }
    }

    fn forward_commands(&mut self, cx: &mut Context<'_>) -> Result<(), Status> {
        let ring = &self.ring;
        let mut moved = false;
        while let Some(commands) = &mut self.commands {
            if !self.held.is_empty() {
                match ring.try_write(&self.held).map_err(garbled)? {
                    0 => break,
                    count => self.held.advance(count),
                }
                moved = true;
                continue;
            }
            // An empty slice would keep the connection from reusing its buffer.
            self.held = Bytes::new();
            match http_body::Body::poll_frame(Pin::new(commands), cx) {
                Poll::Ready(Some(frame)) => self.held = frame?.into_data().unwrap_or_default(),
                Poll::Ready(None) => {
                    self.commands = None;
                    ring.close();
                }
                Poll::Pending => break,
            }
        }
        if moved {
            ring.publish();
            self.spin.restart();
        }
        Ok(())
    }

    fn take_reports(&mut self) -> Result<Option<Bytes>, Status> {
        let ring = &self.ring;
        let count = ring.readable().map_err(garbled)?.min(PIECE_BYTES);
        if count == 0 {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(count);
        ring.try_read(&mut (&mut bytes).limit(count)).map_err(garbled)?;
        self.reports.advance(&bytes).map_err(garbled)?;
        self.spin.restart();
        Ok(Some(bytes.into()))
    }

    /// The next bytes for the client, or `None` after a change of stage.
    fn poll_bytes(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Status>> {
        if let Stage::Open = self.stage {
            match ready!(self.poll_open(cx))? {
                None => self.stage = Stage::Draining,
                bytes => return Poll::Ready(Ok(bytes)),
            }
        }
        if let Some(bytes) = self.take_reports()? {
            return Poll::Ready(Ok(Some(bytes)));
        }
        let closing = ready!(Pin::new(&mut self.closing).poll(cx));
        let Closing { last_reports, status } = closing.map_err(|_| Status::unavailable("the daemon is stopping"))?;
        self.stage = Stage::Closing(status);
        Poll::Ready(Ok(last_reports.filter(|_| self.reports.is_between_messages())))
    }
}

impl http_body::Body for Bridge {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        while let Stage::Open | Stage::Draining = self.stage {
            match ready!(self.poll_bytes(cx)) {
                Ok(Some(bytes)) => return Poll::Ready(Some(Ok(Frame::data(bytes)))),
                Ok(None) => {}
                Err(status) => self.stage = Stage::Closing(status),
            }
        }
        let Stage::Closing(status) = std::mem::replace(&mut self.stage, Stage::Closed) else {
            return Poll::Ready(None);
        };
        self.closing.close();
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }
}

fn garbled(cause: impl std::fmt::Display) -> Status {
    Status::aborted(format!("the worker wrote nonsense into its ring, so a kernel has damaged it: {cause}"))
}
