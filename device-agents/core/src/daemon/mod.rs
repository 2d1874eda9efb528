//! What a worker asks of its daemon, and shows it. A worker has one session, so this is the process's state.

pub mod budget;
mod control;

pub(crate) use self::control::{
    await_session, buffers_take_server_memory, check_parcel, deposit_parcel, most_objects, most_queued_commands,
    reserve, send, show_usage, unpack_parcel, unreserve,
};
pub use self::control::{fetch_code, make_room, show_launch, times_kernels};
