//! The carrier over gRPC: an `Execute` stream, and another each time that the connection drops.
//!
//! It handles the stream as bytes, because a cut may come anywhere within a message.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferricl_ipc::frame;
use ferricl_net::resume::{Backlog, Count, DAEMON_HEADER, RECEIVED_HEADER};
use ferricl_proto::v1::{CommandBatch, OpenSession, Resumption};
use http::{HeaderMap, HeaderValue};
use http_body::{Body as _, Frame};
use tokio::time::timeout;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;
use uuid::Uuid;

use super::Session;
use super::decode::Decoder;
use super::farewell::take_leave_at_exit;
use super::outage::{Outage, STEADY};
use super::server::explain;
use crate::lock::Lock;
use crate::log;

/// The bytes of a write that go in one message. With its head, that fills one of the allocator's kept blocks.
/// It is whole blocks, which a device that tracks changes can then hash.
const PIECE_BYTES: usize = (512 << 10) - ferricl_proto::TRACKED_BLOCK_BYTES;

/// How long one try at resuming may take.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(5);

/// What a session's streams share.
#[derive(Default)]
pub struct Wire {
    attempt: u32,
    /// The current stream may carry commands: the daemon's count is known.
    flowing: bool,
    /// Absent if the session cannot be resumed.
    backlog: Option<Backlog>,
    reports: Count,
    /// The daemon has yet to be told that the program is exiting.
    leaving: bool,
    sender: Option<Waker>,
}

impl Wire {
    pub fn leave(&mut self) {
        self.leaving = true;
        self.wake();
    }

    fn wake(&mut self) {
        self.sender.take().into_iter().for_each(Waker::wake);
    }
}

enum Stop {
    /// The session is over, for this reason.
    Ended(String),
    Dropped(Status),
}

struct Carrier {
    session: Arc<Session>,
    open: OpenSession,
    wire: Arc<Lock<Wire>>,
    reports: Decoder,
    /// The daemon has answered a stream.
    established: bool,
    /// What that daemon calls itself, if it is new enough to say.
    daemon: Option<HeaderValue>,
}

/// Carries a session until it ends, and gives the reason.
pub async fn carry(session: Arc<Session>, mut open: OpenSession) -> String {
    let (device, wire) = (session.device, Arc::new(Lock::new(Wire { flowing: true, ..Wire::default() })));
    let grace = device.server.grace;
    if !grace.is_zero() {
        open.resumption = Some(Resumption { key: Uuid::new_v4().as_bytes().to_vec().into(), ..Default::default() });
        wire.lock().backlog = Some(Backlog::default());
        take_leave_at_exit(&wire);
    }
    let mut carrier = Carrier { session, open, wire, reports: Decoder::default(), established: false, daemon: None };
    let mut outage = Outage::new(grace);
    loop {
        let failure = match carrier.connect().await {
            Ok((reports, commands)) => {
                let (start, before) = (Instant::now(), carrier.wire.lock().reports.received());
                let progressed = std::mem::replace(&mut carrier.reports.receipt, commands) < commands;
                outage.relent();
                let stop = carrier.receive(reports).await;
                if progressed || carrier.wire.lock().reports.received() > before || start.elapsed() > STEADY {
                    outage = Outage::new(grace);
                }
                stop
            }
            Err(stop) => stop,
        };
        let failure = match failure {
            Stop::Ended(reason) => return reason,
            Stop::Dropped(failure) => failure,
        };
        {
            let mut wire = carrier.wire.lock();
            (wire.attempt, wire.flowing) = (wire.attempt + 1, false);
            wire.wake();
        }
        if !outage.endure(&failure).await {
            return explain(&failure);
        }
        log::warn(format_args!("resuming {device}: {}", explain(&failure)));
        device.server.reconnect();
    }
}

