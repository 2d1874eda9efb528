//! Connections to a daemon: its address, TLS, and resuming a session whose connection broke.

pub mod address;
pub mod connect;
pub mod on_demand;
pub mod resume;
pub mod saved;
pub mod tls;
