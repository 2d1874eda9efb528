//! The `ferricl.v1.Compute` service.
//!
//! It is routed here, not by tonic's generated server, because `Execute` is never decoded.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferricl_ipc::ring;
use ferricl_net::address::Address;
use ferricl_net::connect::QUEUE_HEADER;
use ferricl_proto::v1::admin_event::Kind;
use ferricl_proto::v1::device_status::State;
use ferricl_proto::v1::{
    BuildRequest, BuildResponse, DeviceStatus, HelloRequest, HelloResponse, build_request, build_response,
};
use ferricl_proto::{MAX_MESSAGE_BYTES, PROTOCOL_VERSION};
use futures_util::future::join_all;
use http::header::{CONTENT_TYPE, HeaderValue};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::access::places::Places;
use crate::access::{Caller, User};
use crate::agents::choice::Choice;
use crate::cache::Cache;
use crate::compiler::{BuildClient, Requester};
use crate::devices::{Absent, Devices};
use crate::events::Events;
use crate::metrics::{Counters, Measurements};
use crate::parcels::{Parcels, Peers};
use crate::session::Resumable;
use crate::sharing::{Budget, Registry, Upload};
use crate::supervisor::Supervisor;
use crate::usage::Ledger;
use crate::{debugger, session};

pub const MOST_SESSIONS: u32 = 1024;

const EXAMINATION_LIMIT: Duration = Duration::from_secs(2);

/// How a daemon behaves on the network. A private one is not on it.
#[derive(Clone, Default)]
pub struct Network {
    /// Its TCP address, if it has one.
    pub listen: String,
    pub resume_grace: Duration,
    pub peers: Vec<Address>,
}

pub struct Daemon {
    pub devices: Devices,
    pub choice: Choice,
    pub cache: Arc<Cache>,
    /// One for each session.
    pub places: Places,
    pub sessions: Registry,
    pub resumable: Resumable,
    pub resume_grace: watch::Sender<Duration>,
    pub parcels: Parcels,
    pub peers: Peers,
    pub events: Events,
    pub counters: Counters,
    pub usage: Ledger,
    stopping: AtomicBool,
    /// Set while a debugger is attached: every source is then built for it, and written here for it to show.
    pub debug_sources: OnceLock<PathBuf>,
}

impl Daemon {
    pub async fn start(
        choice: &Choice,
        cache: Cache,
        network: Network,
        memory_bytes: u64,
    ) -> anyhow::Result<Arc<Self>> {
        let (cache, budget) = (Arc::new(cache), Budget::new(memory_bytes));
        let daemon = Self {
            devices: Devices::start(choice, &cache).await?.within(budget.most_for_buffers()),
            choice: choice.clone(),
            cache,
            places: Places::new(MOST_SESSIONS),
            sessions: Registry::new(budget.clone()),
            resumable: Resumable::new(&network.listen),
            resume_grace: watch::Sender::new(network.resume_grace),
            parcels: Parcels::new(budget),
            peers: Peers::new(network.peers),
            events: Events::new(),
            counters: Counters::default(),
            usage: Ledger::default(),
            stopping: AtomicBool::new(false),
            debug_sources: OnceLock::new(),
        };
        for layer in daemon.devices.missing_layers() {
            tracing::warn!("the sandbox lacks a layer: {layer}");
        }
        Ok(Arc::new(daemon))
    }

    pub fn device(&self, id: &str) -> Result<&Supervisor, Status> {
        self.devices.get(id)
    }

    /// A device that takes a new session of this user's.
    pub fn device_for(&self, user: &User, id: &str) -> Result<&Supervisor, Status> {
        self.devices.check_user(user, id)?;
        match self.device(id)? {
            _ if self.stopping.load(Ordering::Relaxed) => Err(Status::unavailable("the daemon is stopping")),
            device if device.is_drained() => Err(Status::unavailable("an administrator has drained the device")),
            device => Ok(device),
        }
    }

