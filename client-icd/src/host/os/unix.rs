//! The process, on Linux and its kin.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

/// The host's monotonic clock.
pub fn nanoseconds() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    u64::try_from(i128::from(now.tv_sec) * 1_000_000_000 + i128::from(now.tv_nsec)).unwrap_or(0)
}

/// The linker has marked the library so that it is never unloaded.
pub fn stay_loaded() {}

/// Has `handler` run when the program exits.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function that outlives the process.
    unsafe { libc::atexit(handler) };
}

pub fn at_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the handlers are never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// What a forked child inherits of a socket.
pub fn descriptor(socket: &impl AsFd) -> Option<RawFd> {
    Some(socket.as_fd().as_raw_fd())
}

/// # Safety
///
/// Nothing may use or close the descriptor again.
pub unsafe fn close(descriptor: RawFd) {
    // SAFETY: the caller's promise.
    unsafe { libc::close(descriptor) };
}

/// Threads that `start` starts have their signals blocked.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let before = swap_signal_mask();
    let started = start();
    // SAFETY: `before` is a valid set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut()) };
    started
}

pub fn block_signals() {
    swap_signal_mask();
}

/// Blocks the signals of this thread, and returns those that were blocked before.
fn swap_signal_mask() -> libc::sigset_t {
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

/// Writes through C's `stdout`, so that a kernel's text keeps its place among the program's own.
pub fn write_output(text: &[u8]) {
    unsafe extern "C" {
        #[cfg_attr(target_vendor = "apple", link_name = "__stdoutp")]
        static mut stdout: *mut libc::FILE;
    }
    // SAFETY: `text` is valid for its length, and `stdout` is the C library's stream.
    unsafe {
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
        libc::fflush(stdout);
    }
}

/// It takes none of Rust's locks, which a forked child may find held.
pub fn write_error(text: &[u8]) {
    // SAFETY: `text` is valid for its length.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}

/// Opening a pipe must not wait for a writer.
pub fn open_source(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// Takes the numbers of the standard streams that the program has closed, or it would print into one of our sockets.
/// Writing to them still fails.
pub fn hold_closed_streams() {
    while let Ok(placeholder) = File::open("/dev/null")
        && placeholder.as_raw_fd() <= libc::STDERR_FILENO
    {
        std::mem::forget(placeholder);
    }
}
