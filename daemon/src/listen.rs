//! The daemon's sockets, and HTTP/2 on them.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use ferricl_proto::address::{Address, COMPUTE_SOCKET};
use ferricl_proto::connect::{FRAME_BYTES, STREAM_WINDOW_BYTES};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio_stream::{Stream, StreamExt};
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tower::service_fn;

use crate::service::Daemon;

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

/// `compute.sock`, which is removed when this is dropped.
pub struct UnixSocket {
    listener: UnixListener,
    path: PathBuf,
    /// While it is locked, no other daemon takes the socket for a stale one.
    _dir: File,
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
            Ok(Self { listener: UnixListener::bind(&path)?, path: path.clone(), _dir: dir })
        };
        bind().with_context(|| format!("cannot listen on {}", path.display()))
    }

    pub fn address(&self) -> Address {
        Address::Unix(self.path.clone())
    }

    pub async fn serve(self, daemon: Arc<Daemon>) -> anyhow::Error {
        serve(daemon, async || Ok(self.listener.accept().await?.0)).await
    }
}

impl Drop for UnixSocket {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.path));
    }
}

pub struct TcpSocket(TcpListener);

impl TcpSocket {
    pub async fn bind(host_and_port: &str) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(host_and_port).await;
        listener.map(Self).with_context(|| format!("cannot listen on {host_and_port:?}, which should be HOST:PORT"))
    }

    pub fn address(&self) -> io::Result<Address> {
        self.0.local_addr().map(|local| Address::Tcp { host: local.ip().to_string(), port: local.port() })
    }

    pub async fn serve(self, daemon: Arc<Daemon>) -> anyhow::Error {
        let accept = async || -> io::Result<TcpStream> {
            let (stream, _) = self.0.accept().await?;
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&PROBES)?;
            Ok(stream)
        };
        serve(daemon, accept).await
    }
}

/// Serves until it is dropped, or fails.
async fn serve<S>(daemon: Arc<Daemon>, accept: impl AsyncFn() -> io::Result<S>) -> anyhow::Error
where
    S: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let served = Server::builder()
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .serve_with_incoming(service_fn(move |request| Arc::clone(&daemon).call(request)), connections(&accept));
    served.await.map_or_else(anyhow::Error::from, |()| anyhow!("the listener closed"))
}

fn connections<S>(accept: &impl AsyncFn() -> io::Result<S>) -> impl Stream<Item = io::Result<S>> {
    tokio_stream::iter(std::iter::repeat(accept)).then(async |accept| {
        let accepted = accept().await;
        if let Err(error) = &accepted {
            tracing::warn!(%error, "cannot accept a connection");
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
        accepted
    })
}
