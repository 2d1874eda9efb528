//! Optimises the code of one work-item, with LLVM's passes.

use crate::cost;
use crate::error::Result;
use crate::ir::primitive::Primitive;
use crate::kernel::{COMBINE, Kernel};
use ferricl_llvm::{AttributeIndex, Opcode, Value};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if kernel.debug {
        return kernel.run_llvm("globaldce");
    }
    keep_barrier_loops_rolled(kernel);
    // A function that was not inlined may be given the same constant, such as a sampler, by every call.
    let arguments = if kernel.definitions().count() > 1 { "ipsccp<no-func-spec>," } else { "" };
    let first = format!("sroa,early-cse<memssa>,{COMBINE},simplifycfg");
    let loops = "loop-mssa(loop-rotate,licm),loop(indvars,loop-deletion,loop-unroll-full)";
    let speculate = "simplifycfg<switch-range-to-icmp;hoist-common-insts>";
    kernel.run_llvm(&format!("{arguments}function({first},{loops},sroa,gvn,{COMBINE},{speculate},dse,adce)"))
}

/// Each copy of a barrier brings another loop over the group to compile. In a large group that buys no speed, unless it
/// lets a private array go to registers.
fn keep_barrier_loops_rolled(kernel: &Kernel) {
    let items = kernel.assumed.local_size.map_or(0, |size| size.iter().product());
    let is_array = |value: Value| {
        value.is(Opcode::LLVMAlloca) && (value.allocated_type().is_array() || value.allocated_type().is_struct())
    };
    let barrier = kernel.module.functions().into_iter().find(|&it| Primitive::of(it) == Some(Primitive::Barrier));
    if let Some(barrier) = barrier
        && items >= cost::ITEMS_FOR_ROLLED_BARRIERS
        && !kernel.entry().instructions().into_iter().any(is_array)
    {
        barrier.add_attribute(AttributeIndex::Function, "noduplicate", 0);
    }
}
