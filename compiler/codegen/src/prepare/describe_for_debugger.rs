//! Lets a debugger find the kernel by its name, once for each item, and see its local variables.

use super::name_apart::own_name;
use crate::memory::LOCAL;
use ferricl_llvm::{Function, Module};

/// Clang moves a kernel's body to a function with this before its name, and leaves a stub that calls it.
const BODY_PREFIX: &str = "__clang_ocl_kern_imp_";

pub fn describe_for_debugger(module: &Module, entry: Function, kernel: &str) {
    let Some(body) = module.function(&own_name(&format!("{BODY_PREFIX}{kernel}"))) else { return };
    body.set_debug_name(kernel);
    entry.set_debug_name("work_group");
    for variable in module.globals().into_iter().filter(|global| global.ty().address_space() == LOCAL) {
        variable.describe_through_pointer(module, body);
    }
}
