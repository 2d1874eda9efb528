//! Inlines every function, except large ones whose copies would swamp the kernel.

use crate::analysis;
use crate::cost;
use crate::error::Result;
use crate::ir::address_space::{CONSTANT, LOCAL};
use crate::ir::primitive::Primitive;
use crate::ir::symbols::is_outlined;
use crate::kernel::Kernel;
use ferricl_llvm::{AttributeIndex, Function, Opcode, Value};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Copy)]
struct Inlined {
    size: usize,
    required: bool,
    asks_about_item: bool,
}

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let (module, entry, scalar, debug) = (kernel.module, kernel.entry(), kernel.assumed.scalar, kernel.debug);
    let mut inlined: HashMap<Function, Inlined> = HashMap::new();
    let mut followed = HashSet::new();
    for function in analysis::callees_first(entry)?.into_iter().filter(|&function| function != entry) {
        let required = analysis::private_bytes(module.layout(), function) > cost::CALLEE_STACK_BYTES;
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
        let affordable = growth <= if addresses { cost::INLINING_GROWTH_WITH_ADDRESSES } else { cost::INLINING_GROWTH };
        // A debugger should not step into `get_global_id`, nor lose the program's own functions.
        let wanted =
            if debug { is_work_item_function(function) } else { this.size <= cost::ALWAYS_INLINED || affordable };
        if this.required || wanted && !is_outlined(function) {
            function.add_attribute(AttributeIndex::Function, "alwaysinline", 0);
            inlined.insert(function, this);
        }
    }
    kernel.run_llvm("always-inline,globaldce")
}

fn is_work_item_function(function: Function) -> bool {
    function.instructions().into_iter().any(|instruction| Primitive::called_by(instruction).is_some())
}

/// Whether a pointer may lead to an access, other than of a table or of an image's description, which all work-items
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
