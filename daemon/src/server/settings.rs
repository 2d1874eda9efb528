//! A server's settings: its configuration, with the defaults filled in.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use ferricl_proto::v1::Limits;
use humantime::format_duration;

use crate::agents::agent::Agent;
use crate::agents::choice::{AgentName, Choice};
use crate::agents::numbers;
use crate::auth::certificate::Source;
use crate::auth::tokens::Tokens;
use crate::compiler::cache;
use crate::config::file::Config;
use crate::config::values::{AnnouncedName, HostAndPort};
use crate::host::{machine, paths};
use crate::uploads;

pub struct Settings {
    pub(super) config: Config,
    pub(super) choice: Choice,
    pub(super) announce_as: Option<AnnouncedName>,
    pub(super) drain_timeout: Duration,
    pub(super) resume_grace: Duration,
    pub(super) runtime_dir: PathBuf,
    pub(super) state_dir: PathBuf,
    pub(super) cache_bytes: u64,
    pub(super) uploads_bytes: u64,
    pub(super) memory_bytes: u64,
    /// The agents that have been given settings, and have accepted them.
    configured: Vec<Agent>,
}

impl Settings {
    pub async fn new(config: Config) -> anyhow::Result<Self> {
        let announce_as = config.announce_as.clone().or(config.announce.then(AnnouncedName::of_machine));
        ensure!(!config.insecure || config.tls.is_none(), "`insecure` would leave the TLS certificate unused");
        ensure!(announce_as.is_none() || config.listen.is_some(), "there is nothing to announce without `listen`");
        let state_dir = config.state_dir.clone().map_or_else(paths::default_state_dir, Ok)?;
        let choice = Choice {
            tls_key: config.tls.as_ref().map(|tls| tls.key.clone()),
            ..Choice::for_server(config.agents.clone(), config.for_agents.clone(), state_dir.clone())
        };
        Ok(Self {
            configured: Agent::check_settings(&choice).await?,
            drain_timeout: config.drain_timeout.map_or(Duration::from_secs(30), |time| time.0),
            resume_grace: config.resume_grace.map_or(Duration::from_hours(24), |time| time.0),
            runtime_dir: config.runtime_dir.clone().map_or_else(paths::default_runtime_dir, Ok)?,
            cache_bytes: config.cache.size.map_or(cache::DEFAULT_LIMIT_BYTES, |size| size.0),
            uploads_bytes: match config.cache.keep_uploads {
                Some(false) => 0,
                _ => config.cache.uploads.map_or(uploads::DEFAULT_LIMIT_BYTES, |size| size.0),
            },
            memory_bytes: config.memory.map_or_else(machine::default_budget, |size| size.0),
            announce_as,
            state_dir,
            choice,
            config,
        })
    }

    pub(super) fn certificate(&self) -> Source {
        self.config.tls.clone().map_or_else(|| Source::Own(self.state_dir.clone()), Source::Operator)
    }

    /// The keys that differ from those in `other`, and that a running daemon cannot change.
    pub(super) fn needing_restart(&self, other: &Self) -> Vec<String> {
        let keys = [
            ("agents", self.config.agents == other.config.agents),
            ("listen", self.config.listen == other.config.listen),
            ("insecure", self.config.insecure == other.config.insecure),
            ("announce", self.announce_as == other.announce_as),
            ("shares", self.config.shares.0 == other.config.shares.0),
            ("metrics", self.config.metrics == other.config.metrics),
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
        all.map(|(it, (name, value))| (&it.name, format!("{name}: {}\n", String::from_utf8_lossy(value)))).collect()
    }

    /// Reads all that a start would read, writes nothing, and returns the settings as text.
    pub async fn check(&self) -> anyhow::Result<String> {
        let Self { config, cache_bytes, uploads_bytes, memory_bytes, .. } = self;
        let needs_certificate = config.tls.is_some() || (config.listen.is_some() && !config.insecure);
        let tcp = match (&config.listen, if needs_certificate { self.certificate().check()? } else { None }) {
            (None, _) => "nowhere".into(),
            (Some(HostAndPort(listen)), _) if config.insecure => format!("{listen}, insecure"),
            (Some(HostAndPort(listen)), Some(found)) => format!("{listen}, TLS with sha256={}", found.fingerprint),
            (Some(HostAndPort(listen)), None) => format!("{listen}, TLS with the daemon's own certificate"),
        };
        numbers::check(&self.state_dir)?;
        let tokens = Tokens::load(&self.state_dir, config.limits())?.list().tokens.len();
        for agent in &self.configured {
            // A device that only one worker can have may be with a running daemon.
            for device in agent.description.devices.iter().filter(|device| device.turn_ms == 0) {
                agent.start(device).await.with_context(|| format!("the settings of `{}` fail", agent.name))?;
            }
        }
        let agents: String = self.agents_settings().into_iter().map(|(_, line)| line).collect();
        let limits @ Limits { sessions, builds, objects, queued_commands, build_memory_bytes, .. } = &config.limits();
        let [kernel_time, build_time] = [limits.kernel_time, limits.build_time].map(Option::unwrap_or_default);
        let devices = if limits.devices.is_empty() { "all".into() } else { limits.devices.join(",") };
        let memory = if limits.memory_bytes == 0 { "all".into() } else { format!("{} bytes", limits.memory_bytes) };
        let peers: String = config.peers.iter().map(|peer| format!("peer: {}\n", peer.0)).collect();
        let announce = self.announce_as.as_ref().map_or("no".into(), |name| format!("as {:?}", name.0));
        let (shares, metrics) = (config.shares.0, config.metrics.as_ref().map_or("nowhere", |metrics| &metrics.0));
        let (runtime_dir, state_dir) = (self.runtime_dir.display(), self.state_dir.display());
        let [drain_timeout, resume_grace] = [self.drain_timeout, self.resume_grace].map(format_duration);
        Ok(format!(
            "listen: {tcp}\nannounce: {announce}\nshares: {shares}\nmetrics: {metrics}\nruntime_dir: {runtime_dir}\n\
             state_dir: {state_dir}, with {tokens} tokens\ndrain_timeout: {drain_timeout}\n\
             resume_grace: {resume_grace}\n{peers}cache: {cache_bytes} bytes\nuploads: {uploads_bytes} bytes\n\
             memory: {memory_bytes} bytes\n\
             limits: devices {devices}, sessions {sessions}, builds {builds}, memory {memory}, objects {objects}, \
             queued_commands {queued_commands}, kernel_time {kernel_time}, build_time {build_time}, \
             build_memory {build_memory_bytes} bytes\n{agents}the configuration is valid"
        ))
    }
}
