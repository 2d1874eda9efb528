//! Encoded commands that have not been sent. The transport takes them in batches, as fast as the device accepts them.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use ferricl_ipc::{bulk, frame};
use ferricl_proto::CHUNK_BYTES;
use ferricl_proto::v1::command::Command as Kind;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{Command, Enqueue};
use prost::encoding::message;
use rustc_hash::FxHashSet;

use crate::host::region::HostRegion;

/// A command's weight is this much, plus its payload's bytes. Weight decides when to send and when to wait.
pub const COMMAND_WEIGHT: usize = 512;

/// Past this much, a thread waits for the device to catch up.
const FULL_WEIGHT: usize = 8 << 20;

/// How many commands may be sent ahead of an earlier write's bytes. The device must hold those that depend on the write.
const MAX_OVERTAKING: u64 = 256;

/// The bytes of a write, which stay in host memory until their turn.
struct Upload {
    event: u64,
    source: HostRegion,
    sent: usize,
    /// How many commands came before it.
    position: u64,
}

#[derive(Default)]
pub struct Outbox {
    /// Each is encoded as a field of a `CommandBatch`.
    encoded: BytesMut,
    /// The length and the weight of each.
    commands: VecDeque<(usize, usize)>,
    /// How many commands have been taken.
    taken: u64,
    uploads: VecDeque<Upload>,
    uploading: FxHashSet<u64>,
    /// The write whose last bytes the latest batch may still point to.
    lent: Option<u64>,
    weight: usize,
    /// The weight added since a thread last stopped to send.
    fresh: usize,
    pub wakeups: Wakeups,
}

/// Who should be woken after the latest change.
#[derive(Default)]
pub struct Wakeups {
    /// The transport, because there is more to send.
    pub sender: bool,
    /// The threads that are waiting for room, or for a write to be sent.
    pub waiters: bool,
}

/// A batch may point into the program's memory, so the transport must copy it before it handles another report.
pub struct Batch {
    pub(super) commands: Bytes,
    /// The next bytes of the write with this event.
    pub(super) data: Option<(u64, Bytes)>,
    /// The size of that whole write.
    pub write_bytes: usize,
}

impl Batch {
    /// The bytes that follow what [`Self::put_head`] writes.
    pub fn tail(&self) -> &[u8] {
        self.data.as_ref().map_or(&[], |(_, bytes)| bytes)
    }

    pub fn put_head(&self, out: &mut Vec<u8>) {
        if !self.commands.is_empty() {
            out.extend(frame::header(self.commands.len()));
            out.extend_from_slice(&self.commands);
        }
        if let Some((event, bytes)) = &self.data {
            bulk::put_head(out, bulk::COMMANDS_FIELD, *event, bytes.len());
        }
    }
}

fn weight(command: &Kind) -> usize {
    COMMAND_WEIGHT
        + match command {
            Kind::Enqueue(Enqueue { operation: Some(Operation::Write(write)), .. }) => write.data.len(),
            Kind::CreateProgram(program) => program.binary.len(),
            _ => 0,
        }
}

impl Outbox {
    pub fn push(&mut self, command: Kind) {
        let (weight, start) = (weight(&command), self.encoded.len());
        self.weight += weight;
        self.fresh += weight;
        message::encode(bulk::COMMANDS_FIELD, &Command { command: Some(command) }, &mut self.encoded);
        self.commands.push_back((self.encoded.len() - start, weight));
        self.wakeups.sender = true;
    }

    pub fn push_upload(&mut self, event: u64, source: HostRegion) {
        self.uploading.insert(event);
        self.uploads.push_back(Upload { event, source, sent: 0, position: self.taken + self.commands.len() as u64 });
        self.wakeups.sender = true;
    }

    /// Forgets the bytes of a write that has ended early: the program may now free them.
    pub fn cancel_upload(&mut self, ended: u64) {
        if self.uploading.remove(&ended) {
            self.uploads.retain(|upload| upload.event != ended);
        }
    }

    /// Notes that the transport has copied the latest batch.
    pub fn note_copied(&mut self) {
        self.wakeups.waiters |= self.lent.take().is_some();
    }

    /// Whether the memory of this write, which was sent unasked, may still be read.
    pub fn needs_source(&self, event: u64) -> bool {
        self.uploading.contains(&event) || self.lent == Some(event)
    }

    pub fn clear(&mut self) {
        *self = Self { wakeups: Wakeups { sender: true, waiters: true }, ..Self::default() };
    }

    /// Returns true, once, when `weight` has been added since a thread last stopped to send.
    pub fn take_due(&mut self, weight: usize) -> bool {
        let due = self.fresh >= weight;
        if due {
            self.fresh = 0;
        }
        due
    }

    pub fn is_full(&self) -> bool {
        self.weight >= FULL_WEIGHT
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty() && self.uploads.is_empty()
    }

    /// Takes some commands, and up to `piece_bytes` of a write.
    pub fn take_batch(&mut self, piece_bytes: usize) -> Option<Batch> {
        let last = self.uploads.front().map_or(u64::MAX, |upload| upload.position + MAX_OVERTAKING);
        let (mut bytes, mut taken) = (0, 0);
        while self.taken < last
            && let Some((length, weight)) =
                self.commands.pop_front_if(|next| taken == 0 || taken + next.1 <= CHUNK_BYTES)
        {
            (bytes, taken) = (bytes + length, taken + weight);
            self.taken += 1;
        }
        let commands = self.encoded.split_to(bytes).freeze();
        let write_bytes = self.uploads.front().map_or(0, |upload| upload.source.bytes());
        let data = self.next_piece(piece_bytes);
        if commands.is_empty() && data.is_none() {
            return None;
        }
        self.fresh = self.fresh.saturating_sub(taken);
        self.weight -= taken;
        self.wakeups.waiters = true;
        Some(Batch { commands, data, write_bytes })
    }

    fn next_piece(&mut self, piece_bytes: usize) -> Option<(u64, Bytes)> {
        let Upload { event, source, sent, .. } = self.uploads.front_mut().filter(|it| it.position <= self.taken)?;
        let end = source.bytes().min(*sent + piece_bytes);
        let piece = (*event, source.lend(std::mem::replace(sent, end)..end));
        if end == source.bytes() {
            self.uploading.remove(&piece.0);
            self.lent = Some(piece.0);
            self.uploads.pop_front();
        }
        Some(piece)
    }
}
