//! One `Execute` stream: it is given a worker, and ends when either end does.

mod bridge;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ferricl_proto::agent::v1::Fault;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, Completion, OpenSession, ReportBatch};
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
pub async fn open(daemon: Arc<Daemon>, mut commands: Body) -> Result<Body, Status> {
    let place = Arc::clone(&daemon.sessions).try_acquire_owned();
    let place =
        place.map_err(|_| Status::resource_exhausted(format!("the daemon has its {MOST_SESSIONS} sessions")))?;
    let first = timeout(OPEN_LIMIT, read_open(&mut commands)).await;
    let (open, received) = first.map_err(|_| Status::deadline_exceeded("the stream's first batch never came"))??;
    if open.version != PROTOCOL_VERSION {
        let reason = format!("the daemon speaks protocol version {PROTOCOL_VERSION}, not {}", open.version);
        return Err(Status::failed_precondition(reason));
    }
    let worker = daemon.device(&open.device_id)?.take_worker().await;
    let worker = worker.map_err(|error| Status::unavailable(format!("{error:#}")))?;

    let span = info_span!("session", id = %Uuid::new_v4());
    let client = format!("{:.100}", open.client_name);
    info!(parent: &span, client, device = open.device_id, worker = worker.process.id(), "opened");
    let (mut close, closing) = oneshot::channel();
    let watch = async move {
        let closing = conclude(worker.process.watch(Arc::clone(&daemon.compiler), close.closed()).await);
        info!(reason = closing.status.message(), "closed");
        drop((close.send(closing), place));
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
        Ending::Abandoned => Status::cancelled("its client left"),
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
