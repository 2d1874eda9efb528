//! Decides how far LLVM may rely on `restrict` and `constant`.

use crate::error::Result;
use crate::ir::address_space::CONSTANT;
use crate::ir::memory::{self, Change};
use crate::kernel::Kernel;
use ferricl_llvm::{AttributeIndex, Function, Module, Opcode, Value};
use ferricl_proto::v1::ParameterKind;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if kernel.effects.communicates() {
        forget_restrict(kernel.module, kernel.entry());
    }
    let has_constant_argument = kernel.info.parameters.iter().any(|it| it.kind() == ParameterKind::Constant);
    if kernel.assumed.noalias || !has_constant_argument {
        mark_constant_loads(kernel.module);
    }
    Ok(())
}

/// LLVM takes `restrict` to mean that nothing else touches the memory while the function runs. In a kernel whose
/// work-items communicate, other work-items do.
fn forget_restrict(module: &Module, entry: Function) {
    for function in module.functions().into_iter().filter(|&function| function != entry && !function.is_declaration()) {
        for place in (0..function.parameters().len()).map(AttributeIndex::Parameter) {
            function.remove_attribute(place, "noalias");
            for call in function.users().into_iter().filter(|user| user.callee() == Some(function)) {
                call.remove_call_attribute(place, "noalias");
            }
        }
    }
}

/// Lets loads of constant memory move anywhere. That holds only if the launch writes no `constant` argument's buffer.
fn mark_constant_loads(module: &Module) {
    let instructions = module.functions().into_iter().flat_map(|function| function.instructions());
    for load in instructions.filter(|value| value.is(Opcode::LLVMLoad) && memory::allows(Change::Move, *value)) {
        if load.operand(0).ty().address_space() == CONSTANT {
            load.set_metadata("invariant.load", Some(Value::node(&[])));
        }
    }
}
