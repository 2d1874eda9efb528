//! The OpenCL calls. Each checks its arguments as the specification lists them, and leaves the rest to the objects.

// The calls have the arguments that OpenCL gives them.
#![allow(clippy::too_many_arguments)]

pub mod absent;
pub mod argument;
pub mod buffer;
pub mod build;
pub mod command;
pub mod command_buffer;
pub mod context;
pub mod device;
pub mod event;
pub mod image;
pub mod image_transfer;
pub mod kernel;
pub mod launch;
pub mod map;
pub mod memory;
mod options;
pub mod partition;
pub mod platform;
pub mod program;
mod properties;
mod query;
pub mod queue;
pub mod reference;
pub mod sampler;
pub mod sub_group;
pub mod svm;
pub mod ti;
pub mod transfer;
pub mod usm;
mod version;

/// A device's size as the host's, which may be narrower.
fn host_size(size: u64) -> usize {
    usize::try_from(size).unwrap_or(usize::MAX)
}

/// A length as a `cl_uint`.
fn count(length: usize) -> u32 {
    u32::try_from(length).unwrap_or(u32::MAX)
}
