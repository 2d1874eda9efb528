//! The `ferricl.v1.Parcels` service. The router has checked each call's token or ticket.

use std::sync::Arc;

use ferricl_proto::v1::{ExpectRequest, IdentifyResponse, Parcel, SendRequest, parcels_server};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status};

use super::{State, Ticket, parse};
use crate::route::open;
use crate::service::Daemon;

pub(super) const TICKET_HEADER: &str = "ferricl-ticket-bin";

pub struct ParcelService(pub Arc<Daemon>);

pub fn ticket_in(metadata: &MetadataMap) -> Result<Ticket, Status> {
    parse(&metadata.get_bin(TICKET_HEADER).and_then(|ticket| ticket.to_bytes().ok()).unwrap_or_default())
}

#[tonic::async_trait]
impl parcels_server::Parcels for ParcelService {
    async fn expect(&self, request: Request<ExpectRequest>) -> Result<Response<()>, Status> {
        let (user, ExpectRequest { ticket, size }) = open(request)?;
        self.0.parcels.add(&user, &ticket, size.try_into().unwrap_or(usize::MAX), State::Expected).map(Response::new)
    }

    async fn send(&self, request: Request<SendRequest>) -> Result<Response<()>, Status> {
        let (user, SendRequest { ticket, server_id }) = open(request)?;
        // It stays counted against its user for as long as it is on its way.
        let (contents, _counted) = self.0.parcels.dispatch(&user, &ticket)?;
        self.0.peers.send(&server_id, &ticket, contents).await.map(Response::new)
    }

    async fn identify(&self, _: Request<()>) -> Result<Response<IdentifyResponse>, Status> {
        Ok(Response::new(IdentifyResponse { server_id: self.0.peers.own_id.clone() }))
    }

    async fn deliver(&self, request: Request<Parcel>) -> Result<Response<()>, Status> {
        self.0.parcels.deliver(ticket_in(request.metadata())?, request.into_inner().contents).map(Response::new)
    }
}
