//! The choices that the pipeline makes between passes. Nothing here changes the code.

mod axis;
mod estimate;
mod form;
mod interleaving;

pub use axis::{better_axis, may_interchange, one_vector};
pub use form::{forbids_vectorising, has_wide_vectors, is_better_scalar, keep_vectors, scalar_reason};
pub use interleaving::interleave;
