//! Carries masks between blocks as vectors of whole words.
//!
//! Without mask registers, LLVM keeps a vector of booleans in the narrowest lanes that fill a register, and packs
//! and unpacks it in every block. This runs last, since the optimiser would undo it.

use crate::error::Result;
use crate::ir::edit;
use crate::kernel::Kernel;
use ferricl_llvm::{Builder, Function, IntPredicate, Opcode, Type, Value};
use std::collections::HashMap;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if kernel.plan.lanes > 1 && !kernel.costs.mask_registers {
        kernel.definitions().for_each(widen_in);
    }
    Ok(())
}

fn words(mask: Value) -> Type {
    mask.ty().with_scalar(Type::int(32))
}

/// The operator and operands of an instruction that combines two masks lane by lane.
fn logic(mask: Value) -> Option<(Opcode, [Value; 2])> {
    let operand = |index| mask.operand(index);
    match mask.opcode() {
        opcode @ (Opcode::LLVMAnd | Opcode::LLVMOr | Opcode::LLVMXor) => Some((opcode, [operand(0), operand(1)])),
        Opcode::LLVMSelect if operand(0).ty() != mask.ty() => None,
        Opcode::LLVMSelect if operand(2) == mask.ty().zero() => Some((Opcode::LLVMAnd, [operand(0), operand(1)])),
        Opcode::LLVMSelect if operand(1) == mask.ty().ones() => Some((Opcode::LLVMOr, [operand(0), operand(2)])),
        _ => None,
    }
}

fn widen_in(function: Function) {
    let is_mask = |value: &Value| value.ty().is_vector() && value.ty().scalar() == Type::int(1);
    let masks: Vec<Value> = function.instructions().into_iter().filter(is_mask).collect();
    let is_redone = |mask: Value| mask.is(Opcode::LLVMPHI) || is_mask(&mask) && logic(mask).is_some();
    let redone: Vec<Value> = masks.iter().copied().filter(|&mask| is_redone(mask)).collect();
    let needs_booleans = |mask: Value, place: &edit::Use| {
        !is_redone(place.user) && (is_redone(mask) || place.user.block() != mask.block())
    };
    let uses =
        masks.iter().map(|&mask| edit::uses(mask).into_iter().filter(|place| needs_booleans(mask, place)).collect());
    let uses: Vec<Vec<edit::Use>> = uses.collect();

    // Operands are filled in afterwards, as a block may come before those that define them.
    let twin = |mask: Value| match logic(mask) {
        Some((opcode, _)) => {
            let builder = Builder::before(mask);
            let unknown = builder.freeze(words(mask).poison());
            builder.binary(opcode, unknown, unknown)
        }
        None if mask.is(Opcode::LLVMPHI) => Builder::before(mask).phi(words(mask)),
        None => edit::after(mask).resize(mask, words(mask), true),
    };
    let twins: HashMap<Value, Value> = masks.iter().map(|&mask| (mask, twin(mask))).collect();
    let outside = |mask| Builder::at_start(function.entry()).resize(mask, words(mask), true);
    let wide = |mask| twins.get(&mask).copied().unwrap_or_else(|| outside(mask));
    for &mask in &redone {
        match logic(mask) {
            Some((_, operands)) => (0..2).for_each(|index| twins[&mask].set_operand(index, wide(operands[index]))),
            None => mask.incoming().into_iter().for_each(|(value, from)| twins[&mask].add_incoming(wide(value), from)),
        }
    }
    for (mask, uses) in masks.iter().zip(uses) {
        let twin = twins[mask];
        edit::replace_each(uses, |builder| builder.compare(IntPredicate::LLVMIntSLT, twin, twin.ty().zero()));
    }
    redone.into_iter().for_each(|mask| mask.replace(mask.ty().poison()));
}
