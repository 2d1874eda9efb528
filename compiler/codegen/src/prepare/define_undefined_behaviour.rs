//! Gives a value to the operations that OpenCL leaves unspecified but LLVM treats as undefined behaviour.

use crate::error::Result;
use crate::kernel::Kernel;
use ferricl_llvm::{Builder, IntPredicate, Opcode, Type, Value};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    for instruction in kernel.definitions().flat_map(|function| function.instructions()) {
        match instruction.opcode() {
            Opcode::LLVMSDiv | Opcode::LLVMSRem => guard_divisor(instruction, true),
            Opcode::LLVMUDiv | Opcode::LLVMURem => guard_divisor(instruction, false),
            Opcode::LLVMFPToSI => saturate(instruction, "fptosi.sat"),
            Opcode::LLVMFPToUI => saturate(instruction, "fptoui.sat"),
            _ => {}
        }
    }
    Ok(())
}

/// Divides by one where the processor might trap. The dividend has no say in that, so a uniform divisor stays uniform.
fn guard_divisor(division: Value, signed: bool) {
    let (builder, ty) = (Builder::before(division), division.ty());
    let divisor = division.operand(1);
    if divisor.as_int().is_some_and(|divisor| divisor > 0) {
        return;
    }
    let equal = |other| builder.compare(IntPredicate::LLVMIntEQ, divisor, other);
    let mut traps = equal(ty.zero());
    if signed {
        let (negates, dividend) = (equal(ty.ones()), division.operand(0));
        traps = builder.or(traps, negates);
        if division.is(Opcode::LLVMSDiv) {
            division.set_operand(0, builder.select(negates, builder.sub(ty.zero(), dividend), dividend));
        }
    }
    division.set_operand(1, builder.select(traps, ty.constant(1), divisor));
}

/// GPUs saturate, and kernels have come to rely on it.
fn saturate(conversion: Value, intrinsic: &str) {
    let (builder, mut source) = (Builder::before(conversion), conversion.operand(0));
    if source.ty().scalar() == Type::half() {
        // A half cannot hold the bounds.
        source = builder.cast(Opcode::LLVMFPExt, source, source.ty().with_scalar(Type::float()));
    }
    conversion.replace(builder.intrinsic(intrinsic, &[conversion.ty(), source.ty()], &[source]));
}
