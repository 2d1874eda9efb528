//! Drops what the kernel does not use, and leaves functions at about their true size for `inline` to judge.

use crate::error::Result;
use crate::kernel::Kernel;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    kernel.run_llvm(if kernel.debug {
        "globaldce"
    } else {
        "globaldce,function(lower-expect,sroa,early-cse,simplifycfg)"
    })
}
