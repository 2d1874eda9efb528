//! Who is calling, and what they may use.

pub mod certificate;
pub mod endpoint;
pub mod pending;
pub mod quota;
pub mod tokens;
mod user;

pub use self::user::{Caller, MemoryShare, UnixUsers, User};
