//! Removes what Hexagon's back end handles badly: vectors, choices between floats, and rotations by the width or more.

use crate::error::Result;
use crate::kernel::Kernel;
use crate::target::Target;
use ferricl_llvm::{Builder, Function, Module, Opcode, Type};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if kernel.target.is_hexagon() { lower(kernel.module, kernel.target) } else { Ok(()) }
}

pub fn lower(module: &Module, target: &Target) -> Result<()> {
    target.run_llvm(module, "function(scalarizer<load-store>,dce)")?;
    wrap_rotations(module);
    select_bits(module);
    Ok(())
}

/// The back end in LLVM 22 takes a rotation's amount to be less than the width.
fn wrap_rotations(module: &Module) {
    let rotates = |function: &Function| matches!(function.intrinsic_name().as_deref(), Some("fshl" | "fshr"));
    for call in module.functions().into_iter().filter(rotates).flat_map(|function| function.users()) {
        let (builder, amount, word) = (Builder::before(call), call.operand(2), Type::int(32));
        if amount.ty().is_int() && amount.ty().bits().is_power_of_two() && !amount.is_constant() {
            // An ordinary `and` would be removed as redundant.
            let operands = [builder.resize(amount, word, false), word.constant((amount.ty().bits() - 1).into())];
            call.set_operand(
                2,
                builder.resize(builder.intrinsic("hexagon.A2.andir", &[], &operands), amount.ty(), false),
            );
        }
    }
}

/// The back end turns `x > y ? y : x` into an instruction that drops a NaN, unless the choice is between integers.
fn select_bits(module: &Module) {
    let instructions = module.functions().into_iter().flat_map(Function::instructions);
    for select in instructions.filter(|value| value.is(Opcode::LLVMSelect)) {
        let bits = match select.ty() {
            ty if ty == Type::float() => Type::int(32),
            ty if ty == Type::double() => Type::int(64),
            _ => continue,
        };
        let builder = Builder::before(select);
        let [then, otherwise] = [1, 2].map(|index| builder.bit_cast(select.operand(index), bits));
        select.replace(builder.bit_cast(builder.select(select.operand(0), then, otherwise), select.ty()));
    }
}
