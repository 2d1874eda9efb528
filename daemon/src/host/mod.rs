//! The machine that the daemon runs on.

pub mod child;
pub mod files;
pub mod machine;
pub mod paths;
pub mod process;
