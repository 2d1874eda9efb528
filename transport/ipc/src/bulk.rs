//! Encodes and recognises a batch that holds one `Data` as a short head and then raw bytes, so the bytes need no copy.

use bytes::Buf;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint, encoded_len_varint, uint64};

use crate::frame;

/// `CommandBatch.commands` and `ReportBatch.reports`.
pub const COMMANDS_FIELD: u32 = 2;
pub const REPORTS_FIELD: u32 = 1;

/// Enough of a message to hold all that comes before the bytes.
pub const HEAD_BYTES: usize = 32;

/// `Command.data`, `Report.data` and `Data.bytes`.
const INNER_FIELD: u32 = 2;
const EVENT_FIELD: u32 = 1;

/// Appends the start of a framed batch whose field `list` holds one `Data`. The caller appends its `count` bytes.
pub fn put_head(out: &mut Vec<u8>, list: u32, event: u64, count: usize) {
    let field_bytes = |length: usize| 1 + encoded_len_varint(length as u64) + length;
    let open_field = |out: &mut Vec<u8>, number, length: usize| {
        encode_key(number, WireType::LengthDelimited, out);
        encode_varint(length as u64, out);
    };
    let data_bytes = uint64::encoded_len(EVENT_FIELD, &event) + field_bytes(count);
    out.extend(frame::header(field_bytes(field_bytes(data_bytes))));
    open_field(out, list, field_bytes(data_bytes));
    open_field(out, INNER_FIELD, data_bytes);
    uint64::encode(EVENT_FIELD, &event, out);
    open_field(out, INNER_FIELD, count);
}

/// A `Data`, and those of its `count` bytes that came with the head.
#[derive(Debug, PartialEq, Eq)]
pub struct Head<'a> {
    pub event: u64,
    pub count: usize,
    pub first: &'a [u8],
}

/// Recognises, from its start, a `Command` or `Report` of `length` bytes that is a `Data` in its usual encoding.
pub fn data_head(mut head: &[u8], length: usize) -> Option<Head<'_>> {
    let unread = length.checked_sub(head.len())?;
    last_field(&mut head, INNER_FIELD, unread)?;
    let event = number(&mut head, (EVENT_FIELD, WireType::Varint))?;
    let count = last_field(&mut head, INNER_FIELD, unread)?;
    Some(Head { event, count, first: head })
}

/// The same for a whole batch, whose field `list` must hold only that `Data`.
pub fn batch_head(mut head: &[u8], list: u32, length: usize) -> Option<Head<'_>> {
    let unread = length.checked_sub(head.len())?;
    let length = last_field(&mut head, list, unread)?;
    data_head(head, length)
}

/// Enters a field that runs to the end of the message, and gives its length.
fn last_field(head: &mut &[u8], field: u32, unread: usize) -> Option<usize> {
    let length = number(head, (field, WireType::LengthDelimited))?;
    Some(head.remaining() + unread).filter(|&rest| rest as u64 == length)
}

/// Reads a field's number or its length, if the next field has this key.
pub fn number(head: &mut &[u8], key: (u32, WireType)) -> Option<u64> {
    (decode_key(head).ok()? == key).then(|| decode_varint(head).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;
    use ferricl_proto::v1::{Command, CommandBatch, Data, command};

    #[test]
    fn a_head_is_what_protobuf_would_write_and_is_recognised() {
        for (event, count) in [(1, 1), (127, 120), (128, 127), (1 << 40, 128), (u64::MAX, 1 << 20)] {
            let command = Some(command::Command::Data(Data { event, bytes: vec![7; count].into() }));
            let whole = frame::encode(&CommandBatch { commands: vec![Command { command }], ..Default::default() });
            let (whole, mut ours) = (whole.unwrap(), Vec::new());
            put_head(&mut ours, COMMANDS_FIELD, event, count);
            assert_eq!(ours, whole[..whole.len() - count]);

            let message = &whole[frame::HEADER_BYTES..];
            let head = &message[..message.len().min(HEAD_BYTES)];
            let first = &head[message.len() - count..];
            assert_eq!(batch_head(head, COMMANDS_FIELD, message.len()), Some(Head { event, count, first }));
            assert_eq!(batch_head(head, COMMANDS_FIELD, message.len() + 1), None);
        }
    }
}
