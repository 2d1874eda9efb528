//! The OpenCL API, as a C program meets it.

#[macro_use]
mod calls;

mod callback_order;
mod command_buffer;
mod context;
mod device;
mod disconnection;
mod event;
mod failure;
mod guest;
mod host_pointer;
mod image;
mod kernel;
mod map;
mod memory;
mod platform;
mod program;
mod queue;
mod recording;
mod servers;
mod svm;
mod traffic;
mod untrusted;
mod usm;
mod usm_paging;
