//! Opens a session within its user's limits, and records how it ends.

use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ferricl_ipc::ring::Ring;
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::admin_event::Kind;
use ferricl_proto::v1::{OpenSession, SessionStatus};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tokio::sync::oneshot;
use tonic::Status;
use tracing::{Instrument, info, info_span};
use uuid::Uuid;

use super::ending::{Closing, Ending, conclude};
use super::requests::{BASE_BYTES, RequestHandler};
use super::turns;
use crate::agents::supervisor::Worker;
use crate::auth::quota::{Permit, Quota};
use crate::auth::{Caller, MemoryShare, User};
use crate::devices::Devices;
use crate::events::Events;
use crate::host::process::Resident;
use crate::log::Throttle;
use crate::metrics::Counters;
use crate::parcels::Parcels;
use crate::sharing::{Account, Budget, Holding, Registry, Totals, Work};

const MOST_SESSIONS: u32 = 1024;

/// How long a client may take to say what it wants opened.
pub const OPEN_LIMIT: Duration = Duration::from_secs(60);

/// How often a queued session looks for a newly disconnected one, which it may end to make room.
const ROOM_INTERVAL: Duration = Duration::from_secs(1);

/// A session takes about half of these, and leaves the rest to connections, builds and spare workers.
const FILES_FOR_A_SESSION: u64 = 16;

pub struct Sessions {
    pub devices: Arc<Devices>,
    pub registry: Arc<Registry>,
    pub parcels: Parcels,
    pub events: Events,
    pub counters: Counters,
    quota: Quota,
}

pub struct Started {
    pub id: String,
    pub ring: Ring,
    pub ring_memory: OwnedFd,
    pub account: Account,
    /// The worker is killed when this is dropped.
    pub closing: oneshot::Receiver<Closing>,
}

impl Sessions {
    pub fn new(devices: Devices, budget: Budget) -> Self {
        let (devices, registry) = (Arc::new(devices), Arc::new(Registry::new(budget.clone())));
        let (parcels, quota) = (Parcels::new(budget), Quota::new(MOST_SESSIONS));
        Self { devices, registry, parcels, events: Events::new(), counters: Counters::default(), quota }
    }

    /// Whether a new session of this user's would start at once. A disconnected session is ended to make room for it.
    pub fn has_room_for(&self, user: &User) -> bool {
        (!user.has_all_its_sessions() || self.registry.has_disconnected(|other| other.user == user.name))
            && (!self.quota.is_full() || self.registry.has_disconnected(|_| true))
    }

