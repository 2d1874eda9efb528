//! Gives a value to the operations that OpenCL leaves unspecified but LLVM treats as undefined behaviour.

use super::CONSTANT;
use ferricl_llvm::{Builder, IntPredicate, Module, Opcode, Value};

pub fn defuse(module: &Module) {
    for instruction in module.functions().into_iter().flat_map(|function| function.instructions()) {
        match instruction.opcode() {
            Opcode::LLVMSDiv | Opcode::LLVMSRem => guard_divisor(instruction, true),
            Opcode::LLVMUDiv | Opcode::LLVMURem => guard_divisor(instruction, false),
            Opcode::LLVMFPToSI => saturate(instruction, "fptosi.sat"),
            Opcode::LLVMFPToUI => saturate(instruction, "fptoui.sat"),
            Opcode::LLVMLoad if instruction.operand(0).ty().address_space() == CONSTANT => {
                instruction.annotate("invariant.load", Some(Value::node(&[])));
            }
            _ => {}
        }
    }
}

/// Divides by one where the processor would trap.
fn guard_divisor(division: Value, signed: bool) {
    let (builder, ty) = (Builder::before(division), division.ty());
    let (dividend, divisor) = (division.operand(0), division.operand(1));
    if divisor.as_int().is_some_and(|divisor| divisor > 0) {
        return;
    }
    let equal = |left, right| builder.compare(IntPredicate::LLVMIntEQ, left, right);
    let mut traps = equal(divisor, ty.zero());
    if signed {
        let lowest = builder.binary(Opcode::LLVMShl, ty.constant(1), ty.constant((ty.scalar().bits() - 1).into()));
        traps = builder.or(traps, builder.and(equal(dividend, lowest), equal(divisor, ty.ones())));
    }
    division.set_operand(1, builder.select(traps, ty.constant(1), divisor));
}

/// GPUs saturate, and kernels have come to rely on it.
fn saturate(conversion: Value, intrinsic: &str) {
    let source = conversion.operand(0);
    conversion.replace(Builder::before(conversion).intrinsic(intrinsic, &[conversion.ty(), source.ty()], &[source]));
}
