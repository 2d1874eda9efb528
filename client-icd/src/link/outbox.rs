//! Commands that wait for the carrier. It takes them in batches, as fast as the device accepts them.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use bytes::{Bytes, BytesMut};
use ferricl_ipc::{bulk, frame};
use ferricl_proto::CHUNK_BYTES;
use ferricl_proto::v1::command::Command as Kind;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{Command, Enqueue};
use prost::encoding::message;
use rustc_hash::FxHashSet;

use crate::host::region::HostRegion;

/// What a command counts for, apart from its payload.
pub const COMMAND_WEIGHT: usize = 512;

/// Past this much, a thread waits for the device to catch up.
const FULL_WEIGHT: usize = 8 << 20;

/// How many commands may pass the bytes of an earlier write. The device must hold those that depend on it.
const MOST_OVERTAKING: u64 = 256;

/// The bytes of a write, which stay in host memory until their turn.
struct Upload {
    event: u64,
    source: HostRegion,
    sent: usize,
    /// How many commands came before it.
    place: u64,
}

#[derive(Default)]
pub struct Outbox {
    /// Each is encoded as a field of a `CommandBatch`.
    encoded: BytesMut,
    /// The length and the weight of each.
    commands: VecDeque<(usize, usize)>,
    /// How many commands have left.
    taken: u64,
    uploads: VecDeque<Upload>,
    uploading: FxHashSet<u64>,
    weight: usize,
    /// The weight added since a thread last stopped to send.
    fresh: usize,
    carrier: Option<Waker>,
    crowd: Vec<Waker>,
}

/// It may refer to the program's memory, so the carrier copies it before it passes on another report.
pub struct Batch {
    commands: Bytes,
    /// The next bytes of the write with this event.
    data: Option<(u64, Bytes)>,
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
        self.carrier.take().into_iter().for_each(Waker::wake);
    }

    pub fn push_upload(&mut self, event: u64, source: HostRegion) {
        self.uploading.insert(event);
        self.uploads.push_back(Upload { event, source, sent: 0, place: self.taken + self.commands.len() as u64 });
        self.carrier.take().into_iter().for_each(Waker::wake);
    }

    /// Forgets the bytes of a write that has ended early: the program may now free them.
    pub fn cancel_upload(&mut self, ended: u64) {
        if self.uploading.remove(&ended) {
            self.uploads.retain(|upload| upload.event != ended);
        }
    }

    /// Empties it, and gives what was there for the caller to drop.
    pub fn clear(&mut self) -> Self {
        self.carrier.take().into_iter().chain(self.crowd.drain(..)).for_each(Waker::wake);
        std::mem::take(self)
    }

    /// Whether the caller, who stops to send after this weight, should do so.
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

    /// Has a thread woken when commands next leave.
    pub fn join_crowd(&mut self, waker: Option<&Waker>) {
        self.crowd.extend(waker.cloned());
    }

    pub fn wake_crowd(&mut self) {
        self.crowd.drain(..).for_each(Waker::wake);
    }

    /// Has `carrier` woken by the next addition, and says whether anything waits already.
    pub fn watch(&mut self, carrier: &Waker) -> bool {
        self.carrier = Some(carrier.clone());
        !(self.commands.is_empty() && self.uploads.is_empty())
    }

    /// Some commands, and up to `piece_bytes` of a write.
    pub fn poll_batch(&mut self, piece_bytes: usize, waker: Option<&Waker>) -> Poll<Batch> {
        let last = self.uploads.front().map_or(u64::MAX, |upload| upload.place + MOST_OVERTAKING);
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
            if let Some(carrier) = waker {
                self.watch(carrier);
            }
            return Poll::Pending;
        }
        self.fresh = self.fresh.saturating_sub(taken);
        self.weight -= taken;
        self.wake_crowd();
        Poll::Ready(Batch { commands, data, write_bytes })
    }

    fn next_piece(&mut self, piece_bytes: usize) -> Option<(u64, Bytes)> {
        let Upload { event, source, sent, .. } = self.uploads.front_mut().filter(|it| it.place <= self.taken)?;
        let end = source.bytes().min(*sent + piece_bytes);
        let piece = (*event, source.lend(std::mem::replace(sent, end)..end));
        if end == source.bytes() {
            self.uploading.remove(&piece.0);
            self.uploads.pop_front();
        }
        Some(piece)
    }
}
