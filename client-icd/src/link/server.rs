//! A daemon that has answered, and the gRPC calls to it.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ferricl_ipc::ring;
use ferricl_net::address::Address;
use ferricl_net::connect::{self, Channel, QUEUE_HEADER, QUEUE_VARIABLE, describe};
use ferricl_proto::v1::build_request::Request;
use ferricl_proto::v1::build_response::Response;
use ferricl_proto::v1::{BuildJob, BuildRequest, BuildResult, Device, HelloResponse, OpenSession};
use ferricl_proto::{MAX_MESSAGE_BYTES, PROTOCOL_VERSION};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use super::includes;
use super::outage::{Outage, STEADY};
use super::{Session, direct, driver, stream};
use crate::error::Result;
use crate::host::fork::{ParentOnly, PerProcess};
use crate::lock::Lock;
use crate::log;

/// How long a session or a build waits its turn at a limit, unless the user says otherwise.
const USUAL_QUEUE_TIME: Duration = Duration::from_secs(60);

static QUEUE_TIME: LazyLock<Duration> = LazyLock::new(|| {
    let stated = connect::seconds_in(QUEUE_VARIABLE, 0.0..=86_400.0).inspect_err(|mistake| log::error(mistake));
    stated.ok().flatten().unwrap_or(USUAL_QUEUE_TIME)
});

/// What is left of that time, for a request that was first made at `start`.
fn queue_ms(start: Instant) -> u32 {
    QUEUE_TIME.saturating_sub(start.elapsed()).as_millis().try_into().unwrap_or(u32::MAX)
}

pub(super) struct Server {
    address: Address,
    /// Less its devices.
    pub hello: HelloResponse,
    /// How long a dropped connection is tried again.
    pub grace: Duration,
    /// The daemons, by their ids, to which this one has failed to send a parcel, and when.
    pub failed_peers: Lock<HashMap<String, Instant>>,
    channel: PerProcess<Lock<Option<Channel>>>,
}

impl Server {
    pub async fn devices(address: Address, deadline: Duration) -> std::result::Result<Vec<RemoteDevice>, String> {
        let reached = connect::open_channel(&address, ParentOnly::new, deadline).await;
        let (channel, mut hello) = reached.map_err(|error| error.to_string())?;
        let devices = std::mem::take(&mut hello.devices);
        // A Unix socket breaks only when one end has gone.
        let grace_ms = if matches!(address, Address::Unix(_)) { 0 } else { hello.resume_grace_ms };
        let grace = Duration::from_millis(grace_ms.into());
        let server =
            Arc::new(Self { address, hello, grace, failed_peers: Lock::default(), channel: PerProcess::new() });
        server.channel.get_or_init(|| Lock::new(Some(channel)));
        let device = |description| RemoteDevice { server: server.clone(), description, session: PerProcess::new() };
        Ok(devices.into_iter().map(device).collect())
    }

    /// Call this only from a task.
    pub fn channel(&self) -> Channel {
        let mut channel = self.channel.get_or_init(Lock::default).lock();
        channel.get_or_insert_with(|| connect::channel(&self.address, ParentOnly::new)).clone()
    }

    /// Has the next call make a new connection, since the old one may hang and not yet know it.
    pub fn reconnect(&self) {
        self.channel.get_or_init(Lock::default).lock().take();
    }
}

/// A device of some daemon.
pub struct RemoteDevice {
    pub(super) server: Arc<Server>,
    pub description: Device,
    session: PerProcess<Lock<Option<Arc<Session>>>>,
}

impl RemoteDevice {
    /// The session that this process's contexts share. After a loss, later contexts get a new one.
    pub fn session(&'static self) -> Result<Arc<Session>> {
        let driver = driver::get()?;
        driver.keep_running()?;
        let mut current = self.session.get_or_init(Lock::default).lock();
        current.take_if(|session| session.check().is_err());
        Ok(current.get_or_insert_with(|| Arc::new(Session::new(self, driver))).clone())
    }

