//! The choices that the pipeline makes between passes. Nothing here changes the code.

mod axis;
mod estimate;
mod form;
mod interior;
mod interleaving;
mod width;

pub use axis::{better_axis, may_interchange, one_vector, strays_from_rows};
pub use form::{forbids_vectorising, has_wide_vectors, keep_vectors, prefers_scalar, scalar_reason};
pub use interior::edge_cases_to_check;
pub use interleaving::interleave;
pub use width::{join_columns, widen_for_arithmetic};
