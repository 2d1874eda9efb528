//! The `ferricl.v1.Compute` service.
//!
//! It is routed here, not by tonic's generated server, because `Execute` is never decoded.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ferricl_proto::v1::{BuildRequest, BuildResponse, HelloRequest, HelloResponse, build_request, build_response};
use ferricl_proto::{MAX_MESSAGE_BYTES, PROTOCOL_VERSION};
use http::header::{CONTENT_TYPE, HeaderValue};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::cache::Cache;
use crate::compiler::{BuildClient, Compiler};
use crate::supervisor::Supervisor;
use crate::units::Units;
use crate::{debugger, paths, session};

pub const DSP: &str = "dsp0";

pub const MOST_SESSIONS: usize = 1024;

pub struct Daemon {
    devices: Vec<Supervisor>,
    /// Why there is no DSP, if there is none.
    without_dsp: Option<String>,
    units: Units,
    pub compiler: Arc<Compiler>,
    /// One permit for each session.
    pub sessions: Arc<Semaphore>,
    /// Set while a debugger is attached: every source is then built for it, and written here for it to show.
    pub debug_sources: OnceLock<PathBuf>,
}

impl Daemon {
    /// With no state directory, nothing is cached.
    pub async fn start(state_dir: Option<&Path>) -> anyhow::Result<Arc<Self>> {
        let (worker, compiler) = (paths::installed(paths::CPU_WORKER)?, paths::installed(paths::COMPILER)?);
        let compiler = Arc::new(Compiler::start(compiler, Cache::new(state_dir))?);
        let dsp = async { Supervisor::start(DSP, paths::installed(paths::DSP_WORKER)?).await };
        let (cpu, dsp) = tokio::join!(Supervisor::start("cpu0", worker), dsp);
        let without_dsp = dsp.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(reason) = &without_dsp {
            tracing::info!("serving without the DSP: {reason}");
        }
        let (devices, units) = ([cpu?].into_iter().chain(dsp).collect(), Units::new(state_dir));
        let daemon = Self {
            devices,
            without_dsp,
            units,
            compiler,
            sessions: Arc::new(Semaphore::new(MOST_SESSIONS)),
            debug_sources: OnceLock::new(),
        };
        for layer in daemon.missing_layers() {
            tracing::warn!("the sandbox lacks a layer: {layer}");
        }
        Ok(Arc::new(daemon))
    }

    pub fn device(&self, id: &str) -> Result<&Supervisor, Status> {
        let found = self.devices.iter().find(|supervisor| supervisor.device.id == id);
        let reason = self.without_dsp.iter().filter(|_| id == DSP).map(|reason| format!(": {reason}"));
        found.ok_or_else(|| {
            Status::not_found(format!("the daemon has no device `{id:.100}`{}", String::from_iter(reason)))
        })
    }

    /// The process id of the worker that the CPU device's next session will get.
    pub async fn next_worker(&self) -> anyhow::Result<u32> {
        self.devices[0].next_worker().await
    }

    pub async fn call(self: Arc<Self>, request: http::Request<Body>) -> Result<http::Response<Body>, Infallible> {
        Ok(match request.uri().path() {
            "/ferricl.v1.Compute/Hello" => {
                let hello = service_fn(|request| std::future::ready(self.hello(request)));
                Grpc::new(ProstCodec::default()).unary(hello, request).await
            }
            "/ferricl.v1.Compute/Build" => {
                let build = service_fn(|request| std::future::ready(Ok(Arc::clone(&self).build(request))));
                let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
                grpc.streaming(build, request).await
            }
            "/ferricl.v1.Compute/Execute" => match session::open(self, request.into_body()).await {
                Ok(reports) => {
                    let mut response = http::Response::new(reports);
                    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
                    response
                }
                Err(status) => status.into_http(),
            },
            other => Status::unimplemented(format!("ferricl has no method `{other:.100}`")).into_http(),
        })
    }

    fn missing_layers(&self) -> Vec<String> {
        self.devices[0].missing_layers.clone()
    }

    fn hello(&self, request: Request<HelloRequest>) -> Result<Response<HelloResponse>, Status> {
        let HelloRequest { min_version, max_version } = request.into_inner();
        if !(min_version..=max_version).contains(&PROTOCOL_VERSION) {
            return Err(Status::failed_precondition(format!(
                "the daemon speaks protocol version {PROTOCOL_VERSION}, and the client {min_version} to {max_version}"
            )));
        }
        let mut devices: Vec<_> = self.devices.iter().map(|supervisor| supervisor.device.clone()).collect();
        devices.iter_mut().filter(|device| device.id == DSP).for_each(|device| self.units.advertise(device));
        Ok(Response::new(HelloResponse {
            version: PROTOCOL_VERSION,
            release: env!("CARGO_PKG_VERSION").into(),
            devices,
            missing_sandbox_layers: self.missing_layers(),
        }))
    }

    fn build(
        self: Arc<Self>,
        request: Request<Streaming<BuildRequest>>,
    ) -> Response<ReceiverStream<Result<BuildResponse, Status>>> {
        let (responses, stream) = mpsc::channel(1);
        let mut client = BuildClient { requests: request.into_inner(), responses: responses.clone() };
        let build = async move {
            let build_request::Request::Job(mut job) = client.next().await? else {
                return Err(Status::invalid_argument("the first request of a build must be its job"));
            };
            self.device(&job.device_id)?;
            if let Some(dir) = self.debug_sources.get() {
                debugger::prepare_build(&mut job, dir);
            }
            let result = match if job.device_id == DSP { self.units.resolve(&mut job) } else { Ok(()) } {
                Ok(()) => self.compiler.build(job, &mut client).await?,
                Err(refusal) => refusal,
            };
            Ok(BuildResponse { response: Some(build_response::Response::Result(result)) })
        };
        tokio::spawn(async move {
            tokio::select! {
                last = build => drop(responses.send(last).await),
                () = responses.closed() => {}
            }
        });
        Response::new(ReceiverStream::new(stream))
    }
}
