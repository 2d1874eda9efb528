//! The `ferricl.v1.Compute` service. It is routed here, and not by tonic's generated server, because the daemon never
//! decodes the commands of `Execute`.

use std::path::PathBuf;
use std::sync::Arc;

use ferricl_ipc::ring;
use ferricl_proto::v1::{HelloRequest, HelloResponse};
use ferricl_proto::{MAX_MESSAGE_BYTES, PROTOCOL_VERSION};
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::build;
use super::handler::{Answer, Request, Response, caller, user_and_message};
use crate::parcels::peers::Peers;
use crate::session::{Sessions, Streams};

pub const BUILD: &str = "/ferricl.v1.Compute/Build";
pub const EXECUTE: &str = "/ferricl.v1.Compute/Execute";

#[derive(Clone)]
pub struct Compute {
    pub sessions: Arc<Sessions>,
    pub streams: Arc<Streams>,
    pub peers: Arc<Peers>,
    /// Set while a debugger is attached. Every source is then built for it, and written here for it to show.
    pub debug_sources: Option<PathBuf>,
}

impl Compute {
    pub async fn call(self: Arc<Self>, request: Request) -> Result<Response, Status> {
        match request.uri().path() {
            "/ferricl.v1.Compute/Hello" => {
                Ok(Grpc::new(ProstCodec::default()).unary(service_fn(|request| self.hello(request)), request).await)
            }
            BUILD => {
                let start = |request| std::future::ready(build::start(&self.sessions, &self.debug_sources, request));
                let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
                Ok(grpc.streaming(service_fn(start), request).await)
            }
            EXECUTE => self.streams.execute(caller(request.extensions())?, request.into_body()).await,
            other => Err(Status::unimplemented(format!("ferricl has no method `{other:.100}`"))),
        }
    }

    async fn hello(&self, request: tonic::Request<HelloRequest>) -> Answer<HelloResponse> {
        let (user, HelloRequest { min_version, max_version }) = user_and_message(request)?;
        if !(min_version..=max_version).contains(&PROTOCOL_VERSION) {
            return Err(Status::failed_precondition(format!(
                "the daemon speaks protocol version {PROTOCOL_VERSION}, and the client {min_version} to {max_version}"
            )));
        }
        let Sessions { devices: all, registry, .. } = &*self.sessions;
        let (devices, withholds_a_device) = all.offer_to(&user).await;
        Ok(tonic::Response::new(HelloResponse {
            version: PROTOCOL_VERSION,
            release: env!("CARGO_PKG_VERSION").into(),
            sessions: devices.iter().map(|device| (device.id.clone(), registry.count_on(&device.id))).collect(),
            devices,
            missing_sandbox_layers: all.missing_layers(),
            ring_version: ring::VERSION,
            resume_grace_ms: self.streams.resume_grace.lock().as_millis().try_into().unwrap_or(u32::MAX),
            server_id: self.peers.own_id.clone(),
            has_peers: self.peers.any(),
            withholds_a_device,
            is_full: !self.sessions.has_room_for(&user),
        }))
    }
}
