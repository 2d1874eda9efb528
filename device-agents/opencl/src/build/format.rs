//! The two things that a build makes.
//!
//! A client gets a [`SourceBundle`]: the program's sources, with the files that they include. The vendor's own binary,
//! in an [`Executable`], goes from the build's process to the daemon's cache and from there to a worker. So a client
//! can neither hand the driver a binary of its own making, nor say what kind a kernel's parameter is.

use std::collections::BTreeMap;

use bytes::Bytes;
use ferricl_proto::v1::{ProgramInfo, SpirvModule};
use prost::Message;

/// Opens a bundle. The format's version and a checksum follow, as little-endian words, and then the message.
const MAGIC: &[u8; 16] = b"ferricl opencl\n\0";
const VERSION: u32 = 1;

#[derive(Clone, Message)]
pub struct SourceBundle {
    #[prost(message, repeated, tag = "1")]
    pub units: Vec<Unit>,
    /// Absent for one unit that is built in one step.
    #[prost(string, optional, tag = "2")]
    pub link_options: Option<String>,
    /// Only for the client's own use: a worker takes it from the executable.
    #[prost(message, required, tag = "3")]
    pub info: ProgramInfo,
    /// The device and driver that `info` is true of.
    #[prost(string, tag = "4")]
    pub made_for: String,
    /// See `ToCompiler.nonce`.
    #[prost(bytes = "bytes", tag = "5")]
    pub nonce: Bytes,
}

/// A source that needs nothing more from its client.
#[derive(Clone, PartialEq, Message)]
pub struct Unit {
    /// The source, and then the files that it includes by their numbers. Empty for a module.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub texts: Vec<Bytes>,
    #[prost(string, tag = "2")]
    pub options: String,
    #[prost(message, optional, tag = "3")]
    pub module: Option<SpirvModule>,
}

#[derive(Message)]
pub struct Executable {
    /// Empty if a worker builds the program again. See `loader`.
    #[prost(bytes = "bytes", tag = "1")]
    pub binary: Bytes,
    /// Some drivers finish compiling when they load a binary.
    #[prost(string, tag = "2")]
    pub options: String,
    #[prost(message, required, tag = "3")]
    pub info: ProgramInfo,
    /// The entries that the build added to the driver's own cache. See `jit_cache`.
    #[prost(btree_map = "string, bytes", tag = "4")]
    pub cached: BTreeMap<String, Vec<u8>>,
}

impl SourceBundle {
    pub fn write(&self) -> Bytes {
        let message = self.encode_to_vec();
        [MAGIC, &VERSION.to_le_bytes()[..], &crc32fast::hash(&message).to_le_bytes(), &message].concat().into()
    }

    pub fn read(bytes: &Bytes) -> Result<Self, String> {
        let damaged = || "the binary is damaged".to_owned();
        let rest =
            bytes.strip_prefix(MAGIC).ok_or("the binary was not made by ferricl for an OpenCL driver's device")?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let version = u32::from_le_bytes(*version);
        if version != VERSION {
            return Err(format!("the binary's format has version {version}, and this daemon reads version {VERSION}"));
        }
        let (checksum, message) = rest.split_first_chunk().ok_or_else(damaged)?;
        let bundle =
            Self::decode(bytes.slice_ref(message)).ok().filter(|_| crc32fast::hash(message).to_le_bytes() == *checksum);
        bundle
            .filter(|bundle| {
                !bundle.units.is_empty()
                    && bundle.units.iter().all(|unit| unit.texts.is_empty() == unit.module.is_some())
            })
            .ok_or_else(damaged)
    }
}
