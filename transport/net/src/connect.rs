//! A client's connection to a daemon, with HTTP/2 tuned for bulk transfers.

use std::error::Error;
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use ferricl_proto::v1::compute_client::ComputeClient;
use ferricl_proto::v1::{HelloRequest, HelloResponse};
use ferricl_proto::{MAX_MESSAGE_BYTES, PROTOCOL_VERSION};
use hyper_util::rt::TokioIo;
pub use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use tonic::Code;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Endpoint;

use crate::address::{Address, authority, without_zone};
use crate::pace::Paced;
pub use crate::socket::SocketWatcher;
use crate::socket::{Socket, Stream};
use crate::tls;

/// The largest HTTP/2 frame that either side accepts. Small frames cost most of the bulk speed.
pub const FRAME_BYTES: u32 = 1 << 20;

/// The HTTP/2 window of one stream: what a receiver that has stalled must hold.
pub const STREAM_WINDOW_BYTES: u32 = 8 << 20;

/// The window of a connection. It has room for several streams, so that one that has stalled does
/// not stop the rest.
pub const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;

/// For how long in all a client pauses between tries that fail. A tunnel or a link may be about to come back.
const RETRY_LIMIT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// How long a server that the user has named has to answer.
pub const NAMED_DEADLINE: Duration = Duration::from_secs(60);

/// A connection that sends its address's token, if any, with each request.
pub type Channel = InterceptedService<tonic::transport::Channel, Bearer>;

#[derive(Clone, Debug)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    fn new(address: &Address) -> Self {
        let Address::Tls { secret, .. } = address else { return Self(None) };
        let mut header = AsciiMetadataValue::try_from(format!("Bearer {}", secret.expose())).ok();
        header.iter_mut().for_each(|header| header.set_sensitive(true));
        Self(header)
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot connect to {address}: {cause}")]
    Unreachable { address: Address, cause: String },
    #[error("{address} did not answer within {:.1} s", deadline.as_secs_f32())]
    Silent { address: Address, deadline: Duration },
    #[error("{address} did not answer as a ferricl daemon: {cause}")]
    Refused { address: Address, cause: String },
    #[error("{address} refused this client: {cause}")]
    Denied { address: Address, cause: String },
    #[error("{address} speaks protocol version {version}, and this client {PROTOCOL_VERSION}")]
    Version { address: Address, version: u32 },
}

/// A daemon that has answered `Hello`.
#[derive(Clone, Debug)]
pub struct Connection {
    pub client: ComputeClient<Channel>,
    pub hello: HelloResponse,
}

/// The variable that gives a slow server or network longer to answer.
pub const DEADLINE_VARIABLE: &str = "FERRICL_CONNECT_SECONDS";

/// The variable that says how long a client waits its turn at a limit on sessions or builds.
pub const QUEUE_VARIABLE: &str = "FERRICL_QUEUE_SECONDS";

/// The header that gives a build that time, in milliseconds. A session has `OpenSession.queue_ms`.
pub const QUEUE_HEADER: &str = "ferricl-queue-ms";

/// The deadline that [`DEADLINE_VARIABLE`] sets, or else `usual`.
pub fn deadline_or(usual: Duration) -> Result<Duration, String> {
    Ok(seconds_in(DEADLINE_VARIABLE, 0.01..=3600.0)?.unwrap_or(usual))
}

pub fn is_deadline_stated() -> bool {
    std::env::var_os(DEADLINE_VARIABLE).is_some_and(|text| !text.is_empty())
}

/// The time that a variable holds, if it is set.
pub fn seconds_in(variable: &str, allowed: RangeInclusive<f64>) -> Result<Option<Duration>, String> {
    let Some(text) = std::env::var_os(variable).filter(|text| !text.is_empty()) else { return Ok(None) };
    let seconds = text.to_string_lossy().trim().parse().ok().filter(|seconds| allowed.contains(seconds));
    let mistake = || format!("{variable} is {text:?}, not a number from {} to {}", allowed.start(), allowed.end());
    seconds.map(|seconds| Some(Duration::from_secs_f64(seconds))).ok_or_else(mistake)
}

/// Connects and agrees on a version, all within `deadline`.
pub async fn connect(address: &Address, deadline: Duration) -> Result<Connection, ConnectError> {
    let (channel, hello) = open_channel(address, |_| (), deadline).await?;
    Ok(Connection { client: compute_client(channel), hello })
}

