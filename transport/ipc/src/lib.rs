//! Messages between the processes of one machine. Sandboxed workers use it, so it has no runtime and no network code.

pub mod bulk;
pub mod descriptors;
pub mod file;
pub mod frame;
pub mod ring;
pub mod streaming;
