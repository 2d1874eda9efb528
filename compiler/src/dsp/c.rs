//! Standard C, compiled for the DSP.

use std::path::Path;

use bytes::Bytes;
use ferricl_codegen::{Output, Target};
use ferricl_proto::v1::SourceFile;

use crate::front_end;
use crate::options::Options;

const ARGUMENTS: &[&str] = &[
    "-triple=hexagon-unknown-linux-musl",
    "-target-cpu",
    "hexagonv67",
    "-xc",
    "-std=gnu17",
    "-ffreestanding",
    "-mrelocation-model",
    "static",
    "-fgnuc-version=4.2.1",
    // TI's compiler takes this as a hint.
    "-D_nassert(condition)=((void)0)",
];

/// Returns the object or its assembly, unless the source has errors, and the diagnostics.
pub fn compile_c(
    source: &SourceFile,
    options: &Options,
    target: &Target,
    output: Output,
    client: &mut dyn FnMut(&Path) -> Option<Bytes>,
) -> (Option<Bytes>, String) {
    let arguments = ARGUMENTS.iter().map(|&word| word.into()).chain(options.for_clang.iter().cloned());
    let (module, log) = front_end::run(arguments.collect(), source, &[], ferricl_dsp_monitor::HEADERS, client);
    match module.map(|module| ferricl_codegen::generate_c(&module, target, output)).transpose() {
        Ok(object) => (object.map(Bytes::from), log),
        Err(error) => (None, format!("{log}error: {error}\n")),
    }
}
