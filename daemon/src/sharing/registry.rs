//! The sessions and builds that are under way, so that they can be listed, paused, ended and waited for.

use std::sync::Arc;
use std::time::Duration;

use ferricl_ipc::ring::{StatusPage, Usage};
use ferricl_proto::v1::SessionStatus;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::budget::{Account, Budget, Holding};
use super::usage::Ledger;
use crate::host::process::{Stat, family, peak_resident_bytes};

/// A session that has done nothing for this long does not hold up a stop.
const IDLE_TIME: Duration = Duration::from_secs(5);
const IDLE_POLL: Duration = Duration::from_millis(50);

const GAVE_WAY: &str = "it was disconnected when another client needed the room";

pub struct Registry {
    pub budget: Budget,
    pub usage: Ledger,
    /// The oldest comes first.
    pub(super) entries: Arc<watch::Sender<Vec<Entry>>>,
    /// Notified when a worker that was idle has work again.
    pub activity: Notify,
}

/// A build that makes a kernel's machine code has the id of the session that waits for it.
pub enum Work {
    Session { status_page: StatusPage, kernel_time: Option<Duration> },
    Build { session: Option<String> },
}

pub(super) struct Entry {
    /// A build's `worker_pid` is zero while it waits for a core.
    pub status: SessionStatus,
    pub work: Work,
    pub account: Account,
    pub is_paused: bool,
    /// What a build's process had used for earlier jobs.
    pub earlier_cpu_time: Duration,
    /// When it was last seen to do something, or lost its connection.
    pub active_at: Instant,
    /// Its memory beyond its grant, at the governor's last sample.
    pub last_excess: u64,
    /// Sends the reason for ending it.
    end: Option<oneshot::Sender<String>>,
}

impl Entry {
    pub fn end(&mut self, reason: String) {
        let _ = self.end.take().map(|end| end.send(reason));
    }

    pub fn is_ending(&self) -> bool {
        self.end.is_none()
    }

    pub fn is_session(&self) -> bool {
        matches!(self.work, Work::Session { .. })
    }

    fn is_disconnected_session(&self) -> bool {
        self.is_session() && self.status.disconnected
    }

    pub fn status_page(&self) -> Option<&StatusPage> {
        match &self.work {
            Work::Session { status_page, .. } => Some(status_page),
            Work::Build { .. } => None,
        }
    }

    pub fn set_paused(&mut self, paused: bool) {
        let Some(pid) = Pid::from_raw(self.status.worker_pid.cast_signed()).filter(|_| paused != self.is_paused) else {
            return;
        };
        let signal = if paused { Signal::STOP } else { Signal::CONT };
        // A forked build leads no group. Both fail only if the process has just ended.
        let _ = kill_process_group(pid, signal).or_else(|_| kill_process(pid, signal));
        self.is_paused = paused;
    }

    /// Whether it is this session, or makes machine code for it.
    fn belongs_to(&self, id: &str) -> bool {
        self.status.id == id || matches!(&self.work, Work::Build { session: Some(session) } if session == id)
    }

    /// A `Build` call names no session, so it is matched to one by its user, peer and device.
    fn builds_beside(&self, session: &SessionStatus) -> bool {
        let SessionStatus { user, peer, device_id, .. } = &self.status;
        matches!(self.work, Work::Build { session: None })
            && (user, peer, device_id) == (&session.user, &session.peer, &session.device_id)
    }

    fn holds_up_a_stop(&self) -> bool {
        let is_idle = |page: &StatusPage| page.usage().queued_commands == 0 && self.active_at.elapsed() >= IDLE_TIME;
        !self.status.disconnected && !self.status_page().is_some_and(is_idle)
    }

