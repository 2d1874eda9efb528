//! Reads `CommandBatch`es one command at a time, so that a batch is never held whole and the bytes
//! of a transfer go from the ring straight into their buffer.

use std::io::{self, BufRead, BufReader, Read, Take};

use bytes::{Bytes, BytesMut};
use ferricl_ipc::bulk::{self, HEAD_BYTES};
use ferricl_ipc::frame;
use ferricl_ipc::ring::Ring;
use ferricl_proto::v1::{Command, Enqueue};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

use crate::failure::Fatal;
use crate::size::saturate;

const COMMANDS_FIELD: u64 = bulk::COMMANDS_FIELD as u64;

/// That field's first byte.
const COMMAND_KEY: u8 = (COMMANDS_FIELD << 3 | WireType::LengthDelimited as u64).to_le_bytes()[0];

/// `Command.enqueue` and `Enqueue.launch`.
const ENQUEUE_FIELD: u32 = 1;
const LAUNCH_FIELD: u32 = 5;

/// Small commands share an allocation of this size.
const ARENA_BYTES: usize = 4096;

/// A stream of commands.
pub(crate) enum Source {
    Ring(&'static Ring),
    /// For tests.
    Recorded(io::Cursor<Vec<u8>>),
}

impl Source {
    pub fn ring(&self) -> Option<&'static Ring> {
        if let Self::Ring(ring) = self { Some(ring) } else { None }
    }
}

impl Read for Source {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Ring(ring) => ring.read(target),
            Self::Recorded(bytes) => bytes.read(target),
        }
    }
}

pub(crate) enum Incoming<'a> {
    Command(Command),
    /// An `Enqueue` with no operation, and its `Launch`, which may not need decoding.
    Launch(Enqueue, Bytes),
    /// A `Data` command for the write with this event. Its bytes must be read before anything else.
    Data(u64, Payload<'a>),
}

/// The next bytes of a write. Most of a long piece is still in the ring, and is read from there.
pub struct Payload<'a> {
    head: &'a [u8],
    tail: Option<&'a mut Take<BufReader<Source>>>,
    remaining: usize,
    /// The size of the whole write.
    pub(crate) write_size: usize,
}

impl<'a> Payload<'a> {
    pub(crate) fn of(bytes: &'a [u8]) -> Self {
        Self { head: bytes, tail: None, remaining: bytes.len(), write_size: 0 }
    }

    pub(crate) fn remaining(&self) -> usize {
        self.remaining
    }

    /// How many of the next bytes have already been copied out of the ring.
    pub fn buffered(&self) -> usize {
        self.head.len() + self.tail.as_ref().map_or(0, |tail| tail.get_ref().buffer().len())
    }

    /// Notes that the caller has read all of those, and has then taken `count` more from the ring itself.
    pub fn note_taken(&mut self, count: usize) {
        self.remaining -= count;
        self.tail.iter_mut().for_each(|tail| tail.set_limit(tail.limit() - count as u64));
    }

    /// Keeps a write that is too large for the processor's caches from evicting what is in them.
    pub fn bypass_cache_if_long(&self) {
        self.tail
            .iter()
            .filter_map(|tail| tail.get_ref().get_ref().ring())
            .for_each(|ring| ring.expect(self.write_size));
    }

    /// Drops the bytes that remain.
    pub(crate) fn skip(&mut self) -> io::Result<()> {
        let count = self.remaining;
        if count == 0 { Ok(()) } else { skip(self, count) }
    }
}

impl Read for Payload<'_> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let most = target.len().min(self.remaining);
        let count = match &mut self.tail {
            Some(tail) if self.head.is_empty() => tail.read(&mut target[..most])?,
            _ => self.head.read(&mut target[..most])?,
        };
        self.remaining -= count;
        Ok(count)
    }
}

pub(crate) struct Inbox {
    /// Limited to the rest of the current batch.
    batch: Take<BufReader<Source>>,
    head: [u8; HEAD_BYTES],
    arena: BytesMut,
    /// What `is_idle` has already found.
    found: Option<Found>,
}

