//! A code job: cuts one kernel out of a program, completes it, and has its machine code made.

use ferricl_abi::binary::Binary;
use ferricl_codegen::Target;
use ferricl_llvm::{Linkage, Module, Place, Value};
use ferricl_proto::agent::v1::{CodeRequest, KernelCode, Variant};
use ferricl_proto::v1::KernelInfo;

use crate::describe::{CONSTANT_SPACE, GLOBAL_SPACE};
use crate::{builtins, dsp};

pub fn generate(request: &CodeRequest, target: &Target) -> Result<KernelCode, String> {
    let binary = Binary::read(&request.binary).map_err(|error| error.to_string())?;
    let name = &request.kernel;
    if name.is_empty() {
        return variables(&binary, target);
    }
    let info = binary.info.kernels.iter().find(|kernel| kernel.name == *name).ok_or_else(|| no_kernel(name))?;
    kernel(&binary, info, &request.variant.unwrap_or_default(), target)
}

pub fn variables(binary: &Binary, target: &Target) -> Result<KernelCode, String> {
    let module = extract(binary, None)?;
    ferricl_codegen::generate_variables(&module, target).map_err(|error| error.to_string())
}

pub fn kernel(binary: &Binary, info: &KernelInfo, variant: &Variant, target: &Target) -> Result<KernelCode, String> {
    ferricl_codegen::generate(&complete(binary, info)?, info, variant, target).map_err(|error| error.to_string())
}

pub fn may_spin(binary: &Binary, info: &KernelInfo, target: &Target) -> Result<bool, String> {
    ferricl_codegen::may_spin(&complete(binary, info)?, info, target).map_err(|error| error.to_string())
}

/// A kernel, with all that it uses of its program and of the built-in library.
fn complete(binary: &Binary, info: &KernelInfo) -> Result<Module, String> {
    let module = extract(binary, Some(&info.name))?;
    let kernel = module.function(&info.name).ok_or_else(|| no_kernel(&info.name))?;
    if binary.dsp.is_some() {
        dsp::widen_sizes(&module);
    } else if binary.is_unoptimised() {
        kernel.add_attribute(Place::Function, "optnone", 0);
    }
    builtins::link(&module)?;
    Ok(module)
}

fn no_kernel(name: &str) -> String {
    format!("the program has no kernel `{name}`")
}

/// Reads only one kernel, or else the program's data, and what that uses.
fn extract(binary: &Binary, kernel: Option<&str>) -> Result<Module, String> {
    let program = Module::parse_lazily(&binary.bitcode)?;
    ferricl_codegen::name_apart(&program, kernel);
    let wanted = |definition: Value| match kernel {
        Some(name) => definition.name() == name,
        None => [GLOBAL_SPACE, CONSTANT_SPACE].contains(&definition.ty().address_space()),
    };
    let functions = program.functions().into_iter().map(|function| function.0);
    let variables = program.globals().into_iter().map(|variable| variable.0);
    for definition in functions.chain(variables).filter(|value| !value.is_declaration()) {
        let linkage = if wanted(definition) { Linkage::LLVMExternalLinkage } else { Linkage::LLVMInternalLinkage };
        definition.set_linkage(linkage);
    }
    let module = Module::empty();
    module.link(program)?;
    Ok(module)
}
