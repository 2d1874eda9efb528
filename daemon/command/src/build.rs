//! The `Build` call, over plain gRPC.

use anyhow::{Context, bail};
use bytes::Bytes;
use ferricl_net::connect::Channel;
use ferricl_proto::v1::build_request::Request;
use ferricl_proto::v1::build_response::Response;
use ferricl_proto::v1::compute_client::ComputeClient;
use ferricl_proto::v1::{BuildJob, BuildRequest, BuildResult, SourceFile};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::table::explain;

/// `read` answers the compiler's requests for included files.
pub async fn build(
    client: &mut ComputeClient<Channel>,
    job: BuildJob,
    read: fn(&[u8]) -> Option<Vec<u8>>,
) -> anyhow::Result<BuildResult> {
    let (requests, stream) = mpsc::unbounded_channel();
    let send = |request| requests.send(BuildRequest { request: Some(request) }).ok().context("the build has ended");
    send(Request::Job(job))?;
    let mut responses = client.build(UnboundedReceiverStream::new(stream)).await.map_err(explain)?.into_inner();
    loop {
        match responses.message().await.map_err(explain)?.and_then(|response| response.response) {
            Some(Response::Wanted(path)) => {
                send(Request::File(SourceFile { contents: read(&path).map(Bytes::from), path }))?
            }
            Some(Response::Result(result)) => return Ok(result),
            None => bail!("the build gave no result"),
        }
    }
}
