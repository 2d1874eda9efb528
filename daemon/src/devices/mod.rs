//! The devices that a daemon serves. Any agent may be absent or broken, so long as one device is left.

mod drivers;

use std::sync::Arc;

use anyhow::bail;
use opencl_sys::CL_DRIVER_VERSION;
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

    /// The agents that may have a device which `wanted` names, as `--device` does. The machine's own drivers are
    /// slow to start, and a local program can already use them, so they are served only when asked for, or alone.
    pub fn needed_for(wanted: &str) -> Vec<Self> {
        let wanted = wanted.trim().to_lowercase();
        match wanted.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "" if paths::installed(paths::CPU_WORKER).is_ok() => vec![Self::Cpu, Self::Dsp],
            "cpu" => vec![Self::Cpu],
            "dsp" => vec![Self::Dsp],
            "opencl" | "gpu" => vec![Self::Opencl],
            "accelerator" => vec![Self::Dsp, Self::Opencl],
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
        let vendors = agents.contains(&Agent::Opencl).then(|| tokio::spawn(Self::of_vendors(Arc::clone(cache))));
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
        let mut devices = Self { served, absent };
        if let Some(vendors) = vendors {
            match vendors.await? {
                Ok(Self { served, absent }) => {
                    devices.served.extend(served);
                    devices.absent.extend(absent);
                }
                Err(error) if devices.served.is_empty() => return Err(error.context("there is no device to serve")),
                Err(error) => tracing::info!("serving no OpenCL driver: {error:#}"),
            }
        }
        if devices.served.is_empty() {
            bail!("there is no device to serve{}", devices.why_absent());
        }
        for Absent { id, reason } in &devices.absent {
            tracing::info!("serving without {id}: {reason}");
        }
        Ok(devices)
    }

    /// A driver that cannot list its devices is absent under its library's name.
    async fn of_vendors(cache: Arc<Cache>) -> anyhow::Result<Self> {
        let count = |driver: drivers::Driver| (tokio::spawn(driver.clone().count_devices()), driver);
        let counts: Vec<_> = drivers::installed()?.into_iter().map(count).collect();
        anyhow::ensure!(!counts.is_empty(), "no OpenCL driver but ferricl is installed, or chosen by OCL_ICD_VENDORS");
        let (mut starting, mut served, mut absent) = (Vec::new(), Vec::new(), Vec::new());
        for (count, driver) in counts {
            let count = count.await?.unwrap_or_else(|error| {
                absent.push(Absent { id: driver.library.display().to_string(), reason: format!("{error:#}") });
                0
            });
            for number in 0..count {
                let id = format!("{}{}", Agent::Opencl.name(), starting.len());
                starting.push((
                    tokio::spawn(Supervisor::start(id.clone(), driver.worker(number))),
                    id,
                    driver.clone(),
                    number,
                ));
            }
        }
        for (supervisor, id, driver, number) in starting {
            match supervisor.await? {
                Ok(supervisor) => {
                    let device = &supervisor.device;
                    let version = (&device.name, device.properties.get(&CL_DRIVER_VERSION), driver.stamp());
                    let compiler =
                        Compiler::vendors(driver.builder(number), &format!("{version:?}"), Arc::clone(&cache))?;
                    served.push(Served { supervisor, compiler: Arc::new(compiler) });
                }
                Err(error) => absent.push(Absent { id, reason: format!("{error:#}") }),
            }
        }
        Ok(Self { served, absent })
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
