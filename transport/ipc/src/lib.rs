//! Messages between the processes of one machine. Sandboxed workers use it, so it has no runtime and no network code.

pub mod bulk;
#[cfg(target_os = "linux")]
pub mod descriptors;
pub mod file;
pub mod frame;
#[cfg(unix)]
pub mod libraries;
#[cfg(target_os = "linux")]
pub mod ring;
pub mod spin;
pub mod streaming;

/// The version of a ring's layout in memory. A client of another release may hold one end.
pub const RING_VERSION: u32 = 1;
