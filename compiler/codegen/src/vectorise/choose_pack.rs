//! Picks the dimension to vectorise, the width, and how many vectors to interleave.

use super::{Context, leaves};
use crate::Pack;
use crate::analysis::{self, Cfg, Divergence, Shape};
use ferricl_llvm::{Opcode, Value};
use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

/// Enough independent vectors to fill two pipelines of four cycles, where a loop carries a single chain.
const MOST_CHUNKS: usize = 8;
/// A pack's mask fits one word.
const MOST_ITEMS: usize = 64;
/// Without a loop, the processor also overlaps one pack with the next.
const CHUNKS_WITHOUT_LOOPS: usize = 4;
/// Code that has this many independent operations at each step, as that on vector types does, gains nothing from more.
const OPERATIONS_IN_FLIGHT: usize = 12;
/// Interleaving stops at this many vector instructions, which bounds the time to compile them.
const CODE_BUDGET: usize = 4_000;
/// And at this much private memory for a pack, which should fit the nearest cache.
const PRIVATE_BUDGET: u64 = 16 << 10;

/// In a divergent loop, an access for each lane costs as much for those that have left.
const MOST_IDLE_LANES: usize = 16;

/// The instructions that a lane's own access takes under a mask, without gathers.
const SCATTERED_COST: f64 = 4.5;
/// A divergent loop goes on until its last item has left.
const DIVERGENCE_COST: f64 = 1.75;

/// A pack of one chunk, unless groups hold a single item.
pub fn narrowest(context: &Context) -> Option<Pack> {
    let widest = context.target.lanes;
    let in_sub_groups = context.effects.spans_lanes;
    let (axis, lanes) = match context.assumed.local_size {
        Some(size) if !in_sub_groups => {
            // Neighbours in x usually touch neighbouring memory, which is worth more than width.
            let axis = (0..3).find(|&axis| size[axis] >= 4).or((0..3).find(|&axis| size[axis] > 1))?;
            (axis, widest.min(usize::try_from(size[axis].next_power_of_two()).unwrap_or(widest)))
        }
        _ => (0, widest),
    };
    Some(Pack { axis, lanes, columns: 1, rows: 1, ragged: !row_length(context, axis).is_multiple_of(lanes as u64) })
}

/// The group's size along a dimension, or a number that divides it.
fn row_length(context: &Context, axis: usize) -> u64 {
    let unknown = if axis == 0 { context.assumed.row_multiple } else { 1 };
    context.assumed.local_size.map_or(unknown, |size| size[axis])
}

pub fn interleave(context: &Context, pack: Pack, cfg: &Cfg, divergence: &Divergence) -> Pack {
    arrange(context, pack, chunks_wanted(context, pack, cfg, divergence))
}

/// Gives a pack as many of the `wanted` chunks as fit a group evenly.
pub fn arrange(context: &Context, pack: Pack, wanted: usize) -> Pack {
    let row = context.assumed.local_size.map_or(context.assumed.usual_row, |size| size[pack.axis]);
    let columns = largest_divisor(wanted, row.div_ceil(pack.lanes as u64));
    let rows = largest_divisor(wanted / columns, row_length(context, pack.row_axis()));
    let ragged = pack.ragged || !row_length(context, pack.axis).is_multiple_of((pack.lanes * columns) as u64);
    Pack { columns, rows, ragged, ..pack }
}

/// For items that each walk along a row of their own. More of them side by side would only evict each other's rows
/// from the cache, but a group's rows often read the same ones.
pub fn stack(context: &Context, pack: Pack, cfg: &Cfg, divergence: &Divergence) -> Pack {
    let most = chunks_affordable(context, pack, cfg, divergence);
    Pack { rows: largest_divisor(most, row_length(context, pack.row_axis())), ..pack }
}

fn largest_divisor(limit: usize, of: u64) -> usize {
    (1..=limit).rfind(|&count| of.is_multiple_of(count as u64)).unwrap_or(1)
}

