//! The devices that a daemon serves. Any agent may be absent or broken, so long as one device is left.

mod choice;
mod drivers;
mod numbers;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;
use ferricl_proto::agent::v1::{DriverDevice, DriverListing};
use ferricl_proto::selection;
use opencl_sys::CL_DRIVER_VERSION;
use tonic::Status;

pub use self::choice::{Agent, Choice};
use self::drivers::{Driver, EVERY_GPU, Reach};
use self::numbers::Known;
pub use self::numbers::check as check_ids;
use crate::access::User;
use crate::cache::Cache;
use crate::child::Program;
use crate::compiler::Compiler;
use crate::paths;
use crate::supervisor::Supervisor;

pub const CPU: &str = "cpu0";
pub const DSP: &str = "dsp0";

const UNCONFINED: &str =
    "its driver cannot be confined: the daemon needs either Landlock, or leave to make a mount namespace";

struct Served {
    supervisor: Supervisor,
    compiler: Arc<Compiler>,
    /// Its kernels and builds can read the daemon's files, the key among them.
    is_unconfined: bool,
}

/// One of a driver's devices.
struct Listed {
    id: String,
    driver: Driver,
    device: DriverDevice,
    is_unconfined: bool,
}

impl Listed {
    async fn start(self, cache: Arc<Cache>) -> anyhow::Result<Served> {
        let Self { id, driver, device, is_unconfined } = self;
        let mut reach = Reach { gpu: drivers::own_gpu(&device), unconfined: is_unconfined };
        let mut started = Supervisor::start(id.clone(), driver.worker(&device, reach)).await;
        if let Err(error) = &started
            && reach.gpu != EVERY_GPU
        {
            tracing::info!("trying {id} with every GPU's files, since it fails with only its own: {error:#}");
            reach.gpu = EVERY_GPU;
            started = Supervisor::start(id.clone(), driver.worker(&device, reach)).await;
        }
        let supervisor = started?;
        if is_unconfined {
            tracing::warn!("{id} is served only to the daemon's own user and root, because {UNCONFINED}");
        }
        let version = (&supervisor.device.name, supervisor.device.properties.get(&CL_DRIVER_VERSION), driver.stamp());
        let compiler = Compiler::vendors(driver.builder(&device, reach), &format!("{version:?}"), cache)?;
        Ok(Served { supervisor, compiler: Arc::new(compiler), is_unconfined })
    }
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
    pub async fn start(choice: &Choice, cache: &Arc<Cache>) -> anyhow::Result<Self> {
        let agents = &choice.agents;
        let listed = agents.contains(&Agent::Opencl).then(|| tokio::spawn(list(choice.state_dir.clone())));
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
                Ok(supervisor) => served.push(Served { supervisor, compiler, is_unconfined: false }),
                Err(error) => absent.push(Absent { id, reason: format!("{error:#}") }),
            }
        }
        let mut devices = Self { served, absent };
        if let Some(listed) = listed {
            match listed.await? {
                Ok((listed, absent)) => {
                    devices.absent.extend(absent);
                    devices.add(listed, choice.names_drivers || devices.get(CPU).is_err(), cache).await?;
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

    async fn add(&mut self, listed: Vec<Listed>, with_cpus: bool, cache: &Arc<Cache>) -> anyhow::Result<()> {
        let (wanted, twins): (Vec<_>, Vec<_>) = listed.into_iter().partition(|it| with_cpus || !it.device.is_cpu);
        for Listed { id, .. } in twins {
            tracing::info!("{id} is the same processor as {CPU}: to serve it too, name `opencl` in --agents");
        }
        let start = |listed: Listed| (listed.id.clone(), tokio::spawn(listed.start(Arc::clone(cache))));
        for (id, starting) in wanted.into_iter().map(start).collect::<Vec<_>>() {
            match starting.await? {
                Ok(served) => self.served.push(served),
                Err(error) => self.absent.push(Absent { id, reason: format!("{error:#}") }),
            }
        }
        Ok(())
    }

    /// Has no device that works in the server's memory claim more of it than a session can be granted.
    pub fn within(mut self, bytes: u64) -> Self {
        for Served { supervisor, .. } in self.served.iter_mut().filter(|served| !served.supervisor.is_discrete) {
            supervisor.device = std::mem::take(&mut supervisor.device).with_memory_limit(Some(bytes));
        }
        self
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

    /// Fails unless this user may use the device.
    pub fn check_user(&self, user: &User, id: &str) -> Result<(), Status> {
        user.check_device(id)?;
        let owners = [0, rustix::process::geteuid().as_raw()].map(|uid| format!("uid:{uid}"));
        if self.find(id)?.is_unconfined && !owners.contains(&user.name) {
            return Err(Status::permission_denied(format!(
                "only the daemon's own user may use {id}, because {UNCONFINED}"
            )));
        }
        Ok(())
    }

    pub fn compiler(&self, id: &str) -> Result<Arc<Compiler>, Status> {
        Ok(Arc::clone(&self.find(id)?.compiler))
    }

    /// Fails unless each name in `wanted`, as `--device` lists them, is some device's.
    pub fn require(&self, wanted: &str) -> anyhow::Result<()> {
        let is_unknown = |name: &&str| !self.iter().any(|supervisor| supervisor.device.answers_to(name));
        if let Some(wanted) = selection::names(wanted).find(is_unknown) {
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

/// The installed drivers' devices. A driver that cannot list them is absent under its library's name.
async fn list(state_dir: Option<PathBuf>) -> anyhow::Result<(Vec<Listed>, Vec<Absent>)> {
    let ask = |driver: Driver| (tokio::spawn(driver.clone().list_devices()), driver);
    let asked: Vec<_> = drivers::installed()?.into_iter().map(ask).collect();
    anyhow::ensure!(!asked.is_empty(), "no OpenCL driver but ferricl is installed, or chosen by OCL_ICD_VENDORS");
    let (mut listed, mut absent) = (Vec::new(), Vec::new());
    for (listing, driver) in asked {
        match listing.await? {
            Ok(DriverListing { devices, unconfined: is_unconfined }) => {
                listed.extend(devices.into_iter().map(|device| Listed {
                    id: String::new(),
                    driver: driver.clone(),
                    device,
                    is_unconfined,
                }))
            }
            Err(error) => {
                absent.push(Absent { id: driver.library.display().to_string(), reason: format!("{error:#}") })
            }
        }
    }
    let known = |it: &Listed| Known { driver: it.driver.name.clone(), device: it.device.identity.clone() };
    let numbers = numbers::assign(state_dir.as_deref(), &Vec::from_iter(listed.iter().map(known)));
    let numbers = numbers.unwrap_or_else(|error| {
        absent.push(Absent { id: Agent::Opencl.name().into(), reason: format!("{error:#}") });
        listed.clear();
        Vec::new()
    });
    for (listed, number) in listed.iter_mut().zip(numbers) {
        listed.id = format!("{}{number}", Agent::Opencl.name());
    }
    Ok((listed, absent))
}
