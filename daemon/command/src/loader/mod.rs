//! The system's OpenCL loader, and how it is told of the library.

#[cfg(not(windows))]
mod linux;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "linux")]
pub use linux::write_icd_file;
#[cfg(not(windows))]
pub use linux::{Options, REGISTRATION, find_loader, find_registration, register, unregister};
#[cfg(windows)]
pub use windows::{Options, REGISTRATION, find_loader, find_registration, register, unregister};
