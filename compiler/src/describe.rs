//! What clients and workers need to know about a program, read from its IR.

use std::collections::{HashMap, HashSet};

use ferricl_abi::language::{MAX_WORK_GROUP_SIZE, PREFERRED_SIZE_MULTIPLE};
use ferricl_codegen::{Effects, GLOBAL, LOCAL};
use ferricl_llvm::{Block, Function, Global, Layout, Module, Opcode, Type, Value};
use ferricl_proto::v1::{BinaryType, KernelInfo, ParameterInfo, ParameterKind, ProgramInfo};
use opencl_sys as cl;

use crate::call_graph::{self, CallGraph};
use crate::factors::Ids;
use crate::only_read::is_only_read;

/// The attribute, and the metadata that Clang makes of it.
pub const REQUIRED_SUB_GROUP_SIZE: &str = "intel_reqd_sub_group_size";

const FEW_ITERATIONS: i64 = 8;

pub fn program(
    module: &Module,
    graph: &CallGraph,
    effects: &HashMap<String, Effects>,
    binary_type: BinaryType,
) -> ProgramInfo {
    let layout = module.layout();
    let in_space =
        |space: u32| module.globals().into_iter().filter(move |variable| variable.ty().address_space() == space);
    let mut local_variables: HashMap<Function, HashSet<Global>> = HashMap::new();
    for variable in in_space(LOCAL) {
        for user in call_graph::uses(*variable) {
            local_variables.entry(user.block().function()).or_default().insert(variable);
        }
    }
    let frames: HashMap<_, _> = module.functions().into_iter().map(|f| (f, frame_bytes(f, layout))).collect();
    let ids = Ids::of(module);
    let looping: HashSet<_> = module.functions().into_iter().filter(|&function| has_long_loop(function)).collect();

    let describe = |kernel: Function| {
        let reachable = graph.reachable(&[kernel]);
        let locals: HashSet<_> = reachable.iter().filter_map(|f| local_variables.get(f)).flatten().copied().collect();
        let parameters = parameters(kernel, layout, &ids);
        let required_local_size = sizes(kernel, "reqd_work_group_size");
        KernelInfo {
            name: kernel.name(),
            attributes: attributes(kernel),
            required_local_size,
            max_work_group_size: MAX_WORK_GROUP_SIZE,
            preferred_size_multiple: PREFERRED_SIZE_MULTIPLE,
            local_memory_bytes: total_bytes(locals.iter().copied(), layout),
            private_memory_bytes: reachable.iter().map(|f| frames[f]).fold(0, u64::saturating_add),
            non_uniform_groups: kernel
                .string_attribute("uniform-work-group-size")
                .is_none_or(|uniform| uniform == "false"),
            observes_groups: !locals.is_empty()
                || parameters.iter().any(|parameter| parameter.kind() == ParameterKind::Local)
                || effects[&kernel.name()].observes_groups(),
            is_brief: !reachable.iter().any(|function| looping.contains(function)),
            parameters,
            ..KernelInfo::default()
        }
    };
    ProgramInfo {
        binary_type: binary_type.into(),
        kernels: call_graph::kernels(module).into_iter().map(describe).collect(),
        variable_bytes: total_bytes(in_space(GLOBAL).filter(|v| !v.is_declaration()), layout),
    }
}

/// It goes by the form in which front ends write loops: a jump back to an earlier block, which tests the counter.
fn has_long_loop(function: Function) -> bool {
    let is_short = |header: Block| {
        let test = header.terminator().condition().filter(|test| test.is(Opcode::LLVMICmp));
        test.and_then(|test| test.operand(1).as_int()).is_some_and(|limit| (1..=FEW_ITERATIONS).contains(&limit))
    };
    let mut earlier = HashSet::new();
    function.blocks().into_iter().any(|block| {
        earlier.insert(block);
        block.successors().into_iter().any(|next| earlier.contains(&next) && !is_short(next))
    })
}

fn total_bytes(variables: impl Iterator<Item = Global>, layout: Layout) -> u64 {
    variables.map(|variable| layout.size(variable.value_type())).fold(0, u64::saturating_add)
}

/// The arrays and structures among a function's variables. The rest will live in registers.
fn frame_bytes(function: Function, layout: Layout) -> u64 {
    if function.is_declaration() {
        return 0;
    }
    let variables = function.entry().instructions().into_iter().filter(|i| i.is(Opcode::LLVMAlloca));
    let types = variables.map(Value::allocated_type).filter(|ty| ty.is_array() || ty.is_struct());
    types.map(|ty| layout.size(ty)).fold(0, u64::saturating_add)
}