    pub fn shares_server_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.server, &other.server)
    }

    /// The socket that hands out this device's rings, if it is on this machine.
    pub(super) fn ring_socket(&self) -> Option<&Path> {
        match &self.server.address {
            Address::Unix(path) if self.server.hello.ring_version == ring::VERSION => Some(path),
            _ => None,
        }
    }

    /// Carries `session` until it ends.
    pub(super) fn carry(&'static self, session: Arc<Session>) {
        session.driver.spawn(async move {
            let mut ending = Ending { session: session.clone(), cause: "the client failed".to_owned() };
            let program = std::env::current_exe().ok();
            let name = program.as_deref().and_then(Path::file_name).unwrap_or_default();
            if self.server.hello.is_full && !QUEUE_TIME.is_zero() {
                log::error(format_args!("{self} is at its limit of sessions: waiting for up to {:?}", *QUEUE_TIME));
            }
            let start = Instant::now();
            let mut open = OpenSession {
                version: PROTOCOL_VERSION,
                device_id: self.description.id.clone(),
                client_name: name.to_string_lossy().into_owned(),
                resumption: None,
                queue_ms: queue_ms(start),
            };
            if let Some(socket) = self.ring_socket()
                && let Some(cause) = direct::carry(&session, socket, &open).await
            {
                ending.cause = cause;
                return;
            }
            session.detach();
            // A client that is refused a ring has had its wait, and now only asks for the reason.
            open.queue_ms = queue_ms(start);
            ending.cause = stream::carry(session, open).await;
        });
    }

    /// Runs one build, and again if the connection drops. Call this only from a task.
    pub async fn build(&self, mut job: BuildJob) -> Result<BuildResult> {
        let failed = |cause: String| error!(CL_OUT_OF_RESOURCES, "cannot build for {self}: {cause}");
        job.device_id.clone_from(&self.description.id);
        if job.encoded_len() >= MAX_MESSAGE_BYTES {
            return Err(failed(format!("the sources are larger than {} MiB", MAX_MESSAGE_BYTES >> 20)));
        }
        let mut outage = Outage::new(self.server.grace);
        loop {
            let (start, outcome) = (Instant::now(), self.try_build(job.clone()).await);
            // A try that never got through says nothing of the network, however long it hung.
            if outcome.as_ref().is_err_and(|failure| !connect::never_connected(failure)) && start.elapsed() > STEADY {
                outage = Outage::new(self.server.grace);
            }
            match outcome {
                Ok(result) => return Ok(result),
                // A daemon never gives a build this code, but a proxy that cannot reach it does.
                Err(status)
                    if (is_dropped(&status) || status.code() == Code::Unavailable) && outage.endure(&status).await =>
                {
                    self.server.reconnect()
                }
                Err(status) => return Err(failed(explain(&status))),
            }
        }
    }

    /// It serves the files that the build includes.
    async fn try_build(&self, job: BuildJob) -> std::result::Result<BuildResult, Status> {
        let mut allowlist = ferricl_includes::Allowlist::new(&job);
        let (requests, stream) = mpsc::unbounded_channel();
        // The stream closes only with the call, whose responses then say why.
        let send = |request| drop(requests.send(BuildRequest { request: Some(request) }));
        send(Request::Job(job));
        let mut client = connect::compute_client(self.server.channel());
        let mut request = tonic::Request::new(UnboundedReceiverStream::new(stream));
        request.metadata_mut().insert(QUEUE_HEADER, queue_ms(Instant::now()).into());
        let mut responses = client.build(request).await?.into_inner();
        loop {
            match responses.message().await?.and_then(|it| it.response) {
                Some(Response::Wanted(path)) => send(Request::File(includes::serve(&mut allowlist, path))),
                Some(Response::Result(result)) => return Ok(result),
                None => return Err(Status::internal("the daemon sent no result")),
            }
        }
    }
}

impl fmt::Display for RemoteDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} of {}", self.description.id, self.server.address)
    }
}

/// Whether a call failed for want of a connection, and not by the daemon's word.
fn is_dropped(status: &Status) -> bool {
    std::error::Error::source(status).is_some()
}

/// The daemon's own words, or else what became of the connection.
pub(super) fn explain(status: &Status) -> String {
    let cause = describe(status);
    if is_dropped(status) { format!("the daemon has stopped or cannot be reached ({cause})") } else { cause }
}

/// Fails a session however its task ends, so that no thread waits on it for ever.
struct Ending {
    session: Arc<Session>,
    cause: String,
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.session.detach();
        self.session.lose(&self.cause);
    }
}
