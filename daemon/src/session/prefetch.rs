//! Makes the machine code of a session's queued launches side by side, before the worker needs it.

use std::collections::HashMap;
use std::time::Duration;

use ferricl_proto::agent::v1::CodeResult;
use prost::Message;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::sharing::{Account, Budget};

/// A worker reads no commands while it waits for an answer.
const PATIENCE: Duration = Duration::from_millis(1);

/// The most results that a worker has asked for, and not collected.
const MOST_RESULTS: usize = 256;

/// Working ahead must not make a job fail that would fit by itself. So each needs this much of the budget to be free.
const ROOM_BYTES: u64 = 256 << 20;

/// The jobs end when this is dropped.
#[derive(Default)]
pub struct Prefetches {
    jobs: JoinSet<()>,
    /// By the launch's event.
    results: HashMap<u64, oneshot::Receiver<(CodeResult, Account)>>,
}

impl Prefetches {
    /// Starts a job if there is room. Its result counts against `user` until it is collected.
    pub fn start(
        &mut self,
        event: u64,
        job: impl Future<Output = CodeResult> + Send + 'static,
        budget: &Budget,
        user: &str,
    ) {
        while self.jobs.try_join_next().is_some() {}
        if self.results.len() >= MOST_RESULTS || budget.free() / ROOM_BYTES <= self.jobs.len() as u64 {
            return;
        }
        let ((sender, receiver), account) = (oneshot::channel(), budget.account(Some(user)));
        self.results.insert(event, receiver);
        self.jobs.spawn(async move {
            let made = job.await;
            if account.ask(|holding| holding.kept = made.encoded_len() as u64).is_ok() {
                drop(sender.send((made, account)));
            }
        });
    }

    /// Empty if the code is not ready. `None` if there was no room for it.
    pub async fn collect(&mut self, event: u64) -> Option<CodeResult> {
        let Ok(made) = timeout(PATIENCE, self.results.get_mut(&event)?).await else {
            return Some(CodeResult::default());
        };
        self.results.remove(&event);
        Some(made.ok()?.0)
    }
}
