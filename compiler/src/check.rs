//! Finds, at build time, what would stop a kernel's code from being made at its first launch.

use ferricl_abi::language::MAX_VARIABLE_BYTES;
use ferricl_codegen::{BODY_PREFIX, GLOBAL};
use ferricl_llvm::{Function, Module, Opcode, Value};

use crate::builtins;
use crate::call_graph::{self, CallGraph};

/// Lines for the build log. Only an `executable` must define everything that it uses, but for the
/// functions that are `provided`.
pub fn errors(
    module: &Module,
    graph: &CallGraph,
    executable: bool,
    provided: &dyn Fn(Function) -> bool,
) -> Vec<String> {
    let mut errors = Vec::new();
    if module.has_assembly() {
        errors.push(error(None, "inline assembly is not supported"));
    }
    for instruction in module.functions().into_iter().flat_map(Function::instructions) {
        if let Some(problem) = unsupported(instruction) {
            errors.push(error(Some(instruction), problem));
        }
    }
    if executable {
        check_calls(module, graph, provided, &mut errors);
        check_variables(module, &mut errors);
    }
    errors.truncate(50);
    errors
}

fn unsupported(instruction: Value) -> Option<&'static str> {
    if instruction.is_assembly() {
        return Some("inline assembly is not supported");
    }
    if !instruction.is(Opcode::LLVMCall) {
        return None;
    }
    let Some(callee) = instruction.callee() else {
        return Some("calls through a pointer or a block are not supported");
    };
    let is_foreign = callee.intrinsic_name().is_some_and(|name| name.starts_with("nvvm."));
    is_foreign.then_some("this built-in function is for another device")
}

fn check_calls(module: &Module, graph: &CallGraph, provided: &dyn Fn(Function) -> bool, errors: &mut Vec<String>) {
    let kernels = call_graph::kernels(module);
    for function in graph.reachable(&kernels) {
        if function.is_declaration() && !function.is_intrinsic() && !provided(function) {
            let problem = format!("undefined function `{}`", source_name(function));
            errors.push(error(function.users().pop(), &problem));
        }
    }
    if let Some((call, callee)) = graph.recursive_call(&kernels) {
        let problem = format!("`{}` is recursive, which OpenCL C forbids", source_name(callee));
        errors.push(error(Some(call), &problem));
    }
}

fn check_variables(module: &Module, errors: &mut Vec<String>) {
    for variable in module.globals() {
        let name = variable.name();
        if variable.is_declaration() {
            if variable.is_used() {
                let first_use = call_graph::uses(*variable).pop();
                errors.push(error(first_use, &format!("undefined variable `{name}`")));
            }
            continue;
        }
        let bytes = module.layout().size(variable.value_type());
        if variable.ty().address_space() == GLOBAL && bytes > MAX_VARIABLE_BYTES {
            let limit = MAX_VARIABLE_BYTES;
            errors.push(error(None, &format!("`{name}` takes {bytes} bytes; the limit is {limit}")));
        }
    }
}

fn source_name(function: Function) -> String {
    let symbol = function.name();
    builtins::plain_name(symbol.strip_prefix(BODY_PREFIX).unwrap_or(&symbol)).to_owned()
}

fn error(place: Option<Value>, problem: &str) -> String {
    match place.filter(|place| place.is_instruction()).and_then(Value::source_location) {
        Some((file, line)) => format!("{file}:{line}: error: {problem}"),
        None => format!("error: {problem}"),
    }
}
