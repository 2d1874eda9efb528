//! Which agents a daemon starts, by name, and what it tells them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::host::paths;

#[derive(Clone, Default)]
pub struct Choice {
    /// The agents that the operator or `--device` has named.
    pub named: Vec<AgentName>,
    /// The agents that are started though nobody has named them.
    pub implied: Vec<AgentName>,
    pub config: ConfigText,
    pub state_dir: Option<PathBuf>,
    /// The operator's own, if there is one.
    pub tls_key: Option<PathBuf>,
    /// A server tests its devices as they start, and keeps their ids. A private daemon does neither.
    pub is_server: bool,
}

/// The configuration file, for the agents that have a table in it. The daemon does not read those tables.
#[derive(Clone, Default)]
pub struct ConfigText {
    pub path: PathBuf,
    pub text: String,
    /// The line at which each one's table starts.
    pub tables: BTreeMap<AgentName, usize>,
}

impl Choice {
    pub fn for_server(named: Vec<AgentName>, config: ConfigText, state_dir: PathBuf) -> Self {
        let implied = AgentName::defaults().filter(|_| named.is_empty()).collect();
        Self { named, implied, config, state_dir: Some(state_dir), tls_key: None, is_server: true }
    }

    /// For a private daemon, whose program wants these devices, as `--device` lists them. If a kind is unknown, or its
    /// usual agent is not installed, every default agent is tried.
    pub fn for_program(wanted: &str, state_dir: Option<PathBuf>) -> Self {
        let mut choice = Self { state_dir, ..Self::default() };
        for kind in wanted.to_lowercase().split(',').map(|name| without_number(name.trim())) {
            let with_kind = AgentName::defaults().zip(DEFAULT_AGENTS).filter(|(_, (_, kinds))| kinds.contains(&kind));
            let with_kind: Vec<_> = with_kind.map(|(name, _)| name).collect();
            match kind.parse() {
                Ok(name) => choice.named.push(name),
                Err(_) if with_kind.first().is_some_and(|it| it.program().is_ok()) => choice.implied.extend(with_kind),
                Err(_) => choice.implied.extend(AgentName::defaults()),
            }
        }
        choice
    }

    /// What no client may read. The state's key and tokens may be links to somewhere else.
    pub fn secrets(&self) -> Vec<PathBuf> {
        let state = self.state_dir.iter().flat_map(|dir| [dir.clone(), dir.join("tls/key.pem"), dir.join("tokens")]);
        let all = state.chain(self.tls_key.clone()).chain([self.config.path.clone()]);
        all.filter_map(|path| std::path::absolute(path).ok()).collect()
    }

    /// Each once, with the default ones first.
    pub fn agents(&self) -> Vec<AgentName> {
        let mut agents = [&self.named[..], &self.implied].concat();
        agents.sort_by_key(|name| (AgentName::defaults().take_while(|default| default != name).count(), name.clone()));
        agents.dedup();
        agents
    }
}

/// The agents that are served when none is named, in the order that clients see. Each has the values of `--device` for
/// which a private daemon starts it. Vendors' drivers are slow to load, so the empty value leaves them out.
const DEFAULT_AGENTS: [(&str, &[&str]); 3] =
    [("cpu", &[""]), ("dsp", &["", "accelerator"]), ("opencl", &["gpu", "accelerator"])];

/// The name of a default agent, or of one that is installed. It is in the agent's program, its devices' ids, its table
/// of the configuration and its variables.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgentName(String);

impl AgentName {
    pub fn defaults() -> impl Iterator<Item = Self> {
        DEFAULT_AGENTS.into_iter().map(|(name, _)| Self(name.into()))
    }

    /// The agents that `FERRICL_AGENTS` names.
    pub fn from_environment() -> anyhow::Result<Vec<Self>> {
        let list = std::env::var_os("FERRICL_AGENTS").unwrap_or_default();
        let parse = |name: &str| name.parse().map_err(|why| anyhow::anyhow!("FERRICL_AGENTS is {list:?}, but {why}"));
        list.to_string_lossy().split([',', ' ']).filter(|name| !name.is_empty()).map(parse).collect()
    }

    pub fn program(&self) -> anyhow::Result<PathBuf> {
        paths::installed(&format!("ferricl-{self}-worker"))
    }
}

/// What a device's id has before its number.
pub fn without_number(id: &str) -> &str {
    id.trim_end_matches(|c: char| c.is_ascii_digit())
}

impl FromStr for AgentName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = Self(text.to_ascii_lowercase());
        let is_installed = || text.chars().all(|c| c.is_ascii_alphabetic()) && name.program().is_ok();
        if Self::defaults().any(|default| default == name) || is_installed() {
            return Ok(name);
        }
        let defaults = DEFAULT_AGENTS.map(|(name, _)| name).join(", ");
        Err(format!("{text:?} is no agent: the agents are {defaults}, and any ferricl-NAME-worker beside the daemon"))
    }
}

impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