/// The vector registers that one chunk of a value takes.
fn registers(context: &Context, pack: Pack, divergence: &Divergence, value: Value) -> usize {
    let parts = if divergence.shape(value) == Shape::Varying { leaves::types(value.ty()) } else { Vec::new() };
    let bytes = parts.into_iter().map(|ty| context.module.layout().size(ty) * pack.lanes as u64);
    bytes.map(|bytes| usize::try_from(bytes.div_ceil(4 * context.target.lanes as u64)).unwrap_or(1)).sum()
}

fn chunks_affordable(context: &Context, pack: Pack, cfg: &Cfg, divergence: &Divergence) -> usize {
    let item = cfg.blocks[0].function();
    // Without gathers, each lane's address is taken out of one vector, and its value put into another.
    let by_lane = if context.target.quick_gathers { 0 } else { 3 * pack.lanes };
    let size = |value| {
        registers(context, pack, divergence, value).max(1) + by_lane * usize::from(is_scattered(divergence, value))
    };
    let by_size = CODE_BUDGET / item.instructions().into_iter().map(size).sum::<usize>();
    let private = analysis::private_bytes(context.module.layout(), item) * pack.lanes as u64;
    let by_memory = usize::try_from(PRIVATE_BUDGET / private.max(1)).unwrap_or(1);
    by_size.min(by_memory).min(MOST_ITEMS / pack.lanes).clamp(1, MOST_CHUNKS)
}

fn chunks_wanted(context: &Context, pack: Pack, cfg: &Cfg, divergence: &Divergence) -> usize {
    // A divergent loop also carries its mask, and what has left it.
    let carried = cfg.loops.iter().zip(&divergence.loops).map(|(found, &diverges)| {
        let phis = cfg.blocks[found.header].phis().into_iter();
        let carried = phis.map(|phi| registers(context, pack, divergence, phi)).sum::<usize>();
        // What it only reads may stay in memory, but that is a loss if it has enough chains already.
        let read = if carried < MOST_CHUNKS { HashSet::new() } else { read_within(cfg, found.header..=found.latch) };
        carried
            + read.into_iter().map(|value| registers(context, pack, divergence, value)).sum::<usize>()
            + 2 * usize::from(diverges)
    });
    let by_registers = match carried.max() {
        None | Some(0) => {
            let instructions: Vec<Value> = cfg.blocks.iter().flat_map(|block| block.instructions()).collect();
            chunks_to_fill_pipelines(&instructions, divergence)
        }
        Some(1) => MOST_CHUNKS,
        // A quarter of the registers is left for temporaries.
        Some(carried) => context.target.registers * 3 / 4 / carried,
    };
    by_registers
        .min(chunks_under_masks(context, cfg, divergence))
        .clamp(1, chunks_affordable(context, pack, cfg, divergence))
}

/// The values from outside some blocks that they use, apart from those that their phis start with.
fn read_within(cfg: &Cfg, blocks: RangeInclusive<usize>) -> HashSet<Value> {
    let users = cfg.blocks[blocks.clone()].iter().flat_map(|block| block.instructions());
    let operands = users.filter(|user| !user.is(Opcode::LLVMPHI)).flat_map(Value::operands);
    operands.filter(|value| value.is_instruction() && !blocks.contains(&cfg.number(value.block()))).collect()
}

/// Two things in a divergent loop make more than two chunks slower. With mask registers, each vector of 64-bit values
/// takes two of the seven. Without them, many masked loads at once defeat the prefetcher.
fn chunks_under_masks(context: &Context, cfg: &Cfg, divergence: &Divergence) -> usize {
    let is_costly = |value: Value| match context.target.mask_registers {
        true => {
            value.is(Opcode::LLVMPHI)
                && divergence.shape(value) == Shape::Varying
                && context.module.layout().size(value.ty().scalar()) == 8
        }
        false => {
            value.is(Opcode::LLVMLoad) && divergence.shape(value.operand(0)).stride().is_some_and(|stride| stride >= 4)
        }
    };
    let divergent = cfg.loops.iter().zip(&divergence.loops).filter(|&(_, &diverges)| diverges);
    let blocks = divergent.flat_map(|(found, _)| &cfg.blocks[found.header..=found.latch]);
    let is_gathered =
        |value: Value| context.target.mask_registers && value.is(Opcode::LLVMLoad) && !value.ty().is_vector();
    let limit = |value| match is_scattered(divergence, value) && !is_gathered(value) {
        true => MOST_IDLE_LANES / context.target.lanes,
        false if is_costly(value) => 2,
        false => MOST_CHUNKS,
    };
    blocks.flat_map(|block| block.instructions()).map(limit).min().unwrap_or(MOST_CHUNKS)
}

