//! Finds the integer parameters by which a kernel multiplies or divides its ids, such as a stride or a count of channels.
//!
//! Where such an argument is small, code made for its value has vector accesses in place of gathers. This is only a
//! hint, so it follows values roughly.

use std::collections::HashSet;

use ferricl_llvm::{Module, Opcode, Value, reach};

use crate::builtins;

/// The values that step by one from work-item to work-item along x.
pub struct Ids(HashSet<Value>);

impl Ids {
    pub fn of(module: &Module) -> Self {
        let mut functions = module.functions();
        functions.retain(|it| ["get_global_id", "get_local_id"].contains(&builtins::plain_name(&it.name())));
        let calls = functions.into_iter().flat_map(|function| function.users());
        let along_x = calls.filter(|call| call.is(Opcode::LLVMCall) && call.operand(0).as_int() == Some(0));
        Self(reach(along_x, |value| copies(value, &[Opcode::LLVMAdd, Opcode::LLVMSub, Opcode::LLVMPHI])).collect())
    }

    pub fn are_scaled_by(&self, parameter: Value) -> bool {
        use Opcode::{LLVMMul, LLVMSDiv, LLVMSRem, LLVMUDiv, LLVMURem};
        let scales = |user: Value| match user.opcode() {
            LLVMMul => user.operands().iter().any(|operand| self.0.contains(operand)),
            LLVMSDiv | LLVMUDiv | LLVMSRem | LLVMURem => self.0.contains(&user.operand(0)),
            _ => false,
        };
        let mut values = reach([parameter], |value| copies(value, &[])).filter(|value| !self.0.contains(value));
        parameter.ty().is_int() && values.any(|value| value.users().into_iter().any(scales))
    }
}

/// Where a value goes next: through a cast, a variable, a call, or one of `operations`.
fn copies(value: Value, operations: &[Opcode]) -> Vec<Value> {
    let follow = |user: Value| match user.opcode() {
        Opcode::LLVMStore => Some(user.operand(1)).filter(|variable| variable.is(Opcode::LLVMAlloca)),
        Opcode::LLVMCall => {
            let place = user.arguments().into_iter().position(|argument| argument == value)?;
            user.callee().filter(|callee| !callee.is_declaration())?.parameters().get(place).copied()
        }
        opcode => (opcode == Opcode::LLVMLoad || user.is_cast() || operations.contains(&opcode)).then_some(user),
    };
    value
        .users()
        .into_iter()
        .filter_map(follow)
        .filter(|copy| copy.ty().is_int() || copy.is(Opcode::LLVMAlloca))
        .collect()
}
