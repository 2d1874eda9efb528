//! The gRPC transport: one `Execute` stream, and a new one each time that the connection drops.
//!
//! It handles the stream as raw bytes, because a connection may break in the middle of a message.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferricl_ipc::frame;
use ferricl_net::pack::{self, Unpacked, Unpacker};
use ferricl_net::resume::{DAEMON_HEADER, RECEIVED_HEADER};
use ferricl_proto::v1::packed::Content;
use ferricl_proto::v1::{CommandBatch, OpenSession, Packed, Packing, Resumption};
use http::{HeaderMap, HeaderValue};
use http_body::{Body as _, Frame};
use tokio::time::timeout;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;
use uuid::Uuid;

use super::event_loop;
use super::protocol::{Decoder, Packer, Resume, Retry, STEADY, Violation};
use super::server::explain;
use super::shared::Shared;
use super::shutdown::{self, ExitGuard};
use crate::lock::Lock;
use crate::log;

/// The bytes of a write that go in one message. With its head, the message fills one of the blocks that the allocator
/// reuses. It is a whole number of tracked blocks, so a device that tracks changes can hash each.
const PIECE_BYTES: usize = ferricl_net::pace::TURN_BYTES - ferricl_proto::TRACKED_BLOCK_BYTES;

/// How long one attempt at resuming may take.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(5);

/// The sending half, which the session's task shares with the body of each request.
struct Sender {
    resume: Resume,
    /// Present from when the program starts to exit until the daemon is told.
    exit_guard: Option<ExitGuard>,
    waker: Option<Waker>,
}

impl Sender {
    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

enum Stop {
    /// The session is over, for this reason.
    Ended(String),
    Dropped(Status),
}

struct Transport {
    shared: Arc<Shared>,
    open: OpenSession,
    sender: Arc<Lock<Sender>>,
    /// A daemon that packs starts with a `Packed`. An older one may have taken its address, and would skip packed commands.
    awaits_packed: bool,
    unpacker: Unpacker,
    decoder: Decoder,
    /// The daemon has answered a stream.
    established: bool,
    /// The name that this daemon gave itself, if any.
    daemon: Option<HeaderValue>,
}

/// Runs a session until it ends, and returns the reason.
pub async fn run(shared: Arc<Shared>, mut open: OpenSession) -> String {
    let (device, is_resumable) = (shared.device, !shared.device.server.grace.is_zero());
    open.set_packing(device.server.packing());
    let resume = Resume::new(is_resumable, Packer::new(open.packing(), &device.server.hello));
    let sender = Arc::new(Lock::new(Sender { resume, exit_guard: None, waker: None }));
    let at_exit = sender.clone();
    let at_exit: Arc<shutdown::Handler> = Arc::new(move |guard| {
        let mut sender = at_exit.lock();
        sender.exit_guard = Some(guard).filter(|_| !sender.resume.is_disconnected);
        sender.wake();
    });
    if is_resumable {
        open.resumption = Some(Resumption { key: Uuid::new_v4().as_bytes().to_vec().into(), ..Default::default() });
        shutdown::register(&at_exit);
    }
    let ((unpacker, decoder), awaits_packed) = (Default::default(), open.packing() != Packing::Never);
    let mut transport =
        Transport { shared, open, sender, awaits_packed, unpacker, decoder, established: false, daemon: None };
    let mut retry = Retry::default();
    loop {
        let failure = match transport.run_stream(&mut retry).await {
            Err(Stop::Ended(reason)) => return reason,
            Err(Stop::Dropped(failure)) => failure,
        };
        {
            let mut sender = transport.sender.lock();
            sender.resume.disconnect();
            sender.exit_guard = None;
            sender.wake();
        }
        if !device.server.await_retry(&mut retry, &failure).await {
            return explain(&failure);
        }
        log::warn(format_args!("resuming {device}: {}", explain(&failure)));
    }
}

impl Transport {
    /// Runs one stream until it stops. If it makes any progress, the next failure starts a new outage.
    async fn run_stream(&mut self, retry: &mut Retry) -> Result<Infallible, Stop> {
        let (reports, commands) = self.connect().await?;
        let (start, before) = (Instant::now(), self.sender.lock().resume.reports.received());
        let progressed = std::mem::replace(&mut self.decoder.receipt, commands) < commands;
        retry.pause = Duration::ZERO;
        let stop = self.receive(reports).await;
        if progressed || self.sender.lock().resume.reports.received() > before || start.elapsed() > STEADY {
            *retry = Retry::default();
        }
        stop
    }

