//! All that differs between operating systems.
//!
//! `unix` and `windows` give the same few functions. Only on Linux can a program share memory with a daemon or a device,
//! start a daemon, or learn which pages it has written. `elsewhere` stands in for those.

#[cfg(not(target_os = "linux"))]
mod elsewhere;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(not(target_os = "linux"))]
pub use elsewhere::{HAS_SHARED_ADDRESSES, SharedFile, faults, page_size, pages, private_daemon, protection};
#[cfg(target_os = "linux")]
pub use linux::{HAS_SHARED_ADDRESSES, SharedFile, faults, page_size, pages, private_daemon, protection};
#[cfg(unix)]
pub use unix::{
    at_exit, at_fork, block_signals, close, descriptor, hold_closed_streams, nanoseconds, open_source, stay_loaded,
    without_signals, write_at, write_error, write_output,
};
#[cfg(windows)]
pub use windows::{
    at_exit, at_fork, block_signals, close, descriptor, hold_closed_streams, nanoseconds, open_source, stay_loaded,
    without_signals, write_at, write_error, write_output,
};
