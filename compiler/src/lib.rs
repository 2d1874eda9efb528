//! The compiler, which does two kinds of job.
//!
//! [`build`] turns source into a program binary: portable IR, and a description of its kernels.
//! [`generate`] turns one kernel of a binary into machine code, when it is first launched.

mod builtins;
mod call_graph;
mod check;
mod code;
mod describe;
mod dsp;
mod effects;
mod factors;
mod front_end;
mod narrow_sizes;
mod only_read;
mod options;
mod precompile;
mod program;
mod spirv;
mod sub_groups;

pub use code::generate;
pub use precompile::own_target;
pub use program::build;
