//! An agent's name. It is in the agent's program, its devices' ids, its table of the configuration and its variables.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::host::paths;

/// The agents that are served when none is named, in the order that clients see. Each has the values of `--device` for
/// which a private daemon starts it. Vendors' drivers are slow to load, so the empty value leaves them out.
pub const DEFAULT_AGENTS: [(&str, &[&str]); 3] =
    [("cpu", &[""]), ("dsp", &["", "accelerator"]), ("opencl", &["gpu", "accelerator"])];

/// The name of a default agent, or of one that is installed.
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
