//! A context: some devices, and the sessions that reach them.

use std::sync::{Arc, MutexGuard, Weak};

use super::Device;
use super::callbacks::{self, Destructors};
use super::handle::{Identity, object};
use super::host_cache::HostCache;
use super::stale::StaleIndex;
use crate::error::{Error, Result};
use crate::link::event_loop::EventLoop;
use crate::link::{Session, Watcher};
use crate::lock::Lock;

/// The program's callback for errors.
pub type Notify = Box<dyn Fn(&str) + Send + Sync>;

pub struct Context {
    pub destructors: Destructors,
    identity: Identity,
    this: Weak<Self>,
    pub devices: Vec<Arc<Device>>,
    pub properties: Vec<isize>,
    /// One for each root device. Sub-devices share their root's session, and so its memory.
    pub sessions: Vec<Arc<Session>>,
    pub(super) stale: StaleIndex,
    pub(super) host_cache: HostCache,
    notify: Option<Notify>,
    placement: Lock<()>,
}

object!(Context, "context", CL_INVALID_CONTEXT);

impl Context {
    pub fn new(devices: Vec<Arc<Device>>, properties: Vec<isize>, notify: Option<Notify>) -> Result<Arc<Self>> {
        let mut sessions: Vec<Arc<Session>> = Vec::new();
        for device in &devices {
            if !sessions.iter().any(|session| std::ptr::eq(session.device, device.remote)) {
                sessions.push(Session::of(device.remote)?);
            }
        }
        let context = Arc::new_cyclic(|this| Self {
            destructors: Destructors::default(),
            identity: Identity::default(),
            this: this.clone(),
            devices,
            properties,
            sessions,
            stale: StaleIndex::default(),
            host_cache: HostCache::default(),
            notify,
            placement: Lock::default(),
        });
        for session in &context.sessions {
            session.watch(context.this.clone());
        }
        Ok(context)
    }

    /// Whether `device` is one of the context's, or a part of one.
    pub fn includes(&self, device: &Device) -> bool {
        device.lineage().any(|device| self.devices.iter().any(|own| std::ptr::eq(&**own, device)))
    }

    /// Fails unless `what`, which belongs to `owner`, belongs to this context.
    pub fn check_owns(&self, what: &str, owner: &Self) -> Result {
        ensure!(std::ptr::eq(self, owner), CL_INVALID_CONTEXT, "{what} is from another context");
        Ok(())
    }

    pub fn any_device(&self, test: impl Fn(&Device) -> bool) -> bool {
        self.devices.iter().any(|device| test(device))
    }

    pub fn session_of(&self, device: &Device) -> Option<&Arc<Session>> {
        self.sessions.iter().find(|session| std::ptr::eq(session.device, device.remote))
    }

    pub fn event_loop(&self) -> &'static EventLoop {
        self.sessions[0].event_loop
    }

    /// Whether a buffer can be on more than one device.
    pub fn is_distributed(&self) -> bool {
        self.sessions.len() > 1
    }

    /// Held while a command is enqueued, so that all sessions agree on which command came first.
    pub(super) fn order_placement(&self) -> Option<MutexGuard<'_, ()>> {
        self.is_distributed().then(|| self.placement.lock())
    }
}

impl Watcher for Context {
    fn failed(&self, error: &Error) {
        if let Some(context) = self.this.upgrade().filter(|context| context.notify.is_some()) {
            let message = error.to_string();
            callbacks::post(move || context.notify.iter().for_each(|notify| notify(&message)));
        }
    }
}
