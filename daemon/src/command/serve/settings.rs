//! The settings of `ferricl serve`: its options over the variables, over the file, over the defaults.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use ferricl_proto::v1::Limits;

use crate::access::certificate::{Files, Source};
use crate::access::limits::UnixLimits;
use crate::access::tokens::Tokens;
use crate::agents::agent::{Agent, with_variables};
use crate::agents::choice::Choice;
use crate::agents::name::AgentName;
use crate::config::{Config, HostAndPort, MOST_SHARES, PeerAddress, Size, Time};
use crate::discovery::Name;
use crate::service::Network;
use crate::supervisor::Supervisor;
use crate::{cache, paths, sharing};

const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_RESUME_GRACE: Duration = Duration::from_hours(24);

#[derive(Clone, clap::Args)]
pub struct Options {
    /// A TOML file of settings, which variables and flags override
    #[arg(long, value_name = "FILE", env = "FERRICL_CONFIG")]
    config: Option<PathBuf>,
    /// Check the settings and print them, without serving
    #[arg(long)]
    pub check: bool,
    /// Serve only these agents' devices [default: cpu,dsp,opencl] [env: FERRICL_AGENTS]
    #[arg(long, value_name = "AGENT,...", value_delimiter = ',')]
    agents: Vec<AgentName>,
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
    /// Show each user's metrics to other machines too, and not only to this one
    #[arg(long)]
    metrics_users: bool,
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

pub struct Settings {
    pub choice: Choice,
    pub listen: Option<HostAndPort>,
    pub insecure: bool,
    pub tls: Option<Files>,
    pub announce_as: Option<Name>,
    pub shares: u32,
    pub metrics: Option<HostAndPort>,
    pub drain_timeout: Duration,
    pub network: Network,
    pub runtime_dir: PathBuf,
    pub state_dir: PathBuf,
    pub cache_bytes: u64,
    pub memory_bytes: u64,
    pub limits: Limits,
    pub unix_limits: UnixLimits,
    pub metrics_users: bool,
    /// The agents that have been given settings.
    configured: Vec<Agent>,
}

impl Settings {
    pub async fn read(options: Options) -> anyhow::Result<Self> {
        let file = options.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        let limits = file.limits();
        let tls = options.tls_certificate.zip(options.tls_key).or(file.tls.map(|tls| (tls.certificate, tls.key)));
        let agents =
            [options.agents, AgentName::from_environment()?, file.agents].into_iter().find(|agents| !agents.is_empty());
        let machine = (options.announce || file.announce).then(Name::of_machine);
        let peers = if options.peers.is_empty() { file.peers } else { options.peers };
        let network = Network {
            listen: String::new(),
            resume_grace: options.resume_grace.or(file.resume_grace).map_or(DEFAULT_RESUME_GRACE, |time| time.0),
            peers: peers.into_iter().map(|peer| peer.0).collect(),
        };
        let state_dir = options.state_dir.or(file.state_dir).map_or_else(paths::default_state_dir, Ok)?;
        let choice = Choice::for_server(agents.unwrap_or_default(), file.for_agents, state_dir.clone());
        let settings = Self {
            network,
            listen: options.listen.or(file.listen),
            insecure: options.insecure || file.insecure,
            tls: tls.map(|(certificate, key)| Files { certificate, key }),
            announce_as: options.announce_as.or(file.announce_as).or(machine),
            shares: options.shares.or(file.shares.map(|count| count.0)).unwrap_or(0),
            metrics: options.metrics.or(file.metrics),
            drain_timeout: options.drain_timeout.or(file.drain_timeout).map_or(DEFAULT_DRAIN_TIMEOUT, |time| time.0),
            runtime_dir: options.runtime_dir.or(file.runtime_dir).map_or_else(paths::default_runtime_dir, Ok)?,
            state_dir,
            cache_bytes: file.cache.size.map_or(cache::DEFAULT_LIMIT_BYTES, |size| size.0),
            memory_bytes: options.memory.or(file.memory).map_or_else(sharing::default_budget, |size| size.0),
            limits,
            unix_limits: file.unix_users,
            metrics_users: options.metrics_users || file.metrics_users,
            configured: Agent::check_settings(&choice).await?,
            choice,
        };
        ensure!(!settings.insecure || settings.tls.is_none(), "`insecure` would leave the TLS certificate unused");
        ensure!(
            settings.announce_as.is_none() || settings.listen.is_some(),
            "there is nothing to announce without `listen`"
        );
        Ok(settings)
    }

    pub fn certificate(&self) -> Source {
        self.tls.clone().map_or_else(|| Source::Own(self.state_dir.clone()), Source::Operator)
    }

    /// The keys that differ from those in `other`, and that a running daemon cannot change.
    pub fn needing_restart(&self, other: &Self) -> Vec<String> {
        let keys = [
            ("agents", self.choice.named == other.choice.named),
            ("listen", self.listen == other.listen),
            ("insecure", self.insecure == other.insecure),
            ("announce", self.announce_as == other.announce_as),
            ("shares", self.shares == other.shares),
            ("metrics", self.metrics == other.metrics),
            ("runtime_dir", self.runtime_dir == other.runtime_dir),
            ("state_dir", self.state_dir == other.state_dir),
            ("memory", self.memory_bytes == other.memory_bytes),
        ];
        let (old, new) = (self.agents_settings(), other.agents_settings());
        let agents: BTreeSet<_> = old.symmetric_difference(&new).map(|(agent, _)| agent.to_string()).collect();
        keys.into_iter().filter(|(_, is_same)| !is_same).map(|(key, _)| key.into()).chain(agents).collect()
    }

    /// A line for each setting of each agent.
    fn agents_settings(&self) -> BTreeSet<(&AgentName, String)> {
        let all = self.configured.iter().flat_map(|agent| agent.description.settings.iter().map(move |it| (agent, it)));
        all.map(|(agent, (name, value))| (&agent.name, format!("{name}: {}\n", String::from_utf8_lossy(value))))
            .collect()
    }

    /// Reads what a start would, and makes nothing.
    pub async fn check(&self) -> anyhow::Result<String> {
        let needs_certificate = self.tls.is_some() || (self.listen.is_some() && !self.insecure);
        let certificate = if needs_certificate { self.certificate().check()? } else { None };
        let tcp = match (&self.listen, certificate) {
            (None, _) => "nowhere".into(),
            (Some(listen), _) if self.insecure => format!("{}, insecure", listen.0),
            (Some(listen), Some(certificate)) => format!("{}, TLS with sha256={}", listen.0, certificate.fingerprint),
            (Some(listen), None) => format!("{}, TLS with the daemon's own certificate", listen.0),
        };
        crate::agents::numbers::check(&self.state_dir)?;
        let tokens = Tokens::load(&self.state_dir, self.limits.clone())?.list().tokens.len();
        for Agent { name, program, description } in &self.configured {
            for device in &description.devices {
                let worker = with_variables(program, &device.startups.last().cloned().unwrap_or_default().worker);
                Supervisor::start(name.to_string(), worker).await.context(format!("the settings of `{name}` fail"))?;
            }
        }
        let agents: String = self.agents_settings().into_iter().map(|(_, line)| line).collect();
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
             {agents}the configuration is valid",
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
}
