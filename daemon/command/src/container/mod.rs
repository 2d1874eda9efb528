//! The commands that give a daemon's devices to containers.

pub mod cdi;
mod mounts;
pub mod plugin;
mod resource;
