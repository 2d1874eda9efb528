//! The part of a worker that is the same for every device.
//!
//! A worker's `main` makes an [`Agent`] and returns [`run_worker`]'s result. One thread then does
//! everything: it reads a command from the ring (`inbox`), validates it (`session`), waits for its
//! dependencies (`schedule`), runs it (`run`) and writes its reports (`outbox`). While a kernel
//! runs, nothing is read, which is what holds a client back.
//!
//! A worker whose device's memory is not its own cannot be an [`Agent`]. It gives [`live`] a session
//! of its own, made from the public modules.

mod agent;
mod changes;
pub mod daemon;
pub mod failed;
mod failure;
mod fault;
pub mod image;
pub mod inbox;
pub mod inspector;
pub mod launch;
mod mapping;
pub mod memory;
pub mod objects;
pub mod outbox;
mod pages;
pub mod plugin;
pub mod printf;
pub mod region;
mod run;
pub mod schedule;
mod session;
#[cfg(test)]
mod tests;
mod worker;

pub use agent::{Agent, Argument, DeviceMemory, Ended, Host, Image, Launch, Lent, Progress, Wait, WorkSize};
pub use failure::{Failure, Fatal};
pub use fault::{report_fault, set_running};
pub use mapping::{Resumed, expect_resumed_faults, page_size, resume_after_fault};
pub use run::clock;
pub use worker::{HEADROOM_BYTES, Link, live, run_worker};
