//! Messages on a byte stream: a zero byte, a 32-bit big-endian length, then the protobuf.
//!
//! This is gRPC's own framing, so the daemon passes bytes between HTTP/2 and a ring unchanged.

use std::io::{self, Read, Write};

use bytes::Bytes;
use ferricl_proto::MAX_MESSAGE_BYTES;
use prost::Message;

pub const HEADER_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a message is compressed, or is not a gRPC message")]
    Flags,
    #[error("a message of {0} bytes is over the limit of {MAX_MESSAGE_BYTES}")]
    TooLong(usize),
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

pub fn header(length: usize) -> [u8; HEADER_BYTES] {
    let [a, b, c, d] = u32::try_from(length).unwrap_or(u32::MAX).to_be_bytes();
    [0, a, b, c, d]
}

/// The length of the message that follows a header.
pub fn length([flags, length @ ..]: [u8; HEADER_BYTES]) -> Result<usize, Error> {
    match (flags, u32::from_be_bytes(length) as usize) {
        (0, length @ ..=MAX_MESSAGE_BYTES) => Ok(length),
        (0, length) => Err(Error::TooLong(length)),
        _ => Err(Error::Flags),
    }
}

/// A message with its header.
pub fn encode(message: &impl Message) -> io::Result<Vec<u8>> {
    let header = header(message.encoded_len());
    let mut bytes = Vec::with_capacity(HEADER_BYTES + length(header)?);
    bytes.extend(header);
    message.encode(&mut bytes)?;
    Ok(bytes)
}

pub fn write(stream: &mut impl Write, message: &impl Message) -> io::Result<()> {
    stream.write_all(&encode(message)?)
}

/// The next message's length, or `None` if the stream ends before it.
pub fn read_length(stream: &mut impl Read) -> io::Result<Option<usize>> {
    let mut header = [0; HEADER_BYTES];
    match stream.read_exact(&mut header[..1]) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        other => other?,
    }
    stream.read_exact(&mut header[1..])?;
    Ok(Some(length(header)?))
}

/// The next message, or `None` if the stream ends before it.
pub fn read<M: Message + Default>(stream: &mut impl Read) -> io::Result<Option<M>> {
    let Some(length) = read_length(stream)? else { return Ok(None) };
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes)?;
    Ok(Some(M::decode(Bytes::from(bytes))?))
}

/// A [`Tracker`] shows the messages that are no longer than this.
const SHORT_BYTES: usize = 16;

/// Follows the headers in a stream that passes by in arbitrary pieces.
#[derive(Clone, Debug, Default)]
pub struct Tracker {
    header: [u8; HEADER_BYTES],
    header_seen: usize,
    length: usize,
    body_left: usize,
    short: [u8; SHORT_BYTES],
}

impl Tracker {
    pub fn advance(&mut self, piece: &[u8]) -> Result<(), Error> {
        self.advance_showing(piece, |_| ())
    }

    /// Also shows each short message as it ends.
    pub fn advance_showing(&mut self, mut piece: &[u8], mut show: impl FnMut(&[u8])) -> Result<(), Error> {
        loop {
            let (body, rest) = piece.split_at(self.body_left.min(piece.len()));
            if self.length <= SHORT_BYTES && !body.is_empty() {
                self.short[self.length - self.body_left..][..body.len()].copy_from_slice(body);
                if body.len() == self.body_left {
                    show(&self.short[..self.length]);
                }
            }
            self.body_left -= body.len();
            let Some((&byte, rest)) = rest.split_first() else { return Ok(()) };
            piece = rest;
            self.header[self.header_seen] = byte;
            self.header_seen = (self.header_seen + 1) % HEADER_BYTES;
            if self.header_seen == 0 {
                self.length = length(self.header)?;
                self.body_left = self.length;
            }
        }
    }

    /// How many more bytes are sure to belong to the message that has begun.
    pub fn rest_of_message(&self) -> usize {
        self.body_left.max(1)
    }

    pub fn is_between_messages(&self) -> bool {
        self.header_seen == 0 && self.body_left == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ferricl_proto::v1::Data;

    fn data(length: usize) -> Data {
        Data { event: 7, bytes: vec![1; length].into() }
    }

    #[test]
    fn messages_come_back_in_order_until_the_stream_ends() {
        let stream = [encode(&data(0)).unwrap(), encode(&data(300)).unwrap()].concat();
        let mut stream = stream.as_slice();
        assert_eq!(read(&mut stream).unwrap(), Some(data(0)));
        assert_eq!(read(&mut stream).unwrap(), Some(data(300)));
        assert_eq!(read::<Data>(&mut stream).unwrap(), None);
    }

    #[test]
    fn a_message_cut_anywhere_is_an_error() {
        let whole = encode(&data(20)).unwrap();
        for cut in 1..whole.len() {
            assert!(read::<Data>(&mut &whole[..cut]).is_err(), "cut at {cut}");
        }
    }

    #[test]
    fn a_length_over_the_limit_is_refused_at_its_header() {
        let over = MAX_MESSAGE_BYTES + 1;
        assert_eq!(Tracker::default().advance(&header(over)), Err(Error::TooLong(over)));
        assert_eq!(length([1, 0, 0, 0, 0]), Err(Error::Flags));
    }

    #[test]
    fn the_tracker_finds_boundaries_however_the_stream_is_cut() {
        let first = encode(&data(9)).unwrap();
        let stream = [&first[..], &header(0)].concat();
        for cut in 0..=stream.len() {
            let (mut tracker, mut shown) = (Tracker::default(), Vec::new());
            tracker.advance_showing(&stream[..cut], |short| shown.push(short.to_vec())).unwrap();
            assert_eq!(tracker.is_between_messages(), [0, first.len(), stream.len()].contains(&cut));
            tracker.advance_showing(&stream[cut..], |short| shown.push(short.to_vec())).unwrap();
            assert!(tracker.is_between_messages());
            assert_eq!(shown, [&first[HEADER_BYTES..]]);
        }
    }
}
