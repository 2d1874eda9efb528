//! A user, with its limits and what it has taken of them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use ferricl_proto::v1::Limits;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::Status;

use super::quota::{Permit, Quota};
use crate::config::limits::{self, UnixLimits};

/// How often a token's expiry is compared with the clock, which may be set while the daemon runs.
const CLOCK_INTERVAL: Duration = Duration::from_secs(60);

/// A token's holder, or a peer that needs none.
pub struct User {
    pub name: String,
    /// Tells it from an earlier user of that name, whose token was revoked.
    pub serial: u64,
    pub is_admin: bool,
    limits: Mutex<Limits>,
    sessions: Quota,
    builds: Quota,
    /// The bytes that its sessions have reserved, by device.
    memory: Mutex<HashMap<String, u64>>,
    validity: watch::Sender<Validity>,
}

#[derive(Clone, Copy, Default)]
struct Validity {
    is_revoked: bool,
    expires: Option<SystemTime>,
}

/// The user behind a request, and where it came from.
#[derive(Clone)]
pub struct Caller {
    pub user: Arc<User>,
    pub peer: Arc<str>,
}

impl User {
    pub fn new(name: String, is_admin: bool, limits: Limits) -> Arc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            name,
            serial: COUNT.fetch_add(1, Ordering::Relaxed),
            is_admin,
            sessions: Quota::new(limits.sessions),
            builds: Quota::new(limits.builds),
            limits: Mutex::new(limits),
            memory: Mutex::default(),
            validity: watch::Sender::default(),
        })
    }

    pub fn limits(&self) -> Limits {
        self.limits.lock().clone()
    }

    /// A lower limit takes nothing away from the user.
    pub fn set_limits(&self, limits: Limits) {
        self.sessions.set_limit(limits.sessions);
        self.builds.set_limit(limits.builds);
        *self.limits.lock() = limits;
    }

    pub(super) fn revoke(&self) {
        self.validity.send_modify(|validity| validity.is_revoked = true);
    }

    pub(super) fn set_expiry(&self, expires: Option<SystemTime>) {
        self.validity.send_modify(|validity| validity.expires = expires);
    }

    pub(super) fn check_valid(&self) -> Result<(), Status> {
        let reason = match *self.validity.borrow() {
            Validity { is_revoked: true, .. } => "has been revoked".into(),
            Validity { expires: Some(time), .. } if time <= SystemTime::now() => {
                format!("expired at {}", humantime::format_rfc3339_seconds(time))
            }
            _ => return Ok(()),
        };
        Err(Status::unauthenticated(format!("the token `{}` {reason}", self.name)))
    }

    /// Waits until this user's token is revoked or expires, which may be never.
    pub async fn revoked(&self) -> Status {
        let mut changes = self.validity.subscribe();
        loop {
            let expires = changes.borrow_and_update().expires;
            if let Err(reason) = self.check_valid() {
                return reason;
            }
            match expires.map(|time| time.duration_since(SystemTime::now()).unwrap_or_default()) {
                Some(left) => drop(timeout(left.min(CLOCK_INTERVAL), changes.changed()).await),
                None => drop(changes.changed().await),
            }
        }
    }

    pub fn start_session(&self) -> Result<Permit, Status> {
        self.sessions.try_take().ok_or_else(|| self.at_limit("sessions", self.limits().sessions))
    }

    /// At the limit, waits in a queue for at most `patience`.
    pub async fn queue_for_session(&self, patience: Duration) -> Result<Permit, Status> {
        self.take(&self.sessions, patience, "sessions", self.limits().sessions).await
    }

    pub async fn queue_for_build(&self, patience: Duration) -> Result<Permit, Status> {
        self.take(&self.builds, patience, "builds", self.limits().builds).await
    }

    pub fn has_all_its_sessions(&self) -> bool {
        self.sessions.is_full()
    }

    /// Whether it stands for whoever can reach a container's socket or an open port, and not for one token or Unix user.
    pub fn is_shared(&self) -> bool {
        self.name.split_once(':').is_some_and(|(kind, _)| kind != "uid")
    }

    /// Whether it is root or the daemon's own Unix user, who can do all that the daemon can.
    pub fn is_owner(&self) -> bool {
        [0, rustix::process::geteuid().as_raw()].iter().any(|uid| self.name == format!("uid:{uid}"))
    }

    /// The user's name in messages. Only a token's name has no colon.
    fn title(&self) -> String {
        match self.name.split_once(':') {
            Some(("uid", uid)) => format!("the Unix user {uid}"),
            Some((kind, name)) => format!("the socket for the {kind} `{name}`"),
            None => format!("the token `{}`", self.name),
        }
    }

    async fn take(&self, quota: &Quota, patience: Duration, what: &str, limit: u32) -> Result<Permit, Status> {
        if let Some(permit) = quota.try_take() {
            return Ok(permit);
        }
        let refusal = self.at_limit(what, limit);
        if patience.is_zero() || quota.is_queue_full() {
            return Err(refusal);
        }
        tracing::info!(user = self.name, "waiting: {}", refusal.message());
        let late = format!("{}, and no turn came within {:.1} s", refusal.message(), patience.as_secs_f32());
        tokio::select! {
            biased;
            revoked = self.revoked() => Err(revoked),
            permit = quota.take(patience) => permit.ok_or_else(|| Status::resource_exhausted(late)),
        }
    }

    fn at_limit(&self, what: &str, limit: u32) -> Status {
        Status::resource_exhausted(format!("{} has reached its limit of {what} at once: {limit}", self.title()))
    }

    pub fn check_device(&self, id: &str) -> Result<(), Status> {
        let Limits { devices, .. } = self.limits();
        if devices.is_empty() || devices.iter().any(|allowed| allowed == id) {
            return Ok(());
        }
        Err(Status::permission_denied(format!("{} may not use the device `{id:.100}`", self.title())))
    }

    /// For a device that has no memory protection.
    pub fn check_own_code(&self, id: &str) -> Result<(), String> {
        if self.is_owner() || self.limits.lock().own_code.iter().any(|granted| granted == id) {
            return Ok(());
        }
        let remedy = match self.name.split_once(':') {
            None => format!("`ferricl token update {} --own-code {id}`", self.name),
            Some(("uid", uid)) => format!("`own_code` in the configuration's `[unix_users.{uid}]`"),
            Some(_) => "a token that has `--own-code`".into(),
        };
        Err(format!(
            "{} may run only installed units of C functions on {id}, which has no memory protection: an \
             administrator can allow any code with {remedy}",
            self.title()
        ))
    }

    pub fn memory_limit(&self) -> Option<u64> {
        Some(self.limits().memory_bytes).filter(|&bytes| bytes != 0)
    }

    pub fn kernel_time(&self) -> Option<Duration> {
        self.limits().kernel_time?.try_into().ok()
    }

    pub fn build_time(&self) -> Duration {
        self.limits().build_time.and_then(|time| time.try_into().ok()).unwrap_or(limits::DEFAULT_BUILD_TIME)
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

    /// How many bytes the user's other sessions must give back before it can grow by `bytes`.
    pub fn shortfall(&self, bytes: u64) -> u64 {
        let all = self.user.memory.lock().get(&self.device).copied();
        all.unwrap_or(0).saturating_add(bytes).saturating_sub(self.user.memory_limit().unwrap_or(u64::MAX))
    }

    pub fn grow(&mut self, bytes: u64) -> Result<(), String> {
        let mut memory = self.user.memory.lock();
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
        if let Some(all) = self.user.memory.lock().get_mut(&self.device) {
            *all -= bytes;
        }
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.shrink(u64::MAX);
    }
}

/// The users of `compute.sock`. All of one user's connections share that user's limits.
#[derive(Default)]
pub struct UnixUsers(Mutex<UnixState>);

#[derive(Default)]
struct UnixState {
    limits: UnixLimits,
    connected: HashMap<u32, Weak<User>>,
}

impl UnixUsers {
    pub fn get(&self, uid: u32) -> Arc<User> {
        let UnixState { limits, connected } = &mut *self.0.lock();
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
