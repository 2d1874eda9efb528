//! A program binary: what `CL_PROGRAM_BINARIES` returns.
//!
//! It is eight bytes of magic, the format's version, a CRC-32 of the rest, and a [`Binary`] as
//! protobuf. It holds portable IR, so it loads on any daemon that knows its version and has a
//! compiler.

use bytes::Bytes;
use ferricl_proto::agent::v1::KernelCode;
use ferricl_proto::v1::{KernelInfo, ProgramInfo};
use prost::Message;

use crate::language::DEBUG_OPTION;
use crate::precompiled::Precompiled;

const MAGIC: &[u8; 8] = b"ferricl\0";
const VERSION: u32 = 1;

/// It goes up when the compiler would describe an old program otherwise, or must replace its DSP code. The compiler
/// does that again, from the IR, when it loads a binary of an earlier revision.
pub const REVISION: u32 = 1;

/// The build option that turns the vectoriser off.
pub const SCALAR_OPTION: &str = "-ferricl-scalar";

/// The build option that lets subnormal numbers count as zero.
pub const FLUSH_OPTION: &str = "-cl-denorms-are-zero";

#[derive(Clone, PartialEq, Message)]
pub struct Binary {
    #[prost(message, required, tag = "1")]
    pub info: ProgramInfo,
    /// The options that it, or any part of it, was built with and that bear on its machine code.
    #[prost(string, repeated, tag = "2")]
    pub options: Vec<String>,
    /// The program as the front end left it, without built-in functions.
    #[prost(bytes = "bytes", tag = "3")]
    pub bitcode: Bytes,
    /// Set in a binary for the DSP, which no other device takes.
    #[prost(message, optional, tag = "4")]
    pub dsp: Option<DspCode>,
    /// Set by `ferricl compile --target`. A daemon with a compiler makes better code of its own.
    #[prost(message, optional, tag = "5")]
    pub precompiled: Option<Precompiled>,
    /// The [`REVISION`] of the compiler that made it.
    #[prost(uint32, tag = "6")]
    pub revision: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct DspCode {
    /// For each OpenCL C kernel of an executable. Those of units follow them in its description.
    #[prost(message, repeated, tag = "1")]
    pub kernels: Vec<KernelCode>,
    /// Relocatable objects of C code.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub objects: Vec<Bytes>,
    /// The name of the [`Processor`](crate::dsp::Processor). Empty stands for Hexagon.
    #[prost(string, tag = "3")]
    pub processor: String,
    /// Kernels that are in the core's firmware. They come last in the description.
    #[prost(message, repeated, tag = "4")]
    pub firmware: Vec<KernelInfo>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("this is not a ferricl program binary")]
    Foreign,
    #[error("the program binary has format version {0}, and this daemon reads version {VERSION}")]
    Version(u32),
    #[error("the program binary is damaged")]
    Damaged,
}

impl Binary {
    pub fn read(bytes: &Bytes) -> Result<Self, Error> {
        let rest = bytes.strip_prefix(MAGIC).ok_or(Error::Foreign)?;
        let (version, rest) = rest.split_first_chunk().ok_or(Error::Damaged)?;
        let (checksum, body) = rest.split_first_chunk().ok_or(Error::Damaged)?;
        if *version != VERSION.to_le_bytes() {
            return Err(Error::Version(u32::from_le_bytes(*version)));
        }
        if *checksum != crc32fast::hash(body).to_le_bytes() {
            return Err(Error::Damaged);
        }
        Self::decode(bytes.slice_ref(body)).map_err(|_| Error::Damaged)
    }

    pub fn write(&self) -> Bytes {
        let body = self.encode_to_vec();
        let checksum = crc32fast::hash(&body);
        [&MAGIC[..], &VERSION.to_le_bytes(), &checksum.to_le_bytes(), &body].concat().into()
    }

    /// Whether its kernels run one item at a time.
    pub fn is_scalar(&self) -> bool {
        self.is_unoptimised() || self.options.iter().any(|option| option == SCALAR_OPTION)
    }

    pub fn flushes_subnormals(&self) -> bool {
        self.options.iter().any(|option| option == FLUSH_OPTION)
    }

    pub fn is_unoptimised(&self) -> bool {
        self.options.iter().any(|option| option == DEBUG_OPTION || option == "-cl-opt-disable")
    }
}

#[cfg(test)]
mod tests {
    use super::{Binary, Error};

    fn sample() -> Binary {
        Binary { bitcode: "code".into(), options: vec!["-g".into()], ..Binary::default() }
    }

    #[test]
    fn reads_what_it_wrote() {
        assert_eq!(Binary::read(&sample().write()), Ok(sample()));
    }

    #[test]
    fn refuses_any_changed_or_missing_byte() {
        let bytes = sample().write();
        for index in 0..bytes.len() {
            let mut changed = bytes.to_vec();
            changed[index] ^= 1;
            assert!(Binary::read(&changed.into()).is_err(), "byte {index}");
            assert!(Binary::read(&bytes.slice(..index)).is_err(), "length {index}");
        }
    }

    #[test]
    fn names_another_version() {
        let mut bytes = sample().write().to_vec();
        bytes[8] = 9;
        assert_eq!(Binary::read(&bytes.into()), Err(Error::Version(9)));
    }
}
