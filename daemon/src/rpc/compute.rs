//! The `ferricl.v1.Compute` service. It is routed here, and not by tonic's generated server, because the daemon never
//! decodes the commands of `Execute`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferricl_abi::language::{DEBUG_OPTION, debug_source_name};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{
    BuildJob, BuildRequest, BuildResponse, HelloRequest, HelloResponse, build_request, build_response,
};
use ferricl_proto::{MAX_MESSAGE_BYTES, PROTOCOL_VERSION};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::server::Grpc;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::handler::{Answer, Request, Response, caller, user_and_message};
use crate::auth::Caller;
use crate::auth::quota::Permit;
use crate::compiler::{BuildClient, Requester};
use crate::devices::programs;
use crate::parcels::Peers;
use crate::session::{Sessions, Streams};

pub const BUILD: &str = "/ferricl.v1.Compute/Build";
pub const EXECUTE: &str = "/ferricl.v1.Compute/Execute";

type BuildStream = ReceiverStream<Result<BuildResponse, Status>>;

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
                let start = |request| std::future::ready(start_build(Arc::clone(&self), request));
                let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
                Ok(grpc.streaming(service_fn(start), request).await)
            }
            EXECUTE => self.streams.execute(caller(request.extensions())?, request.into_body()).await,
            other => Err(Status::unimplemented(format!("ferricl has no method `{other:.100}`"))),
        }
    }

    async fn hello(&self, request: tonic::Request<HelloRequest>) -> Answer<HelloResponse> {
        let caller = caller(request.extensions())?;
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
            ring_version: ferricl_ipc::RING_VERSION,
            resume_grace_ms: self.streams.resume_grace.lock().as_millis().try_into().unwrap_or(u32::MAX),
            server_id: self.peers.own_id.clone(),
            has_peers: self.peers.any(),
            withholds_a_device,
            broken_devices: all.failures_for(&user).into_iter().collect(),
            is_full: !self.sessions.has_room_for(&user),
            packs: true,
            keeps_uploads: self.streams.owner(&caller).is_some(),
            has_uploads: self.streams.has_uploads(&caller),
        }))
    }
}

/// Runs the build in a task of its own, which ends early if the client leaves or its token is revoked.
fn start_build(compute: Arc<Compute>, request: tonic::Request<Streaming<BuildRequest>>) -> Answer<BuildStream> {
    let (caller, permit) = (caller(request.extensions())?, request.extensions().get::<Arc<Permit>>().cloned());
    let (responses, stream) = mpsc::channel(1);
    let client = BuildClient::new(request.into_inner(), responses.clone());
    tokio::spawn(async move {
        let last = tokio::select! {
            biased;
            revoked = caller.user.revoked() => Err(revoked),
            last = build(&compute, &caller, client) => last,
            () = responses.closed() => return,
        };
        drop(permit);
        if let Err(status) = &last {
            tracing::info!(user = caller.user.name, method = "Build", reason = status.message(), "refused");
        }
        drop(responses.send(last).await);
    });
    Ok(tonic::Response::new(ReceiverStream::new(stream)))
}

async fn build(compute: &Compute, caller: &Caller, mut client: BuildClient) -> Result<BuildResponse, Status> {
    let Sessions { devices, registry, counters, .. } = &*compute.sessions;
    let build_request::Request::Job(mut job) = client.next().await? else {
        return Err(Status::invalid_argument("the first request of a build must be its job"));
    };
    client.take_files_ahead(&mut job);
    let served = devices.allowed(&caller.user, &job.device_id)?;
    job.architecture.clone_from(&served.spec.architecture);
    compute.debug_sources.as_ref().inspect(|dir| prepare_for_debugger(&mut job, dir));
    let requester = Requester { caller, device: &served.device.id, session: None, registry };
    let result = programs::build(served, job, &mut client, requester).await?;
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
