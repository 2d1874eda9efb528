//! Marks the functions to inline: all of them, but for large ones whose copies would swamp the kernel.

use crate::memory::{CONSTANT, LOCAL};
use crate::primitive::Primitive;
use crate::{Error, analysis};
use ferricl_llvm::{Function, Module, Opcode, Place, Value};
use std::collections::{HashMap, HashSet};

/// A function this small is inlined however often it is called.
const SMALL: usize = 100;
/// The instructions that further copies may add, for a function of values and for one that works out addresses from
/// its pointers or its item's ids. A call hides how those differ between items, which turns plain accesses into
/// gathers once they are vectorised.
const GROWTH_WITH_VALUES: usize = 1_500;
const GROWTH_WITH_ADDRESSES: usize = 20_000;
/// Only the entry can move private variables off the stack.
const STACK_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
struct Inlined {
    size: usize,
    required: bool,
    asks_about_item: bool,
}

pub fn choose_inlining(module: &Module, entry: Function, scalar: bool, debug: bool) -> Result<(), Error> {
    let mut inlined: HashMap<Function, Inlined> = HashMap::new();
    let mut followed = HashSet::new();
    for function in analysis::callees_first(entry)?.into_iter().filter(|&function| function != entry) {
        let required = analysis::private_bytes(module.layout(), function) > STACK_BYTES;
        let mut this = Inlined { size: 0, required, asks_about_item: false };
        for instruction in function.instructions() {
            let callee = instruction.callee().and_then(|callee| inlined.get(&callee));
            this.size = this.size.saturating_add(callee.map_or(1, |callee| callee.size));
            this.required |= callee.is_some_and(|callee| callee.required) || needs_group(instruction);
            this.asks_about_item |=
                callee.is_some_and(|callee| callee.asks_about_item) || Primitive::called_by(instruction).is_some();
        }
        let mut pointers = function.parameters();
        pointers.retain(|&parameter| parameter.ty().is_pointer() && is_followed(parameter, &followed));
        let addresses = (this.asks_about_item || !pointers.is_empty()) && !scalar;
        followed.extend(pointers);

        let growth = this.size.saturating_mul(function.users().len() - 1);
        let affordable = growth <= if addresses { GROWTH_WITH_ADDRESSES } else { GROWTH_WITH_VALUES };
        // A debugger should not step into `get_global_id`, nor lose the program's own functions.
        let wanted = if debug { is_work_item_function(function) } else { this.size <= SMALL || affordable };
        if this.required || wanted {
            function.add_attribute(Place::Function, "alwaysinline", 0);
            inlined.insert(function, this);
        }
    }
    Ok(())
}

fn is_work_item_function(function: Function) -> bool {
    function.instructions().into_iter().any(|instruction| Primitive::called_by(instruction).is_some())
}

/// Whether a pointer may lead to an access, other than of a table or of an image's description, which all items
/// tend to share. `followed` are the parameters of other functions for which that is so.
fn is_followed(pointer: Value, followed: &HashSet<Value>) -> bool {
    let leads_on = |user: Value| match (user.opcode(), user.callee()) {
        (Opcode::LLVMCall, Some(callee)) if !callee.is_declaration() => {
            let mut passed = user.arguments().into_iter().zip(callee.parameters());
            passed.any(|(argument, parameter)| argument == pointer && followed.contains(&parameter))
        }
        (Opcode::LLVMAddrSpaceCast, _) => user.ty().address_space() != CONSTANT,
        _ => true,
    };
    pointer.ty().address_space() != CONSTANT && pointer.users().into_iter().any(leads_on)
}

/// Whether an instruction needs something that only the entry knows, and cannot pass on.
fn needs_group(instruction: Value) -> bool {
    Primitive::called_by(instruction).is_some_and(|primitive| !primitive.is_query())
        || instruction.operands().into_iter().any(names_local_variable)
}

fn names_local_variable(value: Value) -> bool {
    if value.as_global().is_some() {
        return value.ty().address_space() == LOCAL;
    }
    (value.constant_opcode().is_some() || value.is_constant_aggregate())
        && value.operands().into_iter().any(names_local_variable)
}
