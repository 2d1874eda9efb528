//! What the host and a core's monitor say to each other. The monitor's `ferricl_protocol.h` is the other side of it.

use ferricl_abi::dsp::{Processor, UnitKernel};

use crate::map::{MOST_SECTIONS, Map};

/// The protocol's. A monitor reports its own in [`Reply::Ready`].
pub const VERSION: u32 = 1;

/// The payload of an rpmsg message, and so the most that a reply can have.
pub const REPLY_BYTES: usize = 496;
const _: () = assert!(4 * (13 + 4 * MOST_SECTIONS) <= REPLY_BYTES);

/// The layout of a job in the argument section.
pub const STOP_OFFSET: u32 = 104;
pub const ARGUMENTS_OFFSET: u32 = 128;

/// The state that all cores share: three heaps, each a lock and a pointer.
pub const HEAPS_BYTES: u64 = 24;
pub const LOCK_OFFSETS: [u32; 3] = [0, 8, 16];

const SETUP: u32 = 1;
const DESCRIBE: u32 = 2;
const PRINTED: u32 = 6;

pub fn encode(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// A session's first message to a core. Spans are an address and a size.
pub struct Setup {
    /// Any number. The answer repeats it, and so differs from one that was meant for an earlier session.
    pub session: u32,
    pub core: u32,
    pub megahertz: u32,
    /// The function that runs loaded code, or zero.
    pub runtime: u32,
    pub heaps: u32,
    pub heap: [u32; 2],
    /// It begins with a guard of [`Map::granule`] bytes.
    pub stack: [u32; 2],
}

impl Setup {
    pub fn encode(&self, map: &Map) -> Vec<u8> {
        let Self { session, core, megahertz, runtime, heaps, heap, stack } = *self;
        let count = map.sections.len().try_into().expect("there are few sections");
        let lowest = map.sections.values().map(|section| section.base).min().unwrap_or(0);
        let sections = map.sections.values().flat_map(|section| {
            let access = (0..).zip("rwx".chars()).map(|(bit, right)| u32::from(section.access.contains(right)) << bit);
            [section.base, section.length.0, access.sum(), section.base - lowest]
        });
        let first = [SETUP, VERSION, session, core, megahertz, runtime, heaps];
        encode(first.into_iter().chain(heap).chain(stack).chain([map.granule(), count]).chain(sections))
    }
}

/// Asks for a [`Reply::Kernel`].
pub fn describe(index: u32) -> Vec<u8> {
    encode([DESCRIBE, index])
}

/// The answer to [`Reply::Print`] and [`Reply::Text`].
pub fn printed(succeeded: bool) -> Vec<u8> {
    encode([PRINTED, if succeeded { 0 } else { u32::MAX }])
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Run {
    /// One call of a kernel in the firmware's table. `function` is its index.
    Kernel = 3,
    /// A call of an OpenCL C kernel's entry for each group.
    #[default]
    Groups,
    /// One call of a loaded C function.
    Function,
}

/// One core's part of a job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub kind: Run,
    /// The core forgets the code in its cache whenever this has changed.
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
        let Self { kind, epoch, function, job, first_group, group_step, group_count, local, private } = self;
        encode([kind as u32, epoch, function, job, first_group, group_step, group_count, local, private])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// `kernels` is the length of the firmware's table.
    Ready {
        version: u32,
        kernels: u32,
        session: u32,
        /// What the firmware was compiled for.
        processor: Processor,
    },
    Done,
    Aborted,
    Exited(i32),
    /// The core waits for [`printed`].
    Print {
        format: u32,
        arguments: u32,
        size: u32,
    },
    /// The core does nothing more until it is restarted.
    Fault {
        is_instruction: bool,
        address: u32,
    },
    /// An entry of the firmware's table, whose `function` is its index, or what is wrong with that entry.
    Kernel(Result<UnitKernel, String>),
    /// What a kernel of the firmware prints. The core waits for [`printed`].
    Text(Vec<u8>),
    Refused,
}

impl Reply {
    /// `None` for a damaged message.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk::<16>()?;
        let [kind, a, b, c] = std::array::from_fn(|index| u32::from_le_bytes(header.as_chunks().0[index]));
        Some(match kind {
            0 => {
                let processor = *Processor::ALL.get(u32::from_le_bytes(*rest.first_chunk()?) as usize)?;
                Self::Ready { version: a, kernels: b, session: c, processor }
            }
            1 => Self::Done,
            2 => Self::Aborted,
            3 => Self::Exited(a.cast_signed()),
            4 => Self::Print { format: a, arguments: b, size: c },
            5 => Self::Fault { is_instruction: a == 2, address: b },
            6 => Self::Kernel(UnitKernel::read(&mut &bytes[4..])),
            7 => Self::Text(rest.get(..a as usize)?.to_vec()),
            8 => Self::Refused,
            _ => return None,
        })
    }
}