    /// Starts a stream. Returns its response, and how many bytes of commands the daemon had received before it.
    async fn connect(&mut self) -> Result<(Body, u64), Stop> {
        let (attempt, received) = {
            let resume = &self.sender.lock().resume;
            (resume.attempt, resume.reports.received())
        };
        if let Some(resumption) = &mut self.open.resumption {
            (resumption.attempt, resumption.received, resumption.established) = (attempt, received, self.established);
        }
        let open = frame::encode(&CommandBatch { open: Some(self.open.clone()), ..Default::default() }).ok();
        let (sender, shared) = (self.sender.clone(), self.shared.clone());
        let request = http::Request::post("/ferricl.v1.Compute/Execute")
            .version(http::Version::HTTP_2)
            .header(http::header::CONTENT_TYPE, "application/grpc")
            .header(http::header::TE, "trailers")
            .body(Body::new(Commands { open, attempt, sender, shared }));
        let server = &self.shared.device.server;
        let call = server.channel().oneshot(request.map_err(|error| Stop::Ended(error.to_string()))?);
        let limit = match (attempt, self.established) {
            (0, _) => Duration::MAX,
            (_, false) => server.grace.max(ATTEMPT_LIMIT),
            (_, true) => ATTEMPT_LIMIT,
        };
        let silent = |_| Stop::Dropped(Status::from_error(std::io::Error::from(std::io::ErrorKind::TimedOut).into()));
        let response = timeout(limit, call).await.map_err(silent)?;
        let (head, reports) = response.map_err(|error| Stop::Dropped(Status::from_error(error.into())))?.into_parts();
        if head.headers.contains_key(Status::GRPC_STATUS) {
            return Err(self.classify(&head.headers));
        }
        if !head.status.is_success() {
            let refusal = Status::unavailable(format!("a proxy answered {}", head.status));
            let may_pass = matches!(head.status.as_u16(), 429 | 502..=504);
            return Err(if may_pass { Stop::Dropped(refusal) } else { Stop::Ended(explain(&refusal)) });
        }
        (self.established, self.daemon) = (true, head.headers.get(DAEMON_HEADER).cloned());
        let count = head.headers.get(RECEIVED_HEADER).and_then(|count| count.to_str().ok()?.parse().ok());
        let mut sender = self.sender.lock();
        if !sender.resume.connect(count) {
            return Err(Stop::Ended("the daemon cannot resume the session where it broke".to_owned()));
        }
        sender.wake();
        Ok((Body::new(reports), count.unwrap_or(0)))
    }

    /// Only the session's own daemon can end it. After an error from a proxy or another daemon, a retry may still succeed.
    fn classify(&self, headers: &HeaderMap) -> Stop {
        let status = Status::from_header_map(headers).unwrap_or_else(|| Status::ok("the daemon ended the session"));
        let is_foreign = self.daemon.is_some() && headers.get(DAEMON_HEADER) != self.daemon.as_ref();
        match status.code() {
            Code::NotFound if is_foreign => Stop::Dropped(Status::not_found("another daemon answers at its address")),
            Code::Unavailable | Code::DeadlineExceeded | Code::Internal if is_foreign => Stop::Dropped(status),
            _ => Stop::Ended(explain(&status)),
        }
    }

    async fn receive(&mut self, mut reports: Body) -> Result<Infallible, Stop> {
        loop {
            let frame = poll_fn(|cx| {
                let frame = Pin::new(&mut reports).poll_frame(cx);
                if frame.is_pending()
                    && let Some(meter) = &mut self.sender.lock().resume.meter
                {
                    meter.wait(self.unpacker.is_within_message(), Instant::now);
                }
                frame
            })
            .await;
            let bytes = match frame.unwrap_or_else(|| Err(Status::unavailable("the stream was cut short"))) {
                Ok(frame) => {
                    frame.into_data().map_err(|last| self.classify(&last.into_trailers().unwrap_or_default()))?
                }
                Err(failure) => return Err(Stop::Dropped(failure)),
            };
            let count = bytes.len();
            event_loop::note_reports();
            self.sender.lock().resume.meter.iter_mut().for_each(|meter| meter.arrive(count, Instant::now()));
            self.unpack(bytes).map_err(|violation| Stop::Ended(violation.into()))?;
            let mut sender = self.sender.lock();
            if sender.resume.receive(count, self.decoder.receipt) {
                sender.wake();
            }
        }
    }

    fn unpack(&mut self, mut bytes: Bytes) -> Result<(), Violation> {
        const GARBLED: Violation = "its reports are garbled";
        while let Some(next) = self.unpacker.next(&mut bytes).map_err(|_| GARBLED)? {
            let parts = match next {
                Unpacked::Plain(_) if self.awaits_packed => return Err("an older daemon now answers at its address"),
                Unpacked::Plain(bytes) => [bytes, Bytes::new()],
                Unpacked::Packed(packed) => {
                    self.awaits_packed = false;
                    let mut sender = self.sender.lock();
                    if sender.resume.packer.hear(&packed) {
                        sender.wake();
                    }
                    drop(sender);
                    let Packed { head, content, size, .. } = packed;
                    match content.unwrap_or(Content::Plain(Bytes::new())) {
                        Content::Plain(bytes) => [head, bytes],
                        Content::Lz4(block) => [head, pack::decompress(&block, size).map_err(|_| GARBLED)?],
                        Content::Hash(_) => return Err(GARBLED),
                    }
                }
            };
            parts.iter().try_for_each(|part| self.shared.receive(&mut self.decoder, &mut &**part))?;
        }
        Ok(())
    }
}

/// The body of one stream's request.
struct Commands {
    open: Option<Vec<u8>>,
    attempt: u32,
    sender: Arc<Lock<Sender>>,
    shared: Arc<Shared>,
}

impl http_body::Body for Commands {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(open) = self.open.take() {
            return Poll::Ready(Some(Ok(Frame::data(open.into()))));
        }
        let Sender { resume, exit_guard, waker } = &mut *self.sender.lock();
        if resume.attempt != self.attempt {
            return Poll::Ready(Some(Err(Status::cancelled("a later stream has taken over"))));
        }
        *waker = Some(cx.waker().clone());
        let bytes = match exit_guard.as_ref().and_then(|_| resume.leaving_message()) {
            Some(message) => {
                let waiters = self.shared.device.server.flush_waiters();
                exit_guard.take().map(|guard| shutdown::guard_until_flushed(message, guard, waiters))
            }
            None => ready!(resume.transmit(|| self.shared.poll_batch(PIECE_BYTES, Some(cx.waker())))),
        };
        self.shared.with(|state, _| state.outbox.note_copied());
        Poll::Ready(bytes.map(|bytes| Ok(Frame::data(bytes))))
    }
}
