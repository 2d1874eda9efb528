//! Has one daemon send a parcel (a piece of a buffer) straight to another, so that its bytes bypass the client.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ferricl_proto::v1::parcels_client::ParcelsClient;
use ferricl_proto::v1::{ExpectRequest, SendRequest};

use super::server::{RemoteDevice, explain};
use crate::log;

/// How long a daemon that could not reach another is not asked again.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Whether it is worth trying to send a parcel from `source` to `target`.
pub fn may_send(source: &RemoteDevice, target: &RemoteDevice) -> bool {
    let failed = source.server.failed_peers.lock().get(&target.server.hello.server_id).copied();
    let reaches = source.server.hello.has_peers && failed.is_none_or(|when| when.elapsed() > RETRY_AFTER);
    reaches || source.shares_server_with(target)
}

/// Moves a parcel from `source`'s daemon to `target`'s, and returns whether that worked. Call this only from a task.
pub async fn send(source: &RemoteDevice, target: &RemoteDevice, ticket: Bytes, size: usize) -> bool {
    if source.shares_server_with(target) {
        return true;
    }
    let server_id = &target.server.hello.server_id;
    let send = async {
        let expect = ExpectRequest { ticket: ticket.clone(), size: size as u64 };
        ParcelsClient::new(target.server.channel()).expect(expect).await?;
        ParcelsClient::new(source.server.channel()).send(SendRequest { ticket, server_id: server_id.clone() }).await
    };
    let Err(status) = send.await else { return true };
    log::warn(format_args!("bytes go from {source} to {target} through this program: {}", explain(&status)));
    source.server.failed_peers.lock().insert(server_id.clone(), Instant::now());
    false
}
