//! Finds the `Packed` messages in a stream that arrives in arbitrary pieces. All others pass through uncopied.

use bytes::{Bytes, BytesMut};
use ferricl_ipc::frame::{self, HEADER_BYTES};
use ferricl_proto::CHUNK_BYTES;
use ferricl_proto::v1::Packed;
use ferricl_proto::v1::packed::Content;
use prost::Message;
use prost::encoding::WireType;

use super::{Batch, CONTENT_BYTES, FIELD};

/// The first byte of a batch that holds a `Packed`.
const KEY: u8 = (FIELD << 3 | WireType::LengthDelimited as u32).to_le_bytes()[0];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Frame(#[from] frame::Error),
    #[error("a packed message is over 1 MiB, or its content is over 512 KiB")]
    TooLong,
    #[error("a packed message is garbled")]
    Garbled,
}

#[derive(Debug, PartialEq)]
pub enum Unpacked {
    /// The next bytes of ordinary messages.
    Plain(Bytes),
    Packed(Packed),
}

#[derive(Default)]
pub struct Unpacker {
    /// The bytes of an ordinary message that are still to pass.
    left: usize,
    /// The start of a message that is packed, or may be.
    gathered: BytesMut,
}

/// A message's kind, and its length with its header.
enum Kind {
    Plain(usize),
    Packed(usize),
}

/// `None` if too little of the message is there to tell.
fn classify(bytes: &[u8]) -> Result<Option<Kind>, Error> {
    let Some((&header, body)) = bytes.split_first_chunk() else { return Ok(None) };
    Ok(match (frame::length(header)?, body.first()) {
        (0, _) => Some(Kind::Plain(HEADER_BYTES)),
        (_, None) => None,
        (length @ ..=CHUNK_BYTES, Some(&KEY)) => Some(Kind::Packed(HEADER_BYTES + length)),
        (_, Some(&KEY)) => return Err(Error::TooLong),
        (length, Some(_)) => Some(Kind::Plain(HEADER_BYTES + length)),
    })
}

impl Unpacker {
    /// Returns `None` once it has taken all of `input`.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Unpacked>, Error> {
        if self.gathered.is_empty() {
            let plain = self.skip_plain(input)?;
            if plain > 0 {
                return Ok(Some(Unpacked::Plain(input.split_to(plain))));
            }
            if let Some(Kind::Packed(length)) = classify(input)?
                && length <= input.len()
            {
                return decode(input.split_to(length)).map(Some);
            }
        }
        loop {
            let missing = match classify(&self.gathered)? {
                None => 1,
                Some(Kind::Packed(length)) if length > self.gathered.len() => length - self.gathered.len(),
                Some(Kind::Packed(_)) => return decode(std::mem::take(&mut self.gathered).freeze()).map(Some),
                Some(Kind::Plain(length)) => {
                    self.left = length - self.gathered.len();
                    return Ok(Some(Unpacked::Plain(std::mem::take(&mut self.gathered).freeze())));
                }
            };
            if input.is_empty() {
                // An empty slice would keep the connection from reusing its buffer.
                *input = Bytes::new();
                return Ok(None);
            }
            self.gathered.reserve(missing);
            self.gathered.extend_from_slice(&input.split_to(missing.min(input.len())));
        }
    }

    /// How many of the first bytes of `input` belong to ordinary messages.
    fn skip_plain(&mut self, input: &[u8]) -> Result<usize, Error> {
        let mut end = 0;
        loop {
            let count = self.left.min(input.len() - end);
            (end, self.left) = (end + count, self.left - count);
            let Some(Kind::Plain(length)) = classify(&input[end..])? else { return Ok(end) };
            self.left = length;
        }
    }

    pub fn is_within_message(&self) -> bool {
        self.left > 0 || !self.gathered.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.gathered.capacity()
    }
}

fn decode(message: Bytes) -> Result<Unpacked, Error> {
    let packed = Batch::decode(message.slice(HEADER_BYTES..)).ok().and_then(|batch| batch.packed);
    match packed.ok_or(Error::Garbled)? {
        Packed { content: Some(Content::Plain(bytes)), .. } if bytes.len() > CONTENT_BYTES => Err(Error::TooLong),
        packed => Ok(Unpacked::Packed(packed)),
    }
}

/// Expands a block to exactly `size` bytes, which are at most [`CONTENT_BYTES`].
pub fn decompress(block: &[u8], size: u32) -> Result<Bytes, Error> {
    let size = usize::try_from(size).ok().filter(|&size| size <= CONTENT_BYTES).ok_or(Error::TooLong)?;
    let mut content = vec![0; size];
    match lz4_flex::block::decompress_into(block, &mut content) {
        Ok(count) if count == size => Ok(content.into()),
        _ => Err(Error::Garbled),
    }
}
