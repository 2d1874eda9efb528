use std::error::Error;
use std::io::Write;
use std::process::ExitCode;

use ferricl_core::daemon::budget::CountedHeap;
use ferricl_dsp::{Dsp, DspPlugin, board, emulator};

#[global_allocator]
static HEAP: CountedHeap = CountedHeap;

fn main() -> ExitCode {
    ferricl_core::plugin::main(DspPlugin, work)
}

fn work() -> ExitCode {
    let outcome = match std::env::args_os().nth(1).as_ref().and_then(|word| word.to_str()) {
        Some(emulator::LAUNCH_CORES) => emulator::launch_cores().map(|()| ExitCode::SUCCESS),
        Some(board::LAUNCH_BOARD) => board::launch_cores().map(|()| ExitCode::SUCCESS),
        Some(emulator::BECOME_CORE) => Err(emulator::become_core()),
        Some(task @ ("linker-script" | "firmware")) => serve_compile_command(task).map(|()| ExitCode::SUCCESS),
        _ => Dsp::power_on().map(Dsp::serve),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}

/// For `ferricl compile`. The arguments are the core, and for a firmware its port, which may be empty, and its objects.
fn serve_compile_command(task: &str) -> Result<(), Box<dyn Error>> {
    let mut words = std::env::args_os().skip(2);
    let core = words.next().map_or(Ok(0), |word| word.to_string_lossy().parse())?;
    let output = if task == "firmware" {
        let port = words.next().unwrap_or_default();
        let objects = words.map(std::fs::read).collect::<Result<Vec<_>, _>>()?;
        ferricl_dsp::link_firmware(core, port.to_str().filter(|name| !name.is_empty()), &objects)?
    } else {
        ferricl_dsp::linker_script(core)?.into_bytes()
    };
    Ok(std::io::stdout().write_all(&output)?)
}
