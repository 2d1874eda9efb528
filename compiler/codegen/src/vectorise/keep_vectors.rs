//! Finds the kernels whose own vectors are best left whole.
//!
//! Code on vectors as wide as a register already fills its lanes. Split across items, each value would take a register
//! for every component. If that spills far more than it hides, a chunk is one item instead, and a few are interleaved.

use super::Context;
use crate::analysis::{Cfg, Divergence, Shape, frequencies};
use ferricl_llvm::{Function, Opcode, Value};
use std::collections::HashMap;

const MOST_ITEMS: usize = 4;

/// Spilling costs little until the values that are live need this many times the registers.
const TOLERATED_PRESSURE: usize = 2;

/// How many more instructions whole vectors may take, as where some of the work is scalar.
const TOLERATED_WORK: f64 = 1.5;

/// A quick test that rules most kernels out.
pub fn is_possible(context: &Context, item: Function) -> bool {
    let is_wide = |value: Value| value.ty().is_vector() && registers(context, value) >= 1.0;
    !context.effects.synchronises() && item.instructions().into_iter().any(|value| value.is_binary() && is_wide(value))
}

/// `None` if vectors should be split.
pub fn items_to_interleave(context: &Context, cfg: &Cfg, divergence: &Divergence) -> Option<usize> {
    let own = |block: usize| {
        let mut instructions = cfg.blocks[block].instructions();
        instructions.retain(|&value| divergence.shape(value) != Shape::Uniform);
        instructions
    };
    let (mut whole, mut split, mut hottest) = (0.0, 0.0, (0.0, 0));
    for (block, frequency) in frequencies(cfg).into_iter().enumerate() {
        let mut work = 0.0;
        for value in own(block) {
            let [as_it_is, across_items] = costs(context, value);
            whole += frequency * as_it_is;
            work += frequency * across_items;
        }
        split += work;
        hottest = if work > hottest.0 { (work, block) } else { hottest };
    }
    let (live, room) = (most_live(context, &own(hottest.1)), TOLERATED_PRESSURE * context.target.registers);
    (whole <= TOLERATED_WORK * split && live * context.target.lanes > room)
        .then(|| (context.target.registers / live).clamp(1, MOST_ITEMS))
}

/// How much of a register a value fills.
fn registers(context: &Context, value: Value) -> f64 {
    let ty = if value.is(Opcode::LLVMStore) { value.operand(0).ty() } else { value.ty() };
    let bytes = if ty.is_void() { 0 } else { context.module.layout().size(ty) };
    let number = |count: u64| f64::from(u32::try_from(count).unwrap_or(u32::MAX));
    number(bytes.max(4 * ty.lanes() as u64)) / number(4 * context.target.lanes as u64)
}

/// The instructions that one item takes, with its vectors whole and with them split.
fn costs(context: &Context, value: Value) -> [f64; 2] {
    let (share, components) = (registers(context, value), f64::from(u32::try_from(value.ty().lanes()).unwrap_or(1)));
    let callee = value.callee();
    match value.opcode() {
        Opcode::LLVMExtractElement | Opcode::LLVMInsertElement | Opcode::LLVMShuffleVector => [1.0, 0.0],
        // Only the vectoriser has vector forms of these.
        Opcode::LLVMSDiv | Opcode::LLVMUDiv | Opcode::LLVMSRem | Opcode::LLVMURem => [8.0 * components, 8.0 * share],
        _ if callee.and_then(Function::intrinsic_name).is_some_and(|name| name.starts_with("fpto")) => {
            [4.0 * components, 4.0 * share]
        }
        _ => match callee.filter(|callee| !callee.is_declaration()) {
            Some(callee) => {
                let size = f64::from(u32::try_from(callee.instructions().len()).unwrap_or(u32::MAX));
                [size * components, size * share]
            }
            None => [share.ceil(), share],
        },
    }
}

/// The most vector registers that a block's own values need at once.
fn most_live(context: &Context, instructions: &[Value]) -> usize {
    let places: HashMap<Value, usize> = instructions.iter().enumerate().map(|(place, &value)| (value, place)).collect();
    let (end, register_bytes) = (instructions.len(), 4 * context.target.lanes as u64);
    let mut freed = vec![0; end + 1];
    let (mut live, mut most) = (0, 0);
    for (place, value) in instructions.iter().enumerate() {
        if value.ty().is_vector() && value.is_used() {
            let later = |user: Value| places.get(&user).copied().filter(|&at| at > place).unwrap_or(end);
            let count = context.module.layout().size(value.ty()).div_ceil(register_bytes);
            freed[value.users().into_iter().map(later).max().unwrap_or(end)] += count;
            live += count;
        }
        live -= freed[place];
        most = most.max(live);
    }
    usize::try_from(most).unwrap_or(usize::MAX)
}