    fn measure(&self) -> SessionStatus {
        let pid = self.status.worker_pid;
        let Stat { resident_bytes, .. } = Stat::of(pid).unwrap_or_default();
        let cpu_time: Duration = family(pid).into_iter().filter_map(Stat::of).map(|stat| stat.cpu_time).sum();
        let (received_bytes, sent_bytes) = self.status_page().map(StatusPage::traffic).unwrap_or_default();
        let Usage { queues, buffers, buffer_bytes, queued_commands } =
            self.status_page().map(StatusPage::usage).unwrap_or_default();
        SessionStatus {
            resident_bytes,
            cpu_time: cpu_time.saturating_sub(self.earlier_cpu_time).try_into().ok(),
            peak_resident_bytes: peak_resident_bytes(pid).unwrap_or(0),
            received_bytes,
            sent_bytes,
            queues,
            buffers,
            buffer_bytes,
            queued_commands,
            running_kernel: self.status_page().map_or_else(|| self.status.running_kernel.clone(), StatusPage::kernel),
            ..self.status.clone()
        }
    }
}

/// A session or build is listed until this is dropped.
pub struct Registration {
    entries: Arc<watch::Sender<Vec<Entry>>>,
    id: String,
}

impl Registry {
    pub fn new(budget: Budget) -> Self {
        Self { budget, entries: Arc::default(), usage: Ledger::default(), activity: Notify::new() }
    }

    /// The receiver gets the reason if the session or build has to end.
    pub fn add(
        &self,
        status: SessionStatus,
        work: Work,
        account: Account,
    ) -> (Registration, oneshot::Receiver<String>) {
        let ((end, ended), id) = (oneshot::channel(), status.id.clone());
        let (active_at, last_excess) = (Instant::now(), account.holding().excess());
        let (is_paused, earlier_cpu_time, end) = (false, Duration::ZERO, Some(end));
        let mut entry = Entry { status, work, account, is_paused, earlier_cpu_time, active_at, last_excess, end };
        self.entries.send_modify(|entries| {
            entry.status.disconnected =
                entries.iter().any(|it| it.status.disconnected && entry.belongs_to(&it.status.id));
            entries.push(entry);
        });
        (Registration { entries: Arc::clone(&self.entries), id }, ended)
    }

    /// The sessions.
    pub fn list(&self) -> Vec<SessionStatus> {
        self.entries.borrow().iter().filter(|entry| entry.is_session()).map(Entry::measure).collect()
    }

    pub fn builds(&self) -> Vec<SessionStatus> {
        self.entries.borrow().iter().filter(|entry| !entry.is_session()).map(Entry::measure).collect()
    }

    pub fn measure(&self, id: &str) -> Option<SessionStatus> {
        self.entries.borrow().iter().find(|entry| entry.status.id == id).map(Entry::measure)
    }

    pub fn count(&self) -> u64 {
        self.entries.borrow().iter().map(|entry| u64::from(entry.is_session())).sum()
    }

    /// At most how many bytes the buffers of the chosen sessions take, of those that are disconnected.
    pub fn disconnected_buffer_bytes(&self, chosen: impl Fn(&SessionStatus) -> bool) -> u64 {
        let entries = self.entries.borrow();
        let pages =
            entries.iter().filter(|it| it.status.disconnected && chosen(&it.status)).filter_map(Entry::status_page);
        let page = rustix::param::page_size() as u64;
        let in_pages = |usage: Usage| usage.buffer_bytes.saturating_add(usage.buffers.saturating_mul(page));
        pages.map(StatusPage::usage).map(in_pages).fold(0, u64::saturating_add)
    }

    /// How many sessions a device has whose clients are connected.
    pub fn count_on(&self, device_id: &str) -> u32 {
        let counts = |it: &Entry| it.is_session() && !it.status.disconnected && it.status.device_id == device_id;
        self.entries.borrow().iter().map(|entry| u32::from(counts(entry))).sum()
    }

    /// The id of a device's oldest session.
    pub fn session_on(&self, device_id: &str) -> Option<String> {
        let entries = self.entries.borrow();
        entries.iter().find(|it| it.is_session() && it.status.device_id == device_id).map(|it| it.status.id.clone())
    }

    pub fn has_disconnected(&self, chosen: impl Fn(&SessionStatus) -> bool) -> bool {
        self.entries.borrow().iter().any(|it| it.is_disconnected_session() && chosen(&it.status))
    }

    /// Notes where a session's client now is, if it is connected. The daemon cannot tell a program that was killed from
    /// one that will be back, so a disconnected session keeps its memory, but is paused.
    pub fn set_peer(&self, id: &str, peer: Option<&str>) {
        self.entries.send_modify(|entries| {
            for entry in entries.iter_mut().filter(|entry| entry.belongs_to(id)) {
                (entry.status.disconnected, entry.active_at) = (peer.is_none(), Instant::now());
                peer.inspect(|&peer| peer.clone_into(&mut entry.status.peer));
                entry.set_paused(peer.is_none());
            }
        });
    }

