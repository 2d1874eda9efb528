//! Connections to a daemon: its address, TLS, resuming a session whose connection broke, and packing its bytes.

pub mod address;
pub mod allocator;
pub mod connect;
pub mod on_demand;
pub mod pace;
pub mod pack;
pub mod resume;
pub mod saved;
mod socket;
pub mod tls;
