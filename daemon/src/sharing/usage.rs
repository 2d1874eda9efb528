//! What each user has used since the daemon started.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ferricl_proto::v1::{SessionStatus, Usage};
use parking_lot::Mutex;

/// None of these ever falls, even when a worker has died and can no longer be measured.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub cpu_time: Duration,
    pub peak_resident_bytes: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

#[derive(Default)]
struct Account {
    sessions: u64,
    builds: u64,
    closed: Totals,
    /// By the session's id.
    open: HashMap<String, Totals>,
}

#[derive(Default)]
pub struct Ledger(Mutex<BTreeMap<String, Account>>);

impl Ledger {
    pub fn open_session(&self, user: &str, id: &str) {
        let mut accounts = self.0.lock();
        let account = accounts.entry(user.into()).or_default();
        account.sessions += 1;
        account.open.insert(id.into(), Totals::default());
    }

    /// Takes a new measurement of an open session.
    pub fn observe(&self, session: &SessionStatus) {
        if let Some(totals) = self.0.lock().get_mut(&session.user).and_then(|account| account.open.get_mut(&session.id))
        {
            totals.raise_to(session);
        }
    }

    /// Returns what the session used, and its user's number of builds.
    pub fn close_session(&self, user: &str, id: &str) -> (Totals, u64) {
        let mut accounts = self.0.lock();
        let account = accounts.entry(user.into()).or_default();
        let used = account.open.remove(id).unwrap_or_default();
        account.closed = account.closed.and(&used);
        (used, account.builds)
    }

    pub fn add_build(&self, user: &str) {
        self.0.lock().entry(user.into()).or_default().builds += 1;
    }

    /// Counts time that the compiler has spent for a user.
    pub fn add_cpu_time(&self, user: &str, time: Duration) {
        self.0.lock().entry(user.into()).or_default().closed.cpu_time += time;
    }

    /// By name, with fresh measurements of the `open` sessions.
    pub fn report(&self, open: &[SessionStatus]) -> Vec<Usage> {
        let mut resident = HashMap::<&str, u64>::new();
        for session in open {
            self.observe(session);
            *resident.entry(&session.user).or_default() += session.resident_bytes;
        }
        let describe = |(user, account): (&String, &Account)| {
            let all = account.open.values().fold(account.closed, Totals::and);
            Usage {
                user: user.clone(),
                sessions: account.sessions,
                builds: account.builds,
                cpu_time: all.cpu_time.try_into().ok(),
                received_bytes: all.received_bytes,
                sent_bytes: all.sent_bytes,
                peak_resident_bytes: all.peak_resident_bytes,
                open_sessions: account.open.len().try_into().unwrap_or(u32::MAX),
                resident_bytes: resident.get(user.as_str()).copied().unwrap_or(0),
            }
        };
        self.0.lock().iter().map(describe).collect()
    }
}

impl Totals {
    fn raise_to(&mut self, session: &SessionStatus) {
        self.cpu_time = self.cpu_time.max(session.cpu_time.and_then(|time| time.try_into().ok()).unwrap_or_default());
        self.peak_resident_bytes = self.peak_resident_bytes.max(session.peak_resident_bytes);
        self.received_bytes = self.received_bytes.max(session.received_bytes);
        self.sent_bytes = self.sent_bytes.max(session.sent_bytes);
    }

    /// The counts of bytes are in memory that a kernel can write, so they may be anything.
    fn and(self, other: &Self) -> Self {
        Self {
            cpu_time: self.cpu_time + other.cpu_time,
            peak_resident_bytes: self.peak_resident_bytes.max(other.peak_resident_bytes),
            received_bytes: self.received_bytes.saturating_add(other.received_bytes),
            sent_bytes: self.sent_bytes.saturating_add(other.sent_bytes),
        }
    }
}
