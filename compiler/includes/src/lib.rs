//! Finds the files that a source includes, without running a compiler or opening a file.
//!
//! The client uses the [`Allowlist`] to decide which of its files a server may read, and which to send ahead.
//! The pass-through agent uses
//! [`directives`] to point each `#include` at its copy of the client's file.

#![forbid(unsafe_code)]

mod ahead;
mod allowlist;
pub mod directives;
mod macros;
mod path;

pub use allowlist::Allowlist;
pub use path::as_path;
