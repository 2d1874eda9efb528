//! The `grpc.health.v1.Health` service.
//!
//! | Service | Is serving |
//! | --- | --- |
//! | the empty name | until the daemon stops, while any device works. A drained daemon is healthy, and needs no restart |
//! | `ferricl.v1.Compute` | while a device takes new sessions too |
//! | `ferricl.v1.Admin` | always |

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream::{BoxStream, unfold};
use tokio::time::sleep;
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};

use crate::devices::{Devices, Served};

pub const COMPUTE: &str = "ferricl.v1.Compute";
const ADMIN: &str = "ferricl.v1.Admin";

/// Says why a service is not serving. It needs no token, so it holds no detail.
pub const REASON_HEADER: &str = "ferricl-reason";

/// Each layer's name, as the sentence about its absence starts.
const OPTIONAL_LAYERS: [&str; 2] = ["Landlock", "user namespaces"];

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Health(pub Arc<Devices>);

impl Health {
    /// Why a service is not serving, if it is not.
    async fn problem(&self, service: &str) -> Result<Option<&'static str>, Status> {
        match service {
            "" | COMPUTE => {}
            ADMIN => return Ok(None),
            _ => return Err(Status::not_found("the daemon has no such service")),
        }
        self.0.probe().await;
        let working: Vec<_> = self.0.served.iter().filter(|it| it.workers.failure().is_none()).collect();
        // A program sees an emulated device only on request, so that device alone does not make the daemon ready.
        let has_real = self.0.served.iter().any(|it| !it.device.emulated);
        let is_hidden = |it: &&Served| it.is_drained.load(Relaxed) || (it.device.emulated && has_real);
        Ok(if self.0.is_stopping.load(Relaxed) {
            Some("the daemon is stopping")
        } else if working.is_empty() {
            Some("every device is broken: `ferricl device list` says why")
        } else if service == COMPUTE && working.iter().all(is_hidden) {
            Some("every device that programs see by default is drained or broken")
        } else {
            None
        })
    }
}

fn verdict(problem: Option<&str>) -> HealthCheckResponse {
    HealthCheckResponse { status: problem.map_or(ServingStatus::Serving, |_| ServingStatus::NotServing).into() }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>, Status> {
        let problem = self.problem(&request.get_ref().service).await?;
        let mut response = Response::new(verdict(problem));
        if let Some(reason) = problem {
            response.metadata_mut().insert(REASON_HEADER, MetadataValue::from_static(reason));
        }
        Ok(response)
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let service = request.into_inner().service;
        self.problem(&service).await?;
        let changes = unfold((self.clone(), service, None), async |(health, service, last)| {
            loop {
                let now = verdict(health.problem(&service).await.ok()?);
                if last != Some(now) {
                    return Some((Ok(now), (health, service, Some(now))));
                }
                sleep(WATCH_INTERVAL).await;
            }
        });
        Ok(Response::new(Box::pin(changes)))
    }
}

/// What a daemon serves, and which layers its sandbox has.
pub fn summary(devices: &[String], missing_layers: &[String]) -> String {
    let has = |layer: &&str| !missing_layers.iter().any(|sentence| sentence.starts_with(layer));
    let layers: Vec<_> = ["seccomp"].into_iter().chain(OPTIONAL_LAYERS.into_iter().filter(has)).collect();
    let missing: String = missing_layers.iter().map(|sentence| format!("; {sentence}")).collect();
    let devices = if devices.is_empty() { "no device".into() } else { devices.join(", ") };
    format!("serving {devices}; the sandbox has {}{missing}", layers.join(", "))
}
