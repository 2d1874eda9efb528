//! For work-items that run one at a time: LLVM's own vectoriser, which works along their loops, and its unroller.

use crate::cost;
use crate::error::Result;
use crate::kernel::{COMBINE, Kernel};
use ferricl_llvm::{Opcode, Value, reach};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    // A loop whose length comes from memory, as over a sparse row, is usually too short to repay a remainder loop.
    let unroll = if branches_on_memory(kernel) { "" } else { "loop-unroll<O2;runtime;no-peeling>," };
    // The built-in functions work on a vector's components one at a time.
    let all = kernel.entry().instructions();
    let has_vectors = all.len() <= cost::MAX_REJOINED_INSTRUCTIONS && all.iter().any(|value| value.ty().is_vector());
    let rejoin = if has_vectors { "slp-vectorizer," } else { "" };
    kernel.run_llvm(&format!("function(simplifycfg,loop-vectorize,{rejoin}{unroll}{COMBINE},simplifycfg)"))
}

fn branches_on_memory(kernel: &Kernel) -> bool {
    let conditions = kernel.entry().blocks().into_iter().filter_map(|block| block.terminator().condition());
    let mut sources =
        reach(conditions, |value: Value| if value.is_instruction() { value.operands() } else { Vec::new() });
    sources.any(|value| value.is(Opcode::LLVMLoad) && value.metadata("invariant.load").is_none())
}
