//! The part of a worker that is the same for every device.
//!
//! A worker's `main` gives [`run_worker`] a [`Backend`]. The session then validates and orders one client's commands,
//! and passes them to that backend. A device whose buffers the worker can address uses the backend in [`host`].

mod backend;
pub mod daemon;
mod failure;
mod fault;
pub mod host;
pub mod image;
mod inbox;
mod inheritance;
pub mod inspector;
mod launch;
mod memory;
mod mmap;
mod objects;
pub mod plugin;
pub mod printf;
mod region;
mod reports;
mod session;
mod size;
mod submission;
#[cfg(test)]
mod tests;
mod worker;

pub use backend::{Backend, Command, ImageBytes, Job, Operation, Progress, Transfer, Wait};
pub use failure::{Error, Failure, Fatal};
pub use fault::{catch_signals, report_fault, report_fault_of};
pub use host::{Host, Launch};
pub use image::Image;
pub use inbox::Payload;
pub use launch::{Argument, Kernel, KernelLaunch, WorkSize};
pub use memory::{Quota, Reservation, Storage};
pub use mmap::Mmap;
pub use region::{Extent, Pixels, Region};
pub use reports::Reports;
pub use size::{page_size, saturate};
pub use submission::Submission;
pub use worker::{Started, address_space_limit, confine, run_worker, with_session_limit};
