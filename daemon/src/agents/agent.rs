//! Asks an agent's program about itself.

use std::collections::BTreeSet;
use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;
use ferricl_proto::agent::v1::agent_query::Query;
use ferricl_proto::agent::v1::{AgentDescription, CheckAgent, DescribeAgent, DeviceSpec, Finding, WorkerReady};

use super::choice::{AgentName, Choice, ConfigText};
use super::query::query;
use super::supervisor::Supervisor;
use crate::host::child::{self, Program};

pub struct Agent {
    pub name: AgentName,
    /// Its worker, with the agent's settings.
    pub program: Program,
    pub description: AgentDescription,
}

impl Agent {
    /// Without `list_devices`, the agent may leave out devices that take long to find.
    pub async fn describe(name: &AgentName, choice: &Choice, list_devices: bool) -> anyhow::Result<Self> {
        let (program, config) = (Program::new(name.program()?), &choice.config);
        let bytes = |path: &Path| Bytes::copy_from_slice(path.as_os_str().as_bytes());
        let request = DescribeAgent {
            config: if config.tables.contains_key(name) { config.text.clone() } else { String::new() },
            config_dir: config.path.parent().map(bytes).unwrap_or_default(),
            state_dir: choice.state_dir.as_deref().map(bytes).unwrap_or_default(),
            secrets: choice.secrets().iter().map(|path| bytes(path)).collect(),
            list_devices,
            self_test: choice.is_server,
        };
        // An agent finds its devices by variables of any name, and chooses those that its workers may see.
        let with_environment = Program { variables: child::environment().collect(), ..program.clone() };
        let reply = query(with_environment, Query::Describe(request)).await?;
        ensure!(reply.refusal.is_empty(), reply.refusal);
        let description = reply.description.unwrap_or_default();
        Ok(Self { name: name.clone(), program: program.with_variables(&description.settings), description })
    }

    /// Has an agent test what it depends on. One that is not installed finds nothing.
    pub async fn check(name: &AgentName) -> anyhow::Result<Vec<Finding>> {
        let Ok(path) = name.program() else { return Ok(Vec::new()) };
        let program = Program { variables: child::environment().collect(), ..Program::new(path) };
        let reply = query(program, Query::Check(CheckAgent {})).await?;
        ensure!(reply.refusal.is_empty(), reply.refusal);
        Ok(reply.findings)
    }

    /// Starts a device's first worker, in the first of its startups that works. Also returns that startup's compiler.
    pub async fn start(&self, spec: &DeviceSpec) -> anyhow::Result<(Supervisor, WorkerReady, Program)> {
        let (mut startups, with) = (spec.startups.iter().cloned(), |it: &_| self.program.clone().with_variables(it));
        loop {
            let startup = startups.next().unwrap_or_default();
            match Supervisor::start(with(&startup.worker), spec).await {
                Ok((workers, ready)) => return Ok((workers, ready, with(&startup.compiler))),
                Err(error) if startups.len() == 0 => return Err(error),
                Err(error) => tracing::info!("trying another way to start a device of `{}`: {error:#}", self.name),
            }
        }
    }

    /// Has each installed agent that has a table, or a variable `FERRICL_NAME_...`, check its settings. A mistake is
    /// then named at once, and does not look like a broken device.
    pub async fn check_settings(choice: &Choice) -> anyhow::Result<Vec<Self>> {
        let owner = |variable: &str| variable.strip_prefix("FERRICL_")?.split_once('_')?.0.parse().ok();
        let mut names: BTreeSet<AgentName> = env::vars_os().filter_map(|(name, _)| owner(name.to_str()?)).collect();
        names.extend(choice.config.tables.keys().cloned());
        let mut agents = Vec::new();
        for name in names.iter().filter(|name| name.program().is_ok()) {
            let ConfigText { path, tables, .. } = &choice.config;
            let place = tables.get(name).map(|line| format!(", which start at line {line} of {}", path.display()));
            let failed = format!("cannot use the settings of `{name}`{}", place.unwrap_or_default());
            agents.push(Self::describe(name, choice, false).await.context(failed)?);
        }
        Ok(agents)
    }
}
