//! Standard C, compiled for the DSP.

use std::path::Path;

use bytes::Bytes;
use ferricl_abi::dsp::Processor;
use ferricl_codegen::{Output, Target};
use ferricl_proto::v1::SourceFile;

use crate::front_end;
use crate::options::Options;

const ARGUMENTS: &[&str] = &[
    "-xc",
    "-std=gnu17",
    "-ffreestanding",
    "-mrelocation-model",
    "static",
    "-fgnuc-version=4.2.1",
    // TI's compiler takes this as a hint.
    "-D_nassert(condition)=((void)0)",
];

/// Arm's procedure call standard, with floating-point values in their own registers.
const ARM_ARGUMENTS: &[&str] = &["-target-abi", "aapcs", "-mfloat-abi", "hard", "-fno-signed-char"];

/// Returns the object or its assembly, unless the source has errors, and the diagnostics.
pub fn compile_c(
    source: &SourceFile,
    options: &Options,
    processor: Processor,
    output: Output,
    client: &mut dyn FnMut(&Path) -> Option<Bytes>,
) -> (Option<Bytes>, String) {
    let [triple, cpu] = Target::names_of(processor);
    let for_arm = if processor.is_arm() { ARM_ARGUMENTS } else { &[] };
    let arguments = [&["-triple", triple, "-target-cpu", cpu], for_arm, ARGUMENTS].concat();
    let arguments = arguments.into_iter().map(Into::into).chain(options.for_clang.iter().cloned());
    let (module, log) = front_end::run(arguments.collect(), source, &[], ferricl_dsp_monitor::HEADERS, client);
    match module.map(|module| ferricl_codegen::generate_c(&module, processor, output)).transpose() {
        Ok(object) => (object.map(Bytes::from), log),
        Err(error) => (None, format!("{log}error: {error}\n")),
    }
}
