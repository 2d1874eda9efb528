//! Describes a built program's kernels, from what the driver says of them.

use std::collections::BTreeSet;

use ferricl_core::{Failure, saturate};
use ferricl_proto::v1::{KernelInfo, ParameterInfo, ParameterKind};
use opencl_sys as cl;

use super::builder::Builder;
use super::format::SourceBundle;
use super::{options, types};
use crate::describe;
use crate::driver::{Kernel, Program};

const NVIDIA: u64 = 0x10de;

fn is_nvidias(builder: &Builder) -> bool {
    describe::number(&builder.device, cl::CL_DEVICE_VENDOR_ID) == NVIDIA
}

pub fn make_and_describe(
    builder: &Builder,
    bundle: &SourceBundle,
    log: &mut String,
) -> Result<(Program, Vec<KernelInfo>), Failure> {
    let (mut described, mut said) = (bundle.clone(), String::new());
    described.units.iter_mut().for_each(|unit| unit.options += &format!(" {}", options::DESCRIBE_PARAMETERS));
    let made = builder.make(&described, &mut said);
    if made.is_ok() || !is_nvidias(builder) {
        *log += &said;
        let program = made?;
        return describe(builder, bundle, &program, &program).map(|kernels| (program, kernels));
    }
    // NVIDIA's compiler cannot describe a program in which a kernel has no parameter. So it is asked about a copy, in
    // which each has one.
    let program = builder.make(bundle, log)?;
    let mut macros = String::new();
    for name in program.kernel_names()? {
        if program.kernel(&name)?.info(cl::CL_KERNEL_NUM_ARGS)?.word() == 0 {
            macros += &format!("#define {name}(...) {name}(int ferricl_unused)\n");
        }
    }
    for unit in &mut described.units {
        unit.texts[0] = [macros.as_bytes(), &unit.texts[0]].concat().into();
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
        && bundle.units.iter().all(|unit| options::allow_non_uniform_groups(&unit.options));
    let mut kernels = Vec::new();
    for name in program.kernel_names()? {
        kernels.push(KernelInfo {
            non_uniform_groups,
            ..kernel(builder, &program.kernel(&name)?, &described.kernel(&name)?, name)?
        });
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

fn kernel(builder: &Builder, kernel: &Kernel, described: &Kernel, name: String) -> Result<KernelInfo, Failure> {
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
    if is_nvidias(builder) {
        info.tolerated_group_size = builder.device.max_work_group_size;
    }
    if describe::number(&builder.device, cl::CL_DEVICE_MAX_NUM_SUB_GROUPS) > 0 {
        let (local, mut size) = ([saturate(info.max_work_group_size)], [0]);
        let asked = kernel.sub_group_info(device, cl::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, &local, &mut size);
        info.sub_group_size = asked.map_or(0, |()| size[0] as u64);
    }
    for index in 0..kernel.info(cl::CL_KERNEL_NUM_ARGS)?.word() {
        info.parameters.push(parameter(builder, described, index)?);
    }
    Ok(info)
}

/// A value of no size is one that the compiler must be asked about.
fn parameter(builder: &Builder, kernel: &Kernel, index: u32) -> Result<ParameterInfo, Failure> {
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
            parameter.size = types::plain_size(&builder.device, kernel, index, &parameter.type_name).unwrap_or(0);
            ParameterKind::Value
        }
    };
    parameter.set_kind(kind);
    Ok(parameter)
}
