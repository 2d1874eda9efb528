//! A connection, with what is known of its far end before any request.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use ferricl_proto::connect::Carrier;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;
use tonic::transport::server::Connected;

use crate::access::User;

/// How long a TLS connection may last without showing a token.
const STRANGER_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Peer {
    /// Its network address, or its process.
    pub name: Arc<str>,
    pub identity: Identity,
}

#[derive(Clone)]
pub enum Identity {
    /// The socket that it came by settles who it is.
    Known(Arc<User>),
    /// Each request must carry a token.
    ByToken(Probation),
}

/// Cuts a connection off unless it is ended in time.
#[derive(Clone)]
pub struct Probation(Arc<Mutex<Option<oneshot::Sender<()>>>>);

impl Probation {
    /// Holds `place` until the connection shows a token, closes, or is cut off.
    pub fn start(stream: &TcpStream, place: OwnedSemaphorePermit) -> io::Result<Self> {
        let socket = SockRef::from(stream).try_clone()?;
        let (end, ended) = oneshot::channel();
        tokio::spawn(async move {
            if timeout(STRANGER_LIMIT, ended).await.is_err() {
                drop(socket.shutdown(Shutdown::Both));
            }
            drop(place);
        });
        Ok(Self(Arc::new(Mutex::new(Some(end)))))
    }

    pub fn end(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

pub struct Connection {
    pub stream: Box<dyn Carrier>,
    pub peer: Peer,
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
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
