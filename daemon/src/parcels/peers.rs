//! The daemons that the operator lets this one send to. It connects to no others.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferricl_net::address::Address;
use ferricl_net::connect::{Channel, channel, describe};
use ferricl_proto::v1::Parcel;
use ferricl_proto::v1::parcels_client::ParcelsClient;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Request, Status};
use uuid::Uuid;

use super::store::{self, LIFETIME, Ticket};

const TICKET_HEADER: &str = "ferricl-ticket-bin";
const IDENTIFY_LIMIT: Duration = Duration::from_secs(10);

pub struct Peers {
    /// This daemon's id, which clients name it by.
    pub own_id: String,
    peers: Mutex<Vec<Arc<Peer>>>,
}

struct Peer {
    address: Address,
    client: ParcelsClient<Channel>,
    /// The id that it last reported. Clients name it by that, because they may reach it at another address.
    id: Mutex<Option<String>>,
}

impl Peers {
    pub fn new() -> Self {
        Self { own_id: Uuid::new_v4().to_string(), peers: Mutex::default() }
    }

    /// Replaces the list. Parcels that are on their way still arrive.
    pub fn allow(&self, allowed: impl Iterator<Item = Address>) {
        let peer = |address| {
            Arc::new(Peer { client: ParcelsClient::new(channel(&address, |_| ())), address, id: Mutex::default() })
        };
        *self.peers.lock() = allowed.map(peer).collect();
    }

    pub fn any(&self) -> bool {
        !self.peers.lock().is_empty()
    }

    pub async fn send(&self, id: &str, ticket: &[u8], contents: Bytes) -> Result<(), Status> {
        let peer = self.find(id).await;
        let peer =
            peer.ok_or_else(|| Status::failed_precondition("none of the daemon's peers answers as the target"))?;
        let mut request = Request::new(Parcel { contents });
        request.metadata_mut().insert_bin(TICKET_HEADER, MetadataValue::from_bytes(ticket));
        let failed = |cause: String| Status::unavailable(format!("cannot deliver to {}: {cause:.200}", peer.address));
        let delivered = timeout(LIFETIME, peer.client.clone().deliver(request)).await;
        delivered.map_err(|late| failed(late.to_string()))?.map(drop).map_err(|status| failed(describe(&status)))
    }

    async fn find(&self, id: &str) -> Option<Arc<Peer>> {
        let is_it = |peer: &&Arc<Peer>| peer.id.lock().as_deref() == Some(id);
        let (peers, mut asked) = (self.peers.lock().clone(), JoinSet::new());
        if !peers.iter().any(|peer| is_it(&peer)) {
            for peer in &peers {
                asked.spawn(timeout(IDENTIFY_LIMIT, Arc::clone(peer).identify()));
            }
        }
        loop {
            if let Some(peer) = peers.iter().find(is_it) {
                return Some(Arc::clone(peer));
            }
            drop(asked.join_next().await?);
        }
    }
}

impl Peer {
    async fn identify(self: Arc<Self>) {
        match self.client.clone().identify(()).await {
            Ok(answer) => *self.id.lock() = Some(answer.into_inner().server_id),
            Err(status) => tracing::warn!(peer = %self.address, cause = describe(&status), "a peer does not answer"),
        }
    }
}

/// The ticket that a peer shows when it delivers a parcel.
pub fn ticket_in(metadata: &MetadataMap) -> Result<Ticket, Status> {
    store::parse(&metadata.get_bin(TICKET_HEADER).and_then(|ticket| ticket.to_bytes().ok()).unwrap_or_default())
}
