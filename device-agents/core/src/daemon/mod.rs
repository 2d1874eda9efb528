//! What a worker asks of its daemon, and shows it. A worker has one session, so this is the process's state.

pub mod budget;
mod code;
mod control;

pub use self::code::fetch_code;
pub(crate) use self::code::{collect_code, is_prefetched, prefetch_code};
pub(crate) use self::control::{
    await_session, buffers_take_server_memory, check_parcel, check_program, deposit_parcel, most_objects,
    most_queued_commands, reserve, send, show_usage, unpack_parcel, unreserve,
};
pub use self::control::{make_room, show_launch, show_numbered_launch, times_kernels};
