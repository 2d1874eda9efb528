//! The pass-through agent, with PoCL for the vendor's driver unless `FERRICL_TEST_DRIVER` names another.
//!
//! These are its own tests. `scripts/test-passthrough` runs others through it too.

mod arguments;
mod builds;
mod discrete;
mod drivers;
mod faults;
mod gpu;
mod transfers;

use ferricl_integration_tests::{Cl, use_a_vendors_driver};

fn vendors_device() -> Cl {
    use_a_vendors_driver();
    Cl::new()
}
