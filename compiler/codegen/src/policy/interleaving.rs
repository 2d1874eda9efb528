//! Chooses how many vectors to interleave.

use crate::analysis::{self, Analysis, Cfg, Divergence, Loop, Shape};
use crate::cost;
use crate::ir::components;
use crate::kernel::Kernel;
use crate::plan::{MAX_ITEMS, VectorPlan};
use ferricl_llvm::{Opcode, Value};
use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

/// Extends the kernel's plan of one vector.
pub fn interleave(kernel: &Kernel) -> VectorPlan {
    // Interleaved vectors run in step, so one could not wait for another.
    if kernel.effects.may_spin() {
        return kernel.plan;
    }
    let (plan, analysis) = (kernel.plan, kernel.analyse(kernel.plan));
    let most = most_affordable(kernel, &analysis);
    if kernel.has_row_loops {
        // More work-items side by side would only evict each other's rows, but a group's rows often read the same ones.
        return VectorPlan { rows: largest_divisor(most, kernel.assumed.size_divisor(plan.row_axis())), ..plan };
    }
    arrange(kernel, plan, most_for_registers(kernel, &analysis).min(most_under_masks(kernel, &analysis)).clamp(1, most))
}

/// Gives a plan as many of the `wanted` parts as fit a group evenly.
pub fn arrange(kernel: &Kernel, plan: VectorPlan, wanted: usize) -> VectorPlan {
    let row = kernel.assumed.local_size.map_or(kernel.assumed.usual_row, |size| size[plan.axis]);
    let columns = largest_divisor(wanted, row.div_ceil(plan.lanes as u64));
    let rows = largest_divisor(wanted / columns, kernel.assumed.size_divisor(plan.row_axis()));
    let masks_tail =
        plan.masks_tail || !kernel.assumed.size_divisor(plan.axis).is_multiple_of((plan.lanes * columns) as u64);
    VectorPlan { columns, rows, masks_tail, ..plan }
}

fn largest_divisor(limit: usize, of: u64) -> usize {
    (1..=limit).rfind(|&count| of.is_multiple_of(count as u64)).unwrap_or(1)
}

/// The vector registers that one part of a value takes.
fn registers(kernel: &Kernel, Analysis { plan, divergence, .. }: &Analysis, value: Value) -> usize {
    let parts = if divergence.shape(value) == Shape::Varying { components::types(value.ty()) } else { Vec::new() };
    let bytes = parts.into_iter().map(|ty| kernel.module.layout().size(ty) * plan.lanes as u64);
    bytes.map(|bytes| usize::try_from(bytes.div_ceil(kernel.costs.register_bytes())).unwrap_or(1)).sum()
}

/// The limit that code size and private memory set.
fn most_affordable(kernel: &Kernel, analysis: &Analysis) -> usize {
    let (item, plan) = (analysis.function, analysis.plan);
    // Without gathers, each lane's address is taken out of one vector, and its value put into another.
    let by_lane = if kernel.costs.fast_gathers { 0 } else { 3 * plan.lanes };
    let size = |value| registers(kernel, analysis, value).max(1) + by_lane * usize::from(analysis.is_gather(value));
    let by_size = cost::INTERLEAVED_INSTRUCTIONS / item.instructions().into_iter().map(size).sum::<usize>();
    let private = analysis::private_bytes(kernel.module.layout(), item) * plan.lanes as u64;
    let by_memory = usize::try_from(cost::INTERLEAVED_PRIVATE_BYTES / private.max(1)).unwrap_or(1);
    by_size.min(by_memory).min(MAX_ITEMS / plan.lanes).clamp(1, cost::MAX_INTERLEAVE)
}

