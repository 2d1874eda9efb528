//! For work-items that run one at a time: LLVM's own vectoriser, which works along their loops.

use crate::error::Result;
use crate::kernel::{COMBINE, Kernel};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    kernel.run_llvm(&format!("function(simplifycfg,loop-vectorize,{COMBINE},simplifycfg)"))
}
