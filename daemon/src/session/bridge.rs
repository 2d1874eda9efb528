//! Moves a session's bytes between its HTTP/2 stream and its worker's ring, without decoding its commands.
//!
//! It holds one piece in each direction, so each end's pace is the other's: a full ring closes the
//! client's window, and a client that does not read fills the ring. All of it happens as the
//! response is polled, with no task or queue in between.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BufMut, Bytes};
use ferricl_ipc::frame::{self, Tracker};
use ferricl_ipc::ring::{Ring, Wants};
use ferricl_net::connect::STREAM_WINDOW_BYTES;
use ferricl_net::resume::{Backlog, Count};
use ferricl_proto::v1::ReportBatch;
use http_body::Body as _;
use prost::Message;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tonic::Status;
use tonic::body::Body;

use super::ending::Closing;
use super::packing::Codec;
use super::polling::Polling;
use super::sessions::Started;
use crate::host::child;
use crate::sharing::Account;

/// The most that one HTTP/2 frame takes from the ring.
const PIECE_BYTES: usize = ferricl_net::pace::TURN_BYTES;

/// A few packed bytes may stand for very many. After this much, other sessions get a turn.
const TURN_BYTES: usize = 4 << 20;

/// Reports that are kept for resuming are charged in steps of this size. `BASE_BYTES` covers the first.
const KEPT_STEP_BYTES: u64 = 512 << 10;

pub enum Stop {
    /// The session is over.
    Ended(Status),
    /// The stream is over, and the session may be resumed.
    Dropped(Status),
}

pub struct Bridge {
    ring: Ring,
    doorbell: UnixStream,
    /// `None` between streams, and once the client has sent everything.
    commands: Option<Body>,
    /// Bytes from the client for which the ring had no room.
    held: Bytes,
    /// What came with the stream's first batch, and has yet to be counted.
    early: Bytes,
    reports: Tracker,
    /// The second frame of the last reports.
    rest: Option<Bytes>,
    /// `None` if the session does not pack its bytes.
    codec: Option<Codec>,
    polling: Polling,
    closing: oneshot::Receiver<Closing>,
    stage: Stage,
    resume: Option<ResumeState>,
    account: Account,
}

enum Stage {
    Open,
    /// The worker has hung up. What it left in the ring still goes to the client.
    Draining,
    Closed(Status),
}

/// What it takes to resume a session.
#[derive(Default)]
struct ResumeState {
    reports: Backlog,
    commands: Count,
    batches: Tracker,
    leaving: bool,
}

/// The part of a `CommandBatch` that is for the daemon.
#[derive(Message)]
struct Acknowledgement {
    #[prost(uint64, tag = "3")]
    received: u64,
    #[prost(bool, tag = "4")]
    leaving: bool,
}

impl ResumeState {
    fn note(&mut self, piece: &[u8]) -> Result<(), Status> {
        self.commands.add(piece.len());
        let noted = self.batches.advance_showing(piece, |batch| {
            let batch = Acknowledgement::decode(batch).unwrap_or_default();
            self.reports.acknowledge(batch.received);
            self.leaving |= batch.leaving;
        });
        noted.map_err(|error| Status::invalid_argument(error.to_string()))
    }
}

impl Bridge {
    pub fn new(started: Started, codec: Option<Codec>, polling: Polling, resumable: bool) -> io::Result<Self> {
        let Started { ring, closing, account, .. } = started;
        let (doorbell, stage) = (child::to_async(ring.doorbell().try_clone()?)?, Stage::Open);
        let ((commands, held, early, reports, rest), resume) =
            (Default::default(), resumable.then(ResumeState::default));
        Ok(Self {
            ring,
            doorbell,
            commands,
            held,
            early,
            reports,
            rest,
            codec,
            polling,
            closing,
            stage,
            resume,
            account,
        })
    }

    /// Takes a stream, which starts with `early`. Returns how many bytes of commands came before it.
    pub fn connect(&mut self, early: Bytes, commands: Body) -> u64 {
        (self.commands, self.early) = (Some(commands), early);
        self.codec.iter_mut().for_each(Codec::interrupt);
        self.resume.as_ref().map_or(0, |resume| resume.commands.received())
    }

