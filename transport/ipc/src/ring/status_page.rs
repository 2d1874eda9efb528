//! Where a worker shows the daemon what it is doing, at no cost to either, and even while a kernel holds it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::shared::{Shared, Side};

const NAME_BYTES: usize = 128;

#[repr(C)]
pub(super) struct Status {
    usage: [AtomicU64; 4],
    launch: AtomicU64,
    /// Not zero while the daemon wants to hear of the worker's next work.
    activity_requested: AtomicU8,
    /// It ends at a zero, unless it is cut short.
    kernel: [AtomicU8; NAME_BYTES],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub queues: u64,
    pub buffers: u64,
    pub buffer_bytes: u64,
    pub queued_commands: u64,
}

/// What is read here may be torn, or any nonsense.
#[derive(Clone)]
pub struct StatusPage(Arc<Shared>);

impl StatusPage {
    pub(super) fn on(shared: Arc<Shared>) -> Self {
        Self(shared)
    }

    pub fn show_usage(&self, Usage { queues, buffers, buffer_bytes, queued_commands }: Usage) {
        for (place, number) in self.0.status().usage.iter().zip([queues, buffers, buffer_bytes, queued_commands]) {
            place.store(number, Relaxed);
        }
    }

    pub fn usage(&self) -> Usage {
        let [queues, buffers, buffer_bytes, queued_commands] =
            self.0.status().usage.each_ref().map(|place| place.load(Relaxed));
        Usage { queues, buffers, buffer_bytes, queued_commands }
    }

    /// The bytes that have been written to the worker, and by it.
    pub fn traffic(&self) -> (u64, u64) {
        let written = |side| self.0.state(side).written.load(Relaxed);
        (written(Side::Creator), written(Side::Attacher))
    }

    /// Shows the launch that has run longest, by its event and its kernel's name.
    pub fn show_launch(&self, launch: Option<(u64, &str)>) {
        let (notices, (event, name)) = (self.0.status(), launch.unwrap_or_default());
        notices.kernel.iter().zip(name.bytes().chain([0])).for_each(|(place, byte)| place.store(byte, Relaxed));
        notices.launch.store(event, Relaxed);
    }

    pub fn launch(&self) -> Option<u64> {
        Some(self.0.status().launch.load(Relaxed)).filter(|&event| event != 0)
    }

    /// Asks to be told when the worker next stirs. True if that was asked before, and it has not stirred since.
    pub fn request_activity_notice(&self) -> bool {
        self.0.status().activity_requested.swap(1, Relaxed) != 0
    }

    /// Whether the worker must tell the daemon that it has stirred.
    pub fn take_activity_request(&self) -> bool {
        let activity_requested = &self.0.status().activity_requested;
        activity_requested.load(Relaxed) != 0 && activity_requested.swap(0, Relaxed) != 0
    }

    pub fn kernel(&self) -> String {
        let bytes = self.0.status().kernel.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
        String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned()
    }
}
