//! Makes atomics on local memory plain: one thread runs the whole group, a work-item at a time where it matters.

use crate::error::Result;
use crate::ir::address_space::LOCAL;
use crate::kernel::Kernel;
use ferricl_llvm::{AtomicOperation, Builder, IntPredicate, Opcode, Value};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    for atomic in kernel.definitions().flat_map(|function| function.instructions()) {
        let relax = match atomic.opcode() {
            Opcode::LLVMAtomicRMW => relax_update,
            Opcode::LLVMAtomicCmpXchg => relax_exchange,
            _ => continue,
        };
        if atomic.operand(0).ty().address_space() == LOCAL {
            relax(&Builder::before(atomic), atomic);
        }
    }
    Ok(())
}

fn relax_update(builder: &Builder, atomic: Value) {
    let (address, operand) = (atomic.operand(0), atomic.operand(1));
    let old = builder.load(operand.ty(), address);
    let binary = |opcode| builder.binary(opcode, old, operand);
    let extreme = |name| builder.intrinsic(name, &[operand.ty()], &[old, operand]);
    let new = match atomic.atomic_operation() {
        AtomicOperation::LLVMAtomicRMWBinOpXchg => operand,
        AtomicOperation::LLVMAtomicRMWBinOpAdd => binary(Opcode::LLVMAdd),
        AtomicOperation::LLVMAtomicRMWBinOpFAdd => binary(Opcode::LLVMFAdd),
        AtomicOperation::LLVMAtomicRMWBinOpSub => binary(Opcode::LLVMSub),
        AtomicOperation::LLVMAtomicRMWBinOpAnd => binary(Opcode::LLVMAnd),
        AtomicOperation::LLVMAtomicRMWBinOpOr => binary(Opcode::LLVMOr),
        AtomicOperation::LLVMAtomicRMWBinOpXor => binary(Opcode::LLVMXor),
        AtomicOperation::LLVMAtomicRMWBinOpMax => extreme("smax"),
        AtomicOperation::LLVMAtomicRMWBinOpMin => extreme("smin"),
        AtomicOperation::LLVMAtomicRMWBinOpUMax => extreme("umax"),
        AtomicOperation::LLVMAtomicRMWBinOpUMin => extreme("umin"),
        AtomicOperation::LLVMAtomicRMWBinOpFMax => extreme("maxnum"),
        AtomicOperation::LLVMAtomicRMWBinOpFMin => extreme("minnum"),
        _ => return old.erase(),
    };
    builder.store(new, address);
    atomic.replace(old);
}

fn relax_exchange(builder: &Builder, atomic: Value) {
    let (address, expected, desired) = (atomic.operand(0), atomic.operand(1), atomic.operand(2));
    let old = builder.load(expected.ty(), address);
    let matched = builder.compare(IntPredicate::LLVMIntEQ, old, expected);
    builder.store(builder.select(matched, desired, old), address);
    atomic.replace(builder.insert_value(builder.insert_value(atomic.ty().poison(), 0, old), 1, matched));
}
