//! Applies new settings to a daemon that is running. No session ends, unless its token has been removed.

use std::cell::{Ref, RefCell};
use std::convert::Infallible;
use std::sync::Arc;

use ferricl_proto::v1::admin_event::Kind;
use ferricl_proto::v1::{Limits, ReloadResponse};
use tokio::signal::unix::Signal;
use tokio::sync::mpsc;

use super::settings::{Options, Settings};
use crate::access::User;
use crate::access::certificate::Current;
use crate::access::tokens::Tokens;
use crate::admin::ReloadOrder;
use crate::listen::UnixUsers;
use crate::service::Daemon;

pub struct Reloader {
    options: Options,
    /// Those in force.
    settings: RefCell<Settings>,
    daemon: Arc<Daemon>,
    tokens: Arc<Tokens>,
    /// Absent when the daemon does not serve TLS.
    certificate: Option<Arc<Current>>,
    /// The users of the sockets that pods are given.
    shares: Vec<Arc<User>>,
    unix_users: Arc<UnixUsers>,
}

impl Reloader {
    pub fn new(
        options: Options,
        settings: Settings,
        daemon: Arc<Daemon>,
        tokens: Arc<Tokens>,
        certificate: Option<Arc<Current>>,
        shares: Vec<Arc<User>>,
        unix_users: Arc<UnixUsers>,
    ) -> Self {
        Self { options, settings: settings.into(), daemon, tokens, certificate, shares, unix_users }
    }

    pub fn settings(&self) -> Ref<'_, Settings> {
        self.settings.borrow()
    }

    /// Reloads at each SIGHUP, and at each order from the `Admin` service.
    pub async fn follow(&self, mut hang_up: Signal, mut orders: mpsc::Receiver<ReloadOrder>) -> Infallible {
        loop {
            let order = tokio::select! {
                _ = hang_up.recv() => None,
                Some(order) = orders.recv() => Some(order),
            };
            let outcome = self.reload().await;
            match &outcome {
                Ok(ReloadResponse { needs_restart }) => {
                    if !needs_restart.is_empty() {
                        tracing::warn!("only a restart can change: {}", needs_restart.join(", "));
                    }
                    tracing::info!("reloaded");
                    self.daemon.events.publish(Kind::DaemonReloaded, "", "", &needs_restart.join(", "));
                }
                Err(error) => tracing::error!("cannot reload, so the settings stay as they were: {error:#}"),
            }
            drop(order.map(|order| order.send(outcome)));
        }
    }

    /// All that can fail comes before the first change.
    async fn reload(&self) -> anyhow::Result<ReloadResponse> {
        let (mut new, mut settings) = (Settings::read(self.options.clone()).await?, self.settings.borrow_mut());
        let needs_restart = settings.needing_restart(&new);
        new.state_dir.clone_from(&settings.state_dir);
        let renewed = self.certificate.as_ref().map(|_| Current::load(new.certificate())).transpose()?;
        self.tokens.reload(new.limits.clone())?;

        if let Some((certificate, renewed)) = self.certificate.as_ref().zip(renewed) {
            tracing::info!(sha256 = %renewed.get().fingerprint, "read the certificate again");
            certificate.replace(renewed);
        }
        for share in &self.shares {
            share.set_limits(Limits { devices: share.limits().devices, ..new.limits.clone() });
        }
        self.unix_users.set_limits(new.unix_limits);
        self.daemon.cache.set_limit(new.cache_bytes);
        self.daemon.resume_grace.send_replace(new.network.resume_grace);
        self.daemon.peers.allow(new.network.peers);
        (settings.drain_timeout, settings.metrics_users) = (new.drain_timeout, new.metrics_users);
        Ok(ReloadResponse { needs_restart })
    }
}
