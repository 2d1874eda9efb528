//! The devices that a daemon serves. Any agent may be absent or broken, so long as one device is left.

pub(crate) mod programs;
mod served;
mod start;

pub use self::served::{Devices, Served};
pub(crate) use self::start::start;
