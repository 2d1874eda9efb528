//! The launches that are running, on any of the worker's threads. The daemon is shown the one that started first.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use ferricl_proto::v1::KernelInfo;

use crate::daemon;

static RUNNING: Mutex<Vec<Running>> = Mutex::new(Vec::new());

struct Running {
    /// The daemon times each launch by this, because those of one replay share an event.
    number: u64,
    event: u64,
    queue: u64,
    kernel: Arc<KernelInfo>,
}

pub fn begin(event: u64, queue: u64, kernel: &Arc<KernelInfo>) {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    change(|running| running.push(Running { number, event, queue, kernel: Arc::clone(kernel) }));
}

pub fn end(event: u64) {
    change(|running| running.retain(|launch| launch.event != event));
}

fn change(edit: impl FnOnce(&mut Vec<Running>)) {
    let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    edit(&mut running);
    let first = running.first();
    daemon::show_numbered_launch(
        first.map_or(0, |it| it.number),
        first.map(|it| (it.event, it.queue, &*it.kernel.name)),
    );
}
