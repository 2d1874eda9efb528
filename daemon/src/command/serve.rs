//! `ferricl serve`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use ferricl_proto::v1::Limits;
use futures_util::future::select_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::health;
use crate::access::certificate::Files;
use crate::access::tokens::Tokens;
use crate::admin::Admin;
use crate::cache::{self, Cache};
use crate::config::{Config, HostAndPort, MOST_SHARES, PeerAddress, Size, Time};
use crate::container::sockets;
use crate::devices::{Agent, Choice, DSP};
use crate::discovery::{Announcement, Name};
use crate::listen::{self, TcpSocket, UnixSocket};
use crate::route::Router;
use crate::service::{Daemon, Network};
use crate::supervisor::Supervisor;
use crate::{child, metrics, paths, sharing};

const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_RESUME_GRACE: Duration = Duration::from_hours(24);

/// How long the clients of the last sessions are given to hear why they ended.
const FAREWELL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    /// A TOML file of settings, which variables and flags override
    #[arg(long, value_name = "FILE", env = "FERRICL_CONFIG")]
    config: Option<PathBuf>,
    /// Check the settings and print them, without serving
    #[arg(long)]
    check: bool,
    /// Serve only these agents' devices [default: all]
    #[arg(long, value_name = "AGENT,...", value_delimiter = ',', env = "FERRICL_AGENTS")]
    agents: Vec<Agent>,
    /// Serve on TCP too, with TLS and tokens. Port 0 takes any free port
    #[arg(long, value_name = "HOST:PORT", env = "FERRICL_LISTEN")]
    listen: Option<HostAndPort>,
    /// Serve TCP with no encryption and no authentication
    #[arg(long)]
    insecure: bool,
    /// A PEM certificate, to use in place of the one that the daemon makes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// Announce the TCP port by mDNS, for `ferricl discover`
    #[arg(long)]
    announce: bool,
    /// Announce it under this name, not the machine's
    #[arg(long, value_name = "NAME")]
    announce_as: Option<Name>,
    /// Make this many shares of each device, for `ferricl device-plugin`
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(..=i64::from(MOST_SHARES)))]
    shares: Option<u32>,
    /// Serve Prometheus metrics at http://HOST:PORT/metrics
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<HostAndPort>,
    /// The most memory for all sessions and builds [default: 15/16 of the machine's, or of the control group's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// How long open sessions may go on after SIGTERM [default: 30s]
    #[arg(long, value_name = "TIME")]
    drain_timeout: Option<Time>,
    /// How long a session waits for a client whose connection has dropped [default: 24h]
    #[arg(long, value_name = "TIME")]
    resume_grace: Option<Time>,
    /// Allow buffers to go straight to this daemon, named as its `listening on` line names it. It may be repeated
    #[arg(long = "peer", value_name = "ADDRESS")]
    peers: Vec<PeerAddress>,
    /// Where compute.sock and admin.sock go [default: $XDG_RUNTIME_DIR/ferricl, or /run/ferricl for root]
    #[arg(long, value_name = "DIR", env = "FERRICL_RUNTIME_DIR")]
    runtime_dir: Option<PathBuf>,
    /// Where tokens, the certificate and the cache go [default: ~/.local/state/ferricl, or /var/lib/ferricl for root]
    #[arg(long, value_name = "DIR", env = "FERRICL_STATE_DIR")]
    state_dir: Option<PathBuf>,
}

/// The options over the file, over the defaults.
struct Settings {
    agents: Vec<Agent>,
    listen: Option<HostAndPort>,
    insecure: bool,
    tls: Option<Files>,
    announce_as: Option<Name>,
    shares: u32,
    metrics: Option<HostAndPort>,
    drain_timeout: Duration,
    network: Network,
    runtime_dir: PathBuf,
    state_dir: PathBuf,
    cache_bytes: u64,
    memory_bytes: u64,
    limits: Limits,
}

