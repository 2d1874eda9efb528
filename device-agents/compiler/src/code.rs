//! A code job: cuts one kernel out of a program, completes it, and has its machine code made.

use ferricl_abi::binary::Binary;
use ferricl_codegen::Target;
use ferricl_llvm::{Linkage, Module, Place, Value};
use ferricl_proto::agent::v1::{CodeRequest, KernelCode, Variant};
use ferricl_proto::v1::KernelInfo;

use crate::describe::GLOBAL_SPACE;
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
    let module = extract(binary, |definition| definition.ty().address_space() == GLOBAL_SPACE)?;
    ferricl_codegen::generate_variables(&module, target).map_err(|error| error.to_string())
}

pub fn kernel(binary: &Binary, info: &KernelInfo, variant: &Variant, target: &Target) -> Result<KernelCode, String> {
    let module = extract(binary, |definition| definition.name() == info.name)?;
    let kernel = module.function(&info.name).ok_or_else(|| no_kernel(&info.name))?;
    if binary.dsp.is_some() {
        dsp::widen_sizes(&module);
    } else if binary.is_unoptimised() {
        kernel.add_attribute(Place::Function, "optnone", 0);
    }
    builtins::link(&module)?;
    ferricl_codegen::generate(&module, info, variant, target).map_err(|error| error.to_string())
}

fn no_kernel(name: &str) -> String {
    format!("the program has no kernel `{name}`")
}

/// Reads only the wanted functions and variables, and what they use.
fn extract(binary: &Binary, wanted: impl Fn(Value) -> bool) -> Result<Module, String> {
    let program = Module::parse_lazily(&binary.bitcode)?;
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
