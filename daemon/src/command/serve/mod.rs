//! `ferricl serve`.

mod reload;
mod settings;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use self::reload::Reloader;
pub use self::settings::Options;
use self::settings::Settings;
use super::health;
use crate::access::certificate::Current;
use crate::access::tokens::Tokens;
use crate::admin::Admin;
use crate::cache::Cache;
use crate::config::HostAndPort;
use crate::container::sockets;
use crate::discovery::Announcement;
use crate::listen::{self, TcpSocket, UnixSocket};
use crate::route::Router;
use crate::service::{Daemon, Network};
use crate::{metrics, sharing};

/// How long the clients of the last sessions are given to hear why they ended.
const FAREWELL: Duration = Duration::from_millis(100);

/// How long the daemon may take to exit once its drain is over.
const EXIT_ALLOWANCE: Duration = Duration::from_secs(30);

pub async fn serve(options: Options) -> anyhow::Result<ExitCode> {
    let settings = Settings::read(options.clone()).await?;
    if options.check {
        print(&settings.check().await?);
        return Ok(ExitCode::SUCCESS);
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hang_up = signal(SignalKind::hangup())?;
    // Each session takes about six descriptors.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let compute = UnixSocket::bind(&settings.runtime_dir)?;
    let unix_users = Arc::clone(&compute.unix_users);
    unix_users.set_limits(settings.unix_limits.clone());
    let (admin, tcp) = (compute.bind_admin()?, bind_tcp(&settings).await?);
    let metrics = match &settings.metrics {
        Some(HostAndPort(host_and_port)) => Some(listen::bind_tcp(host_and_port).await?),
        None => None,
    };
    let tokens = Arc::new(Tokens::load(&settings.state_dir, settings.limits.clone())?);
    let cache = Cache::new(Some(&settings.state_dir), settings.cache_bytes);
    let listen = tcp.as_ref().map(|tcp| tcp.local().to_string()).unwrap_or_default();
    let network = Network { listen, ..settings.network.clone() };
    let daemon = Daemon::start(&settings.choice, cache, network, settings.memory_bytes).await?;
    let endpoint = tcp.as_ref().and_then(TcpSocket::endpoint);
    let certificate = endpoint.as_ref().map(|endpoint| Arc::clone(&endpoint.certificate));
    let (reloads, orders) = mpsc::channel(1);
    let router = Router::new(Admin { daemon: Arc::clone(&daemon), tokens: Arc::clone(&tokens), endpoint, reloads })?;

    let devices: Vec<_> = daemon.devices.iter().map(|supervisor| supervisor.device.id.clone()).collect();
    let mut local = sockets::bind_shares(&compute, &devices, settings.shares, &settings.limits)?;
    let shares = local.iter().filter_map(UnixSocket::user).collect();
    match sockets::bind_devices(&compute, &devices) {
        Ok(sockets) => local.extend(sockets),
        // Their paths are longer than that of compute.sock, and only `ferricl cdi` needs them.
        Err(error) => tracing::warn!("serving without sockets for containers: {error:#}"),
    }
    let announcement = settings.announce_as.as_ref().zip(tcp.as_ref());
    let announcement =
        announcement.map(|(name, tcp)| Announcement::start(name, tcp.local(), !settings.insecure, &devices));
    let announcement = announcement.transpose()?;

    let summary = health::summary(&devices, &daemon.devices.missing_layers());
    tracing::info!("{summary}");
    let mut lines = vec![format!("listening on {}", compute.address())];
    lines.extend(tcp.iter().map(|tcp| format!("listening on {tcp}")));
    if let Some(listener) = &metrics {
        lines.push(format!("metrics at http://{}/metrics", listener.local_addr()?));
    }
    // Standard output may be the log's pipe, and full.
    std::thread::spawn(move || print(&lines.join("\n")));
    notify(&[NotifyState::Ready, NotifyState::Status(&summary)]);
    local.extend([compute, admin]);
    let reloader =
        Reloader::new(options, settings, Arc::clone(&daemon), Arc::clone(&tokens), certificate, shares, unix_users);
    let page = |is_local| metrics::page(&daemon.measurements(is_local || reloader.settings().metrics_users));

    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => return,
        }
        let drain_timeout = reloader.settings().drain_timeout;
        // systemd would otherwise cut the drain at the unit's TimeoutStopSec. The crate's own variant ends at 71 minutes.
        let needed = drain_timeout.saturating_add(EXIT_ALLOWANCE).as_micros().min(u128::from(u64::MAX / 2));
        notify(&[NotifyState::Stopping, NotifyState::Custom(&format!("EXTEND_TIMEOUT_USEC={needed}"))]);
        drop(announcement);
        tokio::select! {
            _ = timeout(drain_timeout, daemon.drain()) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let stop = async {
        stop.await;
        tracing::info!("stopping");
        if daemon.sessions.end("the daemon is stopping", |_| true).await {
            sleep(FAREWELL).await;
        }
        tokens.save_uses().await;
    };
    tokio::select! {
        (error, ..) = select_all(local.into_iter().map(|socket| Box::pin(socket.serve(Arc::clone(&router))))) => Err(error),
        Some(error) = async { Some(tcp?.serve(Arc::clone(&router)).await) } => Err(error),
        Some(never) = async { Some(metrics::serve(metrics?, page).await) } => match never {},
        never = sharing::govern(&daemon.sessions) => match never {},
        never = reloader.follow(hang_up, orders) => match never {},
        never = tokens.keep_uses() => match never {},
        () = stop => Ok(ExitCode::SUCCESS),
    }
}

async fn bind_tcp(settings: &Settings) -> anyhow::Result<Option<TcpSocket>> {
    let Some(HostAndPort(host_and_port)) = &settings.listen else { return Ok(None) };
    let certificate = (!settings.insecure).then(|| Current::load(settings.certificate())).transpose()?;
    Ok(Some(TcpSocket::bind(host_and_port, certificate.map(Arc::new)).await?))
}

/// Tells systemd, if it is listening.
fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify the service manager");
    }
}

/// Standard output may have been closed by whoever has read enough.
fn print(line: &str) {
    drop(writeln!(std::io::stdout(), "{line}"));
}
