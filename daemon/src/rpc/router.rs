//! The one way in: every request passes the same three layers, and then goes to its service.

use std::sync::Arc;

use ferricl_proto::v1::admin_server::AdminServer;
use ferricl_proto::v1::parcels_server::ParcelsServer;
use ferricl_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES, PARCEL_BYTES};
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;
use tower::ServiceBuilder;

use super::admin::Admin;
use super::compute::Compute;
use super::handler::{Handler, Request, forward, handler, layer};
use super::health::Health;
use super::layers::metrics::Refusals;
use super::layers::{authentication, limits, metrics};
use super::parcels::ParcelService;
use crate::session::Sessions;

#[derive(Clone)]
pub struct Router {
    pub grpc: Handler,
    /// For a local client that asks for a worker's ring, and speaks no gRPC on that connection.
    pub sessions: Arc<Sessions>,
}

impl Router {
    /// `others` has every service but `Compute`.
    pub fn new(compute: Compute, others: Routes) -> Self {
        let (sessions, compute) = (Arc::clone(&compute.sessions), Arc::new(compute));
        let others = Handler::new(others.prepare());
        let compute = handler(move |request| Arc::clone(&compute).call(request));
        let services = handler(move |request: Request| {
            let service = if request.uri().path().starts_with("/ferricl.v1.Compute/") { &compute } else { &others };
            let response = forward(service.clone(), request);
            async { Ok(response.await) }
        });
        let refusals = Refusals { counters: sessions.counters.clone(), ..Refusals::default() };
        let grpc = ServiceBuilder::new()
            .layer(layer(Arc::new(refusals), metrics::call))
            .layer(layer(sessions.parcels.clone(), authentication::call))
            .layer(layer(sessions.registry.budget.clone(), limits::call))
            .service(services);
        Self { grpc, sessions }
    }
}

/// The services that a server has and a private daemon lacks.
pub fn server_routes(admin: Admin, parcels: ParcelService) -> anyhow::Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(HealthServer::new(Health(Arc::clone(&admin.devices))))
        .add_service(AdminServer::new(admin).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ParcelsServer::new(parcels).max_decoding_message_size(PARCEL_BYTES + 16))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}
