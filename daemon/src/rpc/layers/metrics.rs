//! Counts and logs each request that the daemon refuses.

use std::sync::Arc;

use tonic::{Code, Status};

use super::authentication::{Peer, Unauthenticated};
use crate::auth::Caller;
use crate::log::Throttle;
use crate::metrics::Counters;
use crate::rpc::compute::EXECUTE;
use crate::rpc::handler::{Handler, Request, Response, forward};

#[derive(Default)]
pub struct Refusals {
    pub counters: Counters,
    /// Each has a throttle of its own, so that a flood of unauthenticated requests hides no user's refusal.
    pub of_anonymous: Throttle,
    pub of_users: Throttle,
}

/// A refusal is a response whose headers hold an error status.
pub async fn call(refusals: Arc<Refusals>, request: Request, inner: Handler) -> Result<Response, Status> {
    let (uri, peer) = (request.uri().clone(), request.extensions().get::<Peer>().map(|peer| Arc::clone(&peer.name)));
    let response = forward(inner, request).await;
    if let Some(status) = Status::from_header_map(response.headers()).filter(|status| status.code() != Code::Ok) {
        if response.extensions().get::<Unauthenticated>().is_some() {
            refusals.counters.unauthenticated.inc();
        } else if uri.path() == EXECUTE {
            refusals.counters.refused_sessions.inc();
        }
        let user = response.extensions().get::<Caller>().map(|caller| caller.user.name.as_str());
        if if user.is_some() { &refusals.of_users } else { &refusals.of_anonymous }.allows() {
            let method = format!("{:.100}", uri.path().rsplit('/').next().unwrap_or_default());
            tracing::info!(peer = peer.as_deref(), user, method, reason = status.message(), "refused");
        }
    }
    Ok(response)
}
