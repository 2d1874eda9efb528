//! Turns one kernel into machine code that runs a whole work-group.
//!
//! Start at `pipeline`, which lists the passes. `prepare` simplifies the code of one work-item, `vectorise` widens it
//! to run several in SIMD lanes, `group` loops over the work-group, and `finish` readies it for LLVM's back end.
//! `policy` makes the choices between passes, by the numbers in `cost`.

#![forbid(unsafe_code)]

mod analysis;
mod assumptions;
mod cost;
mod error;
mod explain;
mod finish;
mod group;
mod instructions;
mod ir;
mod kernel;
mod pipeline;
mod plan;
mod policy;
mod prepare;
mod remarks;
mod target;
#[cfg(test)]
mod tests;
mod vectorise;

pub use analysis::Effects;
pub use error::Error;
pub use explain::inspect;
pub use ir::address_space::{CONSTANT, GLOBAL, LOCAL};
pub use ir::symbols::{OUTLINED, rename_definitions};
pub use pipeline::{generate, generate_c, generate_variables, may_spin, pass_names};
pub use policy::scalar_reason;
pub use prepare::describe_for_debugger::BODY_PREFIX;
pub use target::{Output, Target};
