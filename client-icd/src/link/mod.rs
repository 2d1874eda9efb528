//! The way to the devices: one ordered stream of commands for each, and a call for each build.
//!
//! A [`Session`] decides what is sent and what its reports mean. A carrier only moves the bytes: gRPC in [`stream`], or
//! the worker's own ring in [`direct`].

mod decode;
mod direct;
mod discover;
pub mod driver;
mod farewell;
mod includes;
mod outage;
mod outbox;
mod parcel;
mod report;
mod server;
mod session;
mod stream;
mod timeline;

pub use discover::discover;
pub use server::RemoteDevice;
pub use session::{Listener, Session, Submission, Watcher, Work};
