//! The `ring` module's names, for a system on which no daemon runs. Every session there uses gRPC.

use std::path::Path;
use std::sync::Arc;

use ferricl_proto::v1::OpenSession;
use tokio::sync::SetOnce;

use super::event_loop::EventLoop;
use super::shared::Shared;
use crate::host::os::SharedFile;

pub struct RingTransport {
    pub(super) decided: SetOnce<()>,
}

impl RingTransport {
    pub(super) fn new(_shared: Arc<Shared>) -> Self {
        Self { decided: SetOnce::new_with(Some(())) }
    }

    pub fn is_attached(&self) -> bool {
        false
    }

    pub(super) fn pump(&self) -> bool {
        false
    }

    pub fn send_ahead(&self) {}

    pub fn share(&self, _memory: u64, file: &SharedFile) -> bool {
        match *file {}
    }

    pub(super) fn detach(&self) {}

    pub(super) async fn run(&self, _socket: &Path, _open: &OpenSession, _event_loop: &EventLoop) -> Option<String> {
        None
    }
}
