//! The daemons that the environment names, and the gRPC calls to them.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ferricl_proto::address::{Address, SERVERS_VARIABLE};
use ferricl_proto::connect::{self, Channel, describe};
use ferricl_proto::v1::build_request::Request;
use ferricl_proto::v1::build_response::Response;
use ferricl_proto::v1::compute_client::ComputeClient;
use ferricl_proto::v1::{BuildJob, BuildRequest, BuildResult, CommandBatch, Device, OpenSession};
use ferricl_proto::{MAX_MESSAGE_BYTES, PROTOCOL_VERSION, saved};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::Stream;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::includes::Includes;
use super::{Session, driver};
use crate::error::Result;
use crate::host::fork::{ParentOnly, PerProcess};
use crate::lock::Lock;
use crate::log;

/// The loader asks for devices in every OpenCL program on the machine, so a dead server must not hold it up for long.
const GREETING_DEADLINE: Duration = Duration::from_millis(1500);

struct Server {
    address: Address,
    client: PerProcess<ComputeClient<Channel>>,
}

impl Server {
    /// Call this only from a task.
    fn client(&self) -> ComputeClient<Channel> {
        self.client.get_or_init(|| connect::compute_client(connect::channel(&self.address, ParentOnly::new))).clone()
    }

    async fn devices(self: Arc<Self>) -> std::result::Result<Vec<RemoteDevice>, String> {
        let greeted = connect::greet(&self.address, self.client(), GREETING_DEADLINE).await;
        let hello = greeted.map_err(|error| error.to_string())?.hello;
        if hello.devices.is_empty() {
            return Err(format!("{} has no devices", self.address));
        }
        let device = |description| RemoteDevice { server: self.clone(), description, session: PerProcess::new() };
        Ok(hello.devices.into_iter().map(device).collect())
    }
}

/// Asks all servers at once for their devices, and says why any has none to offer.
pub fn discover() -> Result<Vec<RemoteDevice>> {
    let listed = std::env::var_os(SERVERS_VARIABLE).unwrap_or_default();
    let mut addresses: Vec<_> = Address::parse_list(&listed.to_string_lossy()).collect();
    let mut advice = String::new();
    if addresses.is_empty() {
        addresses.extend(saved::read().inspect_err(|problem| log::error(problem)).into_iter().flatten().map(Ok));
    }
    if addresses.is_empty() {
        addresses.extend(Address::default_sockets().into_iter().map(Ok));
        advice = format!("; start `ferricl serve`, or set {SERVERS_VARIABLE}");
    }
    let driver = driver::get()?;
    let mut greetings = Vec::new();
    for (index, address) in addresses.iter().enumerate() {
        match address {
            Ok(_) if addresses[..index].contains(address) => {}
            Ok(address) => {
                let server = Arc::new(Server { address: address.clone(), client: PerProcess::new() });
                greetings.push(driver.spawn(server.devices()));
            }
            Err(mistake) => log::error(format_args!("{SERVERS_VARIABLE}: {mistake}")),
        }
    }
    let mut devices = Vec::new();
    for greeting in greetings {
        match driver.wait(greeting).unwrap_or_else(|panic| Err(panic.to_string())) {
            Ok(offered) => devices.extend(offered),
            Err(cause) => log::error(format_args!("{cause}{advice}")),
        }
    }
    if !devices.is_empty() {
        driver.keep_running()?;
    }
    Ok(devices)
}

/// A device of some daemon.
pub struct RemoteDevice {
    server: Arc<Server>,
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

    /// Carries `session` over an `Execute` stream until that ends.
    pub(super) fn carry(&'static self, session: Arc<Session>) {
        session.driver.spawn(async move {
            let mut ending = Ending { session: session.clone(), cause: "the client failed".to_owned() };
            let Err(cause) = self.execute(session).await;
            ending.cause = cause;
        });
    }

    async fn execute(&self, session: Arc<Session>) -> std::result::Result<std::convert::Infallible, String> {
        let program = std::env::current_exe().ok();
        let name = program.as_deref().and_then(std::path::Path::file_name).unwrap_or_default();
        let open = OpenSession {
            version: PROTOCOL_VERSION,
            device_id: self.description.id.clone(),
            client_name: name.to_string_lossy().into_owned(),
        };
        let commands = Commands { open: Some(open), session: session.clone() };
        let mut reports = self.server.client().execute(commands).await.map_err(explain)?.into_inner();
        while let Some(batch) = reports.message().await.map_err(explain)? {
            session.receive(batch)?;
        }
        Err("the daemon ended the session".to_owned())
    }

    /// Runs one build, serving the files that it includes. Call this only from a task.
    pub async fn build(&self, mut job: BuildJob) -> Result<BuildResult> {
        let failed = |cause: String| error!(CL_OUT_OF_RESOURCES, "cannot build for {self}: {cause}");
        job.device_id.clone_from(&self.description.id);
        if job.encoded_len() >= MAX_MESSAGE_BYTES {
            return Err(failed(format!("the sources are larger than {} MiB", MAX_MESSAGE_BYTES >> 20)));
        }
        let mut includes = Includes::new(&job);
        let (requests, stream) = mpsc::unbounded_channel();
        // The stream closes only with the call, whose responses then say why.
        let send = |request| drop(requests.send(BuildRequest { request: Some(request) }));
        send(Request::Job(job));
        let call = self.server.client().build(UnboundedReceiverStream::new(stream)).await;
        let mut responses = call.map_err(|status| failed(explain(status)))?.into_inner();
        loop {
            match responses.message().await.map_err(|status| failed(explain(status)))?.and_then(|it| it.response) {
                Some(Response::Wanted(path)) => send(Request::File(includes.serve(path))),
                Some(Response::Result(result)) => return Ok(result),
                None => return Err(failed("the daemon sent no result".to_owned())),
            }
        }
    }
}

impl fmt::Display for RemoteDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} of {}", self.description.id, self.server.address)
    }
}

/// The daemon's own words, or else what became of the connection.
fn explain(status: tonic::Status) -> String {
    match std::error::Error::source(&status) {
        Some(_) => format!("the daemon has stopped or cannot be reached ({})", describe(&status)),
        None => describe(&status),
    }
}

/// Fails a session however its task ends, so that no thread waits on it for ever.
struct Ending {
    session: Arc<Session>,
    cause: String,
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.session.lose(&self.cause);
    }
}

struct Commands {
    open: Option<OpenSession>,
    session: Arc<Session>,
}

impl Stream for Commands {
    type Item = CommandBatch;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<CommandBatch>> {
        if let Some(open) = self.open.take() {
            return Poll::Ready(Some(CommandBatch { open: Some(open), commands: Vec::new() }));
        }
        self.session.poll_commands(cx).map(|batch| batch.map(|commands| CommandBatch { open: None, commands }))
    }
}
