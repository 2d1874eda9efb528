//! The process that has loaded the library: its memory, its threads, its forks and its standard streams.

mod allocator;
mod copy;
pub mod diff;
pub mod fork;
pub mod pages;
mod protection;
pub mod region;
pub mod stdio;
pub mod thread;
pub mod written;

/// The host's monotonic clock, in nanoseconds.
pub fn nanoseconds() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
    u64::try_from(i128::from(now.tv_sec) * 1_000_000_000 + i128::from(now.tv_nsec)).unwrap_or(0)
}

/// Has `handler` run when the program exits. The library is never unloaded.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function that outlives the process.
    unsafe { libc::atexit(handler) };
}
