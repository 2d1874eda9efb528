//! The sessions that are open, so that they can be listed, ended and waited for.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use ferricl_proto::v1::SessionStatus;
use tokio::sync::{oneshot, watch};

/// The oldest comes first.
#[derive(Default)]
pub struct Registry(Arc<watch::Sender<Vec<Entry>>>);

struct Entry {
    status: SessionStatus,
    /// Takes the reason for ending it.
    end: Option<oneshot::Sender<&'static str>>,
}

/// A session is listed until this is dropped.
pub struct Listing {
    entries: Arc<watch::Sender<Vec<Entry>>>,
    id: String,
    pub ended: oneshot::Receiver<&'static str>,
}

impl Registry {
    pub fn add(&self, status: SessionStatus) -> Listing {
        let ((end, ended), id) = (oneshot::channel(), status.id.clone());
        self.0.send_modify(|entries| entries.push(Entry { status, end: Some(end) }));
        Listing { entries: Arc::clone(&self.0), id, ended }
    }

    pub fn list(&self) -> Vec<SessionStatus> {
        let measure = |entry: &Entry| {
            let (resident_bytes, cpu_time) = usage(entry.status.worker_pid).unwrap_or_default();
            SessionStatus { resident_bytes, cpu_time: cpu_time.try_into().ok(), ..entry.status.clone() }
        };
        self.0.borrow().iter().map(measure).collect()
    }

    /// Ends the chosen sessions, waits until their workers are dead, and says whether there were any.
    pub async fn end(&self, reason: &'static str, chosen: impl Fn(&SessionStatus) -> bool) -> bool {
        let mut ids = Vec::new();
        self.0.send_modify(|entries| {
            for entry in entries.iter_mut().filter(|entry| chosen(&entry.status)) {
                ids.push(entry.status.id.clone());
                let _ = entry.end.take().map(|end| end.send(reason));
            }
        });
        self.until_none(|session| ids.contains(&session.id)).await;
        !ids.is_empty()
    }

    pub async fn until_none(&self, chosen: impl Fn(&SessionStatus) -> bool) {
        drop(self.0.subscribe().wait_for(|entries| !entries.iter().any(|entry| chosen(&entry.status))).await);
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.entries.send_modify(|entries| entries.retain(|entry| entry.status.id != self.id));
    }
}

/// A process's resident bytes and processor time, by the kernel's account and not its own.
fn usage(pid: u32) -> Option<(u64, Duration)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // proc_pid_stat(5) numbers the fields from 1, and the second is a name that may hold anything.
    let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<u64>().ok();
    let milliseconds = (field(14)? + field(15)?) * 1000 / rustix::param::clock_ticks_per_second();
    Some((field(24)? * rustix::param::page_size() as u64, Duration::from_millis(milliseconds)))
}
