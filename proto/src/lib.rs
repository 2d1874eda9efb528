//! The messages that clients, the daemon and its agents exchange.

pub mod address;
pub mod connect;
pub mod descriptors;
pub mod frame;
pub mod ring;
pub mod ti;

/// The public protocol, between clients and the daemon.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("ferricl.v1");
}

/// The private protocol, between the daemon and the processes it starts.
#[allow(clippy::large_enum_variant)]
pub mod agent {
    pub mod v1 {
        tonic::include_proto!("ferricl.agent.v1");
    }
}

/// The newest protocol version that this build speaks.
pub const PROTOCOL_VERSION: u32 = 1;

/// The most bytes of a transfer that one message carries.
pub const CHUNK_BYTES: usize = 1 << 20;

/// The largest encoded message. It bounds sources and program binaries.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
