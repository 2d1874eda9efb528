//! Optimises the code of one work-item, with LLVM's passes.

use crate::error::Result;
use crate::kernel::{COMBINE, Kernel};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if kernel.debug {
        return kernel.run_llvm("globaldce");
    }
    // A function that was not inlined may be given the same constant, such as a sampler, by every call.
    let arguments = if kernel.definitions().count() > 1 { "ipsccp<no-func-spec>," } else { "" };
    let first = format!("sroa,early-cse<memssa>,{COMBINE},simplifycfg");
    let loops = "loop-mssa(loop-rotate,licm),loop(indvars,loop-deletion,loop-unroll-full)";
    let speculate = "simplifycfg<switch-range-to-icmp;hoist-common-insts>";
    kernel.run_llvm(&format!("{arguments}function({first},{loops},sroa,gvn,{COMBINE},{speculate},dse,adce)"))
}
