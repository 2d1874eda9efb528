//! The library's own threads.

use std::mem::MaybeUninit;

use crate::error::Result;

/// As much stack as the program's callbacks would have on a thread of its own.
const STACK_BYTES: usize = 8 << 20;

/// Starts a thread that never takes a signal meant for the program.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    let spawned =
        without_signals(|| std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(body));
    spawned.map(drop).map_err(|cause| error!(CL_OUT_OF_HOST_MEMORY, "cannot start a thread: {cause}"))
}

/// Threads that `start` starts have their signals blocked.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let before = block_signals();
    let started = start();
    // SAFETY: `before` is a valid set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut()) };
    started
}

/// Blocks the signals of this thread, and returns those that were blocked before.
pub fn block_signals() -> libc::sigset_t {
    let (mut blocked, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: zeros are a valid set.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        // A blocked fault would bypass the program's crash handler.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
        before.assume_init()
    }
}