/// Agrees on a version over a new [`channel`], within `deadline`. It waits for a daemon that is busy, tries again for a
/// while if the network fails, and gives up at once where no daemon can be.
pub async fn open_channel<W: SocketWatcher>(
    address: &Address,
    watch: impl Fn(SockRef<'_>) -> W + Clone + Send + 'static,
    deadline: Duration,
) -> Result<(Channel, HelloResponse), ConnectError> {
    let mut failure = None;
    let tries = async {
        // Only the pauses count, so that a client which is short of processor time gets as many tries as any.
        let mut paused = Duration::ZERO;
        loop {
            let channel = channel(address, watch.clone());
            match compute_client(channel.clone()).hello(HELLO).await {
                // After a timeout, it tries again only if the user has set a deadline.
                Err(status) if is_kind(&status, io::ErrorKind::TimedOut) && is_deadline_stated() => {
                    failure = Some(status)
                }
                Err(status) if paused < RETRY_LIMIT && may_pass(address, &status) => failure = Some(status),
                answer => return Ok((channel, agree(address, answer)?)),
            }
            sleep(RETRY_PAUSE).await;
            paused += RETRY_PAUSE;
        }
    };
    timeout(deadline, tries).await.unwrap_or_else(|_| {
        let silent = || ConnectError::Silent { address: address.clone(), deadline };
        Err(failure.map_or_else(silent, |status| explain(address, &status)))
    })
}

/// Whether another try might succeed where this one failed.
fn may_pass(address: &Address, status: &tonic::Status) -> bool {
    match address {
        // The daemon has more connections to accept than its socket holds.
        Address::Unix(_) => is_kind(status, io::ErrorKind::WouldBlock),
        _ if is_untrusted(status) || is_kind(status, io::ErrorKind::TimedOut) => false,
        // A proxy's 502, 503 and 504 arrive as `Unavailable`.
        _ => status.source().is_some() || status.code() == Code::Unavailable,
    }
}

/// Whether the server's certificate is not the one that the address calls for.
pub fn is_untrusted(status: &tonic::Status) -> bool {
    io_errors(status).any(|error| error.get_ref().is_some_and(|cause| cause.is::<tls::Untrusted>()))
}

/// Whether an I/O error of this kind caused the failure.
pub fn is_kind(status: &tonic::Status, kind: io::ErrorKind) -> bool {
    io_errors(status).any(|error| error.kind() == kind)
}

fn io_errors(status: &tonic::Status) -> impl Iterator<Item = &io::Error> {
    causes(status).filter_map(|cause| cause.downcast_ref())
}

/// Agrees on a version with the daemon behind `client`, in one try and within `deadline`.
pub async fn exchange_hello(
    address: &Address,
    mut client: ComputeClient<Channel>,
    deadline: Duration,
) -> Result<Connection, ConnectError> {
    let answer = timeout(deadline, client.hello(HELLO)).await;
    let answer = answer.map_err(|_| ConnectError::Silent { address: address.clone(), deadline })?;
    Ok(Connection { client, hello: agree(address, answer)? })
}

const HELLO: HelloRequest = HelloRequest { min_version: PROTOCOL_VERSION, max_version: PROTOCOL_VERSION };

fn agree(
    address: &Address,
    answer: Result<tonic::Response<HelloResponse>, tonic::Status>,
) -> Result<HelloResponse, ConnectError> {
    match answer.map_err(|status| explain(address, &status))?.into_inner() {
        hello if hello.version == PROTOCOL_VERSION => Ok(hello),
        hello => Err(ConnectError::Version { address: address.clone(), version: hello.version }),
    }
}

fn explain(address: &Address, status: &tonic::Status) -> ConnectError {
    let (address, cause) = (address.clone(), describe(status));
    match address {
        _ if never_connected(status) => ConnectError::Unreachable { address, cause },
        _ if status.code() == Code::Unauthenticated => ConnectError::Denied { address, cause },
        Address::Tcp { .. } if status.source().is_some() => {
            let cause = format!("{cause}; a daemon without --insecure needs a ferricl:// address");
            ConnectError::Refused { address, cause }
        }
        _ => ConnectError::Refused { address, cause },
    }
}

pub fn compute_client(channel: Channel) -> ComputeClient<Channel> {
    ComputeClient::new(channel)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES)
}

/// A channel that connects when first used. It must be made within a tokio runtime.
/// `watch` is called with each socket that it opens.
pub fn channel<W: SocketWatcher>(
    address: &Address,
    watch: impl Fn(SockRef<'_>) -> W + Clone + Send + 'static,
) -> Channel {
    let (bearer, endpoint, address) = (Bearer::new(address), endpoint(address), address.clone());
    let connector = tower::service_fn(move |_| {
        let (address, watch) = (address.clone(), watch.clone());
        async move {
            let stream = Stream::open(&address).await?;
            let socket = Socket { watcher: watch(stream.socket()), stream };
            let stream: Box<dyn AsyncStream> = match address {
                Address::Tls { host, fingerprint, .. } => {
                    Box::new(tls::secure(socket, without_zone(&host), fingerprint).await?)
                }
                Address::Tcp { .. } | Address::Unix(_) => Box::new(socket),
            };
            io::Result::Ok(TokioIo::new(Paced::new(stream)))
        }
    });
    let channel = endpoint
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .connect_with_connector_lazy(connector);
    InterceptedService::new(channel, bearer)
}

/// Requests name the address's host, because a proxy may route them by it.
fn endpoint(address: &Address) -> Endpoint {
    let origin = match address {
        Address::Tls { host, port, .. } => format!("https://{}", authority(without_zone(host), *port)).parse().ok(),
        Address::Tcp { host, port } => format!("http://{}", authority(without_zone(host), *port)).parse().ok(),
        Address::Unix(_) => None,
    };
    origin.into_iter().fold(Endpoint::from_static("http://ferricl"), Endpoint::origin)
}

/// A socket of any kind, with TLS or without.
pub trait AsyncStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> AsyncStream for S {}

/// Why a call failed, in a few words: the daemon's own, or else the deepest cause.
pub fn describe(status: &tonic::Status) -> String {
    match causes(status).last() {
        Some(cause) => cause.to_string(),
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => status.message().to_owned(),
    }
}

pub fn never_connected(status: &tonic::Status) -> bool {
    causes(status).any(|cause| cause.is::<tonic::ConnectError>())
}

fn causes(status: &tonic::Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(status.source(), |&cause| cause.source())
}
