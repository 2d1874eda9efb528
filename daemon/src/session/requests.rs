//! Answers what a session's worker asks for on its control socket: machine code, memory, parcels and permission
//! to run a program.

use std::sync::Arc;

use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{
    Answer, CodeRequest, CodeResult, Deposit, FromWorker, Prefetch, SessionLimits, ToWorker, to_worker,
};
use ferricl_proto::v1::SessionStatus;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tonic::Status;

use super::ending::Ending;
use super::prefetch::Prefetches;
use crate::auth::{Caller, MemoryShare};
use crate::compiler::{Compiler, Requester};
use crate::devices::{Devices, programs};
use crate::host::child::{self, Child};
use crate::log::Throttle;
use crate::parcels::Parcels;
use crate::sharing::{Account, Registry};

/// What a session is granted as it opens: its ring, its worker's stacks, and the heap that a worker need not charge.
pub const BASE_BYTES: u64 = 6 << 20;

/// The most that is granted on top of a charge. It is less when the budget is nearly spent.
const MOST_SPARE_BYTES: u64 = 8 << 20;

/// A session whose buffers are limited may hold this much besides them, or as much as that limit if that is more.
const LEAST_OVERHEAD_BYTES: u64 = 256 << 20;

pub struct RequestHandler {
    pub session: String,
    pub caller: Caller,
    pub registry: Arc<Registry>,
    pub parcels: Parcels,
    pub compiler: Arc<Compiler>,
    pub devices: Arc<Devices>,
    pub memory: MemoryShare,
    pub account: Account,
    pub refusals: Throttle,
}

impl RequestHandler {
    /// Starts the worker's session, and answers its requests until it ends. The worker is killed if `stopped` resolves.
    pub async fn serve(mut self, mut worker: Child, stopped: impl Future<Output = Status>) -> Ending {
        let ending = tokio::select! {
            announced = self.converse(&mut worker.control) => announced,
            status = stopped => Some(Ending::Stopped(status)),
        };
        // `/proc` forgets a process's use as it exits, so a worker that has finished waits for the shutdown.
        self.registry.measure(&self.session).inspect(|status| self.registry.usage.observe(status));
        drop(worker.control.shutdown().await);
        if let Some(ending) = ending {
            drop(worker.process.kill().await);
            return ending;
        }
        let (succeeded, reason) = worker.end().await;
        if succeeded { Ending::Finished } else { Ending::Died(reason) }
    }

    /// Returns the ending that the worker announced, if it announced one.
    async fn converse(&mut self, control: &mut UnixStream) -> Option<Ending> {
        let limits = self.caller.user.limits();
        let mut message = Some(to_worker::Message::Start(SessionLimits {
            objects: limits.objects,
            queued_commands: limits.queued_commands,
            reserves_memory: limits.memory_bytes != 0,
            times_kernels: limits.kernel_time.is_some(),
            charges_memory: true,
            checks_programs: self.devices.find(&self.memory.device).ok()?.spec.is_unprotected,
        }));
        let mut prefetches = Prefetches::default();
        loop {
            if message.is_some() {
                child::send(control, &ToWorker { message }).await.ok()?;
            }
            message = match child::receive::<FromWorker>(control).await.ok()?.message? {
                Message::Fault(fault) => return Some(Ending::Fault(fault)),
                Message::Refusal(refusal) => return Some(Ending::Refusal(refusal)),
                Message::Ready(_) => return None,
                Message::Code(request) => Some(to_worker::Message::Code(self.code(request).await)),
                Message::Prefetch(Prefetch { event, request }) => {
                    prefetches.start(event, self.code(request?), &self.registry.budget, &self.caller.user.name);
                    None
                }
                Message::Collect(event) => Some(match prefetches.collect(event).await {
                    Some(result) => to_worker::Message::Code(result),
                    None => to_worker::Message::Answer(Answer::default()),
                }),
                request => self.answer(request).await.map(to_worker::Message::Answer),
            };
        }
    }

