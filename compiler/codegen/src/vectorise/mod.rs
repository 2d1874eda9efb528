//! The passes that turn a function of one work-item into a function of several, in SIMD lanes.

pub mod join_components;
pub mod merge_accesses;
pub mod normalise_control_flow;
pub mod replicate_private;
pub mod split_vectors;
pub mod unroll_row_loops;
pub mod vectorise_loops;
pub mod version_interior;
pub mod widen;