    /// Whether a new session of this user's would start at once. A disconnected session gives way to one.
    fn has_room_for(&self, user: &User) -> bool {
        (!user.has_all_its_sessions() || self.sessions.has_disconnected(|other| other.user == user.name))
            && (!self.places.is_full() || self.sessions.has_disconnected(|_| true))
    }

    /// A device that could not start is listed, as broken.
    pub fn device_statuses(&self) -> Vec<DeviceStatus> {
        let (sessions, stopping) = (self.sessions.list(), self.stopping.load(Ordering::Relaxed));
        let describe = |supervisor: &Supervisor| {
            let (device, failure) = (&supervisor.device, supervisor.failure());
            let own = || sessions.iter().filter(|session| session.device_id == device.id);
            let state = match (stopping || supervisor.is_drained(), own().find(|session| !session.disconnected)) {
                _ if failure.is_some() => State::Broken,
                (false, _) => State::Ready,
                (true, Some(_)) => State::Draining,
                (true, None) => State::Drained,
            };
            DeviceStatus {
                id: device.id.clone(),
                display_name: device.name.clone(),
                state: state.into(),
                reason: failure.unwrap_or_default(),
                compute_units: device.compute_units,
                memory_bytes: device.global_memory_bytes,
                sessions: own().map(|_| 1).sum(),
                resident_bytes: own().map(|session| session.resident_bytes).sum(),
            }
        };
        let absent = |Absent { id, reason }: &Absent| DeviceStatus {
            id: id.clone(),
            state: State::Broken.into(),
            reason: reason.clone(),
            ..Default::default()
        };
        self.devices.iter().map(describe).chain(self.devices.absent().iter().map(absent)).collect()
    }

