//! Describes a built program's kernels, from what the driver says of them.

use std::collections::BTreeSet;

use ferricl_core::{Failure, require, saturate};
use ferricl_proto::v1::{KernelInfo, ParameterInfo, ParameterKind};
use opencl_sys as cl;

use super::builder::Builder;
use super::format::{SourceBundle, Unit};
use super::{module, options, types};
use crate::describe;
use crate::driver::{Kernel, Program};

/// The unit, with the option that has the driver describe its parameters. A module describes its own.
fn described(unit: &Unit) -> Unit {
    let mut unit = unit.clone();
    if unit.module.is_none() {
        unit.options += &format!(" {}", options::DESCRIBE_PARAMETERS);
    }
    unit
}

fn all_described(bundle: &SourceBundle) -> SourceBundle {
    SourceBundle { units: bundle.units.iter().map(described).collect(), ..bundle.clone() }
}

/// Compiles a unit as its link will want it, so that the link finds the object.
pub fn compile(builder: &Builder, unit: &Unit, log: &mut String) -> Result<(), Failure> {
    let mut said = String::new();
    match builder.compile(&described(unit), &mut said) {
        Err(_) if builder.is_nvidias() => builder.compile(unit, log).map(drop),
        compiled => {
            *log += &said;
            compiled.map(drop)
        }
    }
}

/// Also returns whether the driver will describe the program's parameters.
pub fn make(builder: &Builder, bundle: &SourceBundle, log: &mut String) -> Result<(Program, bool), Failure> {
    let mut said = String::new();
    match builder.make(&all_described(bundle), &mut said) {
        Err(_) if builder.is_nvidias() => builder.make(bundle, log).map(|program| (program, false)),
        made => {
            *log += &said;
            made.map(|program| (program, true))
        }
    }
}

pub fn make_and_describe(
    builder: &Builder,
    bundle: &SourceBundle,
    log: &mut String,
) -> Result<(Program, Vec<KernelInfo>), Failure> {
    let (program, is_described) = make(builder, bundle, log)?;
    if is_described {
        return describe(builder, bundle, &program, &program).map(|kernels| (program, kernels));
    }
    // NVIDIA's compiler cannot describe a program in which a kernel has no parameter. So it is asked about a copy, in
    // which each has one.
    let (mut described, mut macros, mut said) = (all_described(bundle), String::new(), String::new());
    for name in program.kernel_names()? {
        if program.kernel(&name)?.info(cl::CL_KERNEL_NUM_ARGS)?.word() == 0 {
            macros += &format!("#define {name}(...) {name}(int ferricl_unused)\n");
        }
    }
    for source in described.units.iter_mut().filter_map(|unit| unit.texts.first_mut()) {
        *source = [macros.as_bytes(), source].concat().into();
    }
    let twin = builder.make(&described, &mut said).inspect_err(|_| *log += &said)?;
    describe(builder, bundle, &program, &twin).map(|kernels| (program, kernels))
}

/// `described` is the same program, built so that the driver describes its parameters.
fn describe(
    builder: &Builder,
    bundle: &SourceBundle,
    program: &Program,
    described: &Program,
) -> Result<Vec<KernelInfo>, Failure> {
    let non_uniform_groups = describe::number(&builder.device, cl::CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT) != 0
        && bundle.units.iter().all(|unit| options::allow_non_uniform_groups(&unit.options, unit.module.is_some()));
    let modules = bundle.units.iter().filter_map(|unit| unit.module.as_ref());
    let declared = module::parameters(modules).map_err(|reason| Failure::new(cl::CL_BUILD_PROGRAM_FAILURE, reason))?;
    let mut kernels = Vec::new();
    for name in program.kernel_names()? {
        let handle = program.kernel(&name)?;
        let count = handle.info(cl::CL_KERNEL_NUM_ARGS)?.word();
        let parameters = if let Some(declared) = declared.get(&name) {
            let is_same = declared.len() == count as usize;
            require!(is_same, cl::CL_BUILD_PROGRAM_FAILURE, "the driver's kernel `{name}` is not the module's");
            (0..).zip(declared).map(|(index, parameter)| confirm(builder, &handle, index, parameter)).collect()
        } else {
            let described = described.kernel(&name)?;
            (0..count).map(|index| parameter(builder, bundle, &described, index)).collect::<Result<_, _>>()?
        };
        kernels.push(KernelInfo { non_uniform_groups, parameters, ..kernel(builder, &handle, name)? });
    }
    let is_open = |parameter: &ParameterInfo| parameter.kind() == ParameterKind::Value && parameter.size == 0;
    let parameters = kernels.iter().flat_map(|kernel| &kernel.parameters);
    let open: BTreeSet<_> = parameters.filter(|parameter| is_open(parameter)).map(|it| it.type_name.clone()).collect();
    let answers = types::ask_compiler(builder, bundle, &Vec::from_iter(open))?;
    for parameter in kernels.iter_mut().flat_map(|kernel| &mut kernel.parameters).filter(|it| is_open(it)) {
        let (kind, size) = answers[&parameter.type_name];
        (parameter.kind, parameter.size) = (kind.into(), size);
    }
    Ok(kernels)
}

