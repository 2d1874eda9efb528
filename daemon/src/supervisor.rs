//! Starts a device's workers, one ahead of need, and watches each until it ends.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, anyhow};
use ferricl_ipc::descriptors;
use ferricl_ipc::ring::Ring;
use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{Fault, FromWorker, Refusal, ToWorker, WorkerReady, to_worker};
use ferricl_proto::v1::Device;
use futures_util::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tonic::Status;
use uuid::Uuid;

use crate::child::{self, Program};
use crate::session::Desk;

const START_LIMIT: Duration = Duration::from_secs(30);

/// How long a worker that has stopped talking has to exit by itself.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

/// A device, and the source of its workers.
pub struct Supervisor {
    pub device: Device,
    pub missing_layers: Vec<String>,
    /// Its buffers take none of the server's memory.
    pub is_discrete: bool,
    program: Program,
    spare: Mutex<JoinHandle<anyhow::Result<Worker>>>,
    drained: AtomicBool,
    /// Why the last worker that was needed did not start, if it did not.
    failure: Mutex<Option<String>>,
    examining: tokio::sync::Mutex<()>,
}

/// A worker whose sandbox has closed, and which has seen nothing of any client.
pub struct Worker {
    pub ring: Ring,
    /// For a client that takes the ring.
    pub ring_memory: OwnedFd,
    pub process: Process,
    ready: WorkerReady,
}

pub struct Process {
    child: Child,
    group: child::Group,
    control: UnixStream,
    last_words: JoinHandle<String>,
}

pub enum Ending {
    /// It came to the end of its commands.
    Finished,
    /// It was killed, for this reason.
    Stopped(Status),
    Fault(Fault),
    Refusal(Refusal),
    Died(String),
}

impl Supervisor {
    /// Learns what the device is from its first worker.
    pub async fn start(id: String, program: Program) -> anyhow::Result<Self> {
        let first = Worker::start(program.clone(), None).await?;
        let WorkerReady { device, missing_layers, is_discrete } = first.ready.clone();
        let mut device = Device { id: id.clone(), ..device.context("the worker describes no device")? };
        if device.uuid.is_empty() {
            device.uuid = lasting_uuid(&id).as_bytes().to_vec().into();
        }
        let spare = Mutex::new(tokio::spawn(async { Ok(first) }));
        Ok(Self {
            device,
            missing_layers,
            is_discrete,
            program,
            spare,
            drained: AtomicBool::new(false),
            failure: Mutex::default(),
            examining: Default::default(),
        })
    }

    pub fn is_drained(&self) -> bool {
        self.drained.load(Ordering::Relaxed)
    }

