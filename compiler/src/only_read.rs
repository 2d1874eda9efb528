//! Finds the buffers that a kernel never writes, so that their copies on other devices stay good.
//!
//! `const` proves nothing, since a cast removes it. This follows the pointer instead, and gives up wherever it cannot.

use std::collections::HashSet;

use ferricl_llvm::{Opcode, Value};

use crate::builtins;

pub fn is_only_read(parameter: Value) -> bool {
    let (mut seen, mut pointers) = (HashSet::from([parameter]), vec![parameter]);
    while let Some(pointer) = pointers.pop() {
        for user in pointer.users() {
            let Some(copies) = follow(pointer, user, &mut seen) else { return false };
            pointers.extend(copies.into_iter().filter(|&copy| seen.insert(copy)));
        }
    }
    true
}

/// The values that may point into the same buffer because of `user`. `None` if it may write there.
fn follow(pointer: Value, user: Value, seen: &mut HashSet<Value>) -> Option<Vec<Value>> {
    match user.opcode() {
        Opcode::LLVMLoad | Opcode::LLVMICmp => Some(Vec::new()),
        Opcode::LLVMGetElementPtr | Opcode::LLVMAddrSpaceCast | Opcode::LLVMPHI | Opcode::LLVMSelect => {
            Some(vec![user])
        }
        Opcode::LLVMStore if user.operand(1) != pointer => {
            let variable = Some(user.operand(1)).filter(|it| it.is_instruction() && it.is(Opcode::LLVMAlloca))?;
            if seen.insert(variable) { loads_of(variable) } else { Some(Vec::new()) }
        }
        Opcode::LLVMCall => {
            let (callee, arguments) = (user.callee()?, user.arguments());
            let mut places = (0..arguments.len()).filter(|&place| arguments[place] == pointer);
            if !callee.is_declaration() {
                return places.map(|place| callee.parameters().get(place).copied()).collect();
            }
            let symbol = callee.name();
            let name = builtins::plain_name(&symbol);
            let source_is_second = ["vload", "llvm.memcpy", "async_work_group_"].iter().any(|it| name.starts_with(it));
            (name == "prefetch" || (source_is_second && places.all(|place| place == 1))).then(Vec::new)
        }
        _ => None,
    }
}

/// Everything that is read from a variable whose address goes nowhere else.
fn loads_of(variable: Value) -> Option<Vec<Value>> {
    let is_plain = |user: &Value| match user.opcode() {
        Opcode::LLVMLoad => user.ty().is_pointer(),
        Opcode::LLVMStore => user.operand(0) != variable,
        Opcode::LLVMCall => user.callee().is_some_and(|callee| callee.name().starts_with("llvm.lifetime")),
        _ => false,
    };
    let users = variable.users();
    users.iter().all(is_plain).then(|| users.into_iter().filter(|user| user.is(Opcode::LLVMLoad)).collect())
}
