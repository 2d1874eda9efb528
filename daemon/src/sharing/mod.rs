//! Shares the machine's memory and cores among the sessions and builds that run on it.

mod budget;
mod fair;
mod governor;
mod registry;
mod sample;
mod usage;

pub use self::budget::{Account, Budget, Holding, Upload};
pub use self::governor::govern;
pub use self::registry::{Registration, Registry, Work};
pub use self::usage::Totals;