impl Settings {
    fn new(options: Options, file: Config) -> anyhow::Result<Self> {
        let limits = file.limits();
        let tls = options.tls_certificate.zip(options.tls_key).or(file.tls.map(|tls| (tls.certificate, tls.key)));
        let agents = [options.agents, file.agents].into_iter().find(|agents| !agents.is_empty());
        let machine = (options.announce || file.announce).then(Name::of_machine);
        let peers = if options.peers.is_empty() { file.peers } else { options.peers };
        let network = Network {
            listen: String::new(),
            resume_grace: options.resume_grace.or(file.resume_grace).map_or(DEFAULT_RESUME_GRACE, |time| time.0),
            peers: peers.into_iter().map(|peer| peer.0).collect(),
        };
        let settings = Self {
            network,
            agents: agents.unwrap_or_default(),
            listen: options.listen.or(file.listen),
            insecure: options.insecure || file.insecure,
            tls: tls.map(|(certificate, key)| Files { certificate, key }),
            announce_as: options.announce_as.or(file.announce_as).or(machine),
            shares: options.shares.or(file.shares.map(|count| count.0)).unwrap_or(0),
            metrics: options.metrics.or(file.metrics),
            drain_timeout: options.drain_timeout.or(file.drain_timeout).map_or(DEFAULT_DRAIN_TIMEOUT, |time| time.0),
            runtime_dir: options.runtime_dir.or(file.runtime_dir).map_or_else(paths::default_runtime_dir, Ok)?,
            state_dir: options.state_dir.or(file.state_dir).map_or_else(paths::default_state_dir, Ok)?,
            cache_bytes: file.cache.size.map_or(cache::DEFAULT_LIMIT_BYTES, |size| size.0),
            memory_bytes: options.memory.or(file.memory).map_or_else(sharing::default_budget, |size| size.0),
            limits,
        };
        ensure!(!settings.insecure || settings.tls.is_none(), "`insecure` would leave the TLS certificate unused");
        ensure!(
            settings.announce_as.is_none() || settings.listen.is_some(),
            "there is nothing to announce without `listen`"
        );
        Ok(settings)
    }

    /// Reads what a start would, and makes nothing.
    async fn check(&self) -> anyhow::Result<String> {
        let tcp = match (&self.listen, self.tls.as_ref().map(Files::load).transpose()?) {
            (None, _) => "nowhere".into(),
            (Some(listen), _) if self.insecure => format!("{}, insecure", listen.0),
            (Some(listen), Some(certificate)) => format!("{}, TLS with sha256={}", listen.0, certificate.fingerprint),
            (Some(listen), None) => format!("{}, TLS with the daemon's own certificate", listen.0),
        };
        let tokens = Tokens::load(&self.state_dir, self.limits.clone())?.list().len();
        let dsp = child::settings().into_iter().filter(|(name, _)| name.starts_with("FERRICL_DSP_"));
        let dsp: String = dsp.map(|(name, value)| format!("{name}: {}\n", value.display())).collect();
        if !dsp.is_empty() {
            let worker = child::Program::new(paths::installed(paths::DSP_WORKER)?);
            Supervisor::start(DSP.into(), worker).await.context("the DSP's settings fail")?;
        }
        let Limits { devices, sessions, builds, memory_bytes, objects, queued_commands, .. } = &self.limits;
        let [kernel_time, build_time] =
            [self.limits.kernel_time, self.limits.build_time].map(Option::unwrap_or_default);
        let peers: String = self.network.peers.iter().map(|peer| format!("peer: {peer}\n")).collect();
        let devices = if devices.is_empty() { "all".into() } else { devices.join(",") };
        let memory = if *memory_bytes == 0 { "all".into() } else { format!("{memory_bytes} bytes") };
        Ok(format!(
            "listen: {tcp}\nannounce: {}\nshares: {}\nmetrics: {}\nruntime_dir: {}\n\
             state_dir: {}, with {tokens} tokens\ndrain_timeout: {}\n\
             resume_grace: {}\n{peers}cache: {} bytes\nmemory: {} bytes\n\
             limits: devices {devices}, sessions {sessions}, builds {builds}, memory {memory}, objects {objects}, \
             queued_commands {queued_commands}, kernel_time {kernel_time}, build_time {build_time}, \
             build_memory {} bytes\n\
             {dsp}the configuration is valid",
            self.announce_as.as_ref().map_or("no".into(), |name| format!("as {:?}", name.0)),
            self.shares,
            self.metrics.as_ref().map_or("nowhere", |metrics| &metrics.0),
            self.runtime_dir.display(),
            self.state_dir.display(),
            humantime::format_duration(self.drain_timeout),
            humantime::format_duration(self.network.resume_grace),
            self.cache_bytes,
            self.memory_bytes,
            self.limits.build_memory_bytes,
        ))
    }

