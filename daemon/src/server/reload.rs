//! Applies new settings to a daemon that is running. No session ends, unless its token has been removed.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::bail;
use ferricl_proto::v1::admin_event::Kind;
use ferricl_proto::v1::{Limits, ReloadResponse};
use tokio::signal::unix::Signal;
use tokio::sync::mpsc;

use super::settings::Settings;
use crate::auth::certificate::CurrentCertificate;
use crate::auth::tokens::Tokens;
use crate::auth::{UnixUsers, User};
use crate::compiler::cache::Cache;
use crate::config::file::Config;
use crate::rpc::admin::ReloadOrder;
use crate::rpc::compute::Compute;

pub struct Reloader<'a> {
    pub read_config: &'a dyn Fn() -> anyhow::Result<Config>,
    /// The settings in force.
    pub settings: RefCell<Settings>,
    pub compute: Compute,
    pub cache: Arc<Cache>,
    pub tokens: &'a Tokens,
    /// Absent when the daemon does not serve TLS.
    pub certificate: Option<Arc<CurrentCertificate>>,
    /// The users of the sockets that pods are given.
    pub shares: Vec<Arc<User>>,
    pub unix_users: Arc<UnixUsers>,
}

impl Reloader<'_> {
    /// Reloads at each SIGHUP, and at each order from the `Admin` service.
    pub async fn follow(&self, mut hang_up: Signal, mut orders: mpsc::Receiver<ReloadOrder>) -> Infallible {
        loop {
            let order = tokio::select! {
                _ = hang_up.recv() => None,
                Some(order) = orders.recv() => Some(order),
            };
            let outcome = self.reload().await;
            if let Err(error) = &outcome {
                tracing::error!("cannot reload, so the settings stay as they were: {error:#}");
            }
            drop(order.map(|order| order.send(outcome)));
        }
    }

    /// All that can fail comes before the first change.
    async fn reload(&self) -> anyhow::Result<ReloadResponse> {
        let (mut new, mut settings) = (Settings::new((self.read_config)()?).await?, self.settings.borrow_mut());
        let needs_restart = settings.needing_restart(&new);
        new.state_dir.clone_from(&settings.state_dir);
        if let Some(key) = new.choice.tls_key.as_deref().filter(|_| self.certificate.is_some()) {
            self.check_hidden(key, &settings.choice.secrets())?;
        }
        let renewed = self.certificate.as_ref().map(|_| CurrentCertificate::load(new.certificate())).transpose()?;
        self.tokens.reload(new.config.limits())?;

        if let Some((certificate, renewed)) = self.certificate.as_ref().zip(renewed) {
            tracing::info!(sha256 = %renewed.get().fingerprint, "read the certificate again");
            certificate.replace(renewed);
        }
        self.apply(&new);
        (settings.drain_timeout, settings.config.metrics_users) = (new.drain_timeout, new.config.metrics_users);
        let unchanged = needs_restart.join(", ");
        if !unchanged.is_empty() {
            tracing::warn!("only a restart can change: {unchanged}");
        }
        tracing::info!("reloaded");
        self.compute.sessions.events.publish(Kind::DaemonReloaded, "", "", &unchanged);
        Ok(ReloadResponse { needs_restart })
    }

    /// A driver's sandbox hides only the `secrets` that the daemon started with.
    fn check_hidden(&self, key: &Path, secrets: &[PathBuf]) -> anyhow::Result<()> {
        let Ok(real) = key.canonicalize() else { return Ok(()) };
        let holds_it = |path: &Path| path.canonicalize().is_ok_and(|path| real.starts_with(path));
        let specs = self.compute.sessions.devices.served.iter().map(|served| &served.spec);
        let mut readable = specs.flat_map(|spec| &spec.readable).map(|dir| Path::new(OsStr::from_bytes(dir)));
        match readable.find(|dir| holds_it(dir)) {
            Some(dir) if !secrets.iter().any(|secret| secret.canonicalize().is_ok_and(|it| it == real)) => bail!(
                "a driver that is running may read {}, which holds the key {}: move the key, or restart the daemon",
                dir.display(),
                key.display()
            ),
            _ => Ok(()),
        }
    }

    /// Hands the parts of the daemon those settings that may change while it runs.
    pub fn apply(&self, Settings { config, cache_bytes, uploads_bytes, state_dir, resume_grace, .. }: &Settings) {
        for share in &self.shares {
            share.set_limits(Limits { devices: share.limits().devices, ..config.limits() });
        }
        self.unix_users.set_limits(config.unix_users.clone());
        self.cache.limit.store(*cache_bytes, std::sync::atomic::Ordering::Relaxed);
        self.compute.streams.uploads.configure(state_dir.clone(), *uploads_bytes);
        *self.compute.streams.resume_grace.lock() = *resume_grace;
        self.compute.peers.allow(config.peers.iter().map(|peer| peer.0.clone()));
    }
}
