//! The `ferricl.v1.Parcels` service. The authentication layer has checked each call's token or ticket.

use std::sync::Arc;

use ferricl_proto::v1::{ExpectRequest, IdentifyResponse, Parcel, SendRequest, parcels_server};
use tonic::{Request, Response};

use super::handler::{Answer, user_and_message};
use crate::parcels::{Parcels, Peers, ticket_in};

pub struct ParcelService {
    pub parcels: Parcels,
    pub peers: Arc<Peers>,
}

#[tonic::async_trait]
impl parcels_server::Parcels for ParcelService {
    async fn expect(&self, request: Request<ExpectRequest>) -> Answer<()> {
        let (user, ExpectRequest { ticket, size }) = user_and_message(request)?;
        self.parcels.expect(&user, &ticket, size.try_into().unwrap_or(usize::MAX)).map(Response::new)
    }

    async fn send(&self, request: Request<SendRequest>) -> Answer<()> {
        let (user, SendRequest { ticket, server_id }) = user_and_message(request)?;
        // The parcel counts against its user until the peer has it.
        let (contents, _counted) = self.parcels.withdraw(&user, &ticket)?;
        self.peers.send(&server_id, &ticket, contents).await.map(Response::new)
    }

    async fn identify(&self, _: Request<()>) -> Answer<IdentifyResponse> {
        Ok(Response::new(IdentifyResponse { server_id: self.peers.own_id.clone() }))
    }

    async fn deliver(&self, request: Request<Parcel>) -> Answer<()> {
        self.parcels.deliver(ticket_in(request.metadata())?, &request.get_ref().contents).map(Response::new)
    }
}
