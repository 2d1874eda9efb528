//! The passes that make a function for a whole work-group.

pub mod loop_over_group;
pub mod outline_large_body;
pub mod relax_local_atomics;
