//! The passes that turn a kernel, as the front end left it, into one function of one item.

mod answer_queries;
mod choose_inlining;
mod copy_by_value;
mod defuse;
mod describe_for_debugger;
mod keep_buffers_apart;
mod pass_queries;
mod place_local_variables;
mod retarget;
mod unpack_arguments;

pub use answer_queries::{Assumptions, answer_queries};
pub use choose_inlining::choose_inlining;
pub use copy_by_value::copy_by_value;
pub use defuse::defuse;
pub use describe_for_debugger::describe_for_debugger;
pub use keep_buffers_apart::{buffer_of, keep_buffers_apart};
pub use pass_queries::pass_queries;
pub use place_local_variables::place_local_variables;
pub use retarget::{Variables, retarget, wants_no_optimisation};
pub use unpack_arguments::{Parameter, is_given_pointer, unpack_arguments};

/// The front end's numbers for OpenCL's address spaces.
pub const GLOBAL: u32 = 1;
pub const LOCAL: u32 = 3;
pub const CONSTANT: u32 = 4;
