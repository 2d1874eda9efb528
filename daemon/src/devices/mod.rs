//! The devices that a daemon serves. Any agent may be absent or broken, so long as one device is left.

use std::sync::Arc;

use anyhow::bail;
use tonic::Status;

use crate::cache::Cache;
use crate::child::Program;
use crate::compiler::Compiler;
use crate::paths;
use crate::supervisor::Supervisor;

pub const CPU: &str = "cpu0";
pub const DSP: &str = "dsp0";

/// A kind of worker. Its devices' ids are its name and a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Cpu,
    Dsp,
}

impl Agent {
    pub const ALL: &[Self] = &[Self::Cpu, Self::Dsp];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Dsp => "dsp",
        }
    }

    /// The agent that would serve a device with this id.
    pub fn of(id: &str) -> Option<Self> {
        let numbered = |agent: &Self| id.strip_prefix(agent.name()).is_some_and(|rest| rest.parse::<u16>().is_ok());
        Self::ALL.iter().copied().find(numbered)
    }

    /// The agents that may have a device which `wanted` names, as `--device` does.
    pub fn needed_for(wanted: &str) -> Vec<Self> {
        let wanted = wanted.trim().to_lowercase();
        match wanted.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "cpu" => vec![Self::Cpu],
            "dsp" | "accelerator" => vec![Self::Dsp],
            _ => Self::ALL.into(),
        }
    }
}

struct Served {
    supervisor: Supervisor,
    compiler: Arc<Compiler>,
}

/// A device that could not start.
pub struct Absent {
    pub id: String,
    pub reason: String,
}

pub struct Devices {
    /// In the order that clients see.
    served: Vec<Served>,
    absent: Vec<Absent>,
}

impl Devices {
    pub async fn start(agents: &[Agent], cache: &Arc<Cache>) -> anyhow::Result<Self> {
        let own = [(Agent::Cpu, CPU, paths::CPU_WORKER), (Agent::Dsp, DSP, paths::DSP_WORKER)];
        let (mut starting, mut absent, mut compiler) = (Vec::new(), Vec::new(), None);
        for (_, id, worker) in own.into_iter().filter(|(agent, ..)| agents.contains(agent)) {
            match paths::installed(worker) {
                Ok(path) => {
                    let compiler = compiler.get_or_insert_with(|| Arc::new(Compiler::own(Arc::clone(cache))));
                    let supervisor = tokio::spawn(Supervisor::start(id.to_owned(), Program::new(path)));
                    starting.push((id.to_owned(), supervisor, Arc::clone(compiler)));
                }
                Err(error) => absent.push(Absent { id: id.into(), reason: format!("{error:#}") }),
            }
        }
        let mut served = Vec::new();
        for (id, supervisor, compiler) in starting {
            match supervisor.await? {
                Ok(supervisor) => served.push(Served { supervisor, compiler }),
                Err(error) => absent.push(Absent { id, reason: format!("{error:#}") }),
            }
        }
        let devices = Self { served, absent };
        if devices.served.is_empty() {
            bail!("there is no device to serve{}", devices.why_absent());
        }
        for Absent { id, reason } in &devices.absent {
            tracing::info!("serving without {id}: {reason}");
        }
        Ok(devices)
    }

    /// Never empty.
    pub fn iter(&self) -> impl Iterator<Item = &Supervisor> {
        self.served.iter().map(|served| &served.supervisor)
    }

    pub fn absent(&self) -> &[Absent] {
        &self.absent
    }

    pub fn get(&self, id: &str) -> Result<&Supervisor, Status> {
        Ok(&self.find(id)?.supervisor)
    }

    pub fn compiler(&self, id: &str) -> Result<Arc<Compiler>, Status> {
        Ok(Arc::clone(&self.find(id)?.compiler))
    }

    /// Fails unless the ICD will show some device when `--device` is `wanted`.
    pub fn require(&self, wanted: &str) -> anyhow::Result<()> {
        if !self.iter().any(|supervisor| supervisor.device.answers_to(wanted)) {
            let ids: Vec<_> = self.iter().map(|supervisor| supervisor.device.id.as_str()).collect();
            bail!("no device matches `{wanted}` among {}{}", ids.join(", "), self.why_absent());
        }
        Ok(())
    }

    /// A sentence for each layer that any device's sandbox lacks.
    pub fn missing_layers(&self) -> Vec<String> {
        let mut layers: Vec<_> = self.iter().flat_map(|supervisor| supervisor.missing_layers.clone()).collect();
        layers.sort();
        layers.dedup();
        layers
    }

    fn find(&self, id: &str) -> Result<&Served, Status> {
        self.served.iter().find(|served| served.supervisor.device.id == id).ok_or_else(|| {
            let absent = self.absent.iter().find(|absent| absent.id == id);
            let reason = absent.map(|absent| format!(": {}", absent.reason)).unwrap_or_default();
            Status::not_found(format!("the daemon has no device `{id:.100}`{reason}"))
        })
    }

    fn why_absent(&self) -> String {
        self.absent.iter().map(|Absent { id, reason }| format!("; {id}: {reason}")).collect()
    }
}
