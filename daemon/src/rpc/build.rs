//! The `Build` call: hands a client's job to its device's compiler.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferricl_abi::language::{DEBUG_OPTION, debug_source_name};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BuildJob, BuildRequest, BuildResponse, build_request, build_response};
use opencl_sys::CL_INVALID_BINARY;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::handler::{Answer, caller};
use crate::auth::Caller;
use crate::auth::quota::Permit;
use crate::compiler::{BuildClient, Requester, failed_build};
use crate::session::Sessions;

/// Runs the build in a task of its own, which ends early if the client leaves or its token is revoked.
pub fn start(
    sessions: &Arc<Sessions>,
    debug_sources: &Option<PathBuf>,
    request: Request<Streaming<BuildRequest>>,
) -> Answer<ReceiverStream<Result<BuildResponse, Status>>> {
    let (caller, permit) = (caller(request.extensions())?, request.extensions().get::<Arc<Permit>>().cloned());
    let (sessions, debug_sources, (responses, stream)) = (sessions.clone(), debug_sources.clone(), mpsc::channel(1));
    let client = BuildClient::new(request.into_inner(), responses.clone());
    tokio::spawn(async move {
        let last = tokio::select! {
            biased;
            revoked = caller.user.revoked() => Err(revoked),
            last = build(&sessions, &caller, client, debug_sources.as_deref()) => last,
            () = responses.closed() => return,
        };
        drop(permit);
        if let Err(status) = &last {
            tracing::info!(user = caller.user.name, method = "Build", reason = status.message(), "refused");
        }
        drop(responses.send(last).await);
    });
    Ok(Response::new(ReceiverStream::new(stream)))
}

async fn build(
    Sessions { devices, registry, counters, .. }: &Sessions,
    caller: &Caller,
    mut client: BuildClient,
    debug_sources: Option<&Path>,
) -> Result<BuildResponse, Status> {
    let build_request::Request::Job(mut job) = client.next().await? else {
        return Err(Status::invalid_argument("the first request of a build must be its job"));
    };
    let served = devices.allowed(&caller.user, &job.device_id)?;
    job.architecture.clone_from(&served.spec.architecture);
    debug_sources.inspect(|dir| prepare_for_debugger(&mut job, dir));
    let requester = Requester { caller, device: &served.device.id, session: None, registry };
    let result = match if let Some(units) = &served.units { units.resolve(&mut job).await } else { Ok(()) } {
        Ok(()) => served.compiler.build(job, &mut client, requester).await?,
        Err(refusal) => failed_build(CL_INVALID_BINARY, refusal.message()),
    };
    counters.builds.inc();
    counters.failed_builds.inc_by((result.status != 0).into());
    registry.usage.add_build(&caller.user.name);
    Ok(BuildResponse { response: Some(build_response::Response::Result(result)) })
}

/// Has each source built with debugging information, and puts it where gdb will look for it.
fn prepare_for_debugger(job: &mut BuildJob, source_dir: &Path) {
    for input in &job.inputs {
        if let Some(Input::Source(source)) = &input.input {
            job.options.push(DEBUG_OPTION.into());
            if let Err(error) = std::fs::write(source_dir.join(debug_source_name(source)), source) {
                tracing::warn!("gdb will not be able to show a program's source: {error}");
            }
        }
    }
}
