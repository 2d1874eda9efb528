//! Aligns the stack for wide vectors. Otherwise half of the spills of a register straddle two cache lines.

use crate::error::Result;
use crate::kernel::Kernel;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if kernel.costs.register_bytes() > 16 && !kernel.debug {
        kernel.definitions().for_each(|function| function.set_string_attribute("stackrealign", ""));
    }
    Ok(())
}
