//! Answers what a worker asks for on behalf of its session's user.

use std::sync::Arc;

use bytes::Bytes;
use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{Answer, Deposit, SessionLimits, to_worker};
use ferricl_proto::v1::SessionStatus;

use crate::access::{MemoryShare, User};
use crate::compiler::Compiler;
use crate::service::Daemon;

pub struct Desk {
    pub(super) session: String,
    pub(super) daemon: Arc<Daemon>,
    pub(super) user: Arc<User>,
    pub(super) compiler: Arc<Compiler>,
    pub(super) memory: MemoryShare,
}

impl Desk {
    pub fn limits(&self) -> SessionLimits {
        let limits = &self.user.limits;
        let reserves_memory = self.user.memory_limit().is_some();
        SessionLimits {
            objects: limits.objects,
            queued_commands: limits.queued_commands,
            reserves_memory,
            times_kernels: limits.kernel_time.is_some(),
        }
    }

    pub async fn answer(&mut self, request: Message) -> Option<to_worker::Message> {
        let (parcels, user) = (&self.daemon.parcels, &self.user);
        let outcome = match request {
            Message::Code(request) => return Some(to_worker::Message::Code(self.compiler.code(request, user).await)),
            Message::Reserve(bytes) => self.reserve(bytes).await.map(|()| Bytes::new()),
            Message::Unreserve(bytes) => {
                self.memory.shrink(bytes);
                return None;
            }
            Message::Stirred(_) => {
                self.daemon.sessions.stirred.notify_one();
                return None;
            }
            Message::Deposit(Deposit { ticket, contents }) => {
                parcels.deposit(user, &ticket, contents).map(|()| Bytes::new()).map_err(|it| it.message().to_owned())
            }
            Message::Withdraw(ticket) => parcels.withdraw(user, &ticket).map_err(|it| it.message().to_owned()),
            _ => return None,
        };
        Some(to_worker::Message::Answer(match outcome {
            Ok(contents) => Answer { contents, refusal: String::new() },
            Err(refusal) => Answer { contents: Bytes::new(), refusal },
        }))
    }

    async fn reserve(&mut self, bytes: u64) -> Result<(), String> {
        let device = self.memory.device.clone();
        let helps = |other: &SessionStatus| other.device_id == device && other.id != self.session;
        match self.memory.grow(bytes) {
            Err(_) if self.daemon.sessions.end_disconnected(&self.user, helps).await => self.memory.grow(bytes),
            outcome => outcome,
        }
    }
}