fn kernel(builder: &Builder, kernel: &Kernel, name: String) -> Result<KernelInfo, Failure> {
    let device = builder.context.device;
    let number = |name| kernel.group_info(device, name).map(|answer| answer.number());
    let required = kernel.group_info(device, cl::CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?.sizes();
    let mut info = KernelInfo {
        name,
        attributes: kernel.info(cl::CL_KERNEL_ATTRIBUTES).unwrap_or_default().text(),
        required_local_size: if required.contains(&0) { Vec::new() } else { required },
        max_work_group_size: number(cl::CL_KERNEL_WORK_GROUP_SIZE)?,
        preferred_size_multiple: number(cl::CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE)?,
        local_memory_bytes: number(cl::CL_KERNEL_LOCAL_MEM_SIZE)?,
        private_memory_bytes: number(cl::CL_KERNEL_PRIVATE_MEM_SIZE)?,
        observes_groups: true,
        ..KernelInfo::default()
    };
    // NVIDIA's driver reports 256 items for kernels that it runs with 1,024, and programs count on that.
    if builder.is_nvidias() {
        info.tolerated_group_size = builder.device.max_work_group_size;
    }
    if describe::number(&builder.device, cl::CL_DEVICE_MAX_NUM_SUB_GROUPS) > 0 {
        let (local, mut size) = ([saturate(info.max_work_group_size)], [0]);
        let asked = kernel.sub_group_info(device, cl::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, &local, &mut size);
        info.sub_group_size = asked.map_or(0, |()| size[0] as u64);
    }
    if info.sub_group_size > 0 && builder.device.properties.contains_key(&cl::CL_DEVICE_SUB_GROUP_SIZES_INTEL) {
        let mut size = [0];
        kernel.sub_group_info(device, cl::CL_KERNEL_COMPILE_SUB_GROUP_SIZE_INTEL, &[], &mut size)?;
        info.required_sub_group_size = size[0].try_into().unwrap_or(0);
    }
    Ok(info)
}

/// A module's parameter, with the names that the driver gives it. It is a value only if the driver takes it for one too.
fn confirm(builder: &Builder, kernel: &Kernel, index: u32, declared: &ParameterInfo) -> ParameterInfo {
    let ask = |name| kernel.parameter_info(index, name).unwrap_or_default();
    let mut parameter = ParameterInfo {
        name: ask(cl::CL_KERNEL_ARG_NAME).text(),
        type_name: ask(cl::CL_KERNEL_ARG_TYPE_NAME).text(),
        type_qualifiers: ask(cl::CL_KERNEL_ARG_TYPE_QUALIFIER).number(),
        ..declared.clone()
    };
    if parameter.kind() == ParameterKind::Value && !types::takes_value(kernel, index, parameter.size as usize) {
        parameter.size = types::only_size(&builder.device, kernel, index).unwrap_or(0);
        parameter.set_kind(if parameter.size == 0 { ParameterKind::Unspecified } else { ParameterKind::Value });
    }
    parameter
}

/// A value of no size is one that the compiler must be asked about.
fn parameter(builder: &Builder, bundle: &SourceBundle, kernel: &Kernel, index: u32) -> Result<ParameterInfo, Failure> {
    let ask = |name| kernel.parameter_info(index, name);
    let mut parameter = ParameterInfo {
        name: ask(cl::CL_KERNEL_ARG_NAME)?.text(),
        type_name: ask(cl::CL_KERNEL_ARG_TYPE_NAME)?.text(),
        access_qualifier: ask(cl::CL_KERNEL_ARG_ACCESS_QUALIFIER)?.word(),
        type_qualifiers: ask(cl::CL_KERNEL_ARG_TYPE_QUALIFIER)?.number(),
        ..ParameterInfo::default()
    };
    let kind = match ask(cl::CL_KERNEL_ARG_ADDRESS_QUALIFIER)?.word() {
        _ if parameter.type_qualifiers & u64::from(cl::CL_KERNEL_ARG_TYPE_PIPE) != 0 => ParameterKind::Unspecified,
        _ if parameter.access_qualifier != cl::CL_KERNEL_ARG_ACCESS_NONE => ParameterKind::Image,
        cl::CL_KERNEL_ARG_ADDRESS_GLOBAL => ParameterKind::Global,
        cl::CL_KERNEL_ARG_ADDRESS_CONSTANT => ParameterKind::Constant,
        cl::CL_KERNEL_ARG_ADDRESS_LOCAL => ParameterKind::Local,
        _ if parameter.type_name == "sampler_t" => ParameterKind::Sampler,
        _ => {
            parameter.size = types::plain_size(builder, bundle, kernel, index, &parameter.type_name).unwrap_or(0);
            ParameterKind::Value
        }
    };
    parameter.set_kind(kind);
    Ok(parameter)
}
