//! Facts about functions. The only change that is made here is to give each loop a latch block of its own.

mod address;
mod calls;
mod cfg;
mod cycles;
mod divergence;
mod edge_cases;
mod effects;
mod frequency;
mod lanes;
mod schedule;
mod shape;
mod usual_stride;
mod waiting;

pub use address::{Sum, offset_of};
pub use calls::{callees_first, private_bytes};
pub use cfg::{Cfg, Loop, is_irreducible};
pub use divergence::Divergence;
pub use edge_cases::{can_run_early, edge_cases};
pub use effects::Effects;
pub use frequency::frequencies;
pub use lanes::Analysis;
pub use schedule::{Schedule, branches_on_data};
pub use shape::{Rules, Shape};
pub use usual_stride::usual_stride;
