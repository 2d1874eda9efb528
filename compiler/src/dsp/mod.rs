//! What is particular to the DSP: C code, units, and machine code that is all made at build time.

mod c;
mod objects;

use ferricl_abi::binary::{Binary, DspCode};
use ferricl_abi::dsp::{MAX_WORK_GROUP_SIZE, Processor};
use ferricl_codegen::Target;
use ferricl_proto::agent::Compiled;
use ferricl_proto::v1::BinaryType;

pub use c::compile_c;
pub use objects::Objects;

use crate::code;

/// Adds the objects to a binary, and to an executable its machine code and its units' kernels.
pub fn finish(binary: &mut Binary, mut objects: Objects, processor: Processor) -> Result<(), String> {
    let firmware = std::mem::take(&mut objects.firmware);
    let code = DspCode { processor: processor.name().into(), firmware, ..DspCode::default() };
    if binary.info.binary_type() != BinaryType::Executable {
        binary.dsp = Some(DspCode { objects: objects.into_bytes(), ..code });
        return Ok(());
    }
    for kernel in &mut binary.info.kernels {
        (kernel.max_work_group_size, kernel.preferred_size_multiple) = (MAX_WORK_GROUP_SIZE, 1);
    }
    binary.dsp = Some(DspCode::default());
    let target = &Target::dsp(processor).map_err(|error| error.to_string())?;
    let variant = code::dsp_variant();
    let kernels = binary.info.kernels.iter().map(|kernel| code::kernel(binary, kernel, &variant, target));
    let kernels = kernels.map(|made| made.map(Compiled::into_code)).collect::<Result<Vec<_>, _>>()?;
    let objects = objects.needed_by(&kernels)?;
    for kernel in objects::unit_kernels(&objects)?.into_iter().chain(code.firmware.clone()) {
        if binary.info.kernels.iter().any(|other| other.name == kernel.name) {
            return Err(format!("two kernels are named `{}`", kernel.name));
        }
        binary.info.kernels.push(kernel);
    }
    binary.dsp = Some(DspCode { kernels, objects, ..code });
    Ok(())
}
