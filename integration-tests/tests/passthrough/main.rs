//! The pass-through agent, with PoCL for the vendor's driver unless `FERRICL_TEST_DRIVER` names another.
//!
//! These are its own tests. `scripts/test-passthrough` runs others through it too.

mod arguments;
mod builds;
mod discrete;
mod drivers;
mod faults;
mod gpu;
mod overlap;
mod sandbox;
mod strict;
mod transfers;

use std::path::Path;
use std::process::Command;

use ferricl_integration_tests::{Cl, output, use_a_vendors_driver};

fn vendors_device() -> Cl {
    use_a_vendors_driver();
    Cl::new()
}

/// Links `source`, a file of this directory, against PoCL.
fn build_disguised_driver(source: &str, driver: &Path) {
    let source = format!("{}/tests/passthrough/{source}", env!("CARGO_MANIFEST_DIR"));
    output(
        Command::new("cc")
            .args(["-shared", "-fPIC", &source, "-Wl,--no-as-needed", "-l:libpocl.so.2", "-o"])
            .arg(driver),
    );
}
