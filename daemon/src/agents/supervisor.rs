//! Starts a device's workers. It keeps a spare one ready, so that a new session does not wait for a process to start.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, anyhow};
use ferricl_ipc::descriptors;
use ferricl_ipc::ring::Ring;
use ferricl_proto::agent::MEMORY_VARIABLE;
use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{FromWorker, WorkerReady};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::host::child::{self, Child, Program};

const START_LIMIT: Duration = Duration::from_secs(30);

pub struct Supervisor {
    program: Program,
    spare: Mutex<JoinHandle<anyhow::Result<Worker>>>,
    /// Why the last worker that was needed did not start, if it did not.
    failure: Mutex<Option<String>>,
    probing: tokio::sync::Mutex<()>,
}

/// A worker whose sandbox has closed, and which has seen nothing of any client.
pub struct Worker {
    pub ring: Ring,
    /// For a client that maps the ring.
    pub ring_memory: OwnedFd,
    pub child: Child,
    ready: WorkerReady,
}

impl Supervisor {
    /// Also returns what the first worker says of the device.
    pub async fn start(program: Program) -> anyhow::Result<(Self, WorkerReady)> {
        let first = Worker::start(program.clone()).await?;
        let (ready, spare) = (first.ready.clone(), Mutex::new(tokio::spawn(async { Ok(first) })));
        Ok((Self { program, spare, failure: Mutex::default(), probing: Default::default() }, ready))
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    /// Replaces the spare worker, and so finds out whether the device works.
    pub async fn renew_spare(&self) {
        let worker = self.record(Worker::start(self.program.clone()).await);
        *self.spare.lock() = tokio::spawn(async { worker });
    }

    /// Renews the spare if it has died, or if the device is broken. Calls that overlap share one attempt.
    pub async fn probe(&self) {
        let Ok(_alone) = self.probing.try_lock() else { return drop(self.probing.lock().await) };
        if self.failure().is_some() || !self.has_spare() {
            self.renew_spare().await;
        }
    }

    /// A spare that is still starting counts.
    fn has_spare(&self) -> bool {
        let mut spare = self.spare.lock();
        let Some(started) = (&mut *spare).now_or_never() else { return true };
        let mut worker = started.unwrap_or_else(|panic| Err(panic.into()));
        let is_alive = worker.as_mut().is_ok_and(|worker| worker.child.is_running());
        *spare = tokio::spawn(async { worker });
        is_alive
    }

    /// A session with a limit on its memory cannot take the spare, because the limit is a part of the sandbox.
    pub async fn take_worker(&self, memory_limit: Option<u64>) -> anyhow::Result<Worker> {
        let Some(bytes) = memory_limit else { return self.record(self.take_spare().await) };
        let mut program = self.program.clone();
        program.variables.insert(MEMORY_VARIABLE.into(), bytes.to_string().into());
        self.record(Worker::start(program).await)
    }

    fn record(&self, started: anyhow::Result<Worker>) -> anyhow::Result<Worker> {
        *self.failure.lock() = started.as_ref().err().map(|error| format!("{error:#}"));
        started
    }

    /// The process id of the worker that the next session will get.
    pub async fn next_worker(&self) -> anyhow::Result<u32> {
        let worker = self.take_spare().await?;
        let id = worker.child.process.id().context("the worker has ended")?;
        *self.spare.lock() = tokio::spawn(async { Ok(worker) });
        Ok(id)
    }

    async fn take_spare(&self) -> anyhow::Result<Worker> {
        let spare = std::mem::replace(&mut *self.spare.lock(), tokio::spawn(Worker::start(self.program.clone())));
        if let Ok(Ok(mut worker)) = spare.await
            && worker.child.is_running()
        {
            return Ok(worker);
        }
        // The spare has been killed, or failed to start for a reason that may have passed.
        Worker::start(self.program.clone()).await
    }
}

impl Worker {
    async fn start(program: Program) -> anyhow::Result<Self> {
        let failed = || format!("cannot start {}", program.path.display());
        let ((ring, files), mut child) = (Ring::create().with_context(failed)?, program.start().with_context(failed)?);
        // If this fails the worker has died, and its output will say why.
        drop(descriptors::send(&child.control, files.each_ref().map(AsFd::as_fd)));
        let [ring_memory, their_doorbell] = files;
        drop(their_doorbell);
        match timeout(START_LIMIT, child::receive(&mut child.control)).await {
            Ok(Ok(FromWorker { message: Some(Message::Ready(ready)) })) => Ok(Self { ring, ring_memory, child, ready }),
            _ => Err(anyhow!(child.end().await.1).context(failed())),
        }
    }
}
