//! Who is calling, and what they may use.

pub mod certificate;
pub mod endpoint;
pub mod pending;
pub mod quota;
pub mod tokens;
pub mod unix_users;
mod user;

pub use self::user::{Caller, MemoryShare, User};