fn is_scattered(divergence: &Divergence, value: Value) -> bool {
    match value.opcode() {
        Opcode::LLVMLoad | Opcode::LLVMAtomicRMW => divergence.shape(value.operand(0)) == Shape::Varying,
        Opcode::LLVMStore => divergence.shape(value.operand(1)) == Shape::Varying,
        _ => false,
    }
}

/// Whether items run faster one at a time: as when each walks a list of its own length, and does little with it.
pub fn is_better_scalar(context: &Context, pack: Pack, cfg: &Cfg, divergence: &Divergence) -> bool {
    if context.effects.synchronises() || chases(cfg, divergence) {
        return false;
    }
    let share = 1.0 / f64::from(u32::try_from(pack.lanes).unwrap_or(1));
    let (mut scalar, mut vector) = (0.0, 0.0);
    for (block, frequency) in analysis::frequencies(cfg).into_iter().enumerate() {
        let mut loops = cfg.loops.iter().zip(&divergence.loops);
        let diverges = loops.any(|(found, &diverges)| diverges && (found.header..=found.latch).contains(&block));
        for value in cfg.blocks[block].instructions() {
            // A scalar instruction takes these into its operands.
            let is_folded = value.is_cast() || matches!(value.opcode(), Opcode::LLVMPHI | Opcode::LLVMGetElementPtr);
            if is_folded || frequency <= 1.0 && divergence.shape(value) == Shape::Uniform {
                continue;
            }
            let callee = value.callee().filter(|callee| !callee.is_declaration());
            let count = callee.map_or(1.0, |callee| f64::from(u32::try_from(callee.instructions().len()).unwrap_or(1)));
            // Elsewhere, loads by lane make up for their instructions by overlapping.
            let each = if diverges && is_scattered(divergence, value) { SCATTERED_COST } else { share };
            scalar += frequency * count;
            vector += frequency * count * each * if diverges { DIVERGENCE_COST } else { 1.0 };
        }
    }
    vector > scalar
}

/// Whether a loop's next address depends on what it last loaded. One item would wait for each load, where lanes overlap.
fn chases(cfg: &Cfg, divergence: &Divergence) -> bool {
    cfg.loops.iter().any(|found| {
        let is_inside =
            |value: &Value| value.is_instruction() && (found.header..=found.latch).contains(&cfg.number(value.block()));
        let comes_round = |load: Value| {
            let (mut seen, mut unvisited) = (HashSet::new(), vec![load]);
            while let Some(value) = unvisited.pop() {
                unvisited
                    .extend(value.operands().into_iter().filter(|operand| is_inside(operand) && seen.insert(*operand)));
            }
            seen.contains(&load)
        };
        let instructions = cfg.blocks[found.header..=found.latch].iter().flat_map(|block| block.instructions());
        instructions.filter(|&value| is_scattered(divergence, value)).take(MOST_CHUNKS).any(comes_round)
    })
}

/// Compares an item's work with its longest chain of dependent operations.
fn chunks_to_fill_pipelines(instructions: &[Value], divergence: &Divergence) -> usize {
    let (mut work, mut depths) = (1, HashMap::new());
    for &value in instructions.iter().filter(|&&value| divergence.shape(value) == Shape::Varying) {
        let operations = match value.opcode() {
            // These only name leaves.
            Opcode::LLVMExtractElement | Opcode::LLVMInsertElement | Opcode::LLVMShuffleVector => 0,
            Opcode::LLVMStore => value.operand(0).ty().lanes(),
            _ => value.ty().lanes(),
        };
        let before = value.operands().iter().filter_map(|operand| depths.get(operand)).copied().max();
        depths.insert(value, before.unwrap_or(0) + operations.min(1));
        work += operations;
    }
    let longest: usize = depths.into_values().max().unwrap_or(1);
    (OPERATIONS_IN_FLIGHT * longest / work).min(CHUNKS_WITHOUT_LOOPS)
}
