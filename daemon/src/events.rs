//! The stream of events that `ferricl events` shows.

use std::sync::Arc;
use std::time::SystemTime;

use ferricl_proto::v1::AdminEvent;
use ferricl_proto::v1::admin_event::Kind;
use futures_util::stream::{BoxStream, StreamExt, iter, unfold};
use tokio::sync::broadcast;
use tonic::Status;

use crate::auth::User;

/// How many events a watcher may fall behind.
const BACKLOG: usize = 4096;

pub type EventStream = BoxStream<'static, Result<AdminEvent, Status>>;

#[derive(Clone)]
pub struct Events(broadcast::Sender<Arc<AdminEvent>>);

impl Events {
    pub fn new() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }

    pub fn publish(&self, kind: Kind, subject: &str, user: &str, detail: &str) {
        drop(self.0.send(Arc::new(event(kind, subject, user, detail))));
    }

    /// The stream fails rather than skip an event, and when the watcher's token is revoked.
    pub fn watch(&self, watcher: Arc<User>) -> EventStream {
        let started = Ok(event(Kind::WatchStarted, "", &watcher.name, ""));
        let rest = unfold((self.0.subscribe(), watcher), async |(mut events, watcher)| {
            let behind = format!("the watcher fell {BACKLOG} events behind");
            let next = tokio::select! {
                biased;
                revoked = watcher.revoked() => Err(revoked),
                next = events.recv() => next.map(Arc::unwrap_or_clone).map_err(|_| Status::data_loss(behind)),
            };
            Some((next, (events, watcher)))
        });
        Box::pin(iter([started]).chain(rest))
    }
}

fn event(kind: Kind, subject: &str, user: &str, detail: &str) -> AdminEvent {
    let time = Some(SystemTime::now().into());
    AdminEvent { time, kind: kind.into(), subject: subject.into(), user: user.into(), detail: detail.into() }
}
