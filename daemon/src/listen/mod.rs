//! The daemon's sockets.

mod authority;
pub mod containers;
mod http2;
pub(crate) mod scrapes;
pub(crate) mod tcp;
pub mod unix;
