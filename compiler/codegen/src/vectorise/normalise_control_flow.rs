//! Leaves two-way branches, one return, and natural loops whose values leave through phis.

use crate::analysis;
use crate::error::Result;
use crate::kernel::Kernel;
use ferricl_llvm::{Builder, Function, Opcode};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    kernel.definitions().for_each(return_when_unreachable);
    // `fix-irreducible` loses a phi's value where one branch leads to two entries of a loop. So it is shown no phi.
    let reduce =
        if kernel.definitions().any(analysis::is_irreducible) { "reg2mem,fix-irreducible,mem2reg,dce," } else { "" };
    kernel.run_llvm(&format!("function(lower-switch,unreachableblockelim,mergereturn,{reduce}loop-simplify,lcssa)"))
}

/// Work-items that reach a dead end must not strand those waiting elsewhere.
fn return_when_unreachable(function: Function) {
    let result = function.value_type().return_type();
    for end in
        function.blocks().into_iter().map(|block| block.terminator()).filter(|end| end.is(Opcode::LLVMUnreachable))
    {
        Builder::before(end).ret((!result.is_void()).then(|| result.poison()));
        end.erase();
    }
}
