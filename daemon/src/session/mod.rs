//! One session: it is given a worker, and ends when either end does. Its client reaches the worker's ring through an
//! `Execute` stream, or takes the ring itself.

mod bridge;
mod desk;
mod direct;
mod polling;
mod stream;

use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ferricl_ipc::ring::Ring;
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::agent::v1::Fault;
use ferricl_proto::v1::admin_event::Kind;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, Completion, OpenSession, ReportBatch, SessionStatus};
use opencl_sys::CL_OUT_OF_RESOURCES;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tokio::sync::oneshot;
use tonic::Status;
use tracing::{Instrument, info, info_span};
use uuid::Uuid;

pub use self::desk::Desk;
pub use self::direct::attach;
pub use self::stream::{Resumable, execute};
use crate::access::places::Place;
use crate::access::{Caller, MemoryShare, User};
use crate::log::Throttle;
use crate::service::{Daemon, MOST_SESSIONS};
use crate::sharing::{Account, Holding, Resident, Work};
use crate::supervisor::{Ending, Worker};
use crate::usage::Totals;

/// How long a client may take to say what it wants opened.
const OPEN_LIMIT: Duration = Duration::from_secs(60);

/// How often a session that waits its turn looks for one that has been disconnected meanwhile, and must give way.
const ROOM_INTERVAL: Duration = Duration::from_secs(1);

/// A session takes about half of these, and leaves the rest to connections, builds and spare workers.
const FILES_FOR_A_SESSION: u64 = 16;

struct Started {
    id: String,
    ring: Ring,
    ring_memory: OwnedFd,
    account: Account,
    /// Dropping it has the worker killed.
    closing: oneshot::Receiver<Closing>,
}

/// How a session ends, once its worker has.
struct Closing {
    last_reports: Option<ReportBatch>,
    status: Status,
}

async fn start(daemon: Arc<Daemon>, Caller { user, peer }: Caller, open: OpenSession) -> Result<Started, Status> {
    if open.version != PROTOCOL_VERSION {
        let reason = format!("the daemon speaks protocol version {PROTOCOL_VERSION}, not {}", open.version);
        return Err(Status::failed_precondition(reason));
    }
    let device = daemon.device_for(&user, &open.device_id)?;
    let places = take_turn(&daemon, &user, Duration::from_millis(open.queue_ms.into())).await?;
    let account = daemon.sessions.budget.account(Some(&user.name));
    let refuse = |refusal| Status::resource_exhausted(format!("there is no memory for a session: {refusal}"));
    daemon.sessions.ask(&account, |holding| holding.granted = desk::BASE_BYTES).await.map_err(refuse)?;
    let mut worker = device.take_worker(user.memory_limit()).await;
    while worker.as_ref().is_err_and(is_shortage) && daemon.sessions.end_disconnected(|_| true).await {
        worker = device.take_worker(user.memory_limit()).await;
    }
    let Worker { ring, ring_memory, process, .. } =
        worker.map_err(|error| Status::unavailable(format!("{error:#}")))?;
    // A vendor's driver has taken memory of its own by now.
    let resident = Resident::of_family(process.id().as_slice());
    daemon.sessions.ask(&account, |holding| holding.resident = resident).await.map_err(refuse)?;
    // The device may have been drained while its worker started.
    daemon.device_for(&user, &open.device_id)?;
    let id = Uuid::new_v4().to_string();
    let desk = Desk {
        session: id.clone(),
        compiler: daemon.devices.compiler(&open.device_id)?,
        memory: MemoryShare::new(Arc::clone(&user), open.device_id.clone()),
        account: account.clone(),
        peer: Arc::clone(&peer),
        daemon: Arc::clone(&daemon),
        refusals: Throttle::default(),
        user: Arc::clone(&user),
    };

    let client = format!("{:.100}", open.client_name);
    let (span, pid) = (info_span!("session", %id), process.id());
    info!(parent: &span, client, device = open.device_id, worker = pid, user = user.name, peer = &*peer, "opened");
    daemon.counters.sessions.add();
    daemon.usage.open_session(&user.name, &id);
    daemon.events.publish(Kind::SessionOpened, &id, &user.name, &open.device_id);
    let status = SessionStatus {
        id: id.clone(),
        device_id: open.device_id,
        user: user.name.clone(),
        peer: peer.to_string(),
        client_name: client,
        create_time: Some(SystemTime::now().into()),
        worker_pid: pid.unwrap_or(0),
        ..Default::default()
    };
    let work = Work::Session { status_page: ring.status_page(), kernel_time: user.kernel_time() };
    let (listing, ended) = daemon.sessions.add(status, work, account.clone());
    let (mut close, closing) = oneshot::channel();
    let started = Started { id: id.clone(), ring, ring_memory, account: account.clone(), closing };
    let watch = async move {
        let stopped = async {
            tokio::select! {
                biased;
                () = close.closed() => Status::cancelled("its client left"),
                revoked = user.revoked() => revoked,
                Ok(reason) = ended => Status::aborted(reason),
            }
        };
        let measure = || daemon.sessions.measure(&id).iter().for_each(|status| daemon.usage.observe(status));
        let ending = process.watch(desk, stopped, measure).await;
        // Whoever waits for this session's room must find it, though a stream may hold the account a little longer.
        account.note(|holding| *holding = Holding::default());
        if let Ending::Fault(_) | Ending::Died(_) = ending {
            daemon.counters.faults.add();
        }
        let closing = conclude(ending);
        let Totals { cpu_time, peak_resident_bytes, received_bytes, sent_bytes } =
            daemon.usage.close_session(&user.name, &id);
        let (reason, cpu_seconds) = (closing.status.message(), cpu_time.as_secs_f64());
        let builds = daemon.usage.builds(&user.name);
        info!(
            reason,
            user = user.name,
            cpu_seconds,
            peak_resident_bytes,
            received_bytes,
            sent_bytes,
            user_builds = builds,
            "closed"
        );
        daemon.events.publish(Kind::SessionClosed, &id, &user.name, closing.status.message());
        drop((close.send(closing), listing, places));
    };
    tokio::spawn(watch.instrument(span));
    Ok(started)
}

