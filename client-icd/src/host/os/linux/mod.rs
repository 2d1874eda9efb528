//! What only Linux offers.

pub mod faults;
pub mod pages;
pub mod private_daemon;
pub mod protection;

pub use rustix::param::page_size;

/// Whether memory can be put at the addresses that a device uses, as shared virtual memory needs.
pub const HAS_SHARED_ADDRESSES: bool = true;

/// A file of memory, which a worker can be given.
pub type SharedFile = std::os::fd::OwnedFd;
