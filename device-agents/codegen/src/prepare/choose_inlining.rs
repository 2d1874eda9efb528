//! Marks the functions to inline: all of them, but for large ones whose copies would swamp the kernel.

use super::LOCAL;
use crate::primitive::Primitive;
use crate::{Error, analysis};
use ferricl_llvm::{Function, Module, Place, Value};
use std::collections::HashMap;

/// A function this small is inlined however often it is called.
const SMALL: usize = 100;
/// The instructions that further copies may add, for a function of values and for one that takes pointers. A call
/// hides what a pointer points to, which turns plain accesses into gathers once they are vectorised.
const GROWTH_WITH_VALUES: usize = 1_500;
const GROWTH_WITH_POINTERS: usize = 20_000;
/// Only the entry can move private variables off the stack.
const STACK_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
struct Inlined {
    size: usize,
    required: bool,
}

pub fn choose_inlining(module: &Module, entry: Function, scalar: bool, debug: bool) -> Result<(), Error> {
    let mut inlined: HashMap<Function, Inlined> = HashMap::new();
    for function in analysis::callees_first(entry)?.into_iter().filter(|&function| function != entry) {
        let mut this = Inlined { size: 0, required: analysis::private_bytes(module.layout(), function) > STACK_BYTES };
        for instruction in function.instructions() {
            let callee = instruction.callee().and_then(|callee| inlined.get(&callee));
            this.size = this.size.saturating_add(callee.map_or(1, |callee| callee.size));
            this.required |= callee.is_some_and(|callee| callee.required) || needs_group(instruction);
        }
        let takes_pointers = function.parameters().iter().any(|parameter| parameter.ty().is_pointer());
        let growth = this.size.saturating_mul(function.users().len() - 1);
        let affordable = growth <= if takes_pointers && !scalar { GROWTH_WITH_POINTERS } else { GROWTH_WITH_VALUES };
        if this.required || !debug && (this.size <= SMALL || affordable) {
            function.add_attribute(Place::Function, "alwaysinline", 0);
            inlined.insert(function, this);
        }
    }
    Ok(())
}

/// Whether an instruction needs something that only the entry knows.
fn needs_group(instruction: Value) -> bool {
    Primitive::called_by(instruction).is_some() || instruction.operands().into_iter().any(names_local_variable)
}

fn names_local_variable(value: Value) -> bool {
    if value.as_global().is_some() {
        return value.ty().address_space() == LOCAL;
    }
    value.constant_opcode().is_some() && value.operands().into_iter().any(names_local_variable)
}
