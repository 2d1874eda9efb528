//! Who is calling, and what they may use.

pub mod certificate;
pub mod limits;
pub mod tokens;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ferricl_proto::v1::{Device, Limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tonic::Status;

/// A token's holder, or a peer that needs none.
pub struct User {
    pub name: String,
    pub is_admin: bool,
    /// Only tokens and containers' sockets have any.
    pub limits: Limits,
    sessions: Arc<Semaphore>,
    builds: Arc<Semaphore>,
    /// The bytes that its sessions have reserved, by device.
    memory: Mutex<HashMap<String, u64>>,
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
        Arc::new(Self {
            name,
            is_admin,
            limits,
            sessions,
            builds,
            memory: Mutex::default(),
            revoked: watch::Sender::new(false),
        })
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

    /// What messages call it. A container's socket has a colon in its name, and a token cannot.
    fn title(&self) -> String {
        match self.name.split_once(':') {
            Some((kind, name)) => format!("the socket for the {kind} `{name}`"),
            None => format!("the token `{}`", self.name),
        }
    }

    fn at_limit(&self, what: &str, limit: u32) -> Status {
        Status::resource_exhausted(format!("{} has reached its limit of {what} at once: {limit}", self.title()))
    }

    pub fn check_device(&self, id: &str) -> Result<(), Status> {
        if self.limits.devices.is_empty() || self.limits.devices.iter().any(|allowed| allowed == id) {
            return Ok(());
        }
        Err(Status::permission_denied(format!("{} may not use the device `{id:.100}`", self.title())))
    }

    pub fn memory_limit(&self) -> Option<u64> {
        Some(self.limits.memory_bytes).filter(|&bytes| bytes != 0)
    }

    pub fn kernel_time(&self) -> Option<Duration> {
        self.limits.kernel_time?.try_into().ok()
    }

    pub fn build_time(&self) -> Duration {
        self.limits.build_time.and_then(|time| time.try_into().ok()).unwrap_or(limits::DEFAULT_BUILD_TIME)
    }

    /// A device as this user sees it, if at all.
    pub fn view(&self, device: &Device) -> Option<Device> {
        self.check_device(&device.id).ok()?;
        Some(device.clone().with_memory_limit(self.memory_limit()))
    }
}

/// One session's part of its user's memory on a device. It goes back when dropped.
pub struct MemoryShare {
    user: Arc<User>,
    pub device: String,
    bytes: u64,
}

impl MemoryShare {
    pub fn new(user: Arc<User>, device: String) -> Self {
        Self { user, device, bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn grow(&mut self, bytes: u64) -> Result<(), String> {
        let mut memory = self.user.memory.lock().unwrap_or_else(PoisonError::into_inner);
        let (all, limit) =
            (memory.entry(self.device.clone()).or_default(), self.user.memory_limit().unwrap_or(u64::MAX));
        // Buffers take whole pages, and one as large as the limit must fit.
        let pages = limit.checked_next_multiple_of(rustix::param::page_size() as u64).unwrap_or(limit);
        if bytes > pages.saturating_sub(*all) {
            let name = &self.user.name;
            return Err(format!("{bytes} bytes do not fit: the sessions of `{name}` hold {all} of its {limit} bytes"));
        }
        *all += bytes;
        self.bytes += bytes;
        Ok(())
    }

    pub fn shrink(&mut self, bytes: u64) {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        if let Some(all) = self.user.memory.lock().unwrap_or_else(PoisonError::into_inner).get_mut(&self.device) {
            *all -= bytes;
        }
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.shrink(u64::MAX);
    }
}
