//! Who is calling, and what they may use.

pub mod certificate;
pub mod tokens;

use std::sync::Arc;

use ferricl_proto::v1::{Device, Limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tonic::Status;

/// A token's holder, or a peer that needs none.
pub struct User {
    pub name: String,
    pub is_admin: bool,
    /// Only tokens have any.
    pub limits: Limits,
    sessions: Arc<Semaphore>,
    builds: Arc<Semaphore>,
    revoked: watch::Sender<bool>,
}

/// The user behind a request, and where it came from.
#[derive(Clone)]
pub struct Caller {
    pub user: Arc<User>,
    pub peer: Arc<str>,
}

impl User {
    pub fn new(name: String, is_admin: bool, limits: Limits) -> Arc<Self> {
        let places = |limit: u32| {
            let most = usize::try_from(limit).ok().filter(|most| (1..Semaphore::MAX_PERMITS).contains(most));
            Arc::new(Semaphore::new(most.unwrap_or(Semaphore::MAX_PERMITS)))
        };
        let (sessions, builds) = (places(limits.sessions), places(limits.builds));
        Arc::new(Self { name, is_admin, limits, sessions, builds, revoked: watch::Sender::new(false) })
    }

    /// Waits until this user's token is revoked, which may be never.
    pub async fn revoked(&self) -> Status {
        drop(self.revoked.subscribe().wait_for(|&revoked| revoked).await);
        Status::unauthenticated(format!("the token `{}` has been revoked", self.name))
    }

    pub fn start_session(&self) -> Result<OwnedSemaphorePermit, Status> {
        Arc::clone(&self.sessions).try_acquire_owned().map_err(|_| self.at_limit("sessions", self.limits.sessions))
    }

    pub fn start_build(&self) -> Result<OwnedSemaphorePermit, Status> {
        Arc::clone(&self.builds).try_acquire_owned().map_err(|_| self.at_limit("builds", self.limits.builds))
    }

    fn at_limit(&self, what: &str, limit: u32) -> Status {
        Status::resource_exhausted(format!(
            "the token `{}` has reached its limit of {what} at once: {limit}",
            self.name
        ))
    }

    pub fn check_device(&self, id: &str) -> Result<(), Status> {
        if self.limits.devices.is_empty() || self.limits.devices.iter().any(|allowed| allowed == id) {
            return Ok(());
        }
        Err(Status::permission_denied(format!("the token `{}` may not use the device `{id:.100}`", self.name)))
    }

    pub fn memory_limit(&self) -> Option<u64> {
        Some(self.limits.memory_bytes).filter(|&bytes| bytes != 0)
    }

    /// A device as this user sees it, if at all.
    pub fn view(&self, device: &Device) -> Option<Device> {
        self.check_device(&device.id).ok()?;
        Some(device.clone().with_memory_limit(self.memory_limit()))
    }
}
