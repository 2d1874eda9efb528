//! Lets a debugger find the kernel by its name, once for each work-item, and see its local variables.

use crate::error::Result;
use crate::ir::address_space::LOCAL;
use crate::ir::symbols::own_name;
use crate::kernel::Kernel;

/// Clang moves a kernel's body to a function with this before its name, and leaves a stub that calls it.
pub const BODY_PREFIX: &str = "__clang_ocl_kern_imp_";

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let body = kernel.module.function(&own_name(&format!("{BODY_PREFIX}{}", kernel.info.name)));
    let Some(body) = body.filter(|_| kernel.debug) else { return Ok(()) };
    body.set_debug_name(&kernel.info.name);
    kernel.entry().set_debug_name("work_group");
    for variable in kernel.module.globals().into_iter().filter(|global| global.ty().address_space() == LOCAL) {
        variable.describe_through_pointer(kernel.module, body);
    }
    Ok(())
}