fn parameters(kernel: Function, layout: Layout, ids: &Ids) -> Vec<ParameterInfo> {
    let labels = |kind| kernel.function_metadata(kind).into_iter().map(Value::metadata_text).collect();
    let [names, type_names, base_types, accesses, qualifiers]: [Vec<String>; 5] = [
        "kernel_arg_name",
        "kernel_arg_type",
        "kernel_arg_base_type",
        "kernel_arg_access_qual",
        "kernel_arg_type_qual",
    ]
    .map(labels);
    let describe = |(index, parameter): (usize, Value)| {
        let label = |labels: &[String]| labels.get(index).cloned().unwrap_or_default();
        let access_qualifier = match &*label(&accesses) {
            "read_only" => cl::CL_KERNEL_ARG_ACCESS_READ_ONLY,
            "write_only" => cl::CL_KERNEL_ARG_ACCESS_WRITE_ONLY,
            "read_write" => cl::CL_KERNEL_ARG_ACCESS_READ_WRITE,
            _ => cl::CL_KERNEL_ARG_ACCESS_NONE,
        };
        let ty = kernel.by_value_type(index).unwrap_or(parameter.ty());
        let kind = match ty.is_pointer().then(|| ty.address_space()) {
            None => ParameterKind::Value,
            _ if access_qualifier != cl::CL_KERNEL_ARG_ACCESS_NONE => ParameterKind::Image,
            _ if label(&base_types) == "sampler_t" => ParameterKind::Sampler,
            Some(GLOBAL) => ParameterKind::Global,
            Some(LOCAL) => ParameterKind::Local,
            Some(_) => ParameterKind::Constant,
        };
        let size = if kind == ParameterKind::Value { layout.size(ty) } else { 0 };
        ParameterInfo {
            kind: kind.into(),
            size: size.try_into().unwrap_or(u32::MAX),
            name: label(&names),
            type_name: label(&type_names),
            access_qualifier,
            type_qualifiers: label(&qualifiers).split(' ').map(type_qualifier).sum(),
            only_read: kind == ParameterKind::Global && is_only_read(parameter),
            scales_ids: ids.are_scaled_by(parameter),
        }
    };
    kernel.parameters().into_iter().enumerate().map(describe).collect()
}

fn type_qualifier(word: &str) -> u64 {
    let bit = match word {
        "const" => cl::CL_KERNEL_ARG_TYPE_CONST,
        "restrict" => cl::CL_KERNEL_ARG_TYPE_RESTRICT,
        "volatile" => cl::CL_KERNEL_ARG_TYPE_VOLATILE,
        _ => cl::CL_KERNEL_ARG_TYPE_NONE,
    };
    bit.into()
}

fn sizes(kernel: Function, attribute: &str) -> Vec<u64> {
    let sizes = kernel.function_metadata(attribute).into_iter().filter_map(Value::as_int);
    sizes.map(|size| size.cast_unsigned() & u64::from(u32::MAX)).collect()
}

pub fn required_sub_group_size(kernel: Function) -> Option<u64> {
    sizes(kernel, REQUIRED_SUB_GROUP_SIZE).pop()
}

fn attributes(kernel: Function) -> String {
    let mut attributes = Vec::new();
    for name in ["reqd_work_group_size", "work_group_size_hint"] {
        if let [x, y, z] = sizes(kernel, name)[..] {
            attributes.push(format!("{name}({x},{y},{z})"));
        }
    }
    attributes.extend(required_sub_group_size(kernel).map(|size| format!("{REQUIRED_SUB_GROUP_SIZE}({size})")));
    if let [example, signed] = kernel.function_metadata("vec_type_hint")[..] {
        let name = type_name(example.ty(), signed.as_int() != Some(0));
        attributes.push(format!("vec_type_hint({name})"));
    }
    attributes.join(" ")
}

/// As OpenCL C spells it.
pub fn type_name(ty: Type, signed: bool) -> String {
    let scalar = ty.scalar();
    let name = match scalar.is_int().then(|| scalar.bits()) {
        Some(8) => "char".into(),
        Some(16) => "short".into(),
        Some(32) => "int".into(),
        Some(_) => "long".into(),
        None => format!("{scalar:?}"),
    };
    let sign = if scalar.is_int() && !signed { "u" } else { "" };
    let width = if ty.is_vector() { ty.lanes().to_string() } else { String::new() };
    format!("{sign}{name}{width}")
}
