//! What runs on a DSP core, compiled for each processor.
//!
//! - `monitor/` is the portable monitor, which a firmware includes. `ports/` adapts it to a chip.
//! - `runtime/` calls the code that the host has loaded, and is that code's C library together with `library/`. The
//!   host loads it too, so a firmware need not have it. Only the emulated Hexagon has it built in.

#![forbid(unsafe_code)]

mod objects;

use std::collections::HashMap;

use ferricl_abi::dsp::{PORTS, Processor};
use object::{Object, ObjectSymbol, SymbolKind, SymbolScope};

pub use objects::read_object;

/// The runtime's function that the monitor calls.
pub const RUNTIME_SYMBOL: &str = "__ferricl_runtime";

macro_rules! built {
    ($processor:literal, $name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $processor, "/", $name)).as_slice()
    };
}

/// A file that is built for each Arm core.
macro_rules! for_arm {
    ($processor:expr, $name:literal) => {
        match $processor {
            Processor::CortexR5 => Some(built!("cortex-r5", $name)),
            Processor::CortexM4 => Some(built!("cortex-m4", $name)),
            Processor::CortexM7 => Some(built!("cortex-m7", $name)),
            Processor::Hexagon | Processor::Other => None,
        }
    };
}

/// How qemu runs a core.
pub struct Emulated {
    pub program: &'static str,
    pub arguments: &'static [&'static str],
    /// A static ELF executable.
    pub image: &'static [u8],
}

pub fn emulated(processor: Processor) -> Option<Emulated> {
    let (program, arguments): (_, &[_]) = match processor {
        Processor::Hexagon => ("qemu-hexagon", &[]),
        Processor::CortexR5 => ("qemu-arm", &["-cpu", "cortex-r5f"]),
        // In user mode, qemu 7.2 cannot start a Cortex-M. This processor has all the instructions of our code for one.
        Processor::CortexM4 | Processor::CortexM7 => ("qemu-arm", &["-cpu", "max"]),
        Processor::Other => return None,
    };
    Some(Emulated {
        program,
        arguments,
        image: for_arm!(processor, "emulator").unwrap_or(built!("hexagon", "emulator")),
    })
}

/// The runtime as a relocatable object, if the host must load it.
pub fn runtime(processor: Processor) -> Option<&'static [u8]> {
    for_arm!(processor, "runtime.o")
}

/// A relocatable object with the monitor, the vrings, the resource table, and the library that compiled code calls.
pub fn monitor(processor: Processor) -> Option<&'static [u8]> {
    for_arm!(processor, "monitor.o")
}

/// One of the [`PORTS`], as a relocatable object.
pub fn port(processor: Processor, name: &str) -> Option<&'static [u8]> {
    let objects = [for_arm!(processor, "qemu.o")?, for_arm!(processor, "qemu-write-back.o")?];
    PORTS.iter().position(|&port| port == name).map(|index| objects[index])
}

/// The headers that DSP code may include, by name.
pub const HEADERS: &[(&str, &str)] = &[
    ("dsp.h", include_str!("../include/dsp.h")),
    ("dsp_c.h", include_str!("../include/dsp_c.h")),
    ("dsp_edmamgr.h", include_str!("../include/dsp_edmamgr.h")),
    ("dsp_unit.h", include_str!("../include/dsp_unit.h")),
    ("ferricl_monitor.h", include_str!("../monitor/ferricl_monitor.h")),
    ("ferricl_port.h", include_str!("../monitor/ferricl_port.h")),
    ("ferricl_protocol.h", include_str!("../monitor/ferricl_protocol.h")),
    ("limits.h", include_str!("../include/limits.h")),
    ("math.h", include_str!("../include/math.h")),
    ("stdarg.h", include_str!("../include/stdarg.h")),
    ("stdbool.h", include_str!("../include/stdbool.h")),
    ("stddef.h", include_str!("../include/stddef.h")),
    ("stdint.h", include_str!("../include/stdint.h")),
    ("stdio.h", include_str!("../include/stdio.h")),
    ("stdlib.h", include_str!("../include/stdlib.h")),
    ("string.h", include_str!("../include/string.h")),
];

/// The functions that programs may call. They have their addresses only where there is no [`runtime`] to load.
pub fn exports(processor: Processor) -> HashMap<&'static str, u32> {
    let Some(file) = runtime(processor).or(emulated(processor).map(|emulated| emulated.image)) else {
        return HashMap::new();
    };
    let file = object::File::parse(file).expect("the build made an ELF file");
    let is_exported =
        |symbol: &object::Symbol| (symbol.scope(), symbol.kind()) == (SymbolScope::Dynamic, SymbolKind::Text);
    let functions = file.symbols().filter(is_exported);
    functions.filter_map(|symbol| Some((symbol.name().ok()?, symbol.address().try_into().ok()?))).collect()
}