    /// Goes back to the first byte of the reports that the client has not received.
    pub fn rewind(&mut self, received: u64) -> Result<(), Status> {
        let kept = self.resume.as_mut().is_some_and(|resume| resume.reports.rewind(received));
        if kept { Ok(()) } else { Err(Status::out_of_range(format!("the reports from byte {received} are not kept"))) }
    }

    /// Lets go of its stream, and says whether the client may come back.
    pub fn disconnect(&mut self) -> bool {
        self.account.note(|holding| holding.unread = 0);
        let (commands, Some(resume)) = (self.commands.take(), &self.resume) else { return false };
        // The client's notice that it is leaving may lie behind commands that the worker has had no room for.
        let mut unread =
            ResumeState { batches: resume.batches.clone(), leaving: resume.leaving, ..ResumeState::default() };
        let (mut commands, mut cx) = (commands.unwrap_or_default(), Context::from_waker(Waker::noop()));
        let mut next = Some(self.early.clone());
        while next.is_some_and(|piece| unread.note(&piece).is_ok()) {
            let frame = Pin::new(&mut commands).poll_frame(&mut cx);
            next = if let Poll::Ready(Some(Ok(frame))) = frame { frame.into_data().ok() } else { None };
        }
        !unread.leaving
    }

    /// The next bytes for the client.
    pub fn poll_reports(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Stop>> {
        let next = self.poll_stage(cx);
        self.charge();
        next
    }

    /// If the budget has no room for unacknowledged reports they are dropped, and the session cannot resume from them.
    fn charge(&mut self) {
        let (before, unread) =
            (self.account.holding(), if self.held.is_empty() { 0 } else { STREAM_WINDOW_BYTES.into() });
        if before.unread != unread {
            self.account.note(|holding| holding.unread = unread);
        }
        let in_steps = |bytes| bytes / KEPT_STEP_BYTES * KEPT_STEP_BYTES;
        let packing = self.codec.as_ref().map_or(0, Codec::held_bytes);
        let kept = in_steps(packing + self.resume.as_ref().map_or(0, |resume| resume.reports.kept_bytes()));
        if before.kept != kept && self.account.ask(|holding| holding.kept = kept).is_err() {
            self.resume.iter_mut().for_each(|resume| resume.reports.acknowledge(u64::MAX));
            self.account.note(|holding| holding.kept = in_steps(packing));
        }
    }

    fn poll_stage(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Stop>> {
        loop {
            if let Some(bytes) = self.resume.as_mut().and_then(|resume| resume.reports.take()) {
                return Poll::Ready(Ok(bytes));
            }
            let next = match &self.stage {
                _ if self.rest.is_some() => Ok(self.rest.take()),
                Stage::Open => ready!(self.poll_open(cx)),
                Stage::Draining => ready!(self.poll_draining(cx)),
                Stage::Closed(status) => return Poll::Ready(Err(Stop::Ended(status.clone()))),
            };
            match (next, &mut self.resume) {
                (Ok(Some(bytes)), Some(resume)) => resume.reports.push(bytes),
                (Ok(Some(bytes)), None) => return Poll::Ready(Ok(bytes)),
                (Ok(None), _) => {}
                (Err(Stop::Ended(status)), _) => {
                    self.closing.close();
                    self.stage = Stage::Closed(status);
                }
                (Err(dropped), _) => return Poll::Ready(Err(dropped)),
            }
        }
    }

    /// `None` after a change of stage.
    fn poll_open(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Stop>> {
        self.ring.stay_awake();
        loop {
            self.forward_commands(cx)?;
            if let Some(bytes) = self.take_news().map_or_else(|| self.take_reports(), |it| Ok(Some(it)))? {
                return Poll::Ready(Ok(Some(bytes)));
            }
            if self.polling.turn() {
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
                self.stage = Stage::Draining;
                return Poll::Ready(Ok(None));
            }
        }
    }

    fn poll_draining(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Stop>> {
        if let Some(bytes) = self.take_reports()? {
            return Poll::Ready(Ok(Some(bytes)));
        }
        let closing = ready!(Pin::new(&mut self.closing).poll(cx));
        let Closing { last_reports, status } =
            closing.map_err(|_| Stop::Ended(Status::unavailable("the daemon is stopping")))?;
        self.stage = Stage::Closed(status);
        let last_reports = last_reports.filter(|_| self.reports.is_between_messages());
        Poll::Ready(Ok(last_reports.and_then(|batch| frame::encode(&batch).ok()).map(Bytes::from)))
    }

    fn forward_commands(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        let mut moved = 0;
        let outcome = loop {
            if self.held.is_empty() {
                // An empty slice would keep the connection from reusing its buffer.
                self.held = Bytes::new();
                if moved >= TURN_BYTES && pin!(tokio::task::yield_now()).poll(cx).is_pending() {
                    break Ok(());
                }
                match self.poll_unpacked(cx) {
                    Poll::Ready(Ok(piece)) => self.held = piece,
                    Poll::Ready(Err(stop)) => break Err(stop),
                    Poll::Pending => break Ok(()),
                }
                continue;
            }
            let count = self.ring.try_write(&self.held).map_err(garbled)?;
            if count == 0 {
                break Ok(());
            }
            self.held.advance(count);
            moved += count;
        };
        if moved > 0 {
            self.ring.publish();
            self.polling.restart();
        }
        outcome
    }

    fn poll_unpacked(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Stop>> {
        loop {
            let Some(codec) = &mut self.codec else { return self.poll_commands(cx) };
            if let Some(bytes) = ready!(codec.poll_commands(cx)).map_err(Stop::Ended)? {
                return Poll::Ready(Ok(bytes));
            }
            let Poll::Ready(bytes) = self.poll_commands(cx)? else {
                self.codec.iter_mut().for_each(Codec::wait);
                return Poll::Pending;
            };
            if let Some(codec) = &mut self.codec {
                codec.arrive(bytes);
            }
        }
    }

    fn poll_commands(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Stop>> {
        let Some(commands) = &mut self.commands else { return Poll::Pending };
        let resumable = self.resume.as_ref().is_some_and(|resume| !resume.leaving);
        let early = Some(std::mem::take(&mut self.early)).filter(|it| !it.is_empty());
        let piece = match early {
            Some(early) => early,
            None => match ready!(Pin::new(commands).poll_frame(cx)) {
                Some(frame) => frame.map_err(Stop::Dropped)?.into_data().unwrap_or_default(),
                None if resumable => return Poll::Ready(Err(Stop::Dropped(Status::cancelled("the stream was cut")))),
                None => {
                    self.commands = None;
                    self.ring.close();
                    return Poll::Pending;
                }
            },
        };
        self.resume.as_mut().map(|resume| resume.note(&piece)).transpose().map_err(Stop::Ended)?;
        Poll::Ready(Ok(piece))
    }

    /// What the daemon itself has to say, which can go only between two of the worker's reports.
    fn take_news(&mut self) -> Option<Bytes> {
        let is_between = self.reports.is_between_messages();
        is_between.then(|| self.codec.as_mut().and_then(Codec::take_news).or_else(|| self.take_acknowledgement()))?
    }

    fn take_acknowledgement(&mut self) -> Option<Bytes> {
        let received = self.resume.as_mut()?.commands.take_due()?;
        frame::encode(&ReportBatch { received, ..Default::default() }).ok().map(Bytes::from)
    }

    fn take_reports(&mut self) -> Result<Option<Bytes>, Stop> {
        let ring = &self.ring;
        let count = ring.readable().map_err(garbled)?.min(PIECE_BYTES);
        if count == 0 {
            return Ok(None);
        }
        let in_flight = self.resume.as_ref().map_or(0, |resume| resume.reports.kept_bytes());
        let count = self.codec.as_mut().map_or(count, |codec| codec.plan(count, &self.reports, in_flight));
        let mut bytes = Vec::with_capacity(count);
        ring.try_read(&mut (&mut bytes).limit(count)).map_err(garbled)?;
        self.reports.advance(&bytes).map_err(garbled)?;
        self.polling.restart();
        let Some(codec) = &mut self.codec else { return Ok(Some(bytes.into())) };
        let (first, rest) = codec.wrap(bytes.into());
        self.rest = rest;
        Ok(Some(first))
    }
}

fn garbled(cause: impl std::fmt::Display) -> Stop {
    Stop::Ended(Status::aborted(format!(
        "the worker wrote nonsense into its ring, so a kernel has damaged it: {cause}"
    )))
}
