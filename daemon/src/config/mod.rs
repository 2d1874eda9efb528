//! The configuration file, and the values that it shares with the command line.

#[cfg(target_os = "linux")]
pub mod file;
pub mod limits;
pub mod values;
