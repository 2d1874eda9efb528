//! Cleans up the work-group's function, and hoists what is invariant out of its loops.

use crate::error::Result;
use crate::kernel::{COMBINE, Kernel};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if kernel.debug {
        return Ok(());
    }
    kernel.run_llvm(&format!("function(mem2reg,early-cse<memssa>,{COMBINE},simplifycfg,loop-mssa(licm),adce,sink)"))
}
