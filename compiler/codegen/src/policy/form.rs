//! Chooses whether work-items go in SIMD lanes, keep their own vectors whole, or run one at a time.

use super::estimate::{self, Form};
use super::interior::has_clamped_loop;
use super::interleaving;
use crate::analysis::{self, Analysis, Shape};
use crate::cost;
use crate::kernel::Kernel;
use crate::plan::VectorPlan;
use ferricl_llvm::{Module, Opcode, Value, reach};
use ferricl_proto::v1::KernelInfo;
use std::collections::HashMap;

/// Why a kernel will run one work-item at a time in every launch, if it will. Its sub-groups then hold one, so
/// one that requires more never does.
pub fn scalar_reason(module: &Module, kernel: &KernelInfo) -> Option<String> {
    let function = module.function(&kernel.name).filter(|_| kernel.required_sub_group_size == 0)?;
    let functions = analysis::callees_first(function).ok()?;
    let bytes: u64 = functions.into_iter().map(|function| analysis::private_bytes(module.layout(), function)).sum();
    let limit = cost::MAX_VECTORISED_PRIVATE_BYTES;
    (bytes > limit).then(|| format!("it has {bytes} bytes of private memory, and the vectoriser's limit is {limit}"))
}

/// Why vector code would be wrong, if it would.
pub fn forbids_vectorising(kernel: &Kernel) -> Option<&'static str> {
    if kernel.assumed.scalar {
        Some("it was built to run one work-item at a time")
    } else if kernel.assumed.coalesced && kernel.code.local_bytes > 0 {
        Some("groups of one work-item that shared a vector would also share their local variables")
    } else if kernel.effects.may_spin() && !kernel.effects.uses_sub_groups {
        // A lane that has left a loop stands still until all have, so it could not release a lock that they spin on.
        Some("its work-items may wait for each other, as on a lock")
    } else {
        None
    }
}

/// Whether the kernel computes on vectors as wide as a register. That rules most out of [`keep_vectors`] quickly.
pub fn has_wide_vectors(kernel: &Kernel) -> bool {
    let is_wide =
        |value: Value| value.is_binary() && value.ty().is_vector() && estimate::register_share(kernel, value) >= 1.0;
    !kernel.effects.synchronises() && kernel.entry().instructions().into_iter().any(is_wide)
}

/// A plan that keeps the kernel's own vectors whole, if they fill their registers and would spill once split, when
/// each component takes a register. Each part is then one work-item.
pub fn keep_vectors(kernel: &Kernel, one_vector: VectorPlan) -> Option<VectorPlan> {
    let analysis = kernel.analyse(one_vector);
    let [whole, split] = [Form::Scalar, Form::Vectorised].map(|form| estimate::instructions(kernel, &analysis, form));
    let hottest = (0..split.len()).rev().max_by(|&one, &other| split[one].total_cmp(&split[other]))?;
    let mut instructions = analysis.cfg.blocks[hottest].instructions();
    instructions.retain(|&value| analysis.divergence.shape(value) != Shape::Uniform);
    let live = most_live(kernel, &instructions);
    let would_spill = live * kernel.costs.lanes > cost::TOLERATED_PRESSURE * kernel.costs.registers;
    (would_spill && whole.iter().sum::<f64>() <= cost::TOLERATED_WORK * split.iter().sum::<f64>()).then(|| {
        let items = (kernel.costs.registers / live).clamp(1, cost::MAX_INTERLEAVED_ITEMS);
        interleaving::arrange(kernel, VectorPlan { lanes: 1, masks_tail: false, ..one_vector }, items)
    })
}

/// Why work-items had better run one at a time, if they had.
pub fn prefers_scalar(kernel: &Kernel, one_vector: VectorPlan) -> Option<&'static str> {
    let analysis = kernel.analyse(one_vector);
    if kernel.effects.synchronises() || chases_pointers(&analysis) {
        return None;
    }
    let total = |form| estimate::instructions(kernel, &analysis, form).into_iter().sum::<f64>();
    let all = analysis.function.instructions();
    // Neighbours that work on neighbouring data, such as pixels, mostly take the same paths.
    let is_coherent = analysis.cfg.blocks.len() <= kernel.costs.max_blocks_in_loop
        && estimate::far_share(kernel, &analysis) < cost::COHERENT_FAR_SHARE
        && !all.iter().any(|value| value.is(Opcode::LLVMAtomicCmpXchg));
    if !is_coherent && total(Form::Vectorised) > total(Form::Scalar) && !has_clamped_loop(kernel, one_vector) {
        return Some("its work-items take different paths, and do little on them but scattered accesses");
    }
    let gathers = all.iter().filter(|&&it| analysis.is_gather(it) && estimate::is_far(kernel, &analysis, it)).count();
    let is_long = !kernel.costs.fast_gathers && gathers * one_vector.lanes > cost::MAX_LANE_ACCESSES;
    (is_long && gathers * cost::WORK_FOR_EACH_GATHER > all.len())
        .then_some("it is mostly gathers, whose vector code would gain little and take long to compile")
}

/// Whether a loop's next address depends on what it last loaded. One work-item would wait for each load, where lanes
/// overlap.
fn chases_pointers(analysis: &Analysis) -> bool {
    let cfg = &analysis.cfg;
    cfg.loops.iter().any(|found| {
        let is_inside =
            |value: &Value| value.is_instruction() && (found.header..=found.latch).contains(&cfg.number(value.block()));
        let sources = |value: Value| value.operands().into_iter().filter(is_inside);
        let comes_round = |load: Value| reach(sources(load), sources).any(|source| source == load);
        let instructions = cfg.blocks[found.header..=found.latch].iter().flat_map(|block| block.instructions());
        instructions.filter(|&value| analysis.is_gather(value)).take(cost::MAX_INTERLEAVE).any(comes_round)
    })
}

/// The most vector registers that a block's own values need at once.
fn most_live(kernel: &Kernel, instructions: &[Value]) -> usize {
    let places: HashMap<Value, usize> = instructions.iter().enumerate().map(|(place, &value)| (value, place)).collect();
    let (end, register_bytes) = (instructions.len(), kernel.costs.register_bytes());
    let mut freed = vec![0; end + 1];
    let (mut live, mut most) = (0, 0);
    for (place, value) in instructions.iter().enumerate() {
        if value.ty().is_vector() && value.is_used() {
            let later = |user: Value| places.get(&user).copied().filter(|&at| at > place).unwrap_or(end);
            let count = kernel.module.layout().size(value.ty()).div_ceil(register_bytes);
            freed[value.users().into_iter().map(later).max().unwrap_or(end)] += count;
            live += count;
        }
        live -= freed[place];
        most = most.max(live);
    }
    usize::try_from(most).unwrap_or(usize::MAX)
}
