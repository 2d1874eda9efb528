//! The process that has loaded the library: its memory, its threads, its forks and its standard streams.

mod allocator;
mod copy;
pub mod diff;
pub mod faults;
pub mod fork;
pub mod pages;
pub mod private_daemon;
mod protection;
pub mod region;
pub mod stdio;
pub mod thread;
pub mod written;

/// The host's monotonic clock, in nanoseconds.
pub fn nanoseconds() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    u64::try_from(i128::from(now.tv_sec) * 1_000_000_000 + i128::from(now.tv_nsec)).unwrap_or(0)
}

/// Has `handler` run when the program exits. The library is never unloaded.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function that outlives the process.
    unsafe { libc::atexit(handler) };
}
