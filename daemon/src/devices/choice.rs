//! Which devices a daemon starts.

use std::path::{Path, PathBuf};

use crate::paths;

/// A kind of worker. Its devices' ids are its name and a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Cpu,
    Dsp,
    /// The devices of the OpenCL drivers that are installed
    Opencl,
}

impl Agent {
    pub const ALL: &[Self] = &[Self::Cpu, Self::Dsp, Self::Opencl];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Dsp => "dsp",
            Self::Opencl => "opencl",
        }
    }

    /// The agent that would serve a device with this id.
    pub fn of(id: &str) -> Option<Self> {
        let numbered = |agent: &Self| id.strip_prefix(agent.name()).is_some_and(|rest| rest.parse::<u16>().is_ok());
        Self::ALL.iter().copied().find(numbered)
    }
}

pub struct Choice {
    pub agents: Vec<Agent>,
    /// The drivers' devices were asked for by name. Otherwise one that is the CPU is left out beside our own.
    pub names_drivers: bool,
    /// Where the devices' ids are kept from one start to the next.
    pub state_dir: Option<PathBuf>,
}

impl Choice {
    /// For a server whose operator has named these agents, or none.
    pub fn for_server(named: &[Agent], state_dir: &Path) -> Self {
        let agents = if named.is_empty() { Agent::ALL } else { named };
        Self { agents: agents.into(), names_drivers: named.contains(&Agent::Opencl), state_dir: Some(state_dir.into()) }
    }

    /// For a private daemon, whose program wants these devices, as `--device` lists them.
    pub fn for_program(wanted: &str) -> Self {
        let wanted = wanted.to_lowercase();
        let kinds = || wanted.split(',').map(|name| name.trim().trim_end_matches(|c: char| c.is_ascii_digit()));
        let agents = kinds().flat_map(agents_for).copied().collect();
        Self { agents, names_drivers: kinds().any(|kind| kind == Agent::Opencl.name()), state_dir: None }
    }
}

/// The agents that may have a device of this kind. The machine's own drivers are slow to start, and a local program can
/// already use them, so they are served only when asked for, or alone.
fn agents_for(kind: &str) -> &'static [Agent] {
    match kind {
        "" if paths::installed(paths::CPU_WORKER).is_ok() => &[Agent::Cpu, Agent::Dsp],
        "cpu" => &[Agent::Cpu],
        "dsp" => &[Agent::Dsp],
        "opencl" | "gpu" => &[Agent::Opencl],
        "accelerator" => &[Agent::Dsp, Agent::Opencl],
        _ => Agent::ALL,
    }
}