    fn code(&self, request: CodeRequest) -> impl Future<Output = CodeResult> + use<> {
        let (compiler, registry) = (Arc::clone(&self.compiler), Arc::clone(&self.registry));
        let (caller, device, session) = (self.caller.clone(), self.memory.device.clone(), self.session.clone());
        async move {
            let requester =
                Requester { caller: &caller, device: &device, session: Some(&session), registry: &registry };
            compiler.code(request, requester).await
        }
    }

    /// `None` for a message that has no answer.
    async fn answer(&mut self, request: Message) -> Option<Answer> {
        let (mut answer, user, explain) = (Answer::default(), &self.caller.user, |it: Status| it.message().to_owned());
        let outcome = match request {
            Message::Charge(bytes) => {
                self.charge(bytes).await.map(|spare| answer.spare_bytes = spare).inspect_err(|it| self.log_refusal(it))
            }
            Message::Reserve(bytes) => self.reserve(bytes).await.inspect_err(|reason| self.log_refusal(reason)),
            Message::CheckProgram(binary) => match self.devices.find(&self.memory.device) {
                Ok(served) => programs::check(served, user, &binary).await.inspect_err(|it| self.log_refusal(it)),
                Err(status) => Err(explain(status)),
            },
            Message::MakeRoom(_) => {
                let has_ended = self.registry.end_disconnected(|other| self.is_neighbour(other)).await;
                has_ended.then_some(()).ok_or_else(|| "no session of the device is disconnected".to_owned())
            }
            Message::Deposit(Deposit { ticket, contents }) => {
                self.parcels.deposit(user, &ticket, contents).map_err(explain)
            }
            Message::Withdraw(ticket) => {
                self.parcels.withdraw(user, &ticket).map(|(contents, _)| answer.contents = contents).map_err(explain)
            }
            notice => {
                match notice {
                    Message::Refund(bytes) => self.refund(bytes),
                    Message::Unreserve(bytes) => self.memory.shrink(bytes),
                    Message::BecameActive(_) => self.registry.activity.notify_one(),
                    _ => {}
                }
                return None;
            }
        };
        Some(Answer { refusal: outcome.err().unwrap_or_default(), ..answer })
    }

    fn log_refusal(&self, reason: &str) {
        if self.refusals.allows() {
            tracing::info!(peer = &*self.caller.peer, user = self.caller.user.name, reason, "refused");
        }
    }

    /// Whether it is another session on the same device.
    fn is_neighbour(&self, other: &SessionStatus) -> bool {
        other.device_id == self.memory.device && other.id != self.session
    }

    async fn reserve(&mut self, bytes: u64) -> Result<(), String> {
        loop {
            let outcome = self.memory.grow(bytes);
            let helps = |other: &SessionStatus| other.user == self.caller.user.name && self.is_neighbour(other);
            if outcome.is_ok()
                || self.registry.disconnected_buffer_bytes(helps) < self.memory.shortfall(bytes)
                || !self.registry.end_disconnected(helps).await
            {
                return outcome;
            }
        }
    }

    /// Returns the bytes that are granted on top of those asked for.
    async fn charge(&self, bytes: u64) -> Result<u64, String> {
        let (registry, granted) = (&self.registry, self.account.holding().granted.saturating_add(bytes));
        let allowed = self.caller.user.memory_limit().map_or(u64::MAX, |limit| limit.max(LEAST_OVERHEAD_BYTES));
        if granted.saturating_sub(self.memory.bytes()) > allowed {
            return Err(format!("{bytes} bytes do not fit: the session may hold {allowed} bytes besides its buffers"));
        }
        registry.ask(&self.account, |holding| holding.granted = granted).await?;
        let spare = MOST_SPARE_BYTES.min(registry.budget.free() / 1024);
        Ok(self.account.ask(|holding| holding.granted += spare).map_or(0, |()| spare))
    }

    /// The worker is assumed to have freed the pages. If it has not, the governor's next sample counts them again.
    fn refund(&self, bytes: u64) {
        self.account.note(|holding| {
            (holding.granted, holding.resident) = (holding.granted.saturating_sub(bytes).max(BASE_BYTES), 0);
        });
    }
}
