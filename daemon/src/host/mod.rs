//! The machine that the daemon runs on.

#[cfg(target_os = "linux")]
pub mod child;
pub mod files;
pub mod machine;
pub mod paths;
#[cfg(target_os = "linux")]
pub mod process;
