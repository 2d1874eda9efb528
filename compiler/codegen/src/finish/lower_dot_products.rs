//! Writes out the dot products of bytes that the vectoriser has left: those of one work-item, and the uniform ones.

use crate::error::Result;
use crate::ir::dot_product::DotProduct;
use crate::kernel::Kernel;
use ferricl_llvm::Builder;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    for function in kernel.module.functions() {
        let Some(product) = DotProduct::of(function) else { continue };
        for call in function.users() {
            let operands = [call.operand(0), call.operand(1)];
            call.replace(product.build(&Builder::before(call), kernel.target.instructions, operands));
        }
    }
    Ok(())
}
