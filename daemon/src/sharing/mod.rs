//! Shares the machine's memory and cores among the sessions and builds that run on it.

mod budget;
mod fair;
mod governor;
mod machine;
mod process;
mod registry;
mod sample;
mod upload;

pub use self::budget::{Account, Budget, Holding};
pub use self::governor::govern;
pub use self::machine::default_budget;
pub use self::process::{Resident, Stat};
pub use self::registry::{Listing, Registry, Work};
pub use self::upload::Upload;