enum Found {
    /// A command of this length.
    Command(usize),
    End,
}

impl Inbox {
    pub fn new(stream: Source) -> Self {
        Self { batch: BufReader::new(stream).take(0), head: [0; HEAD_BYTES], arena: BytesMut::new(), found: None }
    }

    pub fn ring(&self) -> Option<&'static Ring> {
        self.batch.get_ref().get_ref().ring()
    }

    /// Whether more bytes have already been taken from the stream.
    pub fn has_more(&self) -> bool {
        !self.batch.get_ref().buffer().is_empty()
    }

    /// Whether no command has begun to arrive, in which case the ring's doorbell is armed. It skips whatever is not a
    /// command, such as a client's count of the bytes that it has received.
    pub fn is_idle(&mut self) -> Result<bool, Fatal> {
        while self.found.is_none() && !self.would_block()? {
            self.found = self.step()?;
        }
        Ok(self.found.is_none())
    }

    fn would_block(&self) -> io::Result<bool> {
        let ring = self.ring().filter(|_| self.batch.get_ref().buffer().is_empty());
        ring.map_or(Ok(false), |ring| Ok(ring.doorbell_if_empty()?.is_some()))
    }

    /// `None` at the end of the stream.
    pub fn next(&mut self) -> Result<Option<Incoming<'_>>, Fatal> {
        let Some(length) = self.find_command()? else { return Ok(None) };
        if self.arena.capacity() < length.min(ARENA_BYTES) {
            self.arena.reserve(ARENA_BYTES);
        }
        if let Some(whole) = self.batch.get_ref().buffer().get(..length).filter(|_| length <= ARENA_BYTES) {
            self.arena.extend_from_slice(whole);
            self.batch.consume(length);
            return decode(&mut self.arena);
        }
        let head = &mut self.head[..length.min(HEAD_BYTES)];
        self.batch.read_exact(head)?;
        if let Some(bulk::Head { event, count, first }) = bulk::data_head(head, length) {
            let payload = Payload { tail: Some(&mut self.batch), remaining: count, ..Payload::of(first) };
            return Ok(Some(Incoming::Data(event, payload)));
        }
        self.arena.reserve(length);
        self.arena.extend_from_slice(head);
        self.arena.resize(length, 0);
        self.batch.read_exact(&mut self.arena[head.len()..])?;
        decode(&mut self.arena)
    }

    /// Skips to the next command, and gives its length. The daemon has dealt with `open`.
    fn find_command(&mut self) -> Result<Option<usize>, Fatal> {
        loop {
            match self.found.take() {
                Some(Found::Command(length)) => return Ok(Some(length)),
                Some(Found::End) => return Ok(None),
                None => self.found = self.step()?,
            }
        }
    }

    /// Reads a batch's header, or the start of a command, or skips another field.
    fn step(&mut self) -> Result<Option<Found>, Fatal> {
        if self.batch.limit() == 0 {
            let Some(length) = frame::read_length(self.batch.get_mut())? else { return Ok(Some(Found::End)) };
            self.batch.set_limit(length as u64);
            return Ok(None);
        }
        // The usual case: a short command.
        if let [COMMAND_KEY, length @ ..0x80, ..] = *self.batch.get_ref().buffer()
            && u64::from(length) + 2 <= self.batch.limit()
        {
            self.batch.consume(2);
            return Ok(Some(Found::Command(length.into())));
        }
        let key = self.varint()?;
        let length = match (key >> 3, WireType::try_from(key & 7)) {
            (_, Ok(WireType::LengthDelimited)) => self.varint()?,
            (0 | COMMANDS_FIELD, _) | (_, Err(_) | Ok(WireType::StartGroup | WireType::EndGroup)) => {
                return Err(Fatal::Malformed("a message is not a `CommandBatch`".into()));
            }
            (_, Ok(WireType::Varint)) => self.varint().map(|_| 0)?,
            (_, Ok(WireType::SixtyFourBit)) => 8,
            (_, Ok(WireType::ThirtyTwoBit)) => 4,
        };
        if length > self.batch.limit() {
            return Err(Fatal::Malformed("a field is longer than its batch".into()));
        }
        if key >> 3 == COMMANDS_FIELD {
            return Ok(Some(Found::Command(saturate(length))));
        }
        skip(&mut self.batch, saturate(length))?;
        Ok(None)
    }

    fn varint(&mut self) -> Result<u64, Fatal> {
        let (mut value, mut byte) = (0, [0]);
        for shift in (0..64).step_by(7) {
            self.batch.read_exact(&mut byte)?;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(Fatal::Malformed("a number has more than ten bytes".into()))
    }
}

