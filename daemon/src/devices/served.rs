//! The devices that have started: who may use each, and what state it is in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ferricl_proto::agent::v1::DeviceSpec;
use ferricl_proto::selection;
use ferricl_proto::v1::device_status::State;
use ferricl_proto::v1::{Device, DeviceStatus, SessionStatus};
use futures_util::future::join_all;
use tonic::Status;

use crate::agents::supervisor::Supervisor;
use crate::agents::units::Units;
use crate::auth::User;
use crate::auth::quota::Quota;
use crate::compiler::Compiler;

/// How long a probe of the devices may delay a request.
const PROBE_LIMIT: Duration = Duration::from_secs(2);

pub(super) const UNCONFINED: &str =
    "its driver cannot be confined: the daemon needs either Landlock, or permission to make a mount namespace";

pub struct Served {
    pub device: Device,
    pub workers: Supervisor,
    pub(crate) compiler: Arc<Compiler>,
    pub spec: DeviceSpec,
    pub units: Option<Units>,
    pub missing_layers: Vec<String>,
    /// A drained device takes no new session.
    pub is_drained: AtomicBool,
    /// Only an exclusive device's has a limit, which is one session.
    pub turns: Quota,
}

impl Served {
    pub(crate) fn check_own_code(&self, user: &User) -> Result<(), String> {
        if self.spec.is_unprotected { user.check_own_code(&self.device.id) } else { Ok(()) }
    }
}

#[derive(Default)]
pub struct Devices {
    /// In the order that clients see. Never empty.
    pub served: Vec<Served>,
    /// The id of each device that could not start, and the reason.
    pub absent: Vec<(String, String)>,
    pub is_stopping: AtomicBool,
}

impl Devices {
    pub fn ids(&self) -> Vec<String> {
        self.served.iter().map(|served| served.device.id.clone()).collect()
    }

    pub fn find(&self, id: &str) -> Result<&Served, Status> {
        self.served.iter().find(|served| served.device.id == id).ok_or_else(|| {
            let reason = self.absent.iter().find(|(absent, _)| absent == id).map(|(_, reason)| format!(": {reason}"));
            Status::not_found(format!("the daemon has no device `{id:.100}`{}", reason.unwrap_or_default()))
        })
    }

    /// The device, if this user may use it.
    pub fn allowed(&self, user: &User, id: &str) -> Result<&Served, Status> {
        user.check_device(id)?;
        let served = self.find(id)?;
        if served.spec.is_unconfined && !user.is_owner() {
            let reason = format!("only the daemon's own user may use {id}, because {UNCONFINED}");
            return Err(Status::permission_denied(reason));
        }
        Ok(served)
    }

    /// The device, if it takes a new session of this user's.
    pub fn for_session(&self, user: &User, id: &str) -> Result<&Served, Status> {
        match self.allowed(user, id)? {
            _ if self.is_stopping.load(Relaxed) => Err(Status::unavailable("the daemon is stopping")),
            it if it.is_drained.load(Relaxed) => Err(Status::unavailable("an administrator has drained the device")),
            served => Ok(served),
        }
    }

    /// The devices on which this user can open a session now, as it sees them, and whether any other is withheld.
    pub async fn offer_to(self: &Arc<Self>, user: &User) -> (Vec<Device>, bool) {
        if self.served.iter().any(|served| served.workers.failure().is_some()) {
            self.probe().await;
        }
        let (mut offered, mut withholds) = (Vec::new(), false);
        for served in self.served.iter().filter(|served| self.allowed(user, &served.device.id).is_ok()) {
            if self.for_session(user, &served.device.id).is_err() || served.workers.failure().is_some() {
                withholds = true;
                continue;
            }
            let mut device = served.device.clone().with_memory_limit(user.memory_limit());
            device.only_installed_units |= served.check_own_code(user).is_err();
            if let Some(units) = &served.units {
                units.advertise(&mut device, &served.workers.resident_unit()).await;
            }
            offered.push(device);
        }
        (offered, withholds)
    }

    /// Why each broken device that this user may have is so, by its id.
    pub fn failures_for(&self, user: &User) -> BTreeMap<String, String> {
        let allowed = self.served.iter().filter(|served| self.allowed(user, &served.device.id).is_ok());
        allowed.filter_map(|served| Some((served.device.id.clone(), served.workers.failure()?))).collect()
    }

    /// Finds out which devices work now. One that is slow to start keeps its old state until it has started.
    pub async fn probe(self: &Arc<Self>) {
        let all = Arc::clone(self);
        let probes = tokio::spawn(async move { join_all(all.served.iter().map(|it| it.workers.probe())).await });
        drop(tokio::time::timeout(PROBE_LIMIT, probes).await);
    }

    /// A device that could not start is listed as broken.
    pub fn statuses(&self, sessions: &[SessionStatus]) -> Vec<DeviceStatus> {
        let describe = |Served { device, workers, is_drained, .. }: &Served| {
            let own = || sessions.iter().filter(|session| session.device_id == device.id);
            let state = match self.is_stopping.load(Relaxed) || is_drained.load(Relaxed) {
                _ if workers.failure().is_some() => State::Broken,
                false => State::Ready,
                true if own().any(|session| !session.disconnected) => State::Draining,
                true => State::Drained,
            };
            DeviceStatus {
                id: device.id.clone(),
                display_name: device.name.clone(),
                state: state.into(),
                reason: workers.failure().unwrap_or_default(),
                compute_units: device.compute_units,
                memory_bytes: device.global_memory_bytes,
                sessions: own().map(|_| 1).sum(),
                resident_bytes: own().map(|session| session.resident_bytes).sum(),
            }
        };
        let broken = |(id, reason)| DeviceStatus { id, state: State::Broken.into(), reason, ..Default::default() };
        self.served.iter().map(describe).chain(self.absent.iter().cloned().map(broken)).collect()
    }

    /// Fails unless each name in `wanted`, as `--device` lists them, matches some device.
    pub fn require(&self, wanted: &str) -> anyhow::Result<()> {
        match selection::names(wanted).find(|name| !self.served.iter().any(|it| it.device.answers_to(name))) {
            Some(name) => {
                anyhow::bail!("no device matches `{name}` among {}{}", self.ids().join(", "), self.why_absent())
            }
            None => Ok(()),
        }
    }

    /// A sentence for each layer that any device's sandbox lacks.
    pub fn missing_layers(&self) -> Vec<String> {
        let layers = self.served.iter().flat_map(|served| served.missing_layers.clone());
        std::collections::BTreeSet::from_iter(layers).into_iter().collect()
    }

    pub(super) fn why_absent(&self) -> String {
        self.absent.iter().map(|(id, reason)| format!("; {id}: {reason}")).collect()
    }
}
