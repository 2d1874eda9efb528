//! Moves a kernel with very many blocks into a function of its own, which the loop over the group will call.
//!
//! Within that loop, LLVM would hoist every constant, and allocating registers would then take time in proportion to the
//! constants times the blocks.

use crate::error::Result;
use crate::kernel::Kernel;
use crate::{analysis, cost, prepare};
use ferricl_llvm::{AttributeIndex, Builder, Linkage};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let (entry, blocks) = (kernel.entry(), kernel.entry().blocks());
    let needs_entry = kernel.effects.synchronises()
        || analysis::private_bytes(kernel.module.layout(), entry) > cost::CALLEE_STACK_BYTES;
    if blocks.len() <= kernel.costs.max_blocks_in_loop || needs_entry || kernel.debug {
        return Ok(());
    }
    let body = kernel.module.add_function("body", entry.value_type());
    body.set_linkage(Linkage::LLVMInternalLinkage);
    body.copy_attributes(entry);
    body.add_attribute(AttributeIndex::Function, "noinline", 0);
    body.take_debug_info(entry);
    blocks.into_iter().for_each(|block| block.move_into(body));
    entry.parameters().into_iter().zip(body.parameters()).for_each(|(old, new)| old.replace_uses(new));
    let builder = Builder::at_end(entry.add_block());
    builder.call(body, &entry.parameters());
    builder.ret(None);
    prepare::pass_queries::run(kernel)
}
