//! What the host and a core's monitor say to each other. Each message is a few little-endian words.

use crate::map::MOST_SECTIONS;
use crate::memory::Memory;

/// The size of an rpmsg message, which is what a board would carry them in.
const MOST_BYTES: usize = 496;
const _: () = assert!(4 * (8 + 4 * MOST_SECTIONS) <= MOST_BYTES);

pub const REPLY_BYTES: usize = 16;

/// The layout of a job in the argument section.
pub const STOP_OFFSET: u32 = 104;
pub const ARGUMENTS_OFFSET: u32 = 128;

/// The state that all cores share: three heaps, each a lock and a pointer.
pub const HEAPS_BYTES: u64 = 24;
pub const LOCK_OFFSETS: [u32; 3] = [0, 8, 16];

pub fn encode(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// A core's first message. Spans are an address and a size.
pub fn setup(memory: &Memory, core: u32, megahertz: u32, heaps: u32, heap: [u32; 2], stack: [u32; 2]) -> Vec<u8> {
    let sections = memory.map.sections.values();
    let count = sections.len().try_into().expect("there are few sections");
    let sections = sections.flat_map(|section| {
        let protection = (0..).zip("rwx".chars()).map(|(bit, right)| u32::from(section.access.contains(right)) << bit);
        [section.base, section.length.0, protection.sum(), section.base - memory.lowest]
    });
    encode([core, megahertz, heaps, heap[0], heap[1], stack[0], stack[1], count].into_iter().chain(sections))
}

/// One core's part of a job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    /// A C function is called once with the argument words. A kernel's entry is called for each group.
    pub is_call: bool,
    pub epoch: u32,
    pub function: u32,
    pub job: u32,
    pub first_group: u32,
    pub group_step: u32,
    pub group_count: u32,
    pub local: u32,
    pub private: u32,
}

impl Request {
    pub fn encode(self) -> Vec<u8> {
        let Self { is_call, epoch, function, job, first_group, group_step, group_count, local, private } = self;
        encode([is_call.into(), epoch, function, job, first_group, group_step, group_count, local, private])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Ready,
    Done,
    Aborted,
    Exited(i32),
    /// The core waits for `printf`'s result.
    Print {
        format: u32,
        arguments: u32,
        size: u32,
    },
    /// The core is about to stop.
    Fault {
        signal: u32,
        address: u32,
    },
}

impl Reply {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let words: Vec<u32> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        Some(match words[..] {
            [0, ..] => Self::Ready,
            [1, ..] => Self::Done,
            [2, ..] => Self::Aborted,
            [3, status, ..] => Self::Exited(status.cast_signed()),
            [4, format, arguments, size] => Self::Print { format, arguments, size },
            [5, signal, address, _] => Self::Fault { signal, address },
            _ => return None,
        })
    }
}
