//! Reads `CommandBatch`es one command at a time, so that a batch is never held whole and the bytes
//! of a transfer go from the ring straight into their buffer.

use std::io::{self, BufRead, BufReader, Read, Take};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::BytesMut;
use ferricl_ipc::bulk::{self, HEAD_BYTES};
use ferricl_ipc::frame;
use ferricl_ipc::ring::Ring;
use ferricl_proto::v1::Command;
use prost::Message;
use prost::encoding::WireType;

use crate::daemon::{self, budget};
use crate::failure::Fatal;
use crate::memory::saturate;

const COMMANDS_FIELD: u64 = bulk::COMMANDS_FIELD as u64;

/// That field's first byte.
const COMMAND_KEY: u8 = (COMMANDS_FIELD << 3 | WireType::LengthDelimited as u64).to_le_bytes()[0];

/// Small commands share an allocation of this size.
const ARENA_BYTES: usize = 4096;

/// The most bytes held for writes that cannot start yet.
const MOST_EARLY_BYTES: usize = 256 << 20;

/// The most commands that are read while a device is at work on earlier ones.
const MOST_AHEAD: u64 = 4096;

/// Whether a client is so far ahead of a device that is at work that it must wait, as it does for a kernel on the CPU.
pub(crate) fn is_far_ahead(unfinished: u64) -> bool {
    unfinished > MOST_AHEAD.min(daemon::most_queued_commands() as u64 / 2)
}

/// Whether a session must stop reading until its device has done some work, because it holds so many bytes of writes,
/// or more than the budget has room for. With none under way, those writes wait for a user event, and their client
/// should have sent them `on_request`.
pub fn must_pause(early_bytes: usize, is_busy: bool) -> Result<bool, Fatal> {
    match budget::charge_heap() {
        Ok(()) => {}
        Err(_) if is_busy => return Ok(true),
        Err(refusal) => budget::check_overdraft(&refusal)?,
    }
    match early_bytes > MOST_EARLY_BYTES {
        true if !is_busy => Err(Fatal::Exhausted {
            what: "bytes of writes that are waiting and not `on_request`",
            limit: MOST_EARLY_BYTES,
        }),
        is_over => Ok(is_over),
    }
}

/// A stream of commands.
pub trait Source: Read {
    /// `None` if a read would not block. Otherwise, a file that becomes readable when that changes.
    fn doorbell_if_empty(&self) -> io::Result<Option<BorrowedFd<'_>>>;

    /// That file, once the last call has given it.
    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// The oldest file that the client has sent beside its commands.
    fn take_file(&self) -> Option<OwnedFd> {
        None
    }

    /// Says how large the write is that the next bytes belong to.
    fn expect(&self, _bytes: usize) {}
}

impl Source for &Ring {
    fn doorbell_if_empty(&self) -> io::Result<Option<BorrowedFd<'_>>> {
        Ok(Ring::doorbell_if_empty(self)?.map(AsFd::as_fd))
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(Ring::doorbell(self).as_fd())
    }

    fn take_file(&self) -> Option<OwnedFd> {
        Ring::take_file(self)
    }

    fn expect(&self, bytes: usize) {
        Ring::expect(self, bytes);
    }
}

impl Source for &[u8] {
    fn doorbell_if_empty(&self) -> io::Result<Option<BorrowedFd<'_>>> {
        Ok(None)
    }
}

pub enum Incoming<'a, R> {
    Command(Command),
    /// A `Data` command, whose `count` bytes must be read before anything else.
    Data {
        event: u64,
        count: usize,
        bytes: Payload<'a, R>,
    },
}

/// The bytes of a `Data` command.
pub struct Payload<'a, R>(io::Chain<&'a [u8], &'a mut Take<BufReader<R>>>);

impl<R: Read> Read for Payload<'_, R> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        self.0.read(target)
    }
}

impl<R> Payload<'_, R> {
    /// How many bytes have left the stream, and are still to be read here.
    pub fn read_ahead(&self) -> usize {
        let (first, batch) = self.0.get_ref();
        first.len() + batch.get_ref().buffer().len()
    }

    /// Notes that the caller, having read all of those, has taken `count` more from the stream itself.
    pub fn bypass(&mut self, count: usize) {
        let batch = self.0.get_mut().1;
        batch.set_limit(batch.limit() - count as u64);
    }
}

pub struct Inbox<R> {
    /// Limited to the rest of the current batch.
    batch: Take<BufReader<R>>,
    head: [u8; HEAD_BYTES],
    arena: BytesMut,
    /// What `is_idle` has come upon.
    found: Option<Found>,
}

enum Found {
    /// Of this length.
    Command(usize),
    End,
}

impl<R: Source> Inbox<R> {
    pub fn new(stream: R) -> Self {
        Self { batch: BufReader::new(stream).take(0), head: [0; HEAD_BYTES], arena: BytesMut::new(), found: None }
    }

    pub fn doorbell_if_empty(&self) -> io::Result<Option<BorrowedFd<'_>>> {
        let stream = self.batch.get_ref();
        if stream.buffer().is_empty() { stream.get_ref().doorbell_if_empty() } else { Ok(None) }
    }

    /// Whether no command has begun to arrive. It passes over what is not a command, such as a client's receipt.
    pub fn is_idle(&mut self) -> Result<bool, Fatal> {
        while self.found.is_none() && self.doorbell_if_empty()?.is_none() {
            self.found = self.step()?;
        }
        Ok(self.found.is_none())
    }

    pub fn take_file(&self) -> Option<OwnedFd> {
        self.batch.get_ref().get_ref().take_file()
    }

    /// `None` at the end of the stream.
    #[allow(clippy::should_implement_trait, reason = "what it gives borrows from it")]
    pub fn next(&mut self) -> Result<Option<Incoming<'_, R>>, Fatal> {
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
            return Ok(Some(Incoming::Data { event, count, bytes: Payload(Read::chain(first, &mut self.batch)) }));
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

fn decode<'a, R>(arena: &mut BytesMut) -> Result<Option<Incoming<'a, R>>, Fatal> {
    let command = Command::decode(arena.split().freeze());
    command.map(|command| Some(Incoming::Command(command))).map_err(|cause| Fatal::Malformed(cause.to_string()))
}

pub fn skip(bytes: &mut impl Read, count: usize) -> io::Result<()> {
    match io::copy(&mut bytes.take(count as u64), &mut io::sink())? {
        skipped if skipped == count as u64 => Ok(()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
