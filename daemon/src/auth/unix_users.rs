//! The users of `compute.sock`. All of one user's connections share that user's limits.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::user::User;
use crate::config::limits::UnixLimits;

#[derive(Default)]
pub struct UnixUsers(Mutex<State>);

#[derive(Default)]
struct State {
    limits: UnixLimits,
    connected: HashMap<u32, Weak<User>>,
}

impl UnixUsers {
    pub fn get(&self, uid: u32) -> Arc<User> {
        let State { limits, connected } = &mut *self.0.lock();
        connected.retain(|_, user| user.strong_count() > 0);
        let known = connected.get(&uid).and_then(Weak::upgrade);
        let user = known.unwrap_or_else(|| User::new(format!("uid:{uid}"), false, limits.of(uid)));
        connected.insert(uid, Arc::downgrade(&user));
        user
    }

    pub fn set_limits(&self, limits: UnixLimits) {
        let mut state = self.0.lock();
        for (&uid, user) in &state.connected {
            user.upgrade().inspect(|user| user.set_limits(limits.of(uid)));
        }
        state.limits = limits;
    }
}
