//! The launches that are running, on any of the worker's threads. The daemon is shown the one that started first.

use std::sync::{Arc, Mutex, PoisonError};

use ferricl_proto::v1::KernelInfo;

use crate::daemon;

/// Each has its event and its queue.
type Launches = Vec<(u64, u64, Arc<KernelInfo>)>;

static RUNNING: Mutex<Launches> = Mutex::new(Vec::new());

pub fn begin(event: u64, queue: u64, kernel: &Arc<KernelInfo>) {
    change(|running| running.push((event, queue, Arc::clone(kernel))));
}

pub fn end(event: u64) {
    change(|running| running.retain(|launch| launch.0 != event));
}

fn change(edit: impl FnOnce(&mut Launches)) {
    let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    edit(&mut running);
    daemon::show_launch(running.first().map(|(event, queue, kernel)| (*event, *queue, &*kernel.name)));
}
