//! Holds a `Build` call to its user's quota of builds, and to the budget of memory.
//!
//! An `Execute` call meets its limits later, in `session`: only its first message says whether it opens a session or
//! resumes one.

use std::sync::Arc;
use std::time::Duration;

use ferricl_net::connect::QUEUE_HEADER;
use tonic::Status;
use tonic::body::Body;

use crate::rpc::compute::BUILD;
use crate::rpc::handler::{Handler, Request, Response, caller, forward};
use crate::sharing::{Budget, Upload};

/// Adds the build's `Arc<Permit>` to the request's extensions.
pub async fn call(budget: Budget, mut request: Request, inner: Handler) -> Result<Response, Status> {
    if request.uri().path() == BUILD {
        let patience = request.headers().get(QUEUE_HEADER).and_then(|text| text.to_str().ok()?.parse::<u32>().ok());
        let user = caller(request.extensions())?.user;
        let permit = user.queue_for_build(Duration::from_millis(patience.unwrap_or(0).into())).await?;
        request.extensions_mut().insert(Arc::new(permit));
        request = request.map(|body| Body::new(Upload::new(body, &budget)));
    }
    Ok(forward(inner, request).await)
}
