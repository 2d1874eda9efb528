//! A connection's socket: TCP, or on Unix a local one.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
#[cfg(unix)]
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::address::Address;

/// Apple's systems lack the flag. Rust turns the signal off for each of its sockets there.
#[cfg(all(unix, not(target_vendor = "apple")))]
const NO_SIGNAL: i32 = libc::MSG_NOSIGNAL;
#[cfg(any(windows, target_vendor = "apple"))]
const NO_SIGNAL: i32 = 0;

/// How long a TCP peer may stay silent before it counts as gone.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

/// How long a machine has to accept a connection. Its kernel does that, however busy its daemon is.
const ACCEPT_LIMIT: Duration = Duration::from_secs(10);

/// Follows one socket of a channel. It is dropped just before the socket closes.
pub trait SocketWatcher: Send + Unpin + 'static {
    /// Everything that HTTP/2 and TLS had buffered is now with the kernel.
    fn flushed(&self) {}

    fn sent(&self, _bytes: usize) {}

    fn received(&self, _bytes: usize) {}
}

impl SocketWatcher for () {}

pub enum Stream {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(UnixStream),
}

impl Stream {
    pub async fn open(address: &Address) -> io::Result<Self> {
        match address {
            #[cfg(unix)]
            Address::Unix(path) => Ok(Self::Unix(UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::Error::other("no daemon runs on this system")),
            Address::Tcp { host, port } | Address::Tls { host, port, .. } => {
                let silent = format!("nothing answered there within {} s", ACCEPT_LIMIT.as_secs());
                let stream = timeout(ACCEPT_LIMIT, TcpStream::connect((host.as_str(), *port))).await;
                let stream = stream.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, silent))??;
                stream.set_nodelay(true)?;
                // The kernel's probes, unlike HTTP/2 pings, go on while a debugger holds either end.
                let probes = TcpKeepalive::new().with_time(SILENCE_LIMIT / 3).with_interval(SILENCE_LIMIT / 6);
                SockRef::from(&stream).set_tcp_keepalive(&probes)?;
                #[cfg(any(target_os = "linux", target_os = "android"))]
                SockRef::from(&stream).set_tcp_user_timeout(Some(SILENCE_LIMIT))?;
                Ok(Self::Tcp(stream))
            }
        }
    }

    pub fn socket(&self) -> SockRef<'_> {
        match self {
            Self::Tcp(stream) => SockRef::from(stream),
            #[cfg(unix)]
            Self::Unix(stream) => SockRef::from(stream),
        }
    }
}

/// A stream whose writes never raise `SIGPIPE`, which would end a program that has loaded the ICD.
pub struct Socket<W> {
    pub watcher: W,
    pub stream: Stream,
}

impl<W: SocketWatcher> AsyncRead for Socket<W> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (Self { watcher, stream }, before) = (self.get_mut(), buf.filled().len());
        let read = match stream {
            Stream::Tcp(stream) => Pin::new(stream).poll_read(cx, buf),
            #[cfg(unix)]
            Stream::Unix(stream) => Pin::new(stream).poll_read(cx, buf),
        };
        read.map_ok(|()| watcher.received(buf.filled().len() - before))
    }
}

impl<W: SocketWatcher> AsyncWrite for Socket<W> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let send = || self.stream.socket().send_vectored_with_flags(bufs, NO_SIGNAL);
        loop {
            let sent = match &self.stream {
                Stream::Tcp(stream) => {
                    ready!(stream.poll_write_ready(cx))?;
                    stream.try_io(Interest::WRITABLE, send)
                }
                #[cfg(unix)]
                Stream::Unix(stream) => {
                    ready!(stream.poll_write_ready(cx))?;
                    stream.try_io(Interest::WRITABLE, send)
                }
            };
            if !sent.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return Poll::Ready(sent.inspect(|&bytes| self.watcher.sent(bytes)));
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watcher.flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.stream.socket().shutdown(std::net::Shutdown::Write))
    }
}
