//! The daemon's sockets, and HTTP/2 on them.

mod authority;
mod connection;
mod tcp;
mod unix_users;

use std::fs::{self, File, TryLockError};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, anyhow, bail};
use ferricl_net::address::{ADMIN_SOCKET, Address, COMPUTE_SOCKET, parse_host};
use ferricl_net::connect::{FRAME_BYTES, STREAM_WINDOW_BYTES};
use ferricl_proto::v1::Limits;
use rustix::net::RecvFlags;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tower::service_fn;

use self::connection::Connection;
pub use self::connection::{Identity, Peer};
pub use self::tcp::bind_tcp;
pub use self::unix_users::UnixUsers;
use crate::access::certificate::Current;
use crate::access::endpoint::Endpoint;
use crate::access::{Caller, User};
use crate::log::Throttle;
use crate::route::Router;
use crate::strangers::Strangers;

/// How long to pause when a connection cannot be accepted, usually for lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const STREAMS_PER_CONNECTION: u32 = 256;

/// Room for 32 stalled streams. It also sets how many small frames `h2` will hold before it ends a
/// connection, which must be a whole stream's window of single commands behind a long kernel.
const CONNECTION_WINDOW_BYTES: u32 = 32 * STREAM_WINDOW_BYTES;

/// Finds a client whose machine has gone in about half a minute. Unlike HTTP/2 pings, the kernel's
/// probes are answered while a debugger holds the client.
const PROBES: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(5)).with_retries(4);

/// Takes the connections that are ready for HTTP/2.
type Accepted = mpsc::UnboundedSender<Connection>;

/// `compute.sock` or `admin.sock`, which is removed when this is dropped.
pub struct UnixSocket {
    listener: UnixListener,
    path: PathBuf,
    for_admins: bool,
    /// Who every caller is, on a socket for containers.
    user: Option<Arc<User>>,
    /// Who its callers are otherwise.
    pub unix_users: Arc<UnixUsers>,
    /// While it is locked, no other daemon takes the socket for a stale one.
    dir: File,
}

impl UnixSocket {
    pub fn bind(runtime_dir: &Path) -> anyhow::Result<Self> {
        let path = std::path::absolute(runtime_dir)?.join(COMPUTE_SOCKET);
        let bind = || {
            fs::create_dir_all(runtime_dir)?;
            let dir = File::open(runtime_dir)?;
            match dir.try_lock() {
                Err(TryLockError::WouldBlock) => bail!("another daemon serves it: stop that one, or use --runtime-dir"),
                other => other?,
            }
            drop(fs::remove_file(&path));
            Ok(Self {
                listener: UnixListener::bind(&path)?,
                path: path.clone(),
                for_admins: false,
                user: None,
                unix_users: Arc::default(),
                dir,
            })
        };
        bind().with_context(|| format!("cannot listen on {}", path.display()))
    }

    /// Makes `admin.sock` beside this socket.
    pub fn bind_admin(&self) -> anyhow::Result<Self> {
        self.bind_another(self.path.with_file_name(ADMIN_SOCKET), None)
    }

    /// Makes a socket on which anyone who can reach it is `user`.
    pub fn bind_for(&self, user: Arc<User>, path: PathBuf) -> anyhow::Result<Self> {
        self.bind_another(path, Some(user))
    }

    fn bind_another(&self, path: PathBuf, user: Option<Arc<User>>) -> anyhow::Result<Self> {
        let for_admins = user.is_none();
        let bind = || {
            drop(fs::remove_file(&path));
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, PermissionsExt::from_mode(if for_admins { 0o600 } else { 0o666 }))?;
            anyhow::Ok(Self {
                listener,
                path: path.clone(),
                for_admins,
                user,
                unix_users: Arc::clone(&self.unix_users),
                dir: self.dir.try_clone()?,
            })
        };
        bind().with_context(|| format!("cannot listen on {}", path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Who every caller is, on a socket for containers.
    pub fn user(&self) -> Option<Arc<User>> {
        self.user.clone()
    }

    pub fn address(&self) -> Address {
        Address::Unix(self.path.clone())
    }

    pub async fn serve(self, router: Arc<Router>) -> anyhow::Error {
        serve(Arc::clone(&router), async |accepted| {
            let (stream, _) = persist(|| self.listener.accept()).await;
            let credentials = stream.peer_cred()?;
            // The file's mode is not enough: it was set only after the socket was made.
            let is_admin = self.for_admins && [0, rustix::process::geteuid().as_raw()].contains(&credentials.uid());
            let by_uid = || match is_admin {
                true => User::new(format!("uid:{}", credentials.uid()), true, Limits::default()),
                false => self.unix_users.get(credentials.uid()),
            };
            let user = self.user.clone().unwrap_or_else(by_uid);
            let name = format!("pid:{}", credentials.pid().unwrap_or(0)).into();
            tokio::spawn(sort(stream, Caller { user, peer: name }, Arc::clone(&router), accepted.clone()));
            Ok(())
        })
        .await
    }
}

/// A request for a ring starts with a zero, and HTTP/2 never does.
async fn sort(stream: UnixStream, caller: Caller, router: Arc<Router>, accepted: Accepted) {
    let mut first = [1];
    let peek = || Ok(rustix::net::recv(&stream, &mut first, RecvFlags::PEEK)?.0);
    if stream.async_io(Interest::READABLE, peek).await.is_ok() && first == [0] {
        return router.attach(caller, stream).await;
    }
    let peer = Peer { name: caller.peer, identity: Identity::Known(caller.user) };
    drop(accepted.send(Connection::local(stream, peer)));
}

impl Drop for UnixSocket {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.path));
    }
}

