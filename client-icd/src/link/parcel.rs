//! The calls that take a parcel from one device's daemon to another's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferricl_proto::v1::parcels_client::ParcelsClient;
use ferricl_proto::v1::{ExpectRequest, SendRequest};

use super::RemoteDevice;
use super::server::explain;
use crate::log;

/// How long a daemon that could not reach another is not asked again.
const RETRY_AFTER: Duration = Duration::from_secs(60);

impl RemoteDevice {
    /// Whether a parcel from here may reach `target`.
    pub fn may_send_to(&self, target: &Self) -> bool {
        let failed = self.server.failed_peers.lock().get(&target.server.hello.server_id).copied();
        let reaches = self.server.hello.has_peers && failed.is_none_or(|when| when.elapsed() > RETRY_AFTER);
        reaches || Arc::ptr_eq(&self.server, &target.server)
    }

    /// Gets the parcel that this device has left with its daemon to `target`'s. Call this only from a task.
    pub async fn send_parcel(&self, target: &Self, ticket: Bytes, size: usize) -> bool {
        if Arc::ptr_eq(&self.server, &target.server) {
            return true;
        }
        let server_id = &target.server.hello.server_id;
        let send = async {
            let expect = ExpectRequest { ticket: ticket.clone(), size: size as u64 };
            ParcelsClient::new(target.server.channel()).expect(expect).await?;
            ParcelsClient::new(self.server.channel()).send(SendRequest { ticket, server_id: server_id.clone() }).await
        };
        let Err(status) = send.await else { return true };
        log::warn(format_args!("bytes go from {self} to {target} through this program: {}", explain(&status)));
        self.server.failed_peers.lock().insert(server_id.clone(), Instant::now());
        false
    }
}
