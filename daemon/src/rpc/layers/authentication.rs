//! Finds each request's `Caller`, and refuses a request that its caller may not make.

use std::sync::Arc;

use tonic::Status;
use tonic::metadata::MetadataMap;

use crate::auth::pending::Pending;
use crate::auth::tokens::Tokens;
use crate::auth::{Caller, User};
use crate::parcels::{Parcels, ticket_in};
use crate::rpc::handler::{Handler, Request, Response, forward};

/// The far end of a connection.
#[derive(Clone)]
pub struct Peer {
    /// Its network address, or its process.
    pub name: Arc<str>,
    pub identity: Identity,
}

#[derive(Clone)]
pub enum Identity {
    /// The socket that it came by says who it is.
    Known(Arc<User>),
    /// Each request must carry a token.
    ByToken(Arc<Tokens>, Arc<Pending>),
}

/// Marks the response to a request that had no valid token or ticket.
#[derive(Clone)]
pub struct Unauthenticated;

/// Adds the `Caller` to the extensions of both the request and the response.
pub async fn call(parcels: Parcels, mut request: Request, inner: Handler) -> Result<Response, Status> {
    let caller = match authenticate(&parcels, &request) {
        Ok(Some(caller)) => caller,
        Ok(None) => return Ok(forward(inner, request).await),
        Err(refusal) => {
            let mut response = refusal.into_http();
            response.extensions_mut().insert(Unauthenticated);
            return Ok(response);
        }
    };
    let mut response = if request.uri().path().starts_with("/ferricl.v1.Admin/") && !caller.user.is_admin {
        let remedy = "use admin.sock as the daemon's user, or an admin token";
        Status::permission_denied(format!("`{}` may not manage the daemon: {remedy}", caller.user.name)).into_http()
    } else {
        request.extensions_mut().insert(caller.clone());
        forward(inner, request).await
    };
    response.extensions_mut().insert(caller);
    Ok(response)
}

/// `None` for a request that needs no user.
fn authenticate(parcels: &Parcels, request: &Request) -> Result<Option<Caller>, Status> {
    let Peer { name, identity } = request.extensions().get().ok_or_else(|| Status::internal("there is no peer"))?;
    let identify = || {
        let user = match identity {
            Identity::Known(user) => Arc::clone(user),
            Identity::ByToken(tokens, pending) => tokens.identify(request.headers()).inspect(|_| pending.end())?,
        };
        Ok(Caller { user, peer: Arc::clone(name) })
    };
    match request.uri().path() {
        "/ferricl.v1.Parcels/Identify" => Ok(None),
        "/ferricl.v1.Parcels/Deliver" => {
            parcels.admit(ticket_in(&MetadataMap::from_headers(request.headers().clone()))?)?;
            if let Identity::ByToken(_, pending) = identity {
                pending.end();
            }
            Ok(None)
        }
        path if path.starts_with("/grpc.health.v1.Health/") => Ok(identify().ok()),
        _ => identify().map(Some),
    }
}
