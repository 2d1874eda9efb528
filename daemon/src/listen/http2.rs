//! HTTP/2 on the connections that a socket accepts.

use std::io;
use std::time::Duration;

use anyhow::anyhow;
use ferricl_net::connect::{FRAME_BYTES, STREAM_WINDOW_BYTES};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;

use super::connection::Connection;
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
    let served = Server::builder()
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .serve_with_incoming(router.grpc.clone(), UnboundedReceiverStream::new(connections).map(io::Result::Ok));
    tokio::select! {
        served = served => served.map_or_else(anyhow::Error::from, |()| anyhow!("the listener closed")),
        never = accepting => never,
    }
}