    pub fn set_drained(&self, drained: bool) {
        self.drained.store(drained, Ordering::Relaxed);
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Replaces the spare worker, and so learns whether the device works.
    pub async fn renew_spare(&self) {
        let worker = self.note(Worker::start(self.program.clone(), None).await);
        *self.spare.lock().unwrap_or_else(PoisonError::into_inner) = tokio::spawn(async { worker });
    }

    /// Starts a worker if the device is broken or its spare has died, and so learns whether it works now.
    pub async fn examine(&self) {
        // Those who ask meanwhile share the outcome.
        let Ok(_alone) = self.examining.try_lock() else { return drop(self.examining.lock().await) };
        if self.failure().is_some() || !self.has_spare() {
            self.renew_spare().await;
        }
    }

    /// One that is still starting counts.
    fn has_spare(&self) -> bool {
        let mut spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(started) = (&mut *spare).now_or_never() else { return true };
        let mut worker = started.unwrap_or_else(|panic| Err(panic.into()));
        let is_alive = worker.as_mut().is_ok_and(|worker| child::is_running(&mut worker.process.child));
        *spare = tokio::spawn(async { worker });
        is_alive
    }

    /// A worker with a limit on its memory is started to order, because its sandbox is made to that size.
    pub async fn take_worker(&self, memory_limit: Option<u64>) -> anyhow::Result<Worker> {
        self.note(match memory_limit {
            Some(_) => Worker::start(self.program.clone(), memory_limit).await,
            None => self.take_spare().await,
        })
    }

    fn note(&self, started: anyhow::Result<Worker>) -> anyhow::Result<Worker> {
        let failure = started.as_ref().err().map(|error| format!("{error:#}"));
        *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = failure;
        started
    }

    /// The process id of the worker that the next session will get.
    pub async fn next_worker(&self) -> anyhow::Result<u32> {
        let worker = self.take_spare().await?;
        let id = worker.process.id().context("the worker has ended")?;
        *self.spare.lock().unwrap_or_else(PoisonError::into_inner) = tokio::spawn(async { Ok(worker) });
        Ok(id)
    }

    async fn take_spare(&self) -> anyhow::Result<Worker> {
        let next = tokio::spawn(Worker::start(self.program.clone(), None));
        let spare = std::mem::replace(&mut *self.spare.lock().unwrap_or_else(PoisonError::into_inner), next);
        if let Ok(Ok(mut worker)) = spare.await
            && child::is_running(&mut worker.process.child)
        {
            return Ok(worker);
        }
        // The spare has been killed, or failed to start for a reason that may have passed.
        Worker::start(self.program.clone(), None).await
    }
}

impl Worker {
    async fn start(program: Program, memory_limit: Option<u64>) -> anyhow::Result<Self> {
        let launch = || -> io::Result<_> {
            let (ring, files) = Ring::create()?;
            let child::Started { process, group, control, output } = child::start(&program, memory_limit)?;
            // If this fails the worker has died, and its last words will say why.
            drop(descriptors::send(&control, files.each_ref().map(AsFd::as_fd)));
            let last_words = tokio::spawn(child::last_words(output));
            let [ring_memory, _] = files;
            Ok((ring, ring_memory, Process { child: process, group, control: child::to_async(control)?, last_words }))
        };
        let failed = || format!("cannot start {}", program.path.display());
        let (ring, ring_memory, mut process) = launch().with_context(failed)?;
        match timeout(START_LIMIT, child::receive(&mut process.control)).await {
            Ok(Ok(FromWorker { message: Some(Message::Ready(ready)) })) => {
                Ok(Self { ring, ring_memory, process, ready })
            }
            _ => Err(anyhow!(process.end().await.1).context(failed())),
        }
    }
}

impl Process {
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Starts the worker's session and answers its requests until it ends, or kills it when `stopped` does. It calls
    /// `measure` at the last moment at which Linux still has the worker's account.
    pub async fn watch(
        mut self,
        mut desk: Desk,
        stopped: impl Future<Output = Status>,
        measure: impl FnOnce(),
    ) -> Ending {
        let said = tokio::select! {
            said = self.answer(&mut desk) => said,
            status = stopped => Some(Ending::Stopped(status)),
        };
        measure();
        // A worker that has finished waits for this, so that it can be measured.
        drop(self.control.shutdown().await);
        if let Some(ending) = said {
            drop(self.child.kill().await);
            return ending;
        }
        match self.end().await {
            (true, _) => Ending::Finished,
            (false, reason) => Ending::Died(reason),
        }
    }

    /// Gives the ending that the worker announced, if it announced one.
    async fn answer(&mut self, desk: &mut Desk) -> Option<Ending> {
        let mut message = Some(to_worker::Message::Start(desk.limits()));
        loop {
            if message.is_some() {
                child::send(&mut self.control, &ToWorker { message }).await.ok()?;
            }
            message = match child::receive::<FromWorker>(&mut self.control).await.ok()?.message? {
                Message::Fault(fault) => return Some(Ending::Fault(fault)),
                Message::Refusal(refusal) => return Some(Ending::Refusal(refusal)),
                Message::Ready(_) => return None,
                request => desk.answer(request).await,
            };
        }
    }

    /// Whether the worker exited with success, and a sentence on how it ended.
    async fn end(mut self) -> (bool, String) {
        let Ok(Ok(status)) = timeout(EXIT_LIMIT, self.child.wait()).await else {
            drop(self.child.kill().await);
            return (false, "the worker stopped answering, and was killed".into());
        };
        // Whatever it started would keep its output open.
        drop(self.group);
        let last_words = self.last_words.await.unwrap_or_default();
        let separator = if last_words.is_empty() { "" } else { ": " };
        (status.success(), format!("the worker ended with {status}{separator}{last_words}"))
    }
}

/// The same for a device each time this machine serves it. It does not reveal the machine's id.
fn lasting_uuid(device_id: &str) -> Uuid {
    let sources = ["/etc/machine-id", "/proc/sys/kernel/hostname"];
    let machine = sources.iter().filter_map(|path| fs::read_to_string(path).ok()).find(|text| !text.trim().is_empty());
    Uuid::new_v5(
        &Uuid::NAMESPACE_URL,
        format!("ferricl://{}/{device_id}", machine.unwrap_or_default().trim()).as_bytes(),
    )
}
