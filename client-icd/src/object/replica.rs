//! An object's counterparts on the devices. Each is created when a command first needs it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::release::Object;

use crate::link::Session;
use crate::lock::Lock;

/// An id that no other object of this process has had.
pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub struct Replicas {
    /// The same in every session.
    pub id: u64,
    kind: fn(u64) -> Object,
    sessions: Lock<Vec<Arc<Session>>>,
}

impl Replicas {
    pub fn new(kind: fn(u64) -> Object) -> Self {
        Self { id: next_id(), kind, sessions: Lock::default() }
    }

    /// Gives the counterparts to another owner.
    pub fn take(&mut self) -> Self {
        Self { id: self.id, kind: self.kind, sessions: std::mem::take(&mut self.sessions) }
    }

    /// Sends `create` to `session`, unless the object is there already.
    pub fn ensure(&self, session: &Arc<Session>, create: impl FnOnce(u64) -> Command) -> u64 {
        let mut sessions = self.sessions.lock();
        if !sessions.iter().any(|known| Arc::ptr_eq(known, session)) {
            session.send(create(self.id));
            sessions.push(session.clone());
        }
        self.id
    }
}

impl Drop for Replicas {
    fn drop(&mut self) {
        for session in self.sessions.get_mut() {
            session.release((self.kind)(self.id));
        }
    }
}
