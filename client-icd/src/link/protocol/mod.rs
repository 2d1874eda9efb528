//! The client's side of a session, as state machines with no I/O, locks or clocks.
//!
//! Commands go into a [`SessionState`], and come out as encoded [`Batch`]es. A [`Decoder`] turns the device's bytes into
//! reports, and the `SessionState` answers each report with an [`Action`] for its caller to perform. Over TCP, [`Resume`]
//! replays the bytes that a dropped connection lost, and [`Retry`] says when to reconnect. The [`Packer`] shortens what is sent,
//! and it alone reads a clock, to time its compression.

mod decode;
mod failures;
mod outbox;
mod packer;
mod resume;
mod retry;
mod session;
#[cfg(test)]
mod tests;
mod timeline;
mod work;

pub use decode::{Decoded, Decoder, Source, Violation};
pub use outbox::{Batch, COMMAND_WEIGHT};
pub use packer::Packer;
pub use resume::Resume;
pub use retry::{Cause, Retry, STEADY};
pub use session::SessionState;
pub use work::{Action, Completed, Destination, Listener, Submission, Watcher, Work};
