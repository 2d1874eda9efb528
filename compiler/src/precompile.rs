//! Puts machine code for a named processor in a binary, so that a daemon can run it with no compiler.

use ferricl_abi::binary::Binary;
use ferricl_abi::precompiled::{Code, PROCESSORS, Precompiled, Processor, variants};
use ferricl_codegen::Target;
use ferricl_proto::agent::v1::Variant;
use ferricl_proto::v1::BinaryType;

use crate::code;

pub const ONLY_LINKED: &str = "only a linked program for the CPU can have that target";

/// The CPU device's.
pub fn own_target() -> Result<Target, String> {
    Processor::chosen()?.map_or_else(|| Target::host().map_err(|error| error.to_string()), |chosen| target(chosen.name))
}

pub fn target(name: &str) -> Result<Target, String> {
    let processor = PROCESSORS.iter().find(|processor| processor.name == name).ok_or_else(|| {
        format!("`{name:.100}` is not a target: there are {}", PROCESSORS.map(|known| known.name).join(", "))
    })?;
    Target::new(processor.triple, processor.cpu, processor.features).map_err(|error| error.to_string())
}

pub fn precompile(binary: &Binary, processor: &str, target: &Target) -> Result<Precompiled, String> {
    if binary.dsp.is_some() || binary.info.binary_type() != BinaryType::Executable {
        return Err(ONLY_LINKED.into());
    }
    let mut codes = Vec::new();
    for kernel in &binary.info.kernels {
        for variant in variants(kernel.sub_group_size == 1) {
            let code = code::kernel(binary, kernel, &variant, target)?.into_code();
            codes.push(Code { kernel: kernel.name.clone(), variant, code });
        }
    }
    if binary.info.variable_bytes > 0 || codes.iter().any(|made| made.code.imports_variables) {
        codes.push(Code { kernel: String::new(), variant: Variant::default(), code: code::variables(binary, target)? });
    }
    Ok(Precompiled { processor: processor.into(), codes })
}