    async fn bind_tcp(&self) -> anyhow::Result<Option<TcpSocket>> {
        let Some(HostAndPort(host_and_port)) = &self.listen else { return Ok(None) };
        let certificate = match &self.tls {
            _ if self.insecure => None,
            Some(files) => Some(files.load()?),
            None => Some(Files::own(&self.state_dir)?.load()?),
        };
        Ok(Some(TcpSocket::bind(host_and_port, certificate).await?))
    }
}

pub async fn serve(options: Options) -> anyhow::Result<ExitCode> {
    let file = options.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    child::configure(file.dsp.settings());
    let (only_check, settings) = (options.check, Settings::new(options, file)?);
    if only_check {
        announce(&settings.check().await?);
        return Ok(ExitCode::SUCCESS);
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Each session takes about six descriptors.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let compute = UnixSocket::bind(&settings.runtime_dir)?;
    let (admin, tcp) = (compute.bind_admin()?, settings.bind_tcp().await?);
    let metrics = match &settings.metrics {
        Some(HostAndPort(host_and_port)) => Some(listen::bind_tcp(host_and_port).await?),
        None => None,
    };
    let tokens = Arc::new(Tokens::load(&settings.state_dir, settings.limits.clone())?);
    let cache = Cache::new(Some(&settings.state_dir), settings.cache_bytes);
    let network =
        Network { listen: tcp.as_ref().map(|tcp| tcp.local().to_string()).unwrap_or_default(), ..settings.network };
    let choice = Choice::for_server(&settings.agents, &settings.state_dir);
    let daemon = Daemon::start(&choice, Some(&settings.state_dir), cache, network, settings.memory_bytes).await?;
    let endpoint = tcp.as_ref().and_then(TcpSocket::endpoint);
    let router = Router::new(Admin { daemon: Arc::clone(&daemon), tokens, endpoint }).await?;

    let devices: Vec<_> = daemon.devices.iter().map(|supervisor| supervisor.device.id.clone()).collect();
    let mut local = sockets::bind_shares(&compute, &devices, settings.shares, &settings.limits)?;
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
    announce(&format!("listening on {}", compute.address()));
    if let Some(tcp) = &tcp {
        announce(&format!("listening on {tcp}"));
    }
    if let Some(listener) = &metrics {
        announce(&format!("metrics at http://{}/metrics", listener.local_addr()?));
    }
    notify(&[NotifyState::Ready, NotifyState::Status(&summary)]);
    local.extend([compute, admin]);

    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => return,
        }
        notify(&[NotifyState::Stopping]);
        drop(announcement);
        router.report_stopping().await;
        tokio::select! {
            _ = timeout(settings.drain_timeout, daemon.drain()) => {}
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
    };
    tokio::select! {
        (error, ..) = select_all(local.into_iter().map(|socket| Box::pin(socket.serve(Arc::clone(&router))))) => Err(error),
        Some(error) = async { Some(tcp?.serve(Arc::clone(&router)).await) } => Err(error),
        Some(never) = async { Some(metrics::serve(metrics?, Arc::clone(&daemon)).await) } => match never {},
        never = sharing::govern(&daemon.sessions) => match never {},
        () = stop => Ok(ExitCode::SUCCESS),
    }
}

/// Tells systemd, if it is listening.
fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify the service manager");
    }
}

/// Standard output may have been closed by whoever has read enough.
fn announce(line: &str) {
    drop(writeln!(std::io::stdout(), "{line}"));
}
