use std::process::ExitCode;

use ferricl_dsp::{Dsp, emulator};

fn main() -> ExitCode {
    let outcome = match std::env::args().nth(1).as_deref() {
        Some(emulator::KEEP_CORES) => emulator::keep_cores().map(|()| ExitCode::SUCCESS),
        Some(emulator::BECOME_CORE) => Err(emulator::become_core()),
        _ => Dsp::power_on().map(ferricl_core::run_worker),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}