/// As many as hide latency, while the values that loops carry stay in registers.
fn most_for_registers(kernel: &Kernel, analysis: &Analysis) -> usize {
    let Analysis { cfg, divergence, .. } = analysis;
    // A divergent loop also carries its mask, and what has left it.
    let carried = cfg.loops.iter().zip(&divergence.loops).map(|(found, &diverges)| {
        let phis = cfg.blocks[found.header].phis().into_iter();
        let carried = phis.map(|phi| registers(kernel, analysis, phi)).sum::<usize>();
        // What it only reads may stay in memory, but that is a loss if it has enough chains already.
        let read =
            if carried < cost::MAX_INTERLEAVE { HashSet::new() } else { read_within(cfg, found.header..=found.latch) };
        carried
            + read.into_iter().map(|value| registers(kernel, analysis, value)).sum::<usize>()
            + 2 * usize::from(diverges)
    });
    match carried.max() {
        None | Some(0) => enough_to_fill_pipelines(&analysis.usual_instructions(), divergence),
        Some(1) => cost::MAX_INTERLEAVE,
        // A quarter of the registers is left for temporaries.
        Some(carried) => kernel.costs.registers * 3 / 4 / carried,
    }
}

/// The values from outside some blocks that they use, apart from those that their phis start with.
fn read_within(cfg: &Cfg, blocks: RangeInclusive<usize>) -> HashSet<Value> {
    let users = cfg.blocks[blocks.clone()].iter().flat_map(|block| block.instructions());
    let operands = users.filter(|user| !user.is(Opcode::LLVMPHI)).flat_map(Value::operands);
    operands.filter(|value| value.is_instruction() && !blocks.contains(&cfg.number(value.block()))).collect()
}

/// Two things in a divergent loop make more than two parts slower. With mask registers, each vector of 64-bit values
/// takes two of the seven. Without them, many masked loads at once defeat the prefetcher. A grid-stride loop
/// gains more than that from reading several cache lines side by side.
fn most_under_masks(kernel: &Kernel, analysis: &Analysis) -> usize {
    let Analysis { cfg, divergence, .. } = analysis;
    let is_costly = |value: Value| match kernel.costs.mask_registers {
        true => {
            value.is(Opcode::LLVMPHI)
                && divergence.shape(value) == Shape::Varying
                && kernel.module.layout().size(value.ty().scalar()) == 8
        }
        false => {
            value.is(Opcode::LLVMLoad) && divergence.shape(value.operand(0)).stride().is_some_and(|stride| stride >= 4)
        }
    };
    let divergent = cfg.loops.iter().enumerate().filter(|&(index, _)| divergence.loops[index]);
    let body = |(index, found): (usize, &Loop)| {
        let is_grid_stride = analysis.is_grid_stride(index);
        cfg.blocks[found.header..=found.latch]
            .iter()
            .flat_map(|block| block.instructions())
            .map(move |value| (value, is_grid_stride))
    };
    let is_gathered =
        |value: Value| kernel.costs.mask_registers && value.is(Opcode::LLVMLoad) && !value.ty().is_vector();
    let limit = |(value, is_grid_stride): (Value, bool)| match analysis.is_gather(value) && !is_gathered(value) {
        true => cost::MAX_IDLE_LANES / kernel.costs.lanes,
        false if is_costly(value) && !is_grid_stride => 2,
        false => cost::MAX_INTERLEAVE,
    };
    divergent.flat_map(body).map(limit).min().unwrap_or(cost::MAX_INTERLEAVE)
}

/// Compares a work-item's work with its longest chain of dependent operations.
fn enough_to_fill_pipelines(instructions: &[Value], divergence: &Divergence) -> usize {
    let (mut work, mut depths) = (1, HashMap::new());
    for &value in instructions.iter().filter(|&&value| divergence.shape(value) == Shape::Varying) {
        let operations = match value.opcode() {
            // These only name components.
            Opcode::LLVMExtractElement | Opcode::LLVMInsertElement | Opcode::LLVMShuffleVector => 0,
            Opcode::LLVMStore => value.operand(0).ty().lanes(),
            _ => value.ty().lanes(),
        };
        let before = value.operands().iter().filter_map(|operand| depths.get(operand)).copied().max();
        depths.insert(value, before.unwrap_or(0) + operations.min(1));
        work += operations;
    }
    let longest: usize = depths.into_values().max().unwrap_or(1);
    (cost::OPERATIONS_IN_FLIGHT * longest / work).min(cost::MAX_INTERLEAVE_WITHOUT_LOOPS)
}
