//! `ferricl device-plugin`: offers a daemon's shares to the kubelet.
//!
//! It is a process of its own because the kubelet's directory is root's, and the daemon need not be.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use ferricl_daemon::host::files::publish;
use ferricl_daemon::host::paths;
use ferricl_daemon::listen::containers;
use ferricl_net::address::{ADMIN_SOCKET, Address};
use ferricl_net::connect::channel;
use ferricl_proto::v1::admin_client::AdminClient;
use ferricl_proto::v1::device_status::State;
use ferricl_proto::v1::{DeviceStatus, ListDevicesRequest};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::mounts::{Mount, driver};
use super::resource::{Offer, Resource};
use crate::options::{RuntimeDir, ask};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "In a container, the runtime directory must have the path that it has on the node.")]
pub struct Options {
    /// The directory of kubelet.sock
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/device-plugins")]
    kubelet_dir: PathBuf,
    #[command(flatten)]
    runtime_dir: RuntimeDir,
}

struct Plugin {
    kubelet_dir: PathBuf,
    runtime_dir: PathBuf,
    driver: [Mount; 2],
    /// By device. One that has gone stays, with its shares unhealthy.
    resources: BTreeMap<String, Resource>,
}

pub async fn serve(Options { kubelet_dir, runtime_dir }: Options) -> anyhow::Result<()> {
    ensure!(
        kubelet_dir.is_dir(),
        "{} is not a directory: name the kubelet's with --kubelet-dir",
        kubelet_dir.display()
    );
    let runtime_dir = runtime_dir.path()?;
    let driver = copy_driver(&runtime_dir.join("driver"))?;
    let mut plugin = Plugin { kubelet_dir, runtime_dir, driver, resources: BTreeMap::new() };
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        () = plugin.follow() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

/// A pod's mounts come from the node, where this image's files are not.
fn copy_driver(dir: &Path) -> anyhow::Result<[Mount; 2]> {
    let (original, copy) = (paths::installed(paths::LIBRARY)?, dir.join(paths::LIBRARY));
    publish(&copy, &fs::read(&original).with_context(|| format!("cannot read {}", original.display()))?)?;
    driver(copy, dir)
}

impl Plugin {
    /// Either the daemon or the kubelet may start late, or restart.
    async fn follow(&mut self) {
        let mut reported = String::new();
        loop {
            let problem = self.reconcile().await.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if problem != reported && !problem.is_empty() {
                tracing::warn!("{problem}");
            }
            reported = problem;
            sleep(INTERVAL).await;
        }
    }

    async fn reconcile(&mut self) -> anyhow::Result<()> {
        let statuses = self.ask_daemon().await;
        let is_ready =
            |id: &str| statuses.iter().flatten().any(|found| found.id == id && found.state() == State::Ready);
        let mut offers = BTreeMap::<String, Offer>::new();
        for (share, dir) in containers::list(&self.runtime_dir.join(containers::SHARES_DIR)) {
            let Some(id) = containers::device_of(&share) else { continue };
            let offer = offers.entry(id.into()).or_insert(Offer { healthy: is_ready(id), shares: BTreeMap::new() });
            offer.shares.insert(share, dir);
        }
        for id in offers.keys() {
            self.resources.entry(id.clone()).or_insert_with(|| Resource::new(id, &self.kubelet_dir, &self.driver));
        }
        for (id, resource) in &self.resources {
            resource.offer(offers.remove(id));
        }
        for resource in self.resources.values_mut() {
            resource.register().await?;
        }
        statuses?;
        ensure!(!self.resources.is_empty(), "the daemon has no shares: start it with --shares");
        Ok(())
    }

    async fn ask_daemon(&self) -> anyhow::Result<Vec<DeviceStatus>> {
        let address = Address::Unix(self.runtime_dir.join(ADMIN_SOCKET));
        let mut admin = AdminClient::new(channel(&address, |_| ()));
        Ok(ask(&format!("the daemon at {address}"), admin.list_devices(ListDevicesRequest {}))
            .await?
            .into_inner()
            .devices)
    }
}
