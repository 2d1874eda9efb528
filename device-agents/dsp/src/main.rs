use std::process::ExitCode;

use ferricl_core::daemon::budget::CountedHeap;
use ferricl_dsp::{Dsp, DspPlugin, emulator};

#[global_allocator]
static HEAP: CountedHeap = CountedHeap;

fn main() -> ExitCode {
    ferricl_core::plugin::main(DspPlugin, work)
}

fn work() -> ExitCode {
    let outcome = match std::env::args().nth(1).as_deref() {
        Some(emulator::LAUNCH_CORES) => emulator::launch_cores().map(|()| ExitCode::SUCCESS),
        Some(emulator::BECOME_CORE) => Err(emulator::become_core()),
        Some("linker-script") => ferricl_dsp::linker_script()
            .map(|script| print!("{script}"))
            .map(|()| ExitCode::SUCCESS)
            .map_err(Into::into),
        _ => Dsp::power_on().map(Dsp::serve),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}
