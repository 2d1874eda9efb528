//! Counters that a worker keeps in the ring's shared memory. The daemon reads them with no message, even while the worker
//! is busy in a kernel.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::shared::{Shared, Side};

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub queues: u64,
    pub buffers: u64,
    pub buffer_bytes: u64,
    pub queued_commands: u64,
}

/// The worker is not trusted and writes without a lock, so a value read here may be torn or false.
#[derive(Clone)]
pub struct StatusPage(pub(super) Arc<Shared>);

impl StatusPage {
    pub fn show_usage(&self, Usage { queues, buffers, buffer_bytes, queued_commands }: Usage) {
        for (field, number) in self.0.status().usage.iter().zip([queues, buffers, buffer_bytes, queued_commands]) {
            field.store(number, Relaxed);
        }
    }

    pub fn usage(&self) -> Usage {
        let [queues, buffers, buffer_bytes, queued_commands] =
            self.0.status().usage.each_ref().map(|field| field.load(Relaxed));
        Usage { queues, buffers, buffer_bytes, queued_commands }
    }

    /// The bytes that have been written to the worker, and by it.
    pub fn traffic(&self) -> (u64, u64) {
        let written = |side| self.0.state(side).written.load(Relaxed);
        (written(Side::Creator), written(Side::Attacher))
    }

    /// Shows the launch that has run longest, by its event and its kernel's name.
    pub fn show_launch(&self, launch: Option<(u64, &str)>) {
        let (status, (event, name)) = (self.0.status(), launch.unwrap_or_default());
        status.kernel.iter().zip(name.bytes().chain([0])).for_each(|(field, byte)| field.store(byte, Relaxed));
        status.launch.store(event, Relaxed);
    }

    pub fn launch(&self) -> Option<u64> {
        Some(self.0.status().launch.load(Relaxed)).filter(|&event| event != 0)
    }

    /// Asks the worker to send a message when it next has work. Returns true if it has been idle since the last request.
    pub fn request_activity_notice(&self) -> bool {
        self.0.status().activity_requested.swap(1, Relaxed) != 0
    }

    /// Returns true, once, if the daemon has asked for that message.
    pub fn take_activity_request(&self) -> bool {
        let activity_requested = &self.0.status().activity_requested;
        activity_requested.load(Relaxed) != 0 && activity_requested.swap(0, Relaxed) != 0
    }

    pub fn kernel(&self) -> String {
        let bytes = self.0.status().kernel.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
        String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned()
    }
}
