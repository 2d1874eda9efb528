//! Finds whether an item may wait for another. Groups may, and so must not share a pack if they do.

use crate::Error;
use crate::analysis::{self, Cfg, Divergence};
use ferricl_llvm::{Function, Opcode, Value};

/// To wait is to go round a loop until another item's store is seen.
pub fn may_wait(cfg: &Cfg, divergence: &Divergence) -> Result<bool, Error> {
    let item = cfg.blocks[0].function();
    for function in analysis::callees_first(item)? {
        let instructions = function.instructions();
        // Any of a callee's loops may be divergent.
        if instructions.iter().copied().any(watches)
            || function != item && has_loop(function) && updates_within(function)?
        {
            return Ok(true);
        }
    }
    // What an atomic update returns is varying, so a loop whose end depends on that is divergent.
    let divergent = cfg.loops.iter().zip(&divergence.loops).filter(|(_, diverges)| **diverges);
    let blocks = divergent.flat_map(|(found, _)| &cfg.blocks[found.header..=found.latch]);
    for instruction in blocks.flat_map(|block| block.instructions()) {
        let callee = instruction.callee().filter(|callee| !callee.is_declaration());
        if updates(instruction) || callee.map(updates_within).transpose()? == Some(true) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn watches(instruction: Value) -> bool {
    match instruction.opcode() {
        Opcode::LLVMLoad if instruction.operand(0).is(Opcode::LLVMAlloca) => false,
        Opcode::LLVMLoad => instruction.is_volatile() || instruction.is_atomic(),
        opcode => opcode == Opcode::LLVMFence,
    }
}

fn updates(instruction: Value) -> bool {
    matches!(instruction.opcode(), Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg) && instruction.is_used()
}

fn updates_within(function: Function) -> Result<bool, Error> {
    Ok(analysis::callees_first(function)?.into_iter().flat_map(|callee| callee.instructions()).any(updates))
}

fn has_loop(function: Function) -> bool {
    !Cfg::of(function).loops.is_empty()
}