    /// What the metrics page shows.
    pub fn measurements(&self, with_users: bool) -> Measurements<'_> {
        Measurements {
            devices: self.device_statuses(),
            users: if with_users { self.usage.report(&self.sessions.list()) } else { Vec::new() },
            counters: &self.counters,
            cache_hits: &self.cache.hits,
            cache_misses: &self.cache.misses,
        }
    }

    /// Learns which devices work now. One that is slow to start keeps its state until it has, and holds nobody up.
    pub async fn examine(self: Arc<Self>) {
        let examination = tokio::spawn(async move { join_all(self.devices.iter().map(Supervisor::examine)).await });
        drop(tokio::time::timeout(EXAMINATION_LIMIT, examination).await);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Refuses new sessions for good, and waits until the open ones have ended, or are idle or disconnected.
    pub async fn drain(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        tracing::info!(sessions = self.sessions.list().len(), "draining");
        self.events.publish(Kind::DaemonStopping, "", "", "");
        self.sessions.until_idle().await;
    }

    /// The process id of the worker that the CPU device's next session will get.
    pub async fn next_worker(&self) -> anyhow::Result<u32> {
        self.device("cpu0").map_err(|status| anyhow::anyhow!("{}", status.message()))?.next_worker().await
    }

    pub async fn call(
        self: Arc<Self>,
        caller: Caller,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Status> {
        Ok(match request.uri().path() {
            "/ferricl.v1.Compute/Hello" => {
                if self.devices.iter().any(|device| device.failure().is_some()) {
                    Arc::clone(&self).examine().await;
                }
                let hello = service_fn(|request| self.hello(&caller.user, request));
                Grpc::new(ProstCodec::default()).unary(hello, request).await
            }
            "/ferricl.v1.Compute/Build" => {
                let build = service_fn(|request| Arc::clone(&self).build(caller.clone(), request));
                let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
                grpc.streaming(build, request.map(|body| Upload::new(body, &self.sessions.budget))).await
            }
            "/ferricl.v1.Compute/Execute" => {
                let reports = session::execute(Arc::clone(&self), caller, request.into_body()).await;
                let mut response = reports.inspect_err(|_| self.counters.refused_sessions.add())?;
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
                response
            }
            other => return Err(Status::unimplemented(format!("ferricl has no method `{other:.100}`"))),
        })
    }

    async fn hello(&self, user: &User, request: Request<HelloRequest>) -> Result<Response<HelloResponse>, Status> {
        let HelloRequest { min_version, max_version } = request.into_inner();
        if !(min_version..=max_version).contains(&PROTOCOL_VERSION) {
            return Err(Status::failed_precondition(format!(
                "the daemon speaks protocol version {PROTOCOL_VERSION}, and the client {min_version} to {max_version}"
            )));
        }
        let mut devices: Vec<_> = self.devices.iter().filter_map(|supervisor| user.view(&supervisor.device)).collect();
        devices.retain(|device| self.devices.check_user(user, &device.id).is_ok());
        let works = |id: &str| self.device_for(user, id).is_ok_and(|device| device.failure().is_none());
        let withheld = devices.extract_if(.., |device| !works(&device.id)).count();
        let sessions = devices.iter().map(|device| (device.id.clone(), self.sessions.count_on(&device.id))).collect();
        for device in &mut devices {
            if let Some(units) = &self.devices.find(&device.id)?.units {
                units.advertise(device).await;
            }
        }
        Ok(Response::new(HelloResponse {
            version: PROTOCOL_VERSION,
            release: env!("CARGO_PKG_VERSION").into(),
            devices,
            missing_sandbox_layers: self.devices.missing_layers(),
            ring_version: ring::VERSION,
            resume_grace_ms: self.resume_grace.borrow().as_millis().try_into().unwrap_or(u32::MAX),
            server_id: self.peers.own_id.clone(),
            has_peers: self.peers.any(),
            sessions,
            withholds_a_device: withheld > 0,
            is_full: !self.has_room_for(user),
        }))
    }

    async fn build(
        self: Arc<Self>,
        Caller { user, peer }: Caller,
        request: Request<Streaming<BuildRequest>>,
    ) -> Result<Response<ReceiverStream<Result<BuildResponse, Status>>>, Status> {
        let patience = request.metadata().get(QUEUE_HEADER).and_then(|text| text.to_str().ok()?.parse::<u32>().ok());
        let patience = Duration::from_millis(patience.unwrap_or(0).into());
        let (place, holder) = (user.queue_for_build(patience).await?, Arc::clone(&user));
        let (responses, stream) = mpsc::channel(1);
        let mut client = BuildClient { requests: request.into_inner(), responses: responses.clone() };
        let build = async move {
            let _place = place;
            let build_request::Request::Job(mut job) = client.next().await? else {
                return Err(Status::invalid_argument("the first request of a build must be its job"));
            };
            self.devices.check_user(&user, &job.device_id)?;
            let compiler = self.devices.compiler(&job.device_id)?;
            if let Some(dir) = self.debug_sources.get() {
                debugger::prepare_build(&mut job, dir);
            }
            let device = job.device_id.clone();
            let requester = Requester {
                user: &user,
                peer: &peer,
                device: &device,
                session: None,
                registry: &self.sessions,
                usage: &self.usage,
            };
            let served = self.devices.find(&device)?;
            job.architecture.clone_from(&served.spec.architecture);
            let result = match if let Some(units) = &served.units { units.resolve(&mut job).await } else { Ok(()) } {
                Ok(()) => compiler.build(job, &mut client, requester).await?,
                Err(refusal) => ferricl_proto::v1::BuildResult {
                    status: opencl_sys::CL_INVALID_BINARY,
                    log: format!("error: {}\n", refusal.message()),
                    ..Default::default()
                },
            };
            self.counters.builds.add();
            self.usage.add_build(&user.name);
            if result.status != 0 {
                self.counters.failed_builds.add();
            }
            Ok(BuildResponse { response: Some(build_response::Response::Result(result)) })
        };
        tokio::spawn(async move {
            let last = tokio::select! {
                biased;
                revoked = holder.revoked() => Err(revoked),
                last = build => last,
                () = responses.closed() => return,
            };
            if let Err(status) = &last {
                tracing::info!(user = holder.name, method = "Build", reason = status.message(), "refused");
            }
            drop(responses.send(last).await);
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}
