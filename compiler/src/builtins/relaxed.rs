//! Gives a program that was built with `-cl-unsafe-math-optimizations` the cheaper functions that this allows.
//!
//! Clang marks each call, so the parts of a linked program keep their own options.

use ferricl_llvm::{Module, Opcode};

use super::signature::plain_name;

/// LLVM's fast-math flag `afn`.
const APPROXIMATE_FUNCTIONS: u32 = 1 << 6;

/// Makes each marked call of `name` one of `__relaxed_name`, where the library has that for the same parameters.
pub fn redirect(module: &Module, in_library: fn(&str) -> bool) {
    for function in module.functions().into_iter().filter(|function| function.is_declaration()) {
        let mut calls = function.users();
        calls.retain(|call| call.is(Opcode::LLVMCall) && call.fast_math() & APPROXIMATE_FUNCTIONS != 0);
        let Some(symbol) = relaxed_symbol(&function.name()).filter(|symbol| !calls.is_empty() && in_library(symbol))
        else {
            continue;
        };
        let relaxed = module.declare(&symbol, function.value_type());
        for call in calls {
            call.set_operand(call.arguments().len(), relaxed.0);
        }
    }
}

fn relaxed_symbol(symbol: &str) -> Option<String> {
    let name = plain_name(symbol);
    let parameters = symbol.strip_prefix(&format!("_Z{}{name}", name.len()))?;
    let relaxed = format!("__relaxed_{name}");
    Some(format!("_Z{}{relaxed}{parameters}", relaxed.len()))
}
