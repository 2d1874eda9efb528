//! The one way in: each request is given its caller, and goes to a service only if that caller may use it.

use std::convert::Infallible;
use std::sync::Arc;

use ferricl_proto::v1::admin_server::AdminServer;
use ferricl_proto::v1::parcels_server::ParcelsServer;
use ferricl_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES, PARCEL_BYTES};
use http::{Request, Response};
use tokio::net::UnixStream;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;
use tower::Service;

use crate::access::tokens::Tokens;
use crate::access::{Caller, User};
use crate::admin::Admin;
use crate::health::{ADMIN, COMPUTE, Health};
use crate::listen::{Identity, Peer};
use crate::parcels::{ParcelService, ticket_in};
use crate::refusals::Refusals;
use crate::service::Daemon;
use crate::session;

const HEALTH: &str = "grpc.health.v1.Health";
const IDENTIFY: &str = "/ferricl.v1.Parcels/Identify";
const DELIVER: &str = "/ferricl.v1.Parcels/Deliver";

pub struct Router {
    daemon: Arc<Daemon>,
    tokens: Option<Arc<Tokens>>,
    /// Every service but `Compute`.
    others: Routes,
    refusals: Refusals,
}

impl Router {
    /// For a private daemon, which nobody manages.
    pub fn compute_only(daemon: Arc<Daemon>) -> Arc<Self> {
        Arc::new(Self { daemon, tokens: None, others: Routes::default(), refusals: Refusals::default() })
    }

    pub fn new(admin: Admin) -> anyhow::Result<Arc<Self>> {
        let (daemon, tokens) = (Arc::clone(&admin.daemon), Some(Arc::clone(&admin.tokens)));
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let others = Routes::new(AdminServer::new(admin).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(
                ParcelsServer::new(ParcelService(Arc::clone(&daemon))).max_decoding_message_size(PARCEL_BYTES + 16),
            )
            .add_service(HealthServer::new(Health(Arc::clone(&daemon))))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        Ok(Arc::new(Self { daemon, tokens, others: others.prepare(), refusals: Refusals::default() }))
    }

    pub async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let peer = request.extensions().get::<Peer>().map(|peer| Arc::clone(&peer.name));
        let (uri, mut user) = (request.uri().clone(), None);
        let response = self.route(request, &mut user).await.unwrap_or_else(Status::into_http);
        self.refusals.note(uri.path(), peer.as_deref(), user.as_ref().map(|user| user.name.as_str()), &response);
        Ok(response)
    }

    /// Serves a connection to a Unix socket that asks for a ring, in place of speaking HTTP/2.
    pub async fn attach(&self, caller: Caller, client: UnixStream) {
        session::attach(Arc::clone(&self.daemon), caller, client).await;
    }

    /// It sets `user` as soon as it knows who that is.
    async fn route(&self, mut request: Request<Body>, user: &mut Option<Arc<User>>) -> Result<Response<Body>, Status> {
        let uri = request.uri().clone();
        let service = uri.path().split('/').nth(1).unwrap_or_default();
        match uri.path() {
            IDENTIFY => {}
            DELIVER => self.admit_parcel(&request).inspect_err(|_| self.daemon.counters.unauthenticated.add())?,
            _ => match (service, self.identify(&request).inspect(|caller| *user = Some(Arc::clone(&caller.user)))) {
                (HEALTH, _) => {}
                (_, Err(refusal)) => {
                    self.daemon.counters.unauthenticated.add();
                    return Err(refusal);
                }
                (COMPUTE, Ok(caller)) => return Arc::clone(&self.daemon).call(caller, request).await,
                (ADMIN, Ok(caller)) if !caller.user.is_admin => {
                    return Err(Status::permission_denied(format!(
                        "`{}` may not manage the daemon: use admin.sock as the daemon's user, or an admin token",
                        caller.user.name
                    )));
                }
                (_, Ok(caller)) => drop(request.extensions_mut().insert(caller)),
            },
        }
        let answer = self.others.clone().call(request);
        let Ok(response) = answer.await;
        Ok(response)
    }

    fn admit_parcel(&self, request: &Request<Body>) -> Result<(), Status> {
        self.daemon.parcels.admit(ticket_in(&MetadataMap::from_headers(request.headers().clone()))?)?;
        if let Some(Peer { identity: Identity::ByToken(probation), .. }) = request.extensions().get() {
            probation.end();
        }
        Ok(())
    }

    fn identify(&self, request: &Request<Body>) -> Result<Caller, Status> {
        let Peer { name, identity } =
            request.extensions().get().ok_or_else(|| Status::internal("the connection has no peer"))?;
        let user = match (identity, &self.tokens) {
            (Identity::Known(user), _) => Arc::clone(user),
            (Identity::ByToken(probation), Some(tokens)) => {
                let user = tokens.identify(request.headers())?;
                probation.end();
                user
            }
            (Identity::ByToken(_), None) => return Err(Status::unauthenticated("this daemon has no tokens")),
        };
        Ok(Caller { user, peer: Arc::clone(name) })
    }
}

/// A request's user and message.
pub fn open<T>(request: tonic::Request<T>) -> Result<(Arc<User>, T), Status> {
    let user = request.extensions().get::<Caller>().map(|caller| Arc::clone(&caller.user));
    Ok((user.ok_or_else(|| Status::internal("the request has no caller"))?, request.into_inner()))
}
