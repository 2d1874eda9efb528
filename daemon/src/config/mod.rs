//! The configuration file, and the values that it shares with the command line.

pub mod file;
pub mod limits;
pub mod values;
