//! The tower layers around every service.

pub mod authentication;
pub mod limits;
pub mod metrics;
