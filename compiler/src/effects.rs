//! The effects of a program's kernels, before any built-in function has been linked into them.

use std::collections::HashMap;

use ferricl_codegen::Effects;
use ferricl_llvm::{Function, Module};

use crate::builtins;
use crate::call_graph::{self, CallGraph};

/// By the kernels' names.
pub fn of_kernels(module: &Module, graph: &CallGraph) -> Result<HashMap<String, Effects>, String> {
    let kernels = call_graph::kernels(module);
    let functions = graph.reachable(&kernels);
    let is_in_library = |function: &Function| function.is_declaration() && builtins::may_have_effects(&function.name());
    let library = Module::empty();
    for function in functions.iter().filter(|function| is_in_library(function)) {
        library.declare(&function.name(), function.value_type());
    }
    builtins::link(&library)?;
    let own = |function: Function| match library.function(&function.name()).filter(|_| is_in_library(&function)) {
        Some(definition) => Ok((function, Effects::of(definition).map_err(|error| error.to_string())?)),
        None => Ok((function, Effects::of_body(function))),
    };
    let own = functions.iter().copied().map(own).collect::<Result<HashMap<_, _>, String>>()?;
    let of_kernel =
        |kernel| graph.reachable(&[kernel]).iter().fold(Effects::default(), |all, next| all.and(&own[next]));
    Ok(kernels.into_iter().map(|kernel| (kernel.name(), of_kernel(kernel))).collect())
}
