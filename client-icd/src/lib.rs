//! ferricl's OpenCL installable client driver.
//!
//! A call enters through [`ffi`], has its arguments checked in [`api`], changes the state in [`object`], and becomes a
//! command on the [`link`] to a device. Only a build, a blocking transfer or a wait costs a round trip.

#![deny(unsafe_code)]
// Other systems use no ring.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[macro_use]
mod error;

mod api;
#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
mod host;
mod layout;
mod link;
mod lock;
mod log;
mod object;
mod stats;
mod trace;
