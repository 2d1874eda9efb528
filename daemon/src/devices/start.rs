//! Starts the devices that the chosen agents describe, all at once.

use std::cell::OnceCell;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ferricl_proto::agent::v1::{DeviceSpec, WorkerReady};
use ferricl_proto::v1::{Device, DeviceKind};
use futures_util::future::join_all;
use opencl_sys::CL_DRIVER_VERSION;
use tokio::sync::SetOnce;
use uuid::Uuid;

use super::served::{Devices, Served, UNCONFINED};
use crate::agents::agent::Agent;
use crate::agents::choice::{AgentName, Choice};
use crate::agents::numbers;
use crate::agents::units::Units;
use crate::auth::quota::Quota;
use crate::compiler::Compiler;
use crate::compiler::cache::Cache;
use crate::host::machine;

struct Starter<'a> {
    choice: &'a Choice,
    cache: &'a Arc<Cache>,
    memory_bytes: u64,
    /// ferricl's own compiler, which starts only if a device needs it.
    compiler: OnceCell<Arc<Compiler>>,
    /// Whether the first agent serves the host's processor.
    has_cpu: SetOnce<bool>,
}

/// A device that works in the server's memory reports at most `memory_bytes` of it.
pub async fn start(choice: &Choice, cache: &Arc<Cache>, memory_bytes: u64) -> anyhow::Result<Devices> {
    let starter = Starter { choice, cache, memory_bytes, compiler: OnceCell::new(), has_cpu: SetOnce::new() };
    let start = async |(index, name): (usize, AgentName)| {
        let mut own = Devices::default();
        let outcome = starter.agent(&name, index == 0, &mut own).await;
        let note = outcome.map_err(|error| own.absent.push((format!("{name}0"), format!("{error:#}"))));
        if index == 0 {
            let _ = starter.has_cpu.set(own.served.iter().any(|served| served.device.kind() == DeviceKind::Cpu));
        }
        (own, note.unwrap_or_default())
    };
    let (mut all, mut notes) = (Devices::default(), String::new());
    for (own, note) in join_all(choice.agents().into_iter().enumerate().map(start)).await {
        all.served.extend(own.served);
        all.absent.extend(own.absent);
        if !note.is_empty() {
            tracing::info!("{note}");
            notes += &format!("; {note}");
        }
    }
    ensure!(!all.served.is_empty(), "there is no device to serve{notes}{}", all.why_absent());
    all.absent.iter().for_each(|(id, reason)| tracing::info!("serving without {id}: {reason}"));
    all.missing_layers().iter().for_each(|layer| tracing::warn!("the sandbox lacks a layer: {layer}"));
    Ok(all)
}

impl Starter<'_> {
    /// Adds an agent's devices to `devices`, and returns the note in its description.
    async fn agent(&self, name: &AgentName, is_first: bool, devices: &mut Devices) -> anyhow::Result<String> {
        let agent = Agent::describe(name, self.choice, true).await?;
        devices.absent.extend(agent.description.broken.clone());
        let (specs, state_dir) = (&agent.description.devices, self.choice.state_dir.as_deref());
        let numbers = numbers::assign(state_dir.filter(|_| self.choice.is_server), &name.to_string(), specs)?;
        let start = async |(spec, number): (&DeviceSpec, usize)| {
            let id = format!("{name}{number}");
            if spec.is_host_cpu && !is_first && !self.choice.named.contains(name) && *self.has_cpu.wait().await {
                tracing::info!("{id} is the same processor as cpu0: to serve it too, name `{name}` in --agents");
                return None;
            }
            Some(self.device(&agent, &id, spec).await.map_err(|error| (id, format!("{error:#}"))))
        };
        for started in join_all(specs.iter().zip(numbers).map(start)).await.into_iter().flatten() {
            match started {
                Ok(served) => devices.served.push(served),
                Err(absent) => devices.absent.push(absent),
            }
        }
        Ok(agent.description.note)
    }

    async fn device(&self, agent: &Agent, id: &str, spec: &DeviceSpec) -> anyhow::Result<Served> {
        // The compiler warms up while the first worker starts.
        let own = || Arc::clone(self.compiler.get_or_init(|| Arc::new(Compiler::own(Arc::clone(self.cache)))));
        let own = spec.own_compiler.is_empty().then(own);
        let (workers, WorkerReady { device, missing_layers, is_discrete, .. }, builder) = agent.start(spec).await?;
        let device = device.context("the worker describes no device")?;
        let exclusive = spec.turn_ms != 0;
        let mut device = Device {
            id: id.into(),
            exclusive,
            ..device.with_memory_limit((!is_discrete).then_some(self.memory_bytes))
        };
        if device.uuid.is_empty() {
            // The same each time that this machine serves the device. It does not reveal the machine's id.
            let url = format!("ferricl://{}/{id}", machine::id());
            device.uuid = Uuid::new_v5(&Uuid::NAMESPACE_URL, url.as_bytes()).as_bytes().to_vec().into();
        }
        if let Some(reason) = workers.failure().filter(|_| self.choice.is_server) {
            tracing::warn!("{id} is broken: {reason}");
        }
        if spec.is_unconfined {
            tracing::warn!("{id} is served only to the daemon's own user and root, because {UNCONFINED}");
        }
        let version = format!("{:?}", (&device.name, device.properties.get(&CL_DRIVER_VERSION), &spec.own_compiler));
        let compiler =
            own.map_or_else(|| Compiler::of_agent(builder, &version, self.cache.clone()).map(Arc::new), Ok)?;
        let (spec, units, turns) = (spec.clone(), Units::of(agent), Quota::new(exclusive.into()));
        Ok(Served { device, workers, compiler, spec, units, missing_layers, is_drained: false.into(), turns })
    }
}
