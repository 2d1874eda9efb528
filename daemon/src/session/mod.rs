//! A session is one client's use of one device, through a worker of its own. The client reaches the worker's ring
//! through an `Execute` stream, or maps the ring itself.

mod bridge;
mod direct;
mod ending;
mod packing;
mod polling;
mod prefetch;
mod requests;
mod sessions;
mod stream;
mod turns;

pub use self::direct::attach;
pub use self::sessions::Sessions;
pub use self::stream::Streams;