fn decode<'a>(arena: &mut BytesMut) -> Result<Option<Incoming<'a>>, Fatal> {
    let command = arena.split().freeze();
    Ok(Some(match split_launch(&command) {
        Some((enqueue, launch)) => Incoming::Launch(enqueue, launch),
        None => Incoming::Command(decode_message(command)?),
    }))
}

pub(crate) fn decode_message<M: Message + Default>(bytes: Bytes) -> Result<M, Fatal> {
    M::decode(bytes).map_err(|cause| Fatal::Malformed(cause.to_string()))
}

/// `None` unless the command is a launch, in its usual encoding.
fn split_launch(command: &Bytes) -> Option<(Enqueue, Bytes)> {
    fn take_field<'a>(bytes: &mut &'a [u8], field: u32) -> Option<&'a [u8]> {
        let length = bulk::number(bytes, (field, WireType::LengthDelimited))?;
        bytes.split_off(..saturate(length))
    }
    let mut whole = &command[..];
    let fields = take_field(&mut whole, ENQUEUE_FIELD).filter(|_| whole.is_empty())?;
    let (mut rest, mut next) = (fields, fields);
    while let (field @ ..LAUNCH_FIELD, wire_type) = decode_key(&mut next).ok()? {
        skip_field(wire_type, field, &mut next, DecodeContext::default()).ok()?;
        rest = next;
    }
    let before = &fields[..fields.len() - rest.len()];
    let launch = take_field(&mut rest, LAUNCH_FIELD)?;
    let mut enqueue = Enqueue::decode(command.slice_ref(before)).ok()?;
    enqueue.merge(command.slice_ref(rest)).ok()?;
    enqueue.operation.is_none().then(|| (enqueue, command.slice_ref(launch)))
}

fn skip(bytes: &mut impl Read, count: usize) -> io::Result<()> {
    match io::copy(&mut bytes.take(count as u64), &mut io::sink())? {
        skipped if skipped == count as u64 => Ok(()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

#[cfg(test)]
mod tests {
    use ferricl_proto::v1::enqueue::Operation;
    use ferricl_proto::v1::{Argument, Launch, argument, command};

    use super::*;

    #[test]
    fn a_launch_that_is_split_off_means_what_protobuf_says_whichever_byte_is_changed() {
        let arguments = vec![Argument { argument: Some(argument::Argument::Memory(9)) }; 3];
        let operation = Some(Operation::Launch(Launch { kernel: 3, arguments, ..Launch::default() }));
        let (wait_for, acknowledged) = (vec![1, 300], Some(4));
        let enqueue = Enqueue { queue: 2, event: 301, wait_for, acknowledged, operation, ..Enqueue::default() };
        let usual = Command { command: Some(command::Command::Enqueue(enqueue)) }.encode_to_vec();
        assert!(split_launch(&usual.clone().into()).is_some());
        for (place, byte) in (0..usual.len()).flat_map(|place| (0..=u8::MAX).map(move |byte| (place, byte))) {
            let changed = Bytes::from([&usual[..place], &[byte], &usual[place + 1..]].concat());
            let Some((enqueue, launch)) = split_launch(&changed) else { continue };
            let join =
                |launch| command::Command::Enqueue(Enqueue { operation: Some(Operation::Launch(launch)), ..enqueue });
            assert_eq!(Launch::decode(launch).ok().map(join), Command::decode(changed).ok().and_then(|it| it.command));
        }
    }
}
