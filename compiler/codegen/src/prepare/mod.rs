//! The passes that turn a kernel, as the front end left it, into one simple function of one work-item.

pub mod answer_queries;
pub mod copy_by_value;
pub mod define_undefined_behaviour;
pub mod describe_for_debugger;
pub mod find_local_atomics;
pub mod inline;
pub mod mark_noalias;
pub mod pass_queries;
pub mod place_local_variables;
pub mod recognise_atomic_adds;
pub mod retarget;
pub mod share_constants;
pub mod simplify;
pub mod specialise_images;
pub mod tidy;
pub mod trust_qualifiers;
pub mod unpack_arguments;
pub mod yield_in_spins;
