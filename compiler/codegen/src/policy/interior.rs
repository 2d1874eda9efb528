//! Chooses whether the interior of a range gets a copy of the kernel.

use crate::analysis::{self, Analysis, Shape, frequencies};
use crate::cost;
use crate::ir::address_space::CONSTANT;
use crate::kernel::Kernel;
use crate::plan::VectorPlan;
use ferricl_llvm::{Opcode, Type, Value, reach};

/// The edge cases that the copy leaves out, each with its usual stride. With none, there is no copy.
pub fn edge_cases_to_check(kernel: &Kernel, one_vector: VectorPlan) -> Vec<(Value, i64)> {
    let is_short = kernel.entry().instructions().len() <= cost::MAX_VERSIONED_INSTRUCTIONS;
    if !is_short || kernel.effects.communicates() || !kernel.assumed.small_buffers {
        return Vec::new();
    }
    // Rows may yet be interleaved.
    let analysis = kernel.analyse(VectorPlan { rows: 2, ..one_vector });
    let mut cases = analysis::edge_cases(kernel.module.layout(), &analysis);
    for (value, stride) in &mut cases {
        *stride = if bounds_filter(&analysis, *value) { 0 } else { *stride };
    }
    // A test only makes a mask, which some processors apply at no cost.
    let is_costly = |&(value, _): &(Value, i64)| {
        analysis.divergence.shape(value) == Shape::Varying
            && (value.ty() != Type::int(1) || !kernel.costs.mask_registers)
    };
    if cases.iter().any(is_costly) && is_bound_by_accesses(&analysis) { cases } else { Vec::new() }
}

/// Whether a loop that differs between work-items starts at one of the edge cases, so that the copy's does not.
pub fn has_clamped_loop(kernel: &Kernel, one_vector: VectorPlan) -> bool {
    let cases = edge_cases_to_check(kernel, one_vector);
    let analysis = kernel.analyse(VectorPlan { rows: 2, ..one_vector });
    cases.into_iter().any(|(value, _)| value.ty() != Type::int(1) && !counters(&analysis, value).is_empty())
}

fn is_bound_by_accesses(Analysis { cfg, divergence, .. }: &Analysis) -> bool {
    let (mut accesses, mut work) = (0.0, 0.0);
    for (block, frequency) in cfg.blocks.iter().zip(frequencies(cfg)) {
        for value in block.instructions().into_iter().filter(|&value| divergence.shape(value).stride() != Some(0)) {
            accesses += if value.accessed_address().is_some() { frequency } else { 0.0 };
            let is_index = value.is_cast() || value.is(Opcode::LLVMGetElementPtr) || value.is(Opcode::LLVMPHI);
            work += if divergence.shape(value) == Shape::Varying && !is_index { frequency } else { 0.0 };
        }
    }
    work <= accesses * cost::VERSIONED_WORK_FOR_EACH_ACCESS
}

/// The variables of the loops that start at a value, or whose end is tested against it.
fn counters(Analysis { cfg, .. }: &Analysis, bound: Value) -> Vec<Value> {
    let casts = reach([bound], |value| value.users().into_iter().filter(|user| user.is_cast()));
    let is_counter =
        |value: &Value| value.is(Opcode::LLVMPHI) && cfg.loop_with_header(cfg.number(value.block())).is_some();
    let compared = |user: Value| if user.is(Opcode::LLVMICmp) { user.operands() } else { vec![user] };
    let before_step = |value: Value| if value.is(Opcode::LLVMAdd) { value.operand(0) } else { value };
    casts.flat_map(Value::users).flat_map(compared).map(before_step).filter(is_counter).collect()
}

/// Whether a clamped value bounds a loop over a table of constants. All work-items of the interior go through all of it.
fn bounds_filter(analysis: &Analysis, bound: Value) -> bool {
    let indexes = |value: Value| {
        let is_own = |user: &Value| {
            user.operands().iter().all(|&it| it == value || analysis.divergence.shape(it).is_vector_uniform())
        };
        value
            .users()
            .into_iter()
            .filter(|user| !user.is(Opcode::LLVMLoad) && !user.is(Opcode::LLVMPHI))
            .filter(is_own)
            .collect::<Vec<_>>()
    };
    let is_constant = |value: Value| value.ty().is_pointer() && value.ty().address_space() == CONSTANT;
    reach(counters(analysis, bound), indexes).take(cost::SEARCH_LIMIT).any(is_constant)
}
