//! Starts a device's workers. It keeps a spare one ready, so that a new session does not wait for a process to start.
//!
//! A worker of an exclusive device takes that device as it starts. So there the spare starts only when the last worker
//! has gone.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use ferricl_ipc::descriptors;
use ferricl_ipc::ring::Ring;
use ferricl_proto::agent::MEMORY_VARIABLE;
use ferricl_proto::agent::v1::agent_query::Query;
use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{DeviceSpec, FromWorker, WorkerReady};
use ferricl_proto::v1::InstallFirmwareRequest;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tonic::Status;

use super::query::query;
use crate::host::child::{self, Child, Program};

const START_LIMIT: Duration = Duration::from_secs(30);

pub struct Supervisor {
    program: Program,
    is_exclusive: bool,
    start_limit: Duration,
    spare: Mutex<Option<JoinHandle<anyhow::Result<Worker>>>>,
    /// Alive while the worker that was last taken is.
    lent: Mutex<Weak<()>>,
    /// Why the last worker that was needed did not start, if it did not.
    failure: Mutex<Option<String>>,
    resident_unit: Mutex<Bytes>,
    /// Held while the spare is renewed, and while an exclusive device's is taken.
    renewing: tokio::sync::Mutex<()>,
}

/// A worker whose sandbox has closed, and which has seen nothing of any client.
pub struct Worker {
    pub ring: Ring,
    /// For a client that maps the ring.
    pub ring_memory: OwnedFd,
    pub child: Child,
    /// To be kept until `child` is dead.
    pub lease: Arc<()>,
    ready: WorkerReady,
}

impl Supervisor {
    /// Also returns what the first worker says of the device, which may be that it is broken.
    pub async fn start(program: Program, spec: &DeviceSpec) -> anyhow::Result<(Self, WorkerReady)> {
        let (is_exclusive, start_limit) = (spec.turn_ms != 0, START_LIMIT + Duration::from_millis(spec.extra_start_ms));
        let first = Worker::describe(&program, start_limit).await?;
        let (ready, (spare, lent, failure, resident_unit, renewing)) = (first.ready.clone(), Default::default());
        let supervisor = Self { program, is_exclusive, start_limit, spare, lent, failure, resident_unit, renewing };
        supervisor.keep(supervisor.record(first.working()));
        Ok((supervisor, ready))
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    /// That of the last worker that started.
    pub fn resident_unit(&self) -> Bytes {
        self.resident_unit.lock().clone()
    }

    /// Replaces the spare worker, and so finds out whether the device works. It leaves alone an exclusive device that a
    /// session has.
    pub async fn renew_spare(&self) {
        let _alone = self.renewing.lock().await;
        self.renew().await;
    }

    /// Renews the spare if it has died, or if the device is broken. Calls that overlap share one attempt.
    pub async fn probe(&self) {
        let Ok(_alone) = self.renewing.try_lock() else { return drop(self.renewing.lock().await) };
        if self.failure().is_some() || !self.has_spare() {
            self.renew().await;
        }
    }

    async fn renew(&self) {
        if self.is_exclusive {
            if self.lent.lock().strong_count() > 0 {
                return;
            }
            drop(self.remove_spare().await);
        }
        self.keep(self.record(Worker::start(self.program.clone(), self.start_limit).await));
    }

    fn keep(&self, worker: anyhow::Result<Worker>) {
        *self.spare.lock() = Some(tokio::spawn(async { worker }));
    }

    /// A spare that is still starting counts.
    fn has_spare(&self) -> bool {
        let Some(started) = self.spare.lock().as_mut().map(FutureExt::now_or_never) else { return false };
        let Some(started) = started else { return true };
        let mut worker = started.unwrap_or_else(|panic| Err(panic.into()));
        let is_alive = worker.as_mut().is_ok_and(|worker| worker.child.is_running());
        self.keep(worker);
        is_alive
    }

    /// A session with a limit on its memory cannot take the spare, because the limit is a part of the sandbox. On an
    /// exclusive device it does, and the daemon alone enforces the limit. There, the caller must have its turn.
    pub async fn take_worker(&self, memory_limit: Option<u64>) -> anyhow::Result<Worker> {
        if self.is_exclusive {
            let _alone = self.renewing.lock().await;
            let worker = self.record(self.take_spare().await)?;
            *self.lent.lock() = Arc::downgrade(&worker.lease);
            return Ok(worker);
        }
        let Some(bytes) = memory_limit else { return self.record(self.take_spare().await) };
        let mut program = self.program.clone();
        program.variables.insert(MEMORY_VARIABLE.into(), bytes.to_string().into());
        self.record(Worker::start(program, self.start_limit).await)
    }

    fn record(&self, started: anyhow::Result<Worker>) -> anyhow::Result<Worker> {
        *self.failure.lock() = started.as_ref().err().map(|error| format!("{error:#}"));
        started.inspect(|worker| self.resident_unit.lock().clone_from(&worker.ready.resident_unit))
    }

    /// The process id of the worker that the next session will get.
    pub async fn next_worker(&self) -> anyhow::Result<u32> {
        let worker = self.take_spare().await?;
        let id = worker.child.process.id().context("the worker has ended")?;
        self.keep(Ok(worker));
        Ok(id)
    }

    async fn take_spare(&self) -> anyhow::Result<Worker> {
        match self.remove_spare().await {
            Some(worker) => Ok(worker),
            // The spare has been killed, or failed to start for a reason that may have passed.
            None => Worker::start(self.program.clone(), self.start_limit).await,
        }
    }

    async fn remove_spare(&self) -> Option<Worker> {
        let next = (!self.is_exclusive).then(|| tokio::spawn(Worker::start(self.program.clone(), self.start_limit)));
        let spare = std::mem::replace(&mut *self.spare.lock(), next)?;
        let mut worker = spare.await.ok()?.ok()?;
        worker.child.is_running().then_some(worker)
    }

    pub async fn install_firmware(&self, request: InstallFirmwareRequest) -> Result<(), Status> {
        let reply = query(self.program.clone(), Query::Firmware(request)).await;
        let refusal = reply.map_err(|error| Status::internal(format!("{error:#}")))?.refusal;
        if refusal.is_empty() { Ok(()) } else { Err(Status::invalid_argument(refusal)) }
    }
}

impl Worker {
    async fn start(program: Program, limit: Duration) -> anyhow::Result<Self> {
        Self::describe(&program, limit).await?.working()
    }

    fn working(self) -> anyhow::Result<Self> {
        ensure!(self.ready.failure.is_empty(), "{:.2000}", self.ready.failure);
        Ok(self)
    }

    /// Starts one, which may say that its device is broken.
    async fn describe(program: &Program, limit: Duration) -> anyhow::Result<Self> {
        let failed = || format!("cannot start {}", program.path.display());
        let ((ring, files), mut child) = (Ring::create().with_context(failed)?, program.start().with_context(failed)?);
        // If this fails the worker has died, and its output will say why.
        drop(descriptors::send(&child.control, files.each_ref().map(AsFd::as_fd)));
        let [ring_memory, their_doorbell] = files;
        drop(their_doorbell);
        match timeout(limit, child::receive(&mut child.control)).await {
            Ok(Ok(FromWorker { message: Some(Message::Ready(ready)) })) => {
                Ok(Self { ring, ring_memory, child, lease: Arc::new(()), ready })
            }
            _ => Err(anyhow!(child.end().await.1).context(failed())),
        }
    }
}