/// One of the user's places, and one of the daemon's. At either limit it waits its turn, for at most `patience` in all.
async fn take_turn(daemon: &Daemon, user: &User, patience: Duration) -> Result<[Place; 2], Status> {
    let make_room = async || {
        if user.has_all_its_sessions() {
            daemon.sessions.end_disconnected(|other| other.user == user.name).await;
        }
        if daemon.places.is_full() {
            daemon.sessions.end_disconnected(|_| true).await;
        }
        let affordable = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |files| files / FILES_FOR_A_SESSION);
        while daemon.sessions.count() >= affordable && daemon.sessions.end_disconnected(|_| true).await {}
    };
    make_room().await;
    let (asked, full) =
        (Instant::now(), || Status::resource_exhausted(format!("the daemon has its {MOST_SESSIONS} sessions")));
    let mut turn = pin!(async {
        let own = user.queue_for_session(patience).await?;
        Ok([own, daemon.places.take(patience.saturating_sub(asked.elapsed())).await.ok_or_else(full)?])
    });
    loop {
        match tokio::time::timeout(ROOM_INTERVAL, &mut turn).await {
            Ok(places) => return places,
            Err(_) => make_room().await,
        }
    }
}

/// Whether Linux has refused the daemon a file, a process or memory.
fn is_shortage(error: &anyhow::Error) -> bool {
    let mut errors = error.chain().filter_map(|cause| Errno::from_io_error(cause.downcast_ref()?));
    errors.any(|errno| matches!(errno, Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOMEM))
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
                Completion { event, queue, status: CL_OUT_OF_RESOURCES, reason: reason.clone(), ..Default::default() };
            let reports =
                [(!printed.is_empty(), Report::Printed(printed)), (event != 0, Report::Completion(completion))];
            let reports = reports.into_iter().filter(|(wanted, _)| *wanted);
            let reports = reports.map(|(_, report)| v1::Report { report: Some(report) }).collect();
            let last_reports = Some(ReportBatch { reports, ..Default::default() });
            return Closing { last_reports, status: Status::aborted(reason) };
        }
    };
    Closing { last_reports: None, status }
}
