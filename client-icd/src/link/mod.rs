//! The way to the devices: one ordered stream of commands for each, and a call for each build.
//!
//! A [`Session`] decides what is sent and what its reports mean. A carrier only moves the messages, through
//! [`Session::poll_commands`], [`Session::receive`] and [`Session::lose`]. gRPC is one, in [`server`].

pub mod driver;
mod includes;
mod outbox;
mod report;
mod server;
mod session;
mod timeline;

pub use server::{RemoteDevice, discover};
pub use session::{Listener, Session, Submission, Watcher, Work};
