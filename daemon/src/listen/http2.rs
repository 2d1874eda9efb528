//! HTTP/2 on the connections that a socket accepts.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::anyhow;
use ferricl_net::connect::{AsyncStream, FRAME_BYTES, STREAM_WINDOW_BYTES};
use ferricl_net::pace::Paced;
use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::Connected;

use super::authority::AuthorityFixer;
use crate::rpc::layers::authentication::Peer;
use crate::rpc::router::Router;

/// How long to pause when a connection cannot be accepted, usually for lack of descriptors.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const STREAMS_PER_CONNECTION: u32 = 256;

/// Room for 32 stalled streams. It also sets how many small frames `h2` will hold before it ends a connection. That
/// must cover a whole stream's window of single commands, which may wait behind a long kernel.
const CONNECTION_WINDOW_BYTES: u32 = 32 * STREAM_WINDOW_BYTES;

/// Takes the connections that are ready for HTTP/2.
pub type Accepted = mpsc::UnboundedSender<Connection>;

/// Serves until it is dropped, or fails. `admit` prepares each connection that `accept` returns.
pub async fn serve<T>(
    router: &Router,
    accept: impl AsyncFn() -> io::Result<T>,
    admit: impl Fn(T, Accepted) -> io::Result<()>,
) -> anyhow::Error {
    let (accepted, connections) = mpsc::unbounded_channel();
    let accepting = async {
        loop {
            match accept().await.map(|connection| admit(connection, accepted.clone())) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::debug!(%error, "turned a connection away"),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    };
    tokio::select! {
        served = speak_http2(router, connections) => served.map_or_else(anyhow::Error::from, |()| anyhow!("the listener closed")),
        never = accepting => never,
    }
}

/// It is boxed, and not generic, so that the server is compiled only once.
fn speak_http2(
    router: &Router,
    connections: mpsc::UnboundedReceiver<Connection>,
) -> LocalBoxFuture<'static, Result<(), tonic::transport::Error>> {
    let server = Server::builder()
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION);
    Box::pin(
        server.serve_with_incoming(router.grpc.clone(), UnboundedReceiverStream::new(connections).map(io::Result::Ok)),
    )
}

/// A connection, with what is known of its far end before any request.
pub struct Connection {
    stream: Box<dyn AsyncStream>,
    peer: Peer,
    fixer: Option<AuthorityFixer>,
}

impl Connection {
    pub fn remote(stream: impl AsyncStream + 'static, peer: Peer) -> Self {
        Self { stream: Box::new(Paced::new(stream)), peer, fixer: None }
    }

    pub fn local(stream: tokio::net::UnixStream, peer: Peer) -> Self {
        Self { stream: Box::new(stream), peer, fixer: Some(AuthorityFixer::new()) }
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let start = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        if let Some(fixer) = &mut self.fixer {
            fixer.fix(&mut buf.filled_mut()[start..]);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
