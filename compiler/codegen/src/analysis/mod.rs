//! Facts about functions. Nothing here changes one, but for giving loops their latches.

mod address;
mod calls;
mod cfg;
mod cycles;
mod divergence;
mod effects;
mod frequency;
mod schedule;
mod shape;
mod usual_stride;
mod waiting;

pub use address::{Sum, offset_of};
pub use calls::{callees_first, private_bytes};
pub use cfg::{Cfg, is_irreducible};
pub use divergence::{Divergence, Rules};
pub use effects::Effects;
pub use frequency::frequencies;
pub use schedule::Schedule;
pub use shape::Shape;
pub use usual_stride::usual_stride;
