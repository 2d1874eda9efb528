//! Decides how far LLVM may rely on `restrict` and `constant`.

use crate::memory::{self, CONSTANT, Change};
use ferricl_llvm::{Function, Module, Opcode, Place, Value};

/// LLVM takes `restrict` to mean that nothing else touches the memory while the function runs. In a kernel whose items
/// communicate, other items do.
pub fn forget_restrict(module: &Module, entry: Function) {
    for function in module.functions().into_iter().filter(|&function| function != entry && !function.is_declaration()) {
        for place in (0..function.parameters().len()).map(Place::Parameter) {
            function.remove_attribute(place, "noalias");
            for call in function.users().into_iter().filter(|user| user.callee() == Some(function)) {
                call.remove_call_attribute(place, "noalias");
            }
        }
    }
}

/// Lets loads of constant memory move anywhere. That holds only if the launch writes no `constant` argument's buffer.
pub fn mark_constant_loads(module: &Module) {
    let instructions = module.functions().into_iter().flat_map(|function| function.instructions());
    for load in instructions.filter(|value| value.is(Opcode::LLVMLoad) && memory::allows(Change::Move, *value)) {
        if load.operand(0).ty().address_space() == CONSTANT {
            load.annotate("invariant.load", Some(Value::node(&[])));
        }
    }
}
