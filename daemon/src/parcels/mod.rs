//! A parcel is a buffer's bytes on their way from one device to another, which do not pass through the client.

pub mod peers;
pub mod store;
