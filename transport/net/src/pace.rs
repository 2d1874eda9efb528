//! Has HTTP/2 hand on what it has read before it reads more.
//!
//! Its task reads for as long as the socket has bytes. When the receiver is the slower end, that is a whole window. The
//! bytes would then have left the cache before they were used, and the sender would stand still until they had been.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// About what one message of a long transfer holds. Each copy of it then finds the last in the second-level cache.
pub const TURN_BYTES: usize = 256 << 10;

/// A stream that lets other tasks run each time that it has given [`TURN_BYTES`] without a pause.
pub struct Paced<S> {
    stream: S,
    given: usize,
}

impl<S> Paced<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, given: 0 }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Paced<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.given >= TURN_BYTES {
            self.given = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buf.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(cx, buf);
        self.given = if read.is_ready() { self.given + buf.filled().len() - before } else { 0 };
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Paced<S> {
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use tokio::io::AsyncReadExt;

    use super::*;

    #[test]
    fn another_task_runs_while_a_stream_never_runs_dry() {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let (sent, has_run) = (vec![7; 3 * TURN_BYTES], Arc::new(AtomicBool::new(false)));
            let (mut stream, mut received, other) = (Paced::new(&sent[..]), Vec::new(), has_run.clone());
            tokio::spawn(async move { other.store(true, Ordering::Relaxed) });
            stream.read_to_end(&mut received).await.unwrap();
            assert!(has_run.load(Ordering::Relaxed) && received == sent);
        });
    }
}
