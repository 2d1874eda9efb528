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
mod strangers;
mod strict;
mod transfers;

use std::fs;
use std::path::Path;
use std::process::Command;

use ferricl_integration_tests::{Cl, output, pocl, use_a_vendors_driver};

fn vendors_device() -> Cl {
    use_a_vendors_driver();
    Cl::new()
}

fn build_library(library: &Path, source: &Path, options: &[String]) {
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    output(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-D_GNU_SOURCE", "-Wl,--no-as-needed", "-o"])
            .args([library, source])
            .args(options),
    );
}

/// Links `source`, a file of this directory, against PoCL.
fn build_disguised_driver(source: &str, driver: &Path, options: &[String]) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passthrough").join(source);
    build_library(driver, &source, &[options, &linked_against(&pocl())].concat());
}

/// The options that link a library against the driver which an `.icd` file names.
fn linked_against(icd_file: &Path) -> Vec<String> {
    let driver = fs::read_to_string(icd_file).unwrap();
    match driver.trim().rsplit_once('/') {
        Some((dir, name)) => vec![format!("-L{dir}"), format!("-Wl,-rpath,{dir}"), format!("-l:{name}")],
        None => vec![format!("-l:{}", driver.trim())],
    }
}
