//! Registers a build, and holds it to the budget of memory and to its limit of time.
//!
//! A compiler cannot say what it will need. So its memory is read as it runs, and it is granted a little more than it
//! has.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ferricl_proto::v1::SessionStatus;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::strangers::Connection;
use crate::auth::{Caller, User};
use crate::host::process::{Resident, Stat};
use crate::sharing::{Account, Holding, Registration, Registry, Work};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// What a job may take before the next sample.
const HEADROOM_BYTES: u64 = 24 << 20;

/// The daemon holds two copies of a source: as it came, and in the message that passes it on.
const COPIES: u64 = 2;

/// A job whose session has been disconnected this long gives up its core and its memory, and starts again later.
const ABSENCE_LIMIT: Duration = Duration::from_secs(2);

/// Who a job is for.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub caller: &'a Caller,
    pub device: &'a str,
    /// The session that waits for a kernel's machine code.
    pub session: Option<&'a str>,
    pub registry: &'a Registry,
}

/// Whom a process works for, and under what limit of memory. A process cannot raise that limit again.
#[derive(Clone, PartialEq)]
pub struct Owner {
    pub user: String,
    /// Set if the user stands for several clients, and the process is kept for this one of them.
    pub stranger: Option<Connection>,
    pub memory_bytes: u64,
}

impl Owner {
    pub fn may_return(&self) -> bool {
        self.stranger.as_ref().is_none_or(Connection::is_open)
    }
}

/// Each error is a reason for a person to read.
pub struct Meter<'a> {
    pub user: &'a User,
    pub owner: Owner,
    pub registry: &'a Registry,
    account: Account,
    registration: Arc<Registration>,
    /// The job's process, and what it had before its first job.
    process: Option<(u32, u64)>,
    spent: Duration,
    /// What that process had used at the last sample.
    cpu_time: Duration,
}

impl<'a> Meter<'a> {
    /// The receiver gets the reason if the build has to end.
    pub fn new(requester: Requester<'a>, kernel: &str) -> (Self, oneshot::Receiver<String>) {
        let Requester { caller: Caller { user, peer }, device, session, registry } = requester;
        let status = SessionStatus {
            id: Uuid::new_v4().to_string(),
            device_id: device.into(),
            user: user.name.clone(),
            peer: peer.to_string(),
            create_time: Some(SystemTime::now().into()),
            running_kernel: format!("{kernel:.100}"),
            ..Default::default()
        };
        let account = registry.budget.account(None);
        let (registration, ended) =
            registry.add(status, Work::Build { session: session.map(str::to_owned) }, account.clone());
        let (registration, (spent, cpu_time)) = (Arc::new(registration), Default::default());
        let owner = Owner { user: user.name.clone(), stranger: None, memory_bytes: user.limits().build_memory_bytes };
        (Self { user, owner, registry, account, registration, process: None, spent, cpu_time }, ended)
    }

    /// Counts bytes of the client's that the daemon holds until the build ends.
    pub async fn keep(&self, bytes: usize) -> Result<(), String> {
        self.ask(|holding| holding.kept += COPIES * bytes as u64).await
    }

    /// Waits for the memory that a job starts with, for as long as other jobs that run may give some back.
    pub async fn admit(&self) -> Result<(), String> {
        loop {
            match self.ask(|holding| holding.granted = HEADROOM_BYTES).await {
                Err(_) if self.registration.others_are_building() => sleep(SAMPLE_INTERVAL).await,
                outcome => return outcome,
            }
        }
    }

    pub fn follow(&mut self, pid: u32, first_bytes: u64) {
        self.process = Some((pid, first_bytes));
        self.cpu_time = Stat::of(pid).unwrap_or_default().cpu_time;
        self.registration.set_process(pid, self.cpu_time);
    }

    /// Stops following the job's process. False if that has been left paused.
    pub fn let_go(&mut self) -> bool {
        let is_running = !self.registration.is_paused();
        (self.process, self.spent) = (None, Duration::ZERO);
        self.registration.set_process(0, Duration::ZERO);
        self.account.note(|holding| holding.granted = 0);
        is_running
    }

    /// Waits until the job's session has been disconnected for a while.
    pub fn abandoned(&self) -> impl Future<Output = ()> + use<> {
        let registration = Arc::clone(&self.registration);
        async move {
            loop {
                registration.until_connected(false).await;
                if tokio::time::timeout(ABSENCE_LIMIT, registration.until_connected(true)).await.is_err() {
                    return;
                }
            }
        }
    }

    /// Notes that the job's process has gone, and waits until its session has been resumed.
    pub async fn await_return(&mut self) {
        self.let_go();
        self.registration.until_connected(true).await;
    }

    /// Runs a step of the job, unless it passes a limit first. Time for which it is paused does not count.
    pub async fn limit<T>(&mut self, step: impl Future<Output = T>) -> Result<T, String> {
        let (mut step, limit) = (std::pin::pin!(step), self.user.build_time());
        loop {
            let start = Instant::now();
            let outcome = tokio::time::timeout(SAMPLE_INTERVAL, &mut step).await;
            if !self.registration.is_paused() {
                self.spent += start.elapsed();
            }
            if let Some(Stat { cpu_time, .. }) = self.process.and_then(|(pid, _)| Stat::of(pid)) {
                let used = cpu_time.saturating_sub(std::mem::replace(&mut self.cpu_time, cpu_time));
                self.registry.usage.add_cpu_time(&self.user.name, used);
            }
            match (outcome, self.process) {
                (Ok(value), _) => return Ok(value),
                _ if self.spent >= limit => {
                    return Err(format!("the compiler ran for its limit of {}", humantime::format_duration(limit)));
                }
                (Err(_), Some((pid, before))) => {
                    let needed = Resident::of(pid).private.saturating_sub(before) + HEADROOM_BYTES;
                    self.ask(|holding| holding.granted = needed).await?;
                }
                (Err(_), None) => {}
            }
        }
    }

    async fn ask(&self, change: impl Fn(&mut Holding)) -> Result<(), String> {
        let outcome = self.registry.ask(&self.account, change).await;
        outcome.map_err(|refusal| format!("there is no memory for the build: {refusal}"))
    }
}
