//! A session whose client is on this machine, and maps the worker's ring. The daemon only tells it how the session
//! ends.

use std::os::fd::AsFd;
use std::sync::Arc;

use ferricl_ipc::descriptors;
use ferricl_proto::v1::SessionEnd;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::ending::Closing;
use super::sessions::{OPEN_LIMIT, Sessions, Started};
use crate::auth::Caller;
use crate::host::child;

/// Serves one connection. A client that is refused hears nothing, and learns the reason from `Execute`.
pub async fn attach(sessions: &Arc<Sessions>, caller: Caller, mut client: UnixStream) -> Option<()> {
    let open = timeout(OPEN_LIMIT, child::receive(&mut client)).await.ok()?.ok()?;
    let Started { ring, ring_memory, closing, .. } = tokio::select! {
        started = sessions.start(caller, open) => started.ok()?,
        // A client that has left the queue must not cost another its turn.
        _ = client.read_u8() => return None,
    };
    descriptors::send(&client, [ring_memory.as_fd(), ring.doorbell().as_fd()]).ok()?;
    drop((ring, ring_memory));
    let Closing { last_reports, status } = tokio::select! {
        closing = closing => closing.ok()?,
        _ = client.read_u8() => return None,
    };
    child::send(&mut client, &SessionEnd { reason: status.message().into(), last_reports }).await.ok()
}
