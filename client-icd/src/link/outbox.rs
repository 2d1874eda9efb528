//! Commands that wait for the carrier. It takes them in batches, as fast as the device accepts them.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use ferricl_proto::CHUNK_BYTES;
use ferricl_proto::v1::command::Command as Kind;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{Command, Data, Enqueue};
use rustc_hash::FxHashSet;

use crate::host::region::HostRegion;

/// What a command counts for, apart from its payload.
const COMMAND_WEIGHT: usize = 512;

/// A thread that has added this much stops to send it.
const SEND_WEIGHT: usize = 256 * COMMAND_WEIGHT;

/// Past this much, it waits for the device to catch up.
const FULL_WEIGHT: usize = 8 << 20;

enum Item {
    Command(Kind),
    /// The bytes of a write, which stay in host memory until their turn.
    Upload {
        event: u64,
        source: HostRegion,
        sent: usize,
    },
}

#[derive(Default)]
pub struct Outbox {
    items: VecDeque<Item>,
    /// The writes that have bytes among the items.
    uploads: FxHashSet<u64>,
    weight: usize,
    /// The weight added since a thread last stopped to send.
    fresh: usize,
    carrier: Option<Waker>,
    crowd: Vec<Waker>,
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
        self.weight += weight(&command);
        self.fresh += weight(&command);
        self.add(Item::Command(command));
    }

    pub fn push_upload(&mut self, event: u64, source: HostRegion) {
        self.uploads.insert(event);
        self.add(Item::Upload { event, source, sent: 0 });
    }

    fn add(&mut self, item: Item) {
        self.items.push_back(item);
        if let Some(carrier) = self.carrier.take() {
            carrier.wake();
        }
    }

    /// Forgets the bytes of a write that has ended early: the program may now free them.
    pub fn cancel_upload(&mut self, ended: u64) {
        if self.uploads.remove(&ended) {
            self.items.retain(|item| !matches!(item, Item::Upload { event, .. } if *event == ended));
        }
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.weight = 0;
        self.carrier.take().into_iter().chain(self.crowd.drain(..)).for_each(Waker::wake);
    }

    /// Whether the caller should stop to send.
    pub fn take_due(&mut self) -> bool {
        let due = self.fresh >= SEND_WEIGHT;
        if due {
            self.fresh = 0;
        }
        due
    }

    pub fn poll_room(&mut self, cx: &Context<'_>) -> Poll<()> {
        if self.weight < FULL_WEIGHT {
            return Poll::Ready(());
        }
        self.crowd.push(cx.waker().clone());
        Poll::Pending
    }

    pub fn poll_batch(&mut self, cx: &Context<'_>) -> Poll<Vec<Command>> {
        let mut batch = Vec::with_capacity(self.items.len().min(CHUNK_BYTES / COMMAND_WEIGHT));
        let mut taken = 0;
        while let Some(item) = self.items.pop_front() {
            match item {
                Item::Command(command) if taken > 0 && taken + weight(&command) > CHUNK_BYTES => {
                    self.items.push_front(Item::Command(command));
                    break;
                }
                Item::Command(command) => {
                    taken += weight(&command);
                    batch.push(Command { command: Some(command) });
                }
                Item::Upload { event, source, sent } => {
                    let end = source.bytes().min(sent + CHUNK_BYTES);
                    batch.push(Command { command: Some(Kind::Data(Data { event, bytes: source.lend(sent..end) })) });
                    if end < source.bytes() {
                        self.items.push_front(Item::Upload { event, source, sent: end });
                    } else {
                        self.uploads.remove(&event);
                    }
                    break;
                }
            }
        }
        if batch.is_empty() {
            self.carrier = Some(cx.waker().clone());
            return Poll::Pending;
        }
        self.weight -= taken;
        self.crowd.drain(..).for_each(Waker::wake);
        Poll::Ready(batch)
    }
}
