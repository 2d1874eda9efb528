//! A server's life: it binds its sockets, starts its devices, serves until a signal comes, and drains.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferricl_net::address::Address;
use ferricl_proto::v1::admin_event::Kind;
use futures_util::future::{LocalBoxFuture, OptionFuture, select_all};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::parts;
use super::reload::Reloader;
use super::settings::Settings;
use crate::auth::UnixUsers;
use crate::auth::certificate::CurrentCertificate;
use crate::auth::tokens::Tokens;
use crate::compiler::cache::Cache;
use crate::config::file::Config;
use crate::discovery::Announcement;
use crate::listen::tcp::{self, TcpPort};
use crate::listen::unix::UnixSocket;
use crate::listen::{containers, scrapes};
use crate::rpc::admin::Admin;
use crate::rpc::health;
use crate::rpc::parcels::ParcelService;
use crate::rpc::router::{Router, server_routes};
use crate::session::Sessions;
use crate::{metrics, sharing};

/// How long the clients of the last sessions are given to hear why they ended.
const LAST_MESSAGE_TIME: Duration = Duration::from_millis(100);

/// How long the daemon may take to exit once its drain is over.
const EXIT_ALLOWANCE: Duration = Duration::from_secs(30);

/// `read_config` is called at the start, and again at each reload.
pub fn serve(read_config: &dyn Fn() -> anyhow::Result<Config>) -> LocalBoxFuture<'_, anyhow::Result<()>> {
    Box::pin(live(read_config))
}

async fn live(read_config: &dyn Fn() -> anyhow::Result<Config>) -> anyhow::Result<()> {
    let settings = Settings::new(read_config()?).await?;
    let (stop_signals, hang_up) =
        ([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?], signal(SignalKind::hangup())?);
    // Each session takes about six descriptors.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let (config, unix_users) = (&settings.config, Arc::<UnixUsers>::default());
    let socket = UnixSocket::bind(&settings.runtime_dir, Arc::clone(&unix_users))?;
    let admin_socket = socket.bind_admin(Arc::clone(&unix_users))?;
    let has_tls = config.listen.is_some() && !config.insecure;
    let certificate = has_tls.then(|| CurrentCertificate::load(settings.certificate()).map(Arc::new)).transpose()?;
    let tcp = OptionFuture::from(config.listen.as_ref().map(|at| TcpPort::bind(&at.0, certificate.clone())));
    let tcp = tcp.await.transpose()?;
    let scraped = OptionFuture::from(config.metrics.as_ref().map(|at| tcp::bind(&at.0))).await.transpose()?;

    let tokens = Arc::new(Tokens::load(&settings.state_dir, config.limits())?);
    let cache = Arc::new(Cache::new(Some(&settings.state_dir), settings.cache_bytes));
    let listen = tcp.as_ref().map(|tcp| tcp.local.to_string()).unwrap_or_default();
    let compute = parts::start(&settings.choice, &cache, settings.memory_bytes, &listen).await?;
    let (sessions, (reloads, orders)) = (Arc::clone(&compute.sessions), mpsc::channel(1));
    let uploads = Arc::clone(&compute.streams.uploads);
    let admin = Admin {
        devices: Arc::clone(&sessions.devices),
        registry: Arc::clone(&sessions.registry),
        events: sessions.events.clone(),
        cache: Arc::clone(&cache),
        uploads: Arc::clone(&uploads),
        tokens: Arc::clone(&tokens),
        choice: settings.choice.clone(),
        endpoint: tcp.as_ref().and_then(|tcp| tcp.endpoint.clone()),
        reloads,
    };
    let parcels = ParcelService { parcels: sessions.parcels.clone(), peers: Arc::clone(&compute.peers) };
    let router = Router::new(compute.clone(), server_routes(admin, parcels)?);

    let ids = sessions.devices.ids();
    let (mut local, shares) = containers::bind(&socket, &ids, config.shares.0, &config.limits())?;
    let announced = settings.announce_as.as_ref().zip(tcp.as_ref());
    let announcement = announced.map(|(name, tcp)| Announcement::start(name, tcp.local, has_tls, &ids)).transpose()?;
    let summary = health::summary(&ids, &sessions.devices.missing_layers());
    tracing::info!("{summary}");
    let mut lines = vec![format!("listening on {}", Address::Unix(socket.path.clone()))];
    lines.extend(tcp.iter().map(|tcp| format!("listening on {tcp}")));
    lines.extend(scraped.iter().flat_map(|it| it.local_addr()).map(|at| format!("metrics at http://{at}/metrics")));
    // Standard output may be the log's pipe and full, or may have been closed.
    std::thread::spawn(move || writeln!(std::io::stdout(), "{}", lines.join("\n")));
    notify(&[NotifyState::Ready, NotifyState::Status(&summary)]);
    local.extend([socket, admin_socket]);

    let settings = settings.into();
    let reloader = Reloader { read_config, settings, compute, cache, tokens: &tokens, certificate, shares, unix_users };
    reloader.apply(&reloader.settings.borrow());
    let page = |is_local| {
        let (open, with_users) =
            (sessions.registry.list(), is_local || reloader.settings.borrow().config.metrics_users);
        let users = if with_users { sessions.registry.usage.report(&open) } else { Vec::new() };
        metrics::page(&sessions.devices.statuses(&open), &users, &sessions.counters, &reloader.cache, &uploads)
    };
    let stop = async {
        drain_on_signal(stop_signals, &sessions, announcement, || reloader.settings.borrow().drain_timeout).await;
        tracing::info!("stopping");
        if sessions.registry.end("the daemon is stopping", |_| true).await {
            sleep(LAST_MESSAGE_TIME).await;
        }
        tokens.save_uses().await;
    };
    tokio::select! {
        (error, ..) = select_all(local.into_iter().map(|socket| Box::pin(socket.serve(&router)))) => Err(error),
        Some(error) = async { Some(tcp?.serve(&router, &tokens).await) } => Err(error),
        Some(never) = async { Some(scrapes::serve(scraped?, &page).await) } => match never {},
        never = sharing::govern(&sessions.registry) => match never {},
        never = reloader.follow(hang_up, orders) => match never {},
        never = tokens.keep_uses() => match never {},
        () = stop => Ok(()),
    }
}

/// After SIGTERM, refuses new sessions, and waits until the open ones have ended, or are idle or disconnected. SIGINT,
/// or a second signal, ends the wait.
async fn drain_on_signal(
    [mut terminate, mut interrupt]: [Signal; 2],
    Sessions { devices, registry, events, .. }: &Sessions,
    announcement: Option<Announcement>,
    drain_timeout: impl Fn() -> Duration,
) {
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => return,
    }
    // systemd would otherwise cut the drain at the unit's TimeoutStopSec. The crate's own variant ends at 71 minutes.
    let needed = drain_timeout().saturating_add(EXIT_ALLOWANCE).as_micros().min(u128::from(u64::MAX / 2));
    notify(&[NotifyState::Stopping, NotifyState::Custom(&format!("EXTEND_TIMEOUT_USEC={needed}"))]);
    drop(announcement);
    devices.is_stopping.store(true, Ordering::Relaxed);
    tracing::info!(sessions = registry.count(), "draining");
    events.publish(Kind::DaemonStopping, "", "", "");
    tokio::select! {
        _ = timeout(drain_timeout(), registry.until_idle()) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
}

/// Tells systemd, if it is listening.
fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify the service manager");
    }
}
