//! The `linux` module's names, for other systems. Devices have no shared virtual memory there, and no daemon is local.

pub mod faults;
pub mod pages;
pub mod private_daemon;
pub mod protection;

use std::io;

pub const HAS_SHARED_ADDRESSES: bool = false;

pub enum SharedFile {}

/// No page is mapped or protected, so this is only a unit of alignment.
pub const fn page_size() -> usize {
    4096
}

fn unsupported<T>() -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}
