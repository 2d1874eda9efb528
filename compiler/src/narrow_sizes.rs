//! The built-in library has a 64-bit `size_t`, and the DSP a 32-bit one. This bridges the functions that show it.

use ferricl_llvm::{Builder, Function, Linkage, Module, Type};

use crate::builtins;

/// The library's symbol for a function that takes or gives a `size_t`, and the places of those that it takes.
fn in_library(function: Function) -> Option<(String, Vec<usize>)> {
    let mut symbol = function.name();
    let (name, last) = (builtins::plain_name(&symbol).to_owned(), function.parameters().len().saturating_sub(1));
    // In a mangled name, `j` is an unsigned int and `m` an unsigned long.
    let (places, end) = match name.as_str() {
        "get_global_id"
        | "get_local_id"
        | "get_group_id"
        | "get_global_offset"
        | "get_global_size"
        | "get_local_size"
        | "get_num_groups"
        | "get_enqueued_local_size"
        | "get_local_linear_id"
        | "get_global_linear_id" => {
            return Some((symbol, Vec::new()));
        }
        "prefetch" => (vec![last], symbol.len()),
        "async_work_group_copy" => (vec![2], symbol.rfind("9ocl_event")?),
        "async_work_group_strided_copy" => (vec![2, 3], symbol.rfind("9ocl_event")?),
        _ if name.starts_with("vload") || name.starts_with("vstore") => (vec![last.checked_sub(1)?], symbol.find('P')?),
        _ => return None,
    };
    symbol.replace_range(end.checked_sub(places.len())?..end, &"m".repeat(places.len()));
    Some((symbol, places))
}

pub fn is_sized_builtin(function: Function) -> bool {
    in_library(function).is_some_and(|(symbol, _)| builtins::has_symbol(&symbol))
}

pub fn widen_sizes(module: &Module) {
    for narrow in module.functions().into_iter().filter(|function| function.is_declaration()) {
        let Some((symbol, places)) = in_library(narrow) else { continue };
        narrow.set_name(&format!("{symbol}.narrow"));
        narrow.set_linkage(Linkage::LLVMInternalLinkage);
        let (builder, result) = (Builder::at_end(narrow.add_block()), narrow.value_type().return_type());
        let mut arguments = narrow.parameters();
        places.iter().for_each(|&place| arguments[place] = builder.resize(arguments[place], Type::int(64), false));
        let types: Vec<Type> = arguments.iter().map(|argument| argument.ty()).collect();
        let wide_result = if places.is_empty() { Type::int(64) } else { result };
        let value = builder.call(module.declare(&symbol, wide_result.function(&types)), &arguments);
        let value = if places.is_empty() { builder.resize(value, result, false) } else { value };
        builder.ret((!result.is_void()).then_some(value));
    }
}
