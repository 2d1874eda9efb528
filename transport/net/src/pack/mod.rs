//! Sends fewer bytes over a slow link. Both ends of a session use this, between their messages and the resumable stream.
//!
//! A `Packed` message stands for some bytes of the stream: compressed ones, or ones that the daemon already has. Each
//! receiver times how long messages take to arrive, and tells the sender, which packs only while that saves time.

mod compress;
mod rate;
#[cfg(test)]
mod tests;
mod unpack;

use bytes::Bytes;
use ferricl_ipc::frame;
use ferricl_proto::v1::Packed;
use prost::Message;
use prost::encoding::message;

pub use self::compress::Compressor;
pub use self::rate::{LinkRate, RateMeter, TIMED_BYTES};
pub use self::unpack::{Error, Unpacked, Unpacker, decompress};

/// The most content that one `Packed` stands for.
pub const CONTENT_BYTES: usize = 512 << 10;

/// Less than this is neither compressed nor kept.
pub const LEAST_CONTENT_BYTES: usize = 8 << 10;

/// The most contents that a daemon keeps for one session.
pub const MOST_KEPT: usize = 32 << 10;

/// The start of a content's hash. It shows that the daemon has the content, but is not enough to ask for it.
pub type HashPrefix = [u8; 16];

/// `CommandBatch.packed` and `ReportBatch.packed`.
const FIELD: u32 = 5;

pub fn hash_prefix(hash: &blake3::Hash) -> HashPrefix {
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// Appends a batch, of commands or of reports, that holds only `packed`.
pub fn put(packed: &Packed, out: &mut Vec<u8>) {
    let length = message::encoded_len(FIELD, packed);
    out.reserve(frame::HEADER_BYTES + length);
    out.extend(frame::header(length));
    message::encode(FIELD, packed, out);
}

pub fn encode(packed: &Packed) -> Bytes {
    let mut bytes = Vec::new();
    put(packed, &mut bytes);
    bytes.into()
}

#[derive(Message)]
struct Batch {
    #[prost(message, tag = "5")]
    packed: Option<Packed>,
}
