//! The part of a worker that is the same for every device.
//!
//! A worker's `main` makes an [`Agent`] and returns [`run_worker`]'s result. One thread then does
//! everything: it reads a command from the ring (`inbox`), validates it (`session`), waits for its
//! dependencies (`schedule`), runs it (`run`) and writes its reports (`outbox`). While a kernel
//! runs, nothing is read, which is what holds a client back.

mod agent;
mod failure;
mod fault;
mod image;
mod inbox;
mod launch;
mod memory;
mod objects;
mod outbox;
mod pages;
pub mod printf;
mod region;
mod run;
mod schedule;
mod session;
#[cfg(test)]
mod tests;
mod worker;

pub use agent::{Agent, Argument, DeviceMemory, Ended, Host, Image, Launch, Lent, Progress, Wait, WorkSize};
pub use failure::Failure;
pub use fault::report_fault;
pub use worker::run_worker;
