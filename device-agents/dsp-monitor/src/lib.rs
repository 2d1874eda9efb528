//! The monitor: the Hexagon program that each DSP core runs, and the C library that kernels are linked against.

#![forbid(unsafe_code)]

use std::collections::HashMap;

use object::{Object, ObjectSymbol};

/// A static ELF executable.
pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/monitor"));

/// The headers that DSP code may include, by name.
pub const HEADERS: &[(&str, &str)] = &[
    ("dsp.h", include_str!("../include/dsp.h")),
    ("dsp_c.h", include_str!("../include/dsp_c.h")),
    ("dsp_edmamgr.h", include_str!("../include/dsp_edmamgr.h")),
    ("dsp_unit.h", include_str!("../include/dsp_unit.h")),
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

/// The addresses of the functions that programs may call. The monitor's own are hidden, and so local.
pub fn exports() -> HashMap<&'static str, u32> {
    let image = object::File::parse(IMAGE).expect("the build made an ELF file");
    let functions = image.symbols().filter(|symbol| symbol.is_global() && symbol.kind() == object::SymbolKind::Text);
    functions.filter_map(|symbol| Some((symbol.name().ok()?, symbol.address().try_into().ok()?))).collect()
}
