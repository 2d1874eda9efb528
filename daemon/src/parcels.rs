//! A parcel is a buffer's bytes on their way from one device to another, which do not pass through the client. The
//! daemon holds each under a ticket for a minute at most, and may send it on to a peer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferricl_net::address::Address;
use ferricl_net::connect::{Channel, channel, describe};
use ferricl_proto::PARCEL_BYTES;
use ferricl_proto::v1::parcels_client::ParcelsClient;
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Request, Status};
use uuid::Uuid;

use crate::auth::User;
use crate::sharing::{Account, Budget};

const LIFETIME: Duration = Duration::from_secs(60);

const MOST_BYTES: usize = 256 << 20;
const MOST_BYTES_PER_USER: usize = 64 << 20;

/// What the smallest parcel counts for, which bounds their number.
const LEAST_WEIGHT: usize = 64 << 10;

pub type Ticket = [u8; 16];

#[derive(Clone)]
pub struct Parcels {
    by_ticket: Arc<Mutex<HashMap<Ticket, Parcel>>>,
    budget: Budget,
}

struct Parcel {
    user: String,
    size: usize,
    state: State,
    expiry: AbortHandle,
    _account: Account,
}

enum State {
    Expected,
    /// Its ticket has been shown, and is good for nothing more.
    Arriving,
    Held(Bytes),
    Leaving,
}

impl State {
    /// A copy, because a slice would keep its whole message, which may be far larger.
    fn holding(contents: &[u8]) -> Self {
        Self::Held(Bytes::copy_from_slice(contents))
    }
}

/// Removes a parcel when dropped.
pub struct Leaving<'a>(&'a Parcels, Ticket);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0.by_ticket.lock().remove(&self.1);
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        self.expiry.abort();
    }
}

impl Parcels {
    pub fn new(budget: Budget) -> Self {
        Self { by_ticket: Arc::default(), budget }
    }

    pub fn deposit(&self, user: &User, ticket: &[u8], contents: Bytes) -> Result<(), Status> {
        self.add(user, ticket, contents.len(), State::holding(&contents))
    }

    /// Makes room for a parcel that a peer will deliver.
    pub fn expect(&self, user: &User, ticket: &[u8], size: usize) -> Result<(), Status> {
        self.add(user, ticket, size, State::Expected)
    }

    pub fn withdraw(&self, user: &User, ticket: &[u8]) -> Result<(Bytes, Leaving<'_>), Status> {
        let (ticket, mut parcels) = (parse(ticket)?, self.by_ticket.lock());
        let parcel = parcels.get_mut(&ticket).filter(|parcel| parcel.user == user.name).ok_or_else(unknown)?;
        let State::Held(contents) = &mut parcel.state else { return Err(unknown()) };
        let contents = std::mem::take(contents);
        parcel.state = State::Leaving;
        Ok((contents, Leaving(self, ticket)))
    }

    /// Uses up a ticket that a peer has shown, before any of its bytes are read.
    pub fn admit(&self, ticket: Ticket) -> Result<(), Status> {
        let mut parcels = self.by_ticket.lock();
        let expected = parcels.get_mut(&ticket).filter(|parcel| matches!(parcel.state, State::Expected));
        expected.ok_or_else(|| Status::unauthenticated(unknown().message()))?.state = State::Arriving;
        Ok(())
    }

    pub fn deliver(&self, ticket: Ticket, contents: &[u8]) -> Result<(), Status> {
        let mut parcels = self.by_ticket.lock();
        let parcel = parcels.get_mut(&ticket).filter(|it| matches!(it.state, State::Arriving)).ok_or_else(unknown)?;
        if contents.len() != parcel.size {
            return Err(Status::invalid_argument(format!("the parcel was to have {} bytes", parcel.size)));
        }
        parcel.state = State::holding(contents);
        Ok(())
    }

    fn add(&self, user: &User, ticket: &[u8], size: usize, state: State) -> Result<(), Status> {
        let (ticket, mut parcels) = (parse(ticket)?, self.by_ticket.lock());
        if size > PARCEL_BYTES || parcels.contains_key(&ticket) {
            let rule = format!("a parcel has a ticket of its own, and at most {} MiB", PARCEL_BYTES >> 20);
            return Err(Status::invalid_argument(rule));
        }
        let with_this = |whose: Option<&str>| {
            let counted = parcels.values().filter(|parcel| whose.is_none_or(|name| parcel.user == name));
            counted.map(|parcel| parcel.size).chain([size]).map(|size| size.max(LEAST_WEIGHT)).sum::<usize>()
        };
        let no_room = "the daemon has no room for another parcel";
        if with_this(None) > MOST_BYTES || with_this(Some(&user.name)) > MOST_BYTES_PER_USER {
            return Err(Status::resource_exhausted(no_room));
        }
        let (all, _account) = (self.clone(), self.budget.account(Some(&user.name)));
        let kept = _account.ask(|holding| holding.kept = size as u64);
        kept.map_err(|refusal| Status::resource_exhausted(format!("{no_room}: {refusal}")))?;
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(LIFETIME).await;
            all.by_ticket.lock().remove(&ticket);
        });
        parcels
            .insert(ticket, Parcel { user: user.name.clone(), size, state, expiry: expiry.abort_handle(), _account });
        Ok(())
    }
}

fn parse(ticket: &[u8]) -> Result<Ticket, Status> {
    ticket.try_into().map_err(|_| Status::invalid_argument("a ticket has 16 bytes"))
}

fn unknown() -> Status {
    Status::not_found("the ticket is wrong, has been used, or has expired")
}

const TICKET_HEADER: &str = "ferricl-ticket-bin";
const IDENTIFY_LIMIT: Duration = Duration::from_secs(10);

/// The daemons that the operator lets this one send to. It connects to no others.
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
        let mut request = Request::new(ferricl_proto::v1::Parcel { contents });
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
    parse(&metadata.get_bin(TICKET_HEADER).and_then(|ticket| ticket.to_bytes().ok()).unwrap_or_default())
}
