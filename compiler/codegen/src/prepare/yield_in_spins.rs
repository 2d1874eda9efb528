//! Lets the other work-items of a group run while one spins, since it may be waiting for them.

use crate::analysis;
use crate::error::Result;
use crate::ir::primitive::{self, Primitive};
use crate::kernel::Kernel;
use ferricl_llvm::{AttributeIndex, Builder};
use std::collections::HashSet;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let (module, entry, effects) = (kernel.module, kernel.entry(), &kernel.effects);
    if !effects.may_spin() {
        return Ok(());
    }
    let mut seen = HashSet::new();
    for &place in effects.spins.iter().filter(|&&place| seen.insert(place)) {
        primitive::yield_now(module, &Builder::before(place));
    }
    // Only the entry can be split where a work-item yields, so the other functions that yield are inlined.
    let mut yielding = HashSet::new();
    for function in analysis::callees_first(entry)?.into_iter().filter(|&function| function != entry) {
        let mut callees = function.instructions().into_iter().filter_map(|call| call.callee());
        if callees.any(|callee| yielding.contains(&callee) || Primitive::of(callee) == Some(Primitive::Yield)) {
            function.add_attribute(AttributeIndex::Function, "alwaysinline", 0);
            yielding.insert(function);
        }
    }
    kernel.run_llvm("always-inline,globaldce")
}
