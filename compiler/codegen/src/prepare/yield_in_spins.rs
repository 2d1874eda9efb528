//! Lets the other items of a group run while one spins, since it may be waiting for them.

use crate::Error;
use crate::analysis::{self, Effects};
use crate::primitive::{self, Primitive};
use ferricl_llvm::{Builder, Function, Module, Place};
use std::collections::HashSet;

/// Only the entry can be cut where an item yields, so this marks the other functions that do for inlining.
pub fn yield_in_spins(module: &Module, entry: Function, effects: &Effects) -> Result<(), Error> {
    let mut seen = HashSet::new();
    for &place in effects.spins.iter().filter(|&&place| seen.insert(place)) {
        primitive::yield_now(module, &Builder::before(place));
    }
    let mut yielding = HashSet::new();
    for function in analysis::callees_first(entry)?.into_iter().filter(|&function| function != entry) {
        let mut callees = function.instructions().into_iter().filter_map(|call| call.callee());
        if callees.any(|callee| yielding.contains(&callee) || Primitive::of(callee) == Some(Primitive::Yield)) {
            function.add_attribute(Place::Function, "alwaysinline", 0);
            yielding.insert(function);
        }
    }
    Ok(())
}
