//! How a worker calls a compiled kernel: once for each work-group.

use ferricl_proto::v1::{ParameterInfo, ParameterKind};

/// The symbol of the [`Entry`] in a kernel's object.
pub const ENTRY_SYMBOL: &str = "__ferricl_run_group";

/// The alignment of the argument block, of local and private memory, and of each local argument.
pub const ALIGNMENT: usize = 128;

/// Runs one work-group. `local` and `private` belong to the calling thread, and need no clearing.
pub type Entry = unsafe extern "C" fn(
    arguments: *const u8,
    range: *const Range,
    group: *const Group,
    local: *mut u8,
    private: *mut u8,
);

/// What is the same for every group of a launch.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Range {
    pub dimensions: u64,
    pub global_offset: [u64; 3],
    pub global_size: [u64; 3],
    pub enqueued_local_size: [u64; 3],
    pub group_count: [u64; 3],
    /// An output with this many bytes for each item is too large to stay in the caches. The DSP lacks this field.
    pub least_streamed_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Group {
    pub id: [u64; 3],
    pub size: [u64; 3],
    /// The global id of its first item.
    pub origin: [u64; 3],
    /// The start and length of the running thread's memories, which tell what a generic pointer points into.
    pub local_memory: [u64; 2],
    pub private_memory: [u64; 2],
    pub stack: [u64; 2],
}

/// Where each argument lies in the argument block.
///
/// A value is stored as it is. Everything else takes eight bytes: a buffer's address, a local
/// argument's offset in local memory, the address of an image's descriptor, or a sampler's bits.
#[derive(Clone, Debug)]
pub struct ArgumentLayout {
    pub offsets: Vec<usize>,
    pub size: usize,
}

impl ArgumentLayout {
    pub fn of(parameters: &[ParameterInfo]) -> Self {
        let mut size = 0_usize;
        let offsets = parameters.iter().map(|parameter| {
            let bytes = match parameter.kind() {
                ParameterKind::Value => parameter.size as usize,
                _ => size_of::<u64>(),
            };
            let offset = size.next_multiple_of(bytes.next_power_of_two().min(ALIGNMENT));
            size = offset + bytes;
            offset
        });
        Self { offsets: offsets.collect(), size }
    }
}