impl Carrier {
    /// Starts a stream. Gives its reports, and how many bytes of commands the daemon had before it.
    async fn connect(&mut self) -> Result<(Body, u64), Stop> {
        let (attempt, received) = {
            let wire = self.wire.lock();
            (wire.attempt, wire.reports.received())
        };
        if let Some(resumption) = &mut self.open.resumption {
            (resumption.attempt, resumption.received, resumption.established) = (attempt, received, self.established);
        }
        let open = frame::encode(&CommandBatch { open: Some(self.open.clone()), ..Default::default() }).ok();
        let (wire, session) = (self.wire.clone(), self.session.clone());
        let request = http::Request::post("/ferricl.v1.Compute/Execute")
            .version(http::Version::HTTP_2)
            .header(http::header::CONTENT_TYPE, "application/grpc")
            .header(http::header::TE, "trailers")
            .body(Body::new(Commands { open, attempt, wire, session }));
        let server = &self.session.device.server;
        let call = server.channel().oneshot(request.map_err(|error| Stop::Ended(error.to_string()))?);
        let limit = match (attempt, self.established) {
            (0, _) => Duration::MAX,
            (_, false) => server.grace.max(ATTEMPT_LIMIT),
            (_, true) => ATTEMPT_LIMIT,
        };
        let silent = |_| Stop::Dropped(Status::from_error(std::io::Error::from(std::io::ErrorKind::TimedOut).into()));
        let response = timeout(limit, call).await.map_err(silent)?;
        let (head, reports) = response.map_err(|error| Stop::Dropped(Status::from_error(error.into())))?.into_parts();
        if let Some(refusal) = Status::from_header_map(&head.headers) {
            return Err(self.judge(refusal, &head.headers));
        }
        if !head.status.is_success() {
            let refusal = Status::unavailable(format!("a proxy answered {}", head.status));
            let may_pass = matches!(head.status.as_u16(), 429 | 502..=504);
            return Err(if may_pass { Stop::Dropped(refusal) } else { Stop::Ended(explain(&refusal)) });
        }
        (self.established, self.daemon) = (true, head.headers.get(DAEMON_HEADER).cloned());
        let count = head.headers.get(RECEIVED_HEADER).and_then(|count| count.to_str().ok()?.parse().ok());
        let mut wire = self.wire.lock();
        if !wire.flowing {
            if !wire.backlog.as_mut().zip(count).is_some_and(|(backlog, count)| backlog.rewind(count)) {
                return Err(Stop::Ended("the daemon cannot resume the session where it broke".to_owned()));
            }
            wire.flowing = true;
            wire.wake();
        }
        Ok((Body::new(reports), count.unwrap_or(0)))
    }

    /// Only the session's own daemon can say that it is over. A proxy may yet reach that daemon.
    fn judge(&self, status: Status, headers: &HeaderMap) -> Stop {
        let is_anothers = self.daemon.is_some() && headers.get(DAEMON_HEADER) != self.daemon.as_ref();
        match status.code() {
            Code::NotFound if is_anothers => Stop::Dropped(Status::not_found("another daemon answers at its address")),
            Code::Unavailable | Code::DeadlineExceeded | Code::Internal if is_anothers => Stop::Dropped(status),
            _ => Stop::Ended(explain(&status)),
        }
    }

    async fn receive(&mut self, mut reports: Body) -> Stop {
        loop {
            let bytes =
                match poll_fn(|cx| Pin::new(&mut reports).poll_frame(cx)).await.map(|it| it.map(Frame::into_data)) {
                    Some(Ok(Ok(bytes))) => bytes,
                    Some(Ok(Err(last))) => {
                        let trailers = last.into_trailers().unwrap_or_default();
                        return match Status::from_header_map(&trailers) {
                            Some(status) => self.judge(status, &trailers),
                            None => Stop::Ended("the daemon ended the session".to_owned()),
                        };
                    }
                    Some(Err(failure)) => return Stop::Dropped(failure),
                    None => return Stop::Dropped(Status::unavailable("the stream was cut short")),
                };
            if let Err(violation) = self.reports.feed(&mut &*bytes, &self.session) {
                return Stop::Ended(violation.to_owned());
            }
            let wire = &mut *self.wire.lock();
            if let Some(backlog) = &mut wire.backlog {
                backlog.acknowledge(self.reports.receipt);
                wire.reports.add(bytes.len());
                if wire.reports.is_due() {
                    wire.wake();
                }
            }
        }
    }
}

/// The body of one stream's request.
struct Commands {
    open: Option<Vec<u8>>,
    attempt: u32,
    wire: Arc<Lock<Wire>>,
    session: Arc<Session>,
}

impl Commands {
    fn poll_bytes(&mut self, cx: &Context<'_>) -> Poll<Option<Result<Bytes, Status>>> {
        if let Some(open) = self.open.take() {
            return Poll::Ready(Some(Ok(open.into())));
        }
        let wire = &mut *self.wire.lock();
        if wire.attempt != self.attempt {
            return Poll::Ready(Some(Err(Status::cancelled("a later stream has taken over"))));
        }
        wire.sender = Some(cx.waker().clone());
        if !wire.flowing {
            return Poll::Pending;
        }
        if let Some(again) = wire.backlog.as_mut().and_then(Backlog::take) {
            return Poll::Ready(Some(Ok(again)));
        }
        let (received, leaving) = (wire.reports.take_due().unwrap_or(0), std::mem::take(&mut wire.leaving));
        let mut bytes = Vec::new();
        if received > 0 || leaving {
            frame::write(&mut bytes, &CommandBatch { received, leaving, ..Default::default() })?;
        }
        match self.session.poll_commands(PIECE_BYTES, Some(cx.waker())) {
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Ready(Some(batch)) => {
                batch.put_head(&mut bytes);
                bytes.reserve_exact(batch.tail().len());
                bytes.extend_from_slice(batch.tail());
            }
            Poll::Pending if bytes.is_empty() => return Poll::Pending,
            Poll::Pending => {}
        }
        let Some(backlog) = &mut wire.backlog else { return Poll::Ready(Some(Ok(bytes.into()))) };
        backlog.push(bytes.into());
        Poll::Ready(backlog.take().map(Ok))
    }
}

impl http_body::Body for Commands {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        self.poll_bytes(cx).map_ok(Frame::data)
    }
}
