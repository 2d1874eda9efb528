//! The passes that turn a kernel, as the front end left it, into one function of one item.

mod answer_queries;
mod choose_inlining;
mod copy_by_value;
mod defuse;
mod describe_for_debugger;
mod keep_buffers_apart;
mod name_apart;
mod pass_queries;
mod place_local_variables;
mod retarget;
mod share_constants;
mod trust_qualifiers;
mod unpack_arguments;
mod yield_in_spins;

pub use answer_queries::{Assumptions, answer_queries};
pub use choose_inlining::choose_inlining;
pub use copy_by_value::copy_by_value;
pub use defuse::defuse;
pub use describe_for_debugger::describe_for_debugger;
pub use keep_buffers_apart::{buffer_of, keep_buffers_apart};
pub use name_apart::name_apart;
pub use pass_queries::pass_queries;
pub use place_local_variables::place_local_variables;
pub use retarget::{Variables, retarget, wants_no_optimisation};
pub use share_constants::{Sharing, share_constants};
pub use trust_qualifiers::{forget_restrict, mark_constant_loads};
pub use unpack_arguments::unpack_arguments;
pub use yield_in_spins::yield_in_spins;
