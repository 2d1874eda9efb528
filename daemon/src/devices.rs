//! The devices that a daemon serves. Any agent may be absent or broken, so long as one device is left.

use std::cell::LazyCell;
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use ferricl_proto::agent::v1::{DeviceSpec, Startup};
use ferricl_proto::selection;
use ferricl_proto::v1::DeviceKind;
use futures_util::future::join_all;
use opencl_sys::CL_DRIVER_VERSION;
use tokio::sync::SetOnce;
use tonic::Status;

use crate::access::User;
use crate::agents::agent::{Agent, with_variables};
use crate::agents::choice::Choice;
use crate::agents::name::AgentName;
use crate::agents::numbers;
use crate::agents::units::Units;
use crate::cache::Cache;
use crate::compiler::Compiler;
use crate::supervisor::Supervisor;

const UNCONFINED: &str =
    "its driver cannot be confined: the daemon needs either Landlock, or leave to make a mount namespace";

pub struct Served {
    supervisor: Supervisor,
    compiler: Arc<Compiler>,
    pub spec: DeviceSpec,
    pub units: Option<Units>,
}

/// A device that could not start.
pub struct Absent {
    pub id: String,
    pub reason: String,
}

#[derive(Default)]
pub struct Devices {
    /// In the order that clients see.
    served: Vec<Served>,
    absent: Vec<Absent>,
}

/// What all the devices start with. ferricl's own compiler starts only if one of them needs it.
struct Starter<'a, F> {
    choice: &'a Choice,
    cache: &'a Arc<Cache>,
    compiler: LazyCell<Arc<Compiler>, F>,
    /// Whether the first agent serves the host's processor.
    has_cpu: SetOnce<bool>,
}

impl<F: FnOnce() -> Arc<Compiler>> Starter<'_, F> {
    /// Starts an agent's devices, and gives its note.
    async fn agent(&self, name: &AgentName, is_first: bool) -> (Devices, String) {
        let (mut devices, absent) = (Devices::default(), |id, error| Absent { id, reason: format!("{error:#}") });
        let agent = match Agent::describe(name, self.choice, true).await {
            Ok(agent) => agent,
            Err(error) => {
                return (Devices { absent: vec![absent(format!("{name}0"), error)], ..devices }, String::new());
            }
        };
        let (specs, state_dir) = (&agent.description.devices, self.choice.state_dir.as_deref());
        devices.absent.extend(agent.description.broken.clone().into_iter().map(|(id, reason)| Absent { id, reason }));
        let numbers = numbers::assign(state_dir.filter(|_| self.choice.is_server), &name.to_string(), specs);
        let numbers = numbers.map_err(|error| devices.absent.push(absent(name.to_string(), error))).unwrap_or_default();
        let start = async |(spec, number): (&DeviceSpec, usize)| {
            let id = format!("{name}{number}");
            if spec.is_host_cpu && !is_first && !self.choice.named.contains(name) && *self.has_cpu.wait().await {
                tracing::info!("{id} is the same processor as cpu0: to serve it too, name `{name}` in --agents");
                return None;
            }
            Some(self.device(&agent, &id, spec).await.map_err(|error| absent(id, error)))
        };
        for started in join_all(specs.iter().zip(numbers).map(start)).await.into_iter().flatten() {
            match started {
                Ok(served) => devices.served.push(served),
                Err(absent) => devices.absent.push(absent),
            }
        }
        (devices, agent.description.note.clone())
    }

    async fn device(&self, agent: &Agent, id: &str, spec: &DeviceSpec) -> anyhow::Result<Served> {
        // It warms up while the first worker starts.
        let shared = spec.own_compiler.is_empty().then(|| Arc::clone(&self.compiler));
        let (plain, mut failure) = ([Startup::default()], None);
        for startup in if spec.startups.is_empty() { &plain } else { &spec.startups[..] } {
            failure.inspect(|error| tracing::info!("trying another way to start {id}: {error:#}"));
            let supervisor = match Supervisor::start(id.into(), with_variables(&agent.program, &startup.worker)).await {
                Ok(supervisor) => supervisor,
                Err(error) => {
                    failure = Some(error);
                    continue;
                }
            };
            if spec.is_unconfined {
                tracing::warn!("{id} is served only to the daemon's own user and root, because {UNCONFINED}");
            }
            let device = &supervisor.device;
            let version =
                format!("{:?}", (&device.name, device.properties.get(&CL_DRIVER_VERSION), &spec.own_compiler));
            let program = with_variables(&agent.program, &startup.compiler);
            let compiler =
                shared.map_or_else(|| Compiler::vendors(program, &version, self.cache.clone()).map(Arc::new), Ok)?;
            return Ok(Served { supervisor, compiler, spec: spec.clone(), units: Units::of(agent) });
        }
        Err(failure.unwrap_or_else(|| anyhow!("it has no worker")))
    }
}

impl Devices {
    /// Starts all the chosen agents at once.
    pub async fn start(choice: &Choice, cache: &Arc<Cache>) -> anyhow::Result<Self> {
        let compiler = LazyCell::new(|| Arc::new(Compiler::own(Arc::clone(cache))));
        let (names, starter) = (choice.agents(), Starter { choice, cache, compiler, has_cpu: SetOnce::new() });
        let start = async |(index, name)| {
            let (devices, note) = starter.agent(name, index == 0).await;
            if index == 0 {
                let _ = starter.has_cpu.set(devices.iter().any(|it| it.device.kind() == DeviceKind::Cpu));
            }
            (devices, note)
        };
        let (mut all, mut notes) = (Self::default(), String::new());
        for (name, (devices, note)) in names.iter().zip(join_all(names.iter().enumerate().map(start)).await) {
            all.served.extend(devices.served);
            all.absent.extend(devices.absent);
            if !note.is_empty() {
                tracing::info!("serving no device of `{name}`: {note}");
                notes += &format!("; {note}");
            }
        }
        ensure!(!all.served.is_empty(), "there is no device to serve{notes}{}", all.why_absent());
        for Absent { id, reason } in &all.absent {
            tracing::info!("serving without {id}: {reason}");
        }
        Ok(all)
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
        if self.find(id)?.spec.is_unconfined && !owners.contains(&user.name) {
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

    pub fn find(&self, id: &str) -> Result<&Served, Status> {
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
