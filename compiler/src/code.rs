//! A code job: cuts one kernel out of a program, completes it, and has its machine code made.

use ferricl_abi::binary::Binary;
use ferricl_abi::language::MAX_WORK_GROUP_SIZE;
use ferricl_codegen::{CONSTANT, GLOBAL, Target};
use ferricl_llvm::{AttributeIndex, Linkage, Module, Value};
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::{CodeRequest, KernelCode, Variant, variant::Groups};
use ferricl_proto::v1::{BuildJob, KernelInfo, Triple};

use crate::{builtins, narrow_sizes};

pub fn generate(request: &CodeRequest, target: &Target) -> Result<Compiled, String> {
    let binary = Binary::read(&request.binary).map_err(|error| error.to_string())?;
    let name = &request.kernel;
    if name.is_empty() {
        return variables(&binary, target).map(Compiled::Code);
    }
    let info = binary.info.kernels.iter().find(|kernel| kernel.name == *name).ok_or_else(|| no_kernel(name))?;
    let (module, variant) = (complete(&binary, info)?, request.variant.unwrap_or_default());
    ferricl_codegen::generate(&module, info, &variant, &request.constants, target).map_err(|error| error.to_string())
}

pub fn variables(binary: &Binary, target: &Target) -> Result<KernelCode, String> {
    let module = extract(binary, None)?;
    ferricl_codegen::generate_variables(&module, target).map_err(|error| error.to_string())
}

pub fn kernel(binary: &Binary, info: &KernelInfo, variant: &Variant, target: &Target) -> Result<Compiled, String> {
    ferricl_codegen::generate(&complete(binary, info)?, info, variant, &Default::default(), target)
        .map_err(|error| error.to_string())
}

/// The DSP's code is made at the build, so it assumes nothing about a launch.
pub fn dsp_variant() -> Variant {
    Variant { large: true, scalar: true, ..Variant::default() }
}

/// The assembly, explanation or IR that `job` asks for, of each OpenCL C kernel.
pub fn inspect(binary: &Binary, job: &BuildJob, target: &Target) -> Result<String, String> {
    let passes = ferricl_codegen::pass_names();
    if let Some(unknown) = job.print_after.iter().find(|name| !passes.contains(&name.as_str())) {
        return Err(format!("`{unknown:.100}` is not a pass: there are {}", passes.join(", ")));
    }
    let items = job.local_size.iter().fold(1_u64, |items, &size| items.saturating_mul(size));
    if job.local_size.len() > 3 || !(1..=MAX_WORK_GROUP_SIZE).contains(&items) {
        return Err(format!("a local size has up to three numbers, whose product is 1 to {MAX_WORK_GROUP_SIZE}"));
    }
    let of_kernel = |info: &KernelInfo| {
        let size = if info.required_local_size.is_empty() { &job.local_size } else { &info.required_local_size };
        let [x, y, z] = [0, 1, 2].map(|axis| size.get(axis).copied().unwrap_or(1));
        let groups = Some(if size.is_empty() { Groups::RowMultiple(64) } else { Groups::Fixed(Triple { x, y, z }) });
        let variant = match info.sub_group_size {
            _ if binary.dsp.is_some() => dsp_variant(),
            1 => Variant { scalar: true, ..Variant::default() },
            _ => Variant { groups, noalias: true, may_interchange: true, ..Variant::default() },
        };
        ferricl_codegen::inspect(&complete(binary, info)?, info, &variant, target, job).map_err(|it| it.to_string())
    };
    let count = binary.dsp.as_ref().map_or(binary.info.kernels.len(), |code| code.kernels.len());
    binary.info.kernels[..count].iter().map(of_kernel).collect()
}

pub fn may_spin(binary: &Binary, info: &KernelInfo, target: &Target) -> Result<bool, String> {
    ferricl_codegen::may_spin(&complete(binary, info)?, info, target).map_err(|error| error.to_string())
}

/// A kernel, with all that it uses of its program and of the built-in library.
fn complete(binary: &Binary, info: &KernelInfo) -> Result<Module, String> {
    let module = extract(binary, Some(&info.name))?;
    let kernel = module.function(&info.name).ok_or_else(|| no_kernel(&info.name))?;
    if binary.dsp.is_some() {
        narrow_sizes::widen_sizes(&module);
    } else if binary.is_unoptimised() {
        kernel.add_attribute(AttributeIndex::Function, "optnone", 0);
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
    ferricl_codegen::rename_definitions(&program, kernel);
    let wanted = |definition: Value| match kernel {
        Some(name) => definition.name() == name,
        None => [GLOBAL, CONSTANT].contains(&definition.ty().address_space()),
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
