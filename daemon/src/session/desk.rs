//! Answers what a worker asks for on behalf of its session's user.

use std::sync::Arc;

use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{Answer, Deposit, SessionLimits, to_worker};
use ferricl_proto::v1::SessionStatus;

use crate::access::{MemoryShare, User};
use crate::compiler::{Compiler, Requester};
use crate::log::Throttle;
use crate::service::Daemon;
use crate::sharing::Account;

/// What a session is granted as it opens: its ring, its worker's stacks, and the heap that a worker need not charge.
pub const BASE_BYTES: u64 = 6 << 20;

/// The most that is granted on top of a charge. It is less when the budget is nearly spent.
const MOST_SPARE_BYTES: u64 = 8 << 20;

/// What a session whose buffers are limited may hold besides them, unless its limit is more.
const LEAST_OVERHEAD_BYTES: u64 = 256 << 20;

pub struct Desk {
    pub(super) session: String,
    pub(super) daemon: Arc<Daemon>,
    pub(super) user: Arc<User>,
    pub(super) compiler: Arc<Compiler>,
    pub(super) memory: MemoryShare,
    pub(super) account: Account,
    pub(super) peer: Arc<str>,
    pub(super) refusals: Throttle,
}

impl Desk {
    pub fn limits(&self) -> SessionLimits {
        let limits = self.user.limits();
        let reserves_memory = self.user.memory_limit().is_some();
        SessionLimits {
            objects: limits.objects,
            queued_commands: limits.queued_commands,
            reserves_memory,
            times_kernels: limits.kernel_time.is_some(),
            charges_memory: true,
        }
    }

    pub async fn answer(&mut self, request: Message) -> Option<to_worker::Message> {
        let (parcels, user) = (&self.daemon.parcels, &self.user);
        let outcome = match request {
            Message::Code(request) => {
                let (peer, device, session) = (&*self.peer, &*self.memory.device, Some(&*self.session));
                let requester = Requester {
                    user,
                    peer,
                    device,
                    session,
                    registry: &self.daemon.sessions,
                    usage: &self.daemon.usage,
                };
                return Some(to_worker::Message::Code(self.compiler.code(request, requester).await));
            }
            Message::Charge(bytes) => self
                .charge(bytes)
                .await
                .inspect_err(|reason| self.log_refusal(reason))
                .map(|spare_bytes| Answer { spare_bytes, ..Answer::default() }),
            Message::Refund(bytes) => {
                self.refund(bytes);
                return None;
            }
            Message::MakeRoom(_) => match self.daemon.sessions.end_disconnected(|other| self.is_neighbour(other)).await
            {
                true => Ok(Answer::default()),
                false => Err("no session of the device is disconnected".to_owned()),
            },
            Message::Reserve(bytes) => {
                self.reserve(bytes).await.inspect_err(|reason| self.log_refusal(reason)).map(|()| Answer::default())
            }
            Message::Unreserve(bytes) => {
                self.memory.shrink(bytes);
                return None;
            }
            Message::Stirred(_) => {
                self.daemon.sessions.stirred.notify_one();
                return None;
            }
            Message::Deposit(Deposit { ticket, contents }) => parcels
                .deposit(user, &ticket, contents)
                .map(|()| Answer::default())
                .map_err(|it| it.message().to_owned()),
            Message::Withdraw(ticket) => match parcels.withdraw(user, &ticket) {
                Ok(contents) => Ok(Answer { contents, ..Answer::default() }),
                Err(status) => Err(status.message().to_owned()),
            },
            _ => return None,
        };
        Some(to_worker::Message::Answer(outcome.unwrap_or_else(|refusal| Answer { refusal, ..Answer::default() })))
    }

    fn log_refusal(&self, reason: &str) {
        if self.refusals.allows() {
            tracing::info!(peer = &*self.peer, user = self.user.name, reason, "refused");
        }
    }

    fn is_neighbour(&self, other: &SessionStatus) -> bool {
        other.device_id == self.memory.device && other.id != self.session
    }

    async fn reserve(&mut self, bytes: u64) -> Result<(), String> {
        loop {
            let outcome = self.memory.grow(bytes);
            let helps = |other: &SessionStatus| other.user == self.user.name && self.is_neighbour(other);
            if outcome.is_ok()
                || self.daemon.sessions.disconnected_buffer_bytes(helps) < self.memory.shortfall(bytes)
                || !self.daemon.sessions.end_disconnected(helps).await
            {
                return outcome;
            }
        }
    }

    /// Gives the bytes that are granted on top.
    async fn charge(&self, bytes: u64) -> Result<u64, String> {
        let (registry, granted) = (&self.daemon.sessions, self.account.holding().granted.saturating_add(bytes));
        let allowed = self.user.memory_limit().map_or(u64::MAX, |limit| limit.max(LEAST_OVERHEAD_BYTES));
        if granted.saturating_sub(self.memory.bytes()) > allowed {
            return Err(format!("{bytes} bytes do not fit: the session may hold {allowed} bytes besides its buffers"));
        }
        registry
            .ask(&self.account, |holding| holding.granted = granted)
            .await
            .map_err(|refusal| refusal.to_string())?;
        let spare = MOST_SPARE_BYTES.min(registry.budget.free() / 1024);
        Ok(self.account.ask(|holding| holding.granted += spare).map_or(0, |()| spare))
    }

    /// The pages have gone too, or the governor will find that they have not.
    fn refund(&self, bytes: u64) {
        self.account.note(|holding| {
            (holding.granted, holding.resident) = (holding.granted.saturating_sub(bytes).max(BASE_BYTES), 0);
        });
    }
}
