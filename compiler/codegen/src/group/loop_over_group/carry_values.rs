//! Takes the values that live across a barrier out of registers.
//!
//! A value that is cheap to compute from the work-item's ids is rematerialised. A value that is uniform across the
//! group goes in one variable. Any other is saved in private memory, once for each iteration.

use super::cuts::Cut;
use super::private::PrivateMemory;
use crate::analysis::{Divergence, Shape};
use crate::cost;
use crate::ir::edit::{self, Use};
use crate::ir::primitive::Primitive;
use ferricl_llvm::{Block, Builder, Function, Opcode, Value};
use std::collections::{HashMap, HashSet};

/// The variables of the values that all iterations share, by the block that sets them.
pub type Shared = HashMap<Block, Vec<Value>>;

pub fn carry_values(
    function: Function,
    cuts: &[Cut],
    across_iterations: Option<&Divergence>,
    memory: &mut PrivateMemory,
) -> Shared {
    let mut shared = Shared::new();
    if cuts.is_empty() {
        return shared;
    }
    let resumes: HashSet<Block> = cuts.iter().map(|cut| cut.resume).collect();
    let body: Vec<Value> = function.blocks().into_iter().skip(1).flat_map(Block::instructions).collect();
    let is_shared = |value| across_iterations.is_some_and(|found| found.shape(value) == Shape::Uniform);
    let common: HashSet<Value> = body.iter().copied().filter(|&value| is_shared(value) && !is_place(value)).collect();

    for &value in body.iter().filter(|value| !common.contains(value)) {
        if let Some(recipe) = recipe(value, &common) {
            edit::replace_each(uses_past_barriers(value, &resumes), |builder| recompute(builder, &recipe));
        }
    }
    for value in body {
        let uses = uses_past_barriers(value, &resumes);
        if uses.is_empty() {
            continue;
        }
        if common.contains(&value) {
            let variable = memory.variable(value.ty());
            edit::after(value).store(value, variable);
            edit::replace_each(uses, |builder| builder.load(value.ty(), variable));
            shared.entry(value.block()).or_default().push(variable);
        } else {
            let slot = memory.reserve(value.ty(), 1);
            memory.store(&edit::after(value), value, slot);
            edit::replace_each(uses, |builder| memory.load(builder, value.ty(), slot));
        }
    }
    shared
}

/// Whether this is the address of a private variable. Those were built after the analysis, which has no word on them.
fn is_place(value: Value) -> bool {
    let base = if value.is(Opcode::LLVMGetElementPtr) { value.operand(0) } else { value };
    base.is(Opcode::LLVMLoad) && base.operand(0).is(Opcode::LLVMAlloca)
}

/// The uses of `value` that some path reaches through a barrier.
fn uses_past_barriers(value: Value, resumes: &HashSet<Block>) -> Vec<Use> {
    let home = value.block();
    let mut clear = HashSet::from([home]);
    let mut crosses = |block: Block| {
        let (mut seen, mut unvisited) = (HashSet::new(), vec![block]);
        while let Some(block) = unvisited.pop() {
            if clear.contains(&block) || !seen.insert(block) {
                continue;
            }
            if resumes.contains(&block) {
                return true;
            }
            unvisited.extend(block.predecessors());
        }
        clear.extend(seen);
        false
    };
    edit::uses(value).into_iter().filter(|place| crosses(place.point.block())).collect()
}

/// The instructions that compute `value` from ids and shared values, operands first, if they are few and cheap.
fn recipe(value: Value, common: &HashSet<Value>) -> Option<Vec<Value>> {
    fn add(value: Value, common: &HashSet<Value>, steps: &mut Vec<Value>, budget: &mut usize) -> Option<()> {
        if !value.is_instruction() || value.is(Opcode::LLVMAlloca) || common.contains(&value) || steps.contains(&value)
        {
            return Some(());
        }
        *budget = budget.checked_sub(1).filter(|_| is_cheap(value))?;
        value.operands().into_iter().try_for_each(|operand| add(operand, common, steps, budget))?;
        steps.push(value);
        Some(())
    }
    let mut steps = Vec::new();
    add(value, common, &mut steps, &mut { cost::MAX_REMATERIALISED })?;
    Some(steps)
}

fn is_cheap(value: Value) -> bool {
    use Opcode::{
        LLVMAShr, LLVMAdd, LLVMAnd, LLVMCall, LLVMGetElementPtr, LLVMICmp, LLVMInsertElement, LLVMLShr, LLVMMul,
        LLVMOr, LLVMShl, LLVMShuffleVector, LLVMSub, LLVMXor,
    };
    match value.opcode() {
        LLVMAdd | LLVMSub | LLVMMul | LLVMShl | LLVMLShr | LLVMAShr | LLVMAnd | LLVMOr | LLVMXor | LLVMICmp => true,
        LLVMGetElementPtr | LLVMInsertElement | LLVMShuffleVector => true,
        LLVMCall => matches!(Primitive::called_by(value), Some(Primitive::LocalId(_))),
        _ => value.is_cast(),
    }
}

fn recompute(builder: &Builder, recipe: &[Value]) -> Value {
    let mut copies: Vec<Value> = Vec::new();
    for step in recipe {
        let copy = builder.insert(step.duplicate());
        for (index, operand) in step.operands().into_iter().enumerate() {
            if let Some(earlier) = recipe.iter().position(|&earlier| earlier == operand) {
                copy.set_operand(index, copies[earlier]);
            }
        }
        copies.push(copy);
    }
    *copies.last().expect("a recipe ends in its value")
}
