//! The stream of events that `ferricl events` shows.

use std::sync::Arc;
use std::time::SystemTime;

use ferricl_proto::v1::AdminEvent;
use ferricl_proto::v1::admin_event::Kind;
use tokio::sync::{broadcast, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::auth::User;

/// How many events a watcher may fall behind.
const BACKLOG: usize = 4096;

pub type EventStream = ReceiverStream<Result<AdminEvent, Status>>;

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
        let (mut events, (sender, stream)) = (self.0.subscribe(), mpsc::channel(1));
        tokio::spawn(async move {
            let forward = async {
                drop(sender.send(Ok(event(Kind::WatchStarted, "", &watcher.name, ""))).await);
                while let Ok(next) = events.recv().await {
                    drop(sender.send(Ok(AdminEvent::clone(&next))).await);
                }
                Status::data_loss(format!("the watcher fell {BACKLOG} events behind"))
            };
            let last = tokio::select! {
                biased;
                () = sender.closed() => return,
                revoked = watcher.revoked() => revoked,
                behind = forward => behind,
            };
            drop(sender.send(Err(last)).await);
        });
        ReceiverStream::new(stream)
    }
}

fn event(kind: Kind, subject: &str, user: &str, detail: &str) -> AdminEvent {
    let time = Some(SystemTime::now().into());
    AdminEvent { time, kind: kind.into(), subject: subject.into(), user: user.into(), detail: detail.into() }
}
