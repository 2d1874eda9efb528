//! Settles the size of each kernel's sub-groups at the build, since a program may ask for it before any launch.

use std::collections::HashMap;

use ferricl_abi::binary::Binary;
use ferricl_abi::language::SUB_GROUP_SIZES;
use ferricl_codegen::{Effects, Target};
use ferricl_llvm::Module;
use ferricl_proto::v1::BinaryType;

use crate::{code, describe};

/// Where a kernel requires rows of this length, each is a sub-group. Kernels for `cl_intel_subgroups` take that for
/// granted, as Intel's devices do it. A wider vector would also reach into the next row, and so need gathers.
const SHORT_ROW: u64 = 8;

/// Notes the sizes that kernels require, and marks those that must run one work-item at a time with a size of one.
pub fn settle(
    binary: &mut Binary,
    module: &Module,
    effects: &HashMap<String, Effects>,
    host: &Target,
    log: &mut String,
) -> Result<(), String> {
    let executable = binary.info.binary_type() == BinaryType::Executable;
    for index in 0..binary.info.kernels.len() {
        let kernel = &binary.info.kernels[index];
        let (name, effects) = (&kernel.name, &effects[&kernel.name]);
        if let Some(size) = module.function(name).and_then(describe::required_sub_group_size) {
            let offered = u32::try_from(size).ok().filter(|_| SUB_GROUP_SIZES.contains(&size)).ok_or_else(|| {
                format!("kernel `{name}` requires sub-groups of {size}, and this device has {SUB_GROUP_SIZES:?}")
            })?;
            if binary.is_scalar() {
                let exception = "so it is optimised and vectorised whatever the options";
                log.push_str(&format!("note: kernel `{name}` requires sub-groups of {size}, {exception}\n"));
            }
            binary.info.kernels[index].required_sub_group_size = offered;
            continue;
        }
        let mut reason = ferricl_codegen::scalar_reason(module, kernel);
        // Other kernels that spin are found at their launch. This one's program may ask for its sub-groups' size.
        let is_in_doubt = executable && !binary.is_scalar() && effects.uses_sub_groups && effects.signals;
        if reason.is_none() && is_in_doubt && code::may_spin(binary, kernel, host)? {
            reason = Some("its work-items may wait for each other".into());
        }
        if let Some(reason) = reason {
            log.push_str(&format!("note: kernel `{name}` runs one work-item at a time: {reason}\n"));
            binary.info.kernels[index].sub_group_size = 1;
        }
    }
    Ok(())
}

/// A binary may come from a machine with other vectors. A size of one, which marks a scalar kernel, stays.
pub fn set_sizes(binary: &mut Binary, target: &Target) {
    let usual = if binary.is_scalar() { 1 } else { target.sub_group_size() as u64 };
    for kernel in binary.info.kernels.iter_mut().filter(|kernel| kernel.sub_group_size != 1) {
        kernel.sub_group_size = match kernel.required_sub_group_size {
            0 if usual > 1 && kernel.required_local_size.first() == Some(&SHORT_ROW) => SHORT_ROW,
            0 => usual,
            required => required.into(),
        };
    }
}
