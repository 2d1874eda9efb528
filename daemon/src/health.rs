//! The `grpc.health.v1.Health` service.
//!
//! | Service | Is serving |
//! | --- | --- |
//! | the empty name | until the daemon stops, while any device works. A drained daemon is healthy, and needs no restart |
//! | `ferricl.v1.Compute` | while a device takes new sessions too |
//! | `ferricl.v1.Admin` | always |

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{BoxStream, unfold};
use tokio::time::sleep;
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};

use crate::service::Daemon;

pub const COMPUTE: &str = "ferricl.v1.Compute";
pub const ADMIN: &str = "ferricl.v1.Admin";

/// Says why a service is not serving. Strangers may read it, so it holds no detail.
pub const REASON_HEADER: &str = "ferricl-reason";

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Health(pub Arc<Daemon>);

impl Health {
    /// Why a service is not serving, if it is not.
    async fn problem(&self, service: &str) -> Result<Option<&'static str>, Status> {
        match service {
            "" | COMPUTE => {}
            ADMIN => return Ok(None),
            _ => return Err(Status::not_found("the daemon has no such service")),
        }
        Arc::clone(&self.0).examine().await;
        let working: Vec<_> = self.0.devices.iter().filter(|device| device.failure().is_none()).collect();
        // A program sees an emulated device only on request, so that one cannot stand for the rest.
        let has_real = self.0.devices.iter().any(|it| !it.device.emulated);
        Ok(if self.0.is_stopping() {
            Some("the daemon is stopping")
        } else if working.is_empty() {
            Some("every device is broken: `ferricl device list` says why")
        } else if service == COMPUTE && working.iter().all(|it| it.is_drained() || (it.device.emulated && has_real)) {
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
