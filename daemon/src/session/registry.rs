//! The sessions that are open, so that they can be listed, ended and waited for.

use std::sync::Arc;
use std::time::Duration;

use ferricl_proto::ring::{Board, Usage};
use ferricl_proto::v1::SessionStatus;
use tokio::sync::{Notify, oneshot, watch};

use super::process::Stat;
use crate::access::User;

#[derive(Default)]
pub struct Registry {
    /// The oldest comes first.
    pub(super) entries: Arc<watch::Sender<Vec<Entry>>>,
    /// A worker that was at rest has work.
    pub(super) stirred: Notify,
}

pub(super) struct Entry {
    pub status: SessionStatus,
    pub board: Board,
    pub kernel_time: Option<Duration>,
    /// Takes the reason for ending it.
    end: Option<oneshot::Sender<String>>,
}

impl Entry {
    pub fn end(&mut self, reason: String) {
        let _ = self.end.take().map(|end| end.send(reason));
    }

    fn measure(&self) -> SessionStatus {
        let Stat { resident_bytes, cpu_time, .. } = Stat::of(self.status.worker_pid).unwrap_or_default();
        let Usage { queues, buffers, buffer_bytes, queued_commands } = self.board.usage();
        SessionStatus {
            resident_bytes,
            cpu_time: cpu_time.try_into().ok(),
            queues,
            buffers,
            buffer_bytes,
            queued_commands,
            running_kernel: self.board.kernel(),
            ..self.status.clone()
        }
    }
}

/// A session is listed until this is dropped.
pub struct Listing {
    entries: Arc<watch::Sender<Vec<Entry>>>,
    id: String,
    pub ended: oneshot::Receiver<String>,
}

impl Registry {
    pub fn add(&self, status: SessionStatus, board: Board, kernel_time: Option<Duration>) -> Listing {
        let ((end, ended), id) = (oneshot::channel(), status.id.clone());
        self.entries.send_modify(|entries| entries.push(Entry { status, board, kernel_time, end: Some(end) }));
        Listing { entries: Arc::clone(&self.entries), id, ended }
    }

    pub fn list(&self) -> Vec<SessionStatus> {
        self.entries.borrow().iter().map(Entry::measure).collect()
    }

    /// Notes where a session's client now is, if it is connected.
    pub(super) fn set_peer(&self, id: &str, peer: Option<&str>) {
        self.entries.send_modify(|entries| {
            for status in entries.iter_mut().map(|entry| &mut entry.status).filter(|status| status.id == id) {
                status.disconnected = peer.is_none();
                peer.inspect(|&peer| peer.clone_into(&mut status.peer));
            }
        });
    }

    /// Makes room for a user that is at a limit. Most sessions that wait to be resumed are those of killed programs.
    pub(super) async fn end_disconnected(&self, user: &User, helps: impl Fn(&SessionStatus) -> bool) -> bool {
        let reason = "it was disconnected when its token needed the room";
        self.end(reason, |session| session.disconnected && session.user == user.name && helps(session)).await
    }

    /// Ends the chosen sessions, waits until their workers are dead, and says whether there were any.
    pub async fn end(&self, reason: &'static str, chosen: impl Fn(&SessionStatus) -> bool) -> bool {
        let mut ids = Vec::new();
        self.entries.send_modify(|entries| {
            for entry in entries.iter_mut().filter(|entry| chosen(&entry.status)) {
                ids.push(entry.status.id.clone());
                entry.end(reason.into());
            }
        });
        self.until_none(|session| ids.contains(&session.id)).await;
        !ids.is_empty()
    }

    pub async fn until_none(&self, chosen: impl Fn(&SessionStatus) -> bool) {
        drop(self.entries.subscribe().wait_for(|entries| !entries.iter().any(|entry| chosen(&entry.status))).await);
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.entries.send_modify(|entries| entries.retain(|entry| entry.status.id != self.id));
    }
}
