//! Finds the loads from one address that may still give each iteration another value.
//!
//! In `if (id == 0) old = t[0]; t[id] = 1;` only the first work-item loads, so there is no race. But LLVM may have
//! every work-item load, and the iterations after the first then find the new value.

use super::cuts::Cut;
use crate::analysis::{Divergence, Shape};
use crate::ir::memory::Object;
use ferricl_llvm::{Block, Function, Opcode, Value, reach};
use std::collections::HashSet;

/// The uniform loads of memory that their own region may write.
pub fn unstable_loads(function: Function, cuts: &[Cut], divergence: &Divergence, noalias: bool) -> HashSet<Value> {
    let stops: HashSet<Block> = cuts.iter().map(|cut| cut.stop).collect();
    let mut unstable = HashSet::new();
    for start in cuts.iter().map(|cut| cut.resume).chain([function.entry()]) {
        let blocks = reach([start], |block| if stops.contains(&block) { Vec::new() } else { block.successors() });
        let region = Vec::from_iter(blocks.flat_map(Block::instructions));
        let written: HashSet<Object> = region.iter().filter_map(|&value| Object::written_by(value, noalias)).collect();
        let may_change = |load: &Value| {
            load.is(Opcode::LLVMLoad)
                && divergence.shape(*load) == Shape::Uniform
                && load.metadata("invariant.load").is_none()
                && {
                    let read = Object::of(load.operand(0), noalias);
                    written.iter().any(|&object| !object.is_private() && object.may_overlap(read))
                }
        };
        unstable.extend(region.into_iter().filter(may_change));
    }
    unstable
}