    /// Of the sessions for which `helps` holds, ends the one that has been disconnected longest. False if there is
    /// none.
    pub async fn end_disconnected(&self, helps: impl Fn(&SessionStatus) -> bool) -> bool {
        let oldest = {
            let entries = self.entries.borrow();
            let waiting = entries.iter().filter(|it| it.is_disconnected_session() && helps(&it.status));
            waiting.min_by_key(|entry| entry.active_at).map(|entry| entry.status.id.clone())
        };
        self.end(GAVE_WAY, |session| Some(&session.id) == oldest.as_ref()).await
    }

    /// Asks the budget for a change. Disconnected sessions are ended to make room, if they hold enough.
    pub async fn ask(&self, account: &Account, change: impl Fn(&mut Holding)) -> Result<(), String> {
        loop {
            let Err(refusal) = account.try_change(&change) else { return Ok(()) };
            let holding = |entry: &Entry| if entry.status.disconnected { entry.account.holding().total() } else { 0 };
            let yielding: u64 = self.entries.borrow().iter().map(holding).sum();
            if yielding < refusal.shortfall || !self.end_disconnected(|_| true).await {
                return Err(refusal.reason);
            }
        }
    }

    /// Ends the chosen sessions and builds, and the builds of those sessions' programs. It waits until their processes
    /// are dead, and says whether there were any.
    pub async fn end(&self, reason: &'static str, chosen: impl Fn(&SessionStatus) -> bool) -> bool {
        let mut ids = Vec::new();
        self.entries.send_if_modified(|entries| {
            let sessions = entries.iter().filter(|entry| entry.is_session() && chosen(&entry.status));
            let sessions: Vec<_> = sessions.map(|entry| entry.status.clone()).collect();
            for entry in entries {
                if chosen(&entry.status) || sessions.iter().any(|session| entry.builds_beside(session)) {
                    ids.push(entry.status.id.clone());
                    entry.end(reason.into());
                }
            }
            !ids.is_empty()
        });
        self.until_none(|session| ids.contains(&session.id)).await;
        !ids.is_empty()
    }

    pub async fn until_none(&self, chosen: impl Fn(&SessionStatus) -> bool) {
        drop(self.entries.subscribe().wait_for(|entries| !entries.iter().any(|entry| chosen(&entry.status))).await);
    }

    /// Waits until there is no build, and every session is idle or disconnected.
    pub async fn until_idle(&self) {
        while self.entries.borrow().iter().any(Entry::holds_up_a_stop) {
            sleep(IDLE_POLL).await;
        }
    }
}

impl Registration {
    /// Records a build's process, or with zero that it has none.
    pub fn set_process(&self, pid: u32, earlier_cpu_time: Duration) {
        self.entries.send_modify(|entries| {
            for entry in entries.iter_mut().filter(|entry| entry.status.id == self.id) {
                (entry.status.worker_pid, entry.is_paused, entry.earlier_cpu_time) = (pid, false, earlier_cpu_time);
                entry.set_paused(entry.status.disconnected);
            }
        });
    }

    pub fn others_are_building(&self) -> bool {
        let builds = |entry: &Entry| !entry.is_session() && entry.status.worker_pid != 0 && !entry.status.disconnected;
        self.entries.borrow().iter().any(|entry| entry.status.id != self.id && builds(entry))
    }

    /// Waits until the client of this session, or of this build's session, is connected, or until it is not.
    pub async fn until_connected(&self, is_connected: bool) {
        let is_so = |entry: &Entry| entry.status.id == self.id && entry.status.disconnected != is_connected;
        drop(self.entries.subscribe().wait_for(|entries| entries.iter().any(is_so)).await);
    }

    pub fn is_paused(&self) -> bool {
        self.entries.borrow().iter().any(|entry| entry.status.id == self.id && entry.is_paused)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.entries.send_modify(|entries| entries.retain(|entry| entry.status.id != self.id));
    }
}
