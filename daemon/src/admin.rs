//! The `ferricl.v1.Admin` service. The router lets only administrators reach it.

use std::sync::Arc;

use ferricl_proto::address::{self, Address};
use ferricl_proto::tls::Fingerprint;
use ferricl_proto::v1::admin_event::Kind;
use ferricl_proto::v1::{self, CacheStatus, DeviceRequest, DeviceStatus, admin_server};
use tonic::{Request, Response, Status};

use crate::access::User;
use crate::access::tokens::Tokens;
use crate::events::EventStream;
use crate::route::open;
use crate::service::Daemon;

type Answer<T> = Result<Response<T>, Status>;

pub struct Admin {
    pub daemon: Arc<Daemon>,
    pub tokens: Arc<Tokens>,
    /// Absent when the daemon does not serve TLS.
    pub endpoint: Option<Endpoint>,
}

/// What a client's address holds besides its token.
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub fingerprint: Fingerprint,
}

impl Admin {
    fn record(&self, kind: Kind, subject: &str, by: &User) {
        tracing::info!(subject, by = by.name, "{}", kind.as_str_name().to_lowercase().replace('_', " "));
        self.daemon.events.publish(kind, subject, &by.name, "");
    }

    fn device_status(&self, id: &str) -> Answer<DeviceStatus> {
        let found = self.daemon.device_statuses().into_iter().find(|device| device.id == id);
        found.map(Response::new).ok_or_else(|| Status::not_found(format!("the daemon has no device `{id:.100}`")))
    }

    fn set_drained(&self, request: Request<DeviceRequest>, drained: bool) -> Answer<DeviceStatus> {
        let (by, DeviceRequest { id }) = open(request)?;
        self.daemon.device(&id)?.set_drained(drained);
        self.record(if drained { Kind::DeviceDrained } else { Kind::DeviceEnabled }, &id, &by);
        self.device_status(&id)
    }
}

#[tonic::async_trait]
impl admin_server::Admin for Admin {
    type WatchEventsStream = EventStream;

    async fn list_devices(&self, _: Request<v1::ListDevicesRequest>) -> Answer<v1::ListDevicesResponse> {
        Ok(Response::new(v1::ListDevicesResponse { devices: self.daemon.device_statuses() }))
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
        let (by, DeviceRequest { id }) = open(request)?;
        let device = self.daemon.device(&id)?;
        self.daemon.sessions.end("an administrator reset the device", |session| session.device_id == id).await;
        device.renew_spare().await;
        self.record(Kind::DeviceReset, &id, &by);
        self.device_status(&id)
    }

    async fn list_sessions(&self, _: Request<v1::ListSessionsRequest>) -> Answer<v1::ListSessionsResponse> {
        Ok(Response::new(v1::ListSessionsResponse {
            sessions: self.daemon.sessions.list(),
            builds: self.daemon.sessions.builds(),
        }))
    }

    async fn end_session(&self, request: Request<v1::EndSessionRequest>) -> Answer<()> {
        let (by, v1::EndSessionRequest { id }) = open(request)?;
        if !self.daemon.sessions.end("an administrator ended the session", |session| session.id == id).await {
            return Err(Status::not_found(format!("there is no session `{id:.100}`")));
        }
        tracing::info!(subject = id, by = by.name, "session ended");
        Ok(Response::new(()))
    }

    async fn create_token(&self, request: Request<v1::CreateTokenRequest>) -> Answer<v1::CreateTokenResponse> {
        let (by, v1::CreateTokenRequest { token, host }) = open(request)?;
        let endpoint = self.endpoint.as_ref().ok_or_else(|| {
            Status::failed_precondition("the daemon takes no tokens: start it with --listen, and without --insecure")
        })?;
        let host = match host.as_str() {
            "" => endpoint.host.clone(),
            host => address::parse_host(host)
                .map_err(|problem| Status::invalid_argument(format!("`{host:.100}` is not a host: {problem}")))?,
        };
        let token = token.unwrap_or_default();
        for id in token.limits.iter().flat_map(|limits| &limits.devices) {
            self.device_status(id)?;
        }
        let (token, secret) = self.tokens.create(token)?;
        self.record(Kind::TokenCreated, &token.name, &by);
        let address = Address::Tls { host, port: endpoint.port, secret, fingerprint: endpoint.fingerprint };
        Ok(Response::new(v1::CreateTokenResponse { token: Some(token), address: address.with_secret() }))
    }

    async fn list_tokens(&self, _: Request<v1::ListTokensRequest>) -> Answer<v1::ListTokensResponse> {
        Ok(Response::new(v1::ListTokensResponse { tokens: self.tokens.list() }))
    }

    async fn revoke_token(&self, request: Request<v1::RevokeTokenRequest>) -> Answer<()> {
        let (by, v1::RevokeTokenRequest { name }) = open(request)?;
        self.tokens.revoke(&name)?;
        self.record(Kind::TokenRevoked, &name, &by);
        self.daemon.sessions.end("its token has been revoked", |session| session.user == name).await;
        Ok(Response::new(()))
    }

    async fn watch_events(&self, request: Request<v1::WatchEventsRequest>) -> Answer<EventStream> {
        Ok(Response::new(self.daemon.events.watch(open(request)?.0)))
    }

    async fn get_cache(&self, _: Request<v1::GetCacheRequest>) -> Answer<CacheStatus> {
        Ok(Response::new(self.daemon.cache.status().await?))
    }

    async fn clear_cache(&self, request: Request<v1::ClearCacheRequest>) -> Answer<CacheStatus> {
        let (by, _) = open(request)?;
        self.daemon.cache.clear().await?;
        self.record(Kind::CacheCleared, "", &by);
        Ok(Response::new(self.daemon.cache.status().await?))
    }

    async fn install_unit(&self, request: Request<v1::InstallUnitRequest>) -> Answer<v1::Unit> {
        let (by, v1::InstallUnitRequest { name, binary }) = open(request)?;
        let unit = self.daemon.units.install(name, &binary)?;
        self.record(Kind::UnitInstalled, &unit.name, &by);
        Ok(Response::new(unit))
    }

    async fn list_units(&self, _: Request<v1::ListUnitsRequest>) -> Answer<v1::ListUnitsResponse> {
        Ok(Response::new(v1::ListUnitsResponse { units: self.daemon.units.list() }))
    }
}
