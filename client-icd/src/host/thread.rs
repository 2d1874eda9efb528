//! The library's own threads.

use std::mem::MaybeUninit;

use crate::error::Result;

/// As much stack as the program's callbacks would have on a thread of its own.
const STACK_BYTES: usize = 8 << 20;

/// Starts a thread that never takes a signal meant for the program.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` fills `blocked` before it is used.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        // A blocked fault would bypass the program's crash handler.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let spawned = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(body);
    // SAFETY: the call above filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    spawned.map(drop).map_err(|cause| error!(CL_OUT_OF_HOST_MEMORY, "cannot start a thread: {cause}"))
}
