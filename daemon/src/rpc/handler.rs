//! Turns async functions into tower services and layers. A `Status` that one returns becomes the response.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use tonic::Status;
use tonic::body::Body;
use tower::layer::layer_fn;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

use crate::auth::{Caller, User};

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
pub type Handler = BoxCloneSyncService<Request, Response, Infallible>;

/// What a method of a generated service returns.
pub type Answer<T> = Result<tonic::Response<T>, Status>;

pub fn handler<F>(call: impl Fn(Request) -> F + Clone + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Result<Response, Status>> + Send + 'static,
{
    Handler::new(service_fn(move |request| call(request).map(|outcome| Ok(outcome.unwrap_or_else(Status::into_http)))))
}

/// `call` is given `state`, the request, and the service within the layer.
pub fn layer<S, F>(state: S, call: fn(S, Request, Handler) -> F) -> impl Layer<Handler, Service = Handler>
where
    S: Clone + Send + Sync + 'static,
    F: Future<Output = Result<Response, Status>> + Send + 'static,
{
    layer_fn(move |inner: Handler| {
        let state = state.clone();
        handler(move |request| call(state.clone(), request, inner.clone()))
    })
}

pub fn forward(inner: Handler, request: Request) -> impl Future<Output = Response> + Send {
    inner.oneshot(request).map(|Ok(response)| response)
}

/// The caller that the authentication layer has found.
pub fn caller(extensions: &http::Extensions) -> Result<Caller, Status> {
    extensions.get().cloned().ok_or_else(|| Status::internal("the request has no caller"))
}

pub fn user_and_message<T>(request: tonic::Request<T>) -> Result<(Arc<User>, T), Status> {
    Ok((caller(request.extensions())?.user, request.into_inner()))
}
