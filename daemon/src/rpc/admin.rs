//! The `ferricl.v1.Admin` service. The authentication layer lets only administrators reach it.

use std::sync::Arc;
use std::time::Duration;

use ferricl_proto::v1::admin_event::Kind;
use ferricl_proto::v1::{self, CacheStatus, DeviceRequest, DeviceStatus, admin_server};
use tokio::sync::{mpsc, oneshot};
use tonic::{Request, Response, Status};

use super::handler::{Answer, user_and_message};
use crate::agents::choice::Choice;
use crate::agents::units::Units;
use crate::auth::User;
use crate::auth::endpoint::Endpoint;
use crate::auth::tokens::Tokens;
use crate::compiler::cache::Cache;
use crate::devices::Devices;
use crate::events::{EventStream, Events};
use crate::sharing::Registry;
use crate::uploads::Uploads;

/// Asks for a reload, and takes its outcome.
pub type ReloadOrder = oneshot::Sender<anyhow::Result<v1::ReloadResponse>>;

pub struct Admin {
    pub devices: Arc<Devices>,
    pub registry: Arc<Registry>,
    pub events: Events,
    pub cache: Arc<Cache>,
    pub uploads: Arc<Uploads>,
    pub choice: Choice,
    pub tokens: Arc<Tokens>,
    /// Absent when the daemon does not serve TLS.
    pub endpoint: Option<Endpoint>,
    pub reloads: mpsc::Sender<ReloadOrder>,
}

impl Admin {
    fn record(&self, kind: Kind, subject: &str, by: &User) {
        tracing::info!(subject, by = by.name, "{}", kind.as_str_name().to_lowercase().replace('_', " "));
        self.events.publish(kind, subject, &by.name, "");
    }

    fn device_status(&self, id: &str) -> Answer<DeviceStatus> {
        let found = self.devices.statuses(&self.registry.list()).into_iter().find(|device| device.id == id);
        found.map(Response::new).ok_or_else(|| Status::not_found(format!("the daemon has no device `{id:.100}`")))
    }

    fn endpoint(&self) -> Result<&Endpoint, Status> {
        self.endpoint.as_ref().ok_or_else(|| {
            Status::failed_precondition("the daemon takes no tokens: start it with --listen, and without --insecure")
        })
    }

    fn check_devices(&self, limits: Option<&v1::Limits>) -> Result<(), Status> {
        let mut ids = limits.iter().flat_map(|limits| limits.devices.iter().chain(&limits.own_code));
        ids.try_for_each(|id| self.device_status(id).map(drop))
    }

    fn set_drained(&self, request: Request<DeviceRequest>, drained: bool) -> Answer<DeviceStatus> {
        let (by, DeviceRequest { id }) = user_and_message(request)?;
        self.devices.find(&id)?.is_drained.store(drained, std::sync::atomic::Ordering::Relaxed);
        self.record(if drained { Kind::DeviceDrained } else { Kind::DeviceEnabled }, &id, &by);
        self.device_status(&id)
    }
}

/// The ids of the sessions and builds that a request names.
fn choose_sessions(open: Vec<v1::SessionStatus>, request: &v1::EndSessionRequest) -> Result<Vec<String>, Status> {
    let (id, user) = (request.id.trim().to_ascii_lowercase(), request.user.as_str());
    if id.is_empty() && user.is_empty() {
        return Err(Status::invalid_argument("name a session by the start of its id, or a user"));
    }
    let chosen = open.into_iter().filter(|it| it.id.starts_with(&id) && (user.is_empty() || it.user == user));
    let ids: Vec<_> = chosen.map(|session| session.id).collect();
    match ids.len() {
        0 if id.is_empty() => Err(Status::not_found(format!("the user `{user:.100}` has no session"))),
        0 => Err(Status::not_found(format!("there is no session `{id:.100}`"))),
        count @ 2.. if !id.is_empty() => {
            Err(Status::invalid_argument(format!("the ids of {count} sessions start with `{id}`: give more of one")))
        }
        _ => Ok(ids),
    }
}

#[tonic::async_trait]
impl admin_server::Admin for Admin {
    type WatchEventsStream = EventStream;

    async fn list_devices(&self, _: Request<v1::ListDevicesRequest>) -> Answer<v1::ListDevicesResponse> {
        Ok(Response::new(v1::ListDevicesResponse { devices: self.devices.statuses(&self.registry.list()) }))
    }

    async fn get_device(&self, request: Request<DeviceRequest>) -> Answer<DeviceStatus> {
        self.device_status(&request.get_ref().id)
    }

    async fn drain_device(&self, request: Request<DeviceRequest>) -> Answer<DeviceStatus> {
        self.set_drained(request, true)
    }

    async fn enable_device(&self, request: Request<DeviceRequest>) -> Answer<DeviceStatus> {
        self.set_drained(request, false)
    }

    async fn reset_device(&self, request: Request<DeviceRequest>) -> Answer<DeviceStatus> {
        let (by, DeviceRequest { id }) = user_and_message(request)?;
        let device = self.devices.find(&id)?;
        self.registry.end("an administrator reset the device", |session| session.device_id == id).await;
        device.workers.renew_spare().await;
        self.record(Kind::DeviceReset, &id, &by);
        self.device_status(&id)
    }

