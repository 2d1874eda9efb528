//! Gives constant data one address in all of a program's objects.
//!
//! A kernel that only reads a constant keeps a copy of its own, whose contents LLVM can see. One that could tell the
//! copy's address from another's uses the program's.

use crate::error::Result;
use crate::ir::symbols::is_own;
use crate::kernel::Kernel;
use ferricl_abi::print::PRINTF_SYMBOL;
use ferricl_llvm::{Linkage, Opcode, Value, reach};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let mut constants = kernel.module.globals();
    constants.retain(|constant| constant.is_read_only() && is_own(**constant) && shows_address(**constant));
    for constant in constants {
        if kernel.target.dsp.is_some() {
            // All of a program's objects are linked at once, so each has a weak definition and the linker picks one.
            constant.set_linkage(Linkage::LLVMWeakODRLinkage);
        } else {
            constant.set_initializer(None);
            constant.export();
            kernel.code.imports_variables = true;
        }
    }
    Ok(())
}

fn shows_address(constant: Value) -> bool {
    let uses = |pointer: Value| pointer.users().into_iter().map(move |user| follow(pointer, user));
    reach([constant], |pointer| uses(pointer).flatten().flatten()).flat_map(uses).any(|derived| derived.is_none())
}

/// The pointers that `user` derives from `pointer`. `None` if it does more with it than that, or than read through it.
fn follow(pointer: Value, user: Value) -> Option<Vec<Value>> {
    if user.is_constant() && user.as_global().is_none() && !user.is_used() {
        return Some(Vec::new());
    }
    match if user.is_instruction() { user.opcode() } else { user.constant_opcode()? } {
        Opcode::LLVMLoad => Some(Vec::new()),
        Opcode::LLVMGetElementPtr | Opcode::LLVMAddrSpaceCast | Opcode::LLVMPHI | Opcode::LLVMSelect => {
            Some(vec![user])
        }
        Opcode::LLVMCall => {
            let callee = user.callee()?;
            if callee.is_declaration() {
                return (callee.is_intrinsic() || callee.name() == PRINTF_SYMBOL).then(Vec::new);
            }
            let passed = user.arguments().into_iter().zip(callee.parameters());
            Some(passed.filter(|&(argument, _)| argument == pointer).map(|(_, parameter)| parameter).collect())
        }
        _ => None,
    }
}
