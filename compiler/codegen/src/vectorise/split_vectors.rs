//! Splits arithmetic on vector types into its components, each of which then gets a vector across work-items.

use crate::error::Result;
use crate::kernel::Kernel;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    kernel.run_llvm("function(scalarizer,early-cse,adce,loop-mssa(licm))")
}