    async fn install_firmware(&self, request: Request<v1::InstallFirmwareRequest>) -> Answer<DeviceStatus> {
        let (by, request) = user_and_message(request)?;
        let (id, workers) = (request.id.clone(), &self.devices.find(&request.id)?.workers);
        workers.install_firmware(request).await?;
        self.record(Kind::FirmwareInstalled, &id, &by);
        workers.renew_spare().await;
        self.device_status(&id)
    }

    async fn list_sessions(&self, _: Request<v1::ListSessionsRequest>) -> Answer<v1::ListSessionsResponse> {
        Ok(Response::new(v1::ListSessionsResponse { sessions: self.registry.list(), builds: self.registry.builds() }))
    }

    async fn end_session(&self, request: Request<v1::EndSessionRequest>) -> Answer<()> {
        let (by, request) = user_and_message(request)?;
        let ids = choose_sessions([self.registry.list(), self.registry.builds()].concat(), &request)?;
        self.registry.end("an administrator ended the session", |session| ids.contains(&session.id)).await;
        ids.iter().for_each(|id| tracing::info!(subject = id, by = by.name, "session ended"));
        Ok(Response::new(()))
    }

    async fn list_usage(&self, _: Request<v1::ListUsageRequest>) -> Answer<v1::ListUsageResponse> {
        Ok(Response::new(v1::ListUsageResponse { users: self.registry.usage.report(&self.registry.list()) }))
    }

    async fn create_token(&self, request: Request<v1::CreateTokenRequest>) -> Answer<v1::CreateTokenResponse> {
        let (by, request) = user_and_message(request)?;
        let address_of = self.endpoint()?.locate(&request.host, request.trust())?;
        let token = request.token.unwrap_or_default();
        self.check_devices(token.limits.as_ref())?;
        let (token, secret) = self.tokens.create(token)?;
        self.record(Kind::TokenCreated, &token.name, &by);
        Ok(Response::new(v1::CreateTokenResponse { token: Some(token), address: address_of(secret) }))
    }

    async fn list_tokens(&self, _: Request<v1::ListTokensRequest>) -> Answer<v1::ListTokensResponse> {
        Ok(Response::new(self.tokens.list()))
    }

    async fn update_token(&self, request: Request<v1::UpdateTokenRequest>) -> Answer<v1::Token> {
        let (by, request) = user_and_message(request)?;
        self.check_devices(request.limits.as_ref())?;
        let token = self.tokens.update(request)?;
        self.record(Kind::TokenUpdated, &token.name, &by);
        Ok(Response::new(token))
    }

    async fn rotate_token(&self, request: Request<v1::RotateTokenRequest>) -> Answer<v1::CreateTokenResponse> {
        let (by, request) = user_and_message(request)?;
        let address_of = self.endpoint()?.locate(&request.host, request.trust())?;
        let overlap = Duration::try_from(request.overlap.unwrap_or_default());
        let overlap = overlap.map_err(|_| Status::invalid_argument("an overlap cannot be negative"))?;
        let (token, secret) = self.tokens.rotate(&request.name, overlap)?;
        self.record(Kind::TokenRotated, &token.name, &by);
        Ok(Response::new(v1::CreateTokenResponse { token: Some(token), address: address_of(secret) }))
    }

    async fn reload(&self, request: Request<v1::ReloadRequest>) -> Answer<v1::ReloadResponse> {
        let ((by, _), (order, outcome)) = (user_and_message(request)?, oneshot::channel());
        tracing::info!(by = by.name, "reloading");
        drop(self.reloads.send(order).await);
        let outcome = outcome.await.map_err(|_| Status::unavailable("the daemon is stopping"))?;
        outcome.map(Response::new).map_err(|error| Status::failed_precondition(format!("{error:#}")))
    }

    async fn revoke_token(&self, request: Request<v1::RevokeTokenRequest>) -> Answer<()> {
        let (by, v1::RevokeTokenRequest { name }) = user_and_message(request)?;
        self.tokens.revoke(&name)?;
        self.record(Kind::TokenRevoked, &name, &by);
        self.registry.end("its token has been revoked", |session| session.user == name).await;
        Ok(Response::new(()))
    }

    async fn watch_events(&self, request: Request<v1::WatchEventsRequest>) -> Answer<EventStream> {
        Ok(Response::new(self.events.watch(user_and_message(request)?.0)))
    }

    async fn get_cache(&self, _: Request<v1::GetCacheRequest>) -> Answer<CacheStatus> {
        Ok(Response::new(self.cache.status().await?))
    }

    async fn clear_cache(&self, request: Request<v1::ClearCacheRequest>) -> Answer<CacheStatus> {
        let (by, _) = user_and_message(request)?;
        self.uploads.clear();
        self.cache.clear().await?;
        self.record(Kind::CacheCleared, "", &by);
        Ok(Response::new(self.cache.status().await?))
    }

    async fn install_unit(&self, request: Request<v1::InstallUnitRequest>) -> Answer<v1::Unit> {
        let (by, request) = user_and_message(request)?;
        let unit = Units::find(&self.choice).await?.install(request).await?;
        self.record(Kind::UnitInstalled, &unit.name, &by);
        Ok(Response::new(unit))
    }

    async fn list_units(&self, _: Request<v1::ListUnitsRequest>) -> Answer<v1::ListUnitsResponse> {
        Ok(Response::new(v1::ListUnitsResponse { units: Units::find(&self.choice).await?.list().await? }))
    }
}
