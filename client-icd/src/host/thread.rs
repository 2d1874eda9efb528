//! The library's own threads.

use super::os::without_signals;
use crate::error::Result;

/// As much stack as the program's callbacks would have on a thread of its own.
const STACK_BYTES: usize = 8 << 20;

/// Starts a thread that never takes a signal meant for the program.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    let spawned =
        without_signals(|| std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(body));
    spawned.map(drop).map_err(|cause| error!(CL_OUT_OF_HOST_MEMORY, "cannot start a thread: {cause}"))
}
