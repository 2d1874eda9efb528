//! One `Execute` stream: it is given a worker, and ends when either end does.

mod bridge;
mod registry;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Bytes, BytesMut};
use ferricl_proto::agent::v1::Fault;
use ferricl_proto::v1::admin_event::Kind;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, Completion, OpenSession, ReportBatch, SessionStatus};
use ferricl_proto::{PROTOCOL_VERSION, frame};
use http_body::Body as _;
use opencl_sys::CL_OUT_OF_RESOURCES;
use prost::Message;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tracing::{Instrument, info, info_span};
use uuid::Uuid;

use self::bridge::{Bridge, Closing};
pub use self::registry::Registry;
use crate::access::Caller;
use crate::service::{Daemon, MOST_SESSIONS};
use crate::supervisor::Ending;

const OPEN_LIMIT: Duration = Duration::from_secs(60);

/// A `CommandBatch`, less the commands, which only a worker decodes.
#[derive(Message)]
struct FirstBatch {
    #[prost(message, tag = "1")]
    open: Option<OpenSession>,
}

/// Starts a session on the stream of `commands`, and gives its stream of reports.
pub async fn open(daemon: Arc<Daemon>, Caller { user, peer }: Caller, mut commands: Body) -> Result<Body, Status> {
    let share = user.start_session()?;
    let place = Arc::clone(&daemon.places).try_acquire_owned();
    let place =
        place.map_err(|_| Status::resource_exhausted(format!("the daemon has its {MOST_SESSIONS} sessions")))?;
    let first = timeout(OPEN_LIMIT, read_open(&mut commands)).await;
    let (open, received) = first.map_err(|_| Status::deadline_exceeded("the stream's first batch never came"))??;
    if open.version != PROTOCOL_VERSION {
        let reason = format!("the daemon speaks protocol version {PROTOCOL_VERSION}, not {}", open.version);
        return Err(Status::failed_precondition(reason));
    }
    let worker = daemon.device_for(&user, &open.device_id)?.take_worker(user.memory_limit()).await;
    let worker = worker.map_err(|error| Status::unavailable(format!("{error:#}")))?;
    // The device may have been drained while its worker started.
    daemon.device_for(&user, &open.device_id)?;
    let compiler = daemon.devices.compiler(&open.device_id)?;

    let (id, client) = (Uuid::new_v4().to_string(), format!("{:.100}", open.client_name));
    let (span, pid) = (info_span!("session", %id), worker.process.id());
    info!(parent: &span, client, device = open.device_id, worker = pid, user = user.name, peer = &*peer, "opened");
    daemon.counters.sessions.add();
    daemon.events.publish(Kind::SessionOpened, &id, &user.name, &open.device_id);
    let mut listing = daemon.sessions.add(SessionStatus {
        id: id.clone(),
        device_id: open.device_id,
        user: user.name.clone(),
        peer: peer.to_string(),
        client_name: client,
        create_time: Some(SystemTime::now().into()),
        worker_pid: pid.unwrap_or(0),
        ..Default::default()
    });
    let (mut close, closing) = oneshot::channel();
    let watch = async move {
        let stopped = async {
            tokio::select! {
                biased;
                () = close.closed() => Status::cancelled("its client left"),
                revoked = user.revoked() => revoked,
                Ok(reason) = &mut listing.ended => Status::aborted(reason),
            }
        };
        let ending = worker.process.watch(compiler, stopped).await;
        if let Ending::Fault(_) | Ending::Died(_) = ending {
            daemon.counters.faults.add();
        }
        let closing = conclude(ending);
        info!(reason = closing.status.message(), "closed");
        daemon.events.publish(Kind::SessionClosed, &id, &user.name, closing.status.message());
        drop((close.send(closing), listing, place, share));
    };
    tokio::spawn(watch.instrument(span));
    Ok(Body::new(Bridge::new(worker.ring, received, commands, closing)?))
}

/// Also gives every byte that it took from the stream.
async fn read_open(commands: &mut Body) -> Result<(OpenSession, Bytes), Status> {
    let missing = || Status::invalid_argument("the first batch of a stream must have `open`");
    let mut received = BytesMut::new();
    loop {
        if let Some((&header, rest)) = received.split_first_chunk() {
            let length = frame::length(header).map_err(|error| Status::invalid_argument(error.to_string()))?;
            if let Some(batch) = rest.get(..length) {
                let batch = FirstBatch::decode(batch).map_err(|error| Status::invalid_argument(error.to_string()))?;
                return Ok((batch.open.ok_or_else(missing)?, received.freeze()));
            }
        }
        let next = poll_fn(|cx| Pin::new(&mut *commands).poll_frame(cx)).await.ok_or_else(missing)??;
        received.extend_from_slice(&next.into_data().unwrap_or_default());
    }
}

fn conclude(ending: Ending) -> Closing {
    // A status travels in a header, and a worker's words have no bound.
    let brief = |reason: &str| format!("{reason:.2200}");
    let status = match ending {
        Ending::Finished => Status::ok("its commands ended"),
        Ending::Stopped(status) => status,
        Ending::Refusal(refusal) if refusal.over_limit => Status::resource_exhausted(brief(&refusal.reason)),
        Ending::Refusal(refusal) => Status::invalid_argument(brief(&refusal.reason)),
        Ending::Died(reason) => Status::aborted(brief(&reason)),
        Ending::Fault(Fault { event, queue, reason, printed }) => {
            let reason = brief(&String::from_utf8_lossy(&reason));
            let completion =
                Completion { event, queue, status: CL_OUT_OF_RESOURCES, reason: reason.clone(), times: None };
            let reports =
                [(!printed.is_empty(), Report::Printed(printed)), (event != 0, Report::Completion(completion))];
            let reports = reports.into_iter().filter(|(wanted, _)| *wanted);
            let reports = reports.map(|(_, report)| v1::Report { report: Some(report) }).collect();
            let last_reports = frame::encode(&ReportBatch { reports }).ok().map(Bytes::from);
            return Closing { last_reports, status: Status::aborted(reason) };
        }
    };
    Closing { last_reports: None, status }
}
