//! Which agents a daemon starts, and what it tells them.

use std::path::PathBuf;

use super::name::{AgentName, DEFAULT_AGENTS, without_number};

#[derive(Clone, Default)]
pub struct Choice {
    /// The agents that the operator or `--device` has named.
    pub named: Vec<AgentName>,
    /// The agents that are started though nobody has named them.
    pub implied: Vec<AgentName>,
    pub config: ConfigText,
    pub state_dir: Option<PathBuf>,
    /// A server tests its devices as they start, and keeps their ids. A private daemon does neither.
    pub is_server: bool,
}

/// The configuration file, for the agents that have a table in it. The daemon does not read those tables.
#[derive(Clone, Default)]
pub struct ConfigText {
    pub path: PathBuf,
    pub text: String,
    pub tables: Vec<AgentName>,
}

impl Choice {
    pub fn for_server(named: Vec<AgentName>, config: ConfigText, state_dir: PathBuf) -> Self {
        let implied = AgentName::defaults().filter(|_| named.is_empty()).collect();
        Self { named, implied, config, state_dir: Some(state_dir), is_server: true }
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

    /// Each once, with the default ones first.
    pub fn agents(&self) -> Vec<AgentName> {
        let mut agents = [&self.named[..], &self.implied].concat();
        agents.sort_by_key(|name| (AgentName::defaults().take_while(|default| default != name).count(), name.clone()));
        agents.dedup();
        agents
    }
}