pub struct TcpSocket {
    listener: TcpListener,
    local: SocketAddr,
    /// How clients are told to reach it.
    host: String,
    /// With none, anyone may connect, in the clear.
    certificate: Option<Arc<Current>>,
    strangers: Strangers,
    failures: Arc<Throttle>,
}

impl TcpSocket {
    pub async fn bind(host_and_port: &str, certificate: Option<Arc<Current>>) -> anyhow::Result<Self> {
        let listener = bind_tcp(host_and_port).await?;
        let local = listener.local_addr()?;
        let machine = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let written = host_and_port.rsplit_once(':').unwrap_or_default().0;
        let host = parse_host(if local.ip().is_unspecified() { machine.trim() } else { written });
        let host = host.unwrap_or_else(|_| local.ip().to_string());
        Ok(Self { listener, local, host, certificate, strangers: Strangers::new(), failures: Arc::default() })
    }

    pub fn local(&self) -> SocketAddr {
        self.local
    }

    pub fn endpoint(&self) -> Option<Endpoint> {
        Some(Endpoint { host: self.host.clone(), port: self.local.port(), certificate: self.certificate.clone()? })
    }

    pub async fn serve(self, router: Arc<Router>) -> anyhow::Error {
        serve(router, async |accepted| {
            let (stream, from) = persist(|| self.listener.accept()).await;
            self.admit(stream, from, accepted.clone())
        })
        .await
    }

    fn admit(&self, stream: TcpStream, mut from: SocketAddr, accepted: Accepted) -> io::Result<()> {
        if let ip @ IpAddr::V4(_) = from.ip().to_canonical() {
            from.set_ip(ip);
        }
        let name = from.to_string().into();
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&PROBES)?;
        let Some(certificate) = &self.certificate else {
            let identity = Identity::Known(User::new("tcp:anonymous".into(), false, Limits::default()));
            drop(accepted.send(Connection::remote(stream, Peer { name, identity })));
            return Ok(());
        };
        let peer = Peer { name, identity: Identity::ByToken(self.strangers.admit(&stream, from.ip())?.into()) };
        let handshake = certificate.get().acceptor.accept(ferricl_net::tls::buffered(stream));
        let failures = Arc::clone(&self.failures);
        tokio::spawn(async move {
            match handshake.await {
                Ok(stream) => drop(accepted.send(Connection::remote(stream, peer))),
                // A load balancer's probe connects and leaves, which is no news.
                Err(error) if error.kind() == io::ErrorKind::InvalidData && failures.allows() => {
                    tracing::info!(peer = &*peer.name, "refused: the TLS handshake failed: {error}");
                }
                Err(error) => tracing::debug!(peer = &*peer.name, %error, "a TLS handshake failed"),
            }
        });
        Ok(())
    }
}

impl fmt::Display for TcpSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.certificate {
            Some(certificate) => write!(f, "ferricl://{}#sha256={}", self.local, certificate.get().fingerprint),
            None => write!(f, "tcp://{}", self.local),
        }
    }
}

/// Tries to accept a connection until that works.
async fn persist<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

/// Serves until it is dropped, or fails. Each call of `accept` deals with one connection.
async fn serve(router: Arc<Router>, accept: impl AsyncFn(&Accepted) -> io::Result<()>) -> anyhow::Error {
    let (accepted, connections) = mpsc::unbounded_channel();
    let accepting = async {
        loop {
            if let Err(error) = accept(&accepted).await {
                tracing::debug!(%error, "turned a connection away");
            }
        }
    };
    let connections = UnboundedReceiverStream::new(connections).map(io::Result::Ok);
    let served = Server::builder()
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .serve_with_incoming(service_fn(move |request| Arc::clone(&router).call(request)), connections);
    tokio::select! {
        served = served => served.map_or_else(anyhow::Error::from, |()| anyhow!("the listener closed")),
        never = accepting => never,
    }
}
