//! The link to the devices: one ordered stream of commands for each device, and one call for each build.
//!
//! Each layer uses only those below it:
//!
//! - [`Session`] is what the rest of the library calls. It starts one of the two transports.
//! - [`grpc`] and [`ring`] are the transports. They only move bytes, and [`event_loop`] decides which thread runs them.
//! - [`shared`] puts the session's state behind a lock, and performs the actions that it asks for.
//! - [`protocol`] is that state: a state machine with no I/O.

mod build;
mod discover;
pub mod event_loop;
mod grpc;
pub mod parcel;
mod protocol;
#[cfg_attr(not(target_os = "linux"), path = "no_ring.rs")]
mod ring;
mod server;
mod session;
mod shared;
mod shutdown;

pub use build::build;
pub use discover::discover;
pub use protocol::{Listener, Submission, Watcher, Work};
pub use server::RemoteDevice;
pub use session::Session;