    pub async fn start(self: &Arc<Self>, caller: Caller, open: OpenSession) -> Result<Started, Status> {
        if open.version != PROTOCOL_VERSION {
            let reason = format!("the daemon speaks protocol version {PROTOCOL_VERSION}, not {}", open.version);
            return Err(Status::failed_precondition(reason));
        }
        let (Caller { user, peer }, device_id) = (caller.clone(), open.device_id);
        let served = self.devices.for_session(&user, &device_id)?;
        let (asked, patience) = (Instant::now(), Duration::from_millis(open.queue_ms.into()));
        let permits = self.take_permits(&user, patience).await?;
        let turn = tokio::select! {
            biased;
            turn = turns::take(served, &self.registry, patience.saturating_sub(asked.elapsed())) => turn?,
            revoked = user.revoked() => return Err(revoked),
        };
        let account = self.registry.budget.account(Some(&user.name));
        let Worker { ring, ring_memory, child, lease, .. } = self.take_worker(&user, &device_id, &account).await?;
        // The device may have been drained while its worker started.
        let compiler = Arc::clone(&self.devices.for_session(&user, &device_id)?.compiler);

        let (id, client, pid) = (Uuid::new_v4().to_string(), format!("{:.100}", open.client_name), child.process.id());
        let span = info_span!("session", %id);
        info!(parent: &span, client, device = device_id, worker = pid, user = user.name, peer = &*peer, "opened");
        self.counters.sessions.inc();
        self.registry.usage.open_session(&user.name, &id);
        self.events.publish(Kind::SessionOpened, &id, &user.name, &device_id);
        let handler = RequestHandler {
            session: id.clone(),
            caller,
            registry: Arc::clone(&self.registry),
            parcels: self.parcels.clone(),
            compiler,
            devices: Arc::clone(&self.devices),
            memory: MemoryShare::new(Arc::clone(&user), device_id.clone()),
            account: account.clone(),
            refusals: Throttle::default(),
        };
        let status = SessionStatus {
            id: id.clone(),
            device_id: device_id.clone(),
            user: user.name.clone(),
            peer: peer.to_string(),
            client_name: client,
            create_time: Some(SystemTime::now().into()),
            worker_pid: pid.unwrap_or(0),
            ..Default::default()
        };
        let work = Work::Session { status_page: ring.status_page(), kernel_time: user.kernel_time() };
        let (registration, ended) = self.registry.add(status, work, account.clone());
        let ((mut close, closing), sessions) = (oneshot::channel(), Arc::clone(self));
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
            let ending = handler.serve(child, stopped).await;
            // A stream may hold the account a little longer, and a queued session must find the room at once.
            account.note(|holding| *holding = Holding::default());
            drop((close.send(sessions.close(&id, &user.name, ending)), registration, permits, lease, turn));
            // The next worker reloads the device, so that nothing of this session's stays on it.
            if let Some(served) = sessions.devices.find(&device_id).ok().filter(|served| served.device.exclusive) {
                served.workers.probe().await;
            }
        };
        tokio::spawn(watch.instrument(span));
        Ok(started)
    }

    /// A permit from the user's quota and one from the daemon's. It waits for at most `patience` in all.
    async fn take_permits(&self, user: &User, patience: Duration) -> Result<[Permit; 2], Status> {
        let asked = Instant::now();
        let mut permits = pin!(async {
            let own = user.queue_for_session(patience).await?;
            let full = || Status::resource_exhausted(format!("the daemon has its {MOST_SESSIONS} sessions"));
            Ok([own, self.quota.take(patience.saturating_sub(asked.elapsed())).await.ok_or_else(full)?])
        });
        loop {
            if user.has_all_its_sessions() {
                self.registry.end_disconnected(|other| other.user == user.name).await;
            }
            if self.quota.is_full() {
                self.registry.end_disconnected(|_| true).await;
            }
            let affordable = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |files| files / FILES_FOR_A_SESSION);
            while self.registry.count() >= affordable && self.registry.end_disconnected(|_| true).await {}
            if let Ok(permits) = tokio::time::timeout(ROOM_INTERVAL, &mut permits).await {
                return permits;
            }
        }
    }

    /// A worker, whose memory has been charged to `account`.
    async fn take_worker(&self, user: &User, device_id: &str, account: &Account) -> Result<Worker, Status> {
        let refuse = |refusal| Status::resource_exhausted(format!("there is no memory for a session: {refusal}"));
        self.registry.ask(account, |holding| holding.granted = BASE_BYTES).await.map_err(refuse)?;
        let workers = &self.devices.find(device_id)?.workers;
        let mut worker = workers.take_worker(user.memory_limit()).await;
        while worker.as_ref().is_err_and(is_shortage) && self.registry.end_disconnected(|_| true).await {
            worker = workers.take_worker(user.memory_limit()).await;
        }
        let worker = worker.map_err(|error| Status::unavailable(format!("{error:#}")))?;
        // A vendor's driver has taken memory of its own by now.
        let resident = Resident::of_family(worker.child.process.id().as_slice());
        self.registry.ask(account, |holding| holding.resident = resident).await.map_err(refuse)?;
        Ok(worker)
    }

    fn close(&self, id: &str, user: &str, ending: Ending) -> Closing {
        self.counters.faults.inc_by(matches!(ending, Ending::Fault(_) | Ending::Died(_)).into());
        let (closing, (used, user_builds)) = (conclude(ending), self.registry.usage.close_session(user, id));
        let Totals { cpu_time, peak_resident_bytes, received_bytes, sent_bytes } = used;
        let (reason, cpu_seconds) = (closing.status.message(), cpu_time.as_secs_f64());
        info!(reason, user, cpu_seconds, peak_resident_bytes, received_bytes, sent_bytes, user_builds, "closed");
        self.events.publish(Kind::SessionClosed, id, user, reason);
        closing
    }
}

/// Whether Linux has refused the daemon a file, a process or memory.
fn is_shortage(error: &anyhow::Error) -> bool {
    let mut errors = error.chain().filter_map(|cause| Errno::from_io_error(cause.downcast_ref()?));
    errors.any(|errno| matches!(errno, Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOMEM))
}
