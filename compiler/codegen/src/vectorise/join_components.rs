//! For a kernel that keeps its own vectors: joins into vectors what it computes component by component.

use crate::error::Result;
use crate::kernel::{COMBINE, Kernel};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    kernel.run_llvm(&format!("function(reassociate,early-cse,slp-vectorizer,vector-combine,{COMBINE})"))
}
