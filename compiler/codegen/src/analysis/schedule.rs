//! The order in which vector code visits blocks: partial linearisation, after Moll and Hack.
//!
//! Each lane waits at the block that it needs next, and the code always goes to the lowest-numbered block where any
//! lane may be waiting. Where no lane waits elsewhere, the code branches as the source does.

use super::cfg::Cfg;
use super::divergence::Divergence;
use super::shape::Shape;
use crate::cost;
use ferricl_llvm::{Opcode, Value};
use std::collections::BTreeSet;

pub struct Schedule {
    pub steps: Vec<Step>,
}

#[derive(Clone, Default)]
pub struct Step {
    /// The later blocks where work-items may be waiting while this one runs.
    pub waiting: BTreeSet<usize>,
    /// Where to go if no work-item is here. Absent if one always is, or if the block is run even so.
    pub skip: Option<usize>,
    /// Where to go next: one block for each successor, or one in all after a divergent branch.
    pub next: Vec<usize>,
    /// Which lanes are here may depend on their data. Otherwise only a test of their ids keeps any away, as at the edge
    /// of a range, so nearly every iteration has them all.
    pub is_often_partial: bool,
    /// It runs only near the edges of the range, so a check for the usual case would mostly fail.
    pub is_edge: bool,
    may_be_empty: bool,
}

impl Step {
    /// Whether every work-item that entered the function is here.
    pub fn has_all(&self) -> bool {
        self.waiting.is_empty()
    }
}

impl Schedule {
    pub fn of(cfg: &Cfg, divergence: &Divergence) -> Self {
        let mut schedule = Self { steps: vec![Step::default(); cfg.blocks.len()] };
        for (block, successors) in cfg.successors.iter().enumerate() {
            if let Some(index) = cfg.loop_with_header(block).filter(|&index| divergence.loops[index]) {
                schedule.steps[block].waiting.extend(&cfg.loops[index].exits);
            }
            let may_be_empty = schedule.steps[block].may_be_empty && !schedule.steps[block].has_all();
            let runs_empty = may_be_empty && can_run_empty(cfg, divergence, block);
            if may_be_empty && !runs_empty {
                schedule.steps[block].skip = Some(schedule.route(block, &[]));
            }
            schedule.steps[block].next = if cfg.loop_with_latch(block).is_some() {
                successors.clone()
            } else if divergence.branches[block] {
                vec![schedule.route(block, successors)]
            } else {
                successors.iter().map(|&successor| schedule.route(block, &[successor])).collect()
            };
            if runs_empty {
                let next = schedule.steps[block].next[0];
                schedule.steps[next].may_be_empty = true;
            }
        }
        schedule.mark_often_partial(cfg, divergence);
        schedule.steps.iter_mut().zip(cfg.edge_blocks()).for_each(|(step, is_edge)| step.is_edge = is_edge);
        schedule
    }

    fn mark_often_partial(&mut self, cfg: &Cfg, divergence: &Divergence) {
        let depends_on_data = |block| branches_on_data(cfg, divergence, block);
        // Where lanes were already waiting at the branch that has parted them, until they have all met again.
        let mut parted: Option<BTreeSet<usize>> = None;
        for (block, step) in self.steps.iter_mut().enumerate() {
            parted.take_if(|before| step.waiting.is_subset(before));
            let entered = cfg.loop_with_header(block).filter(|&index| divergence.loops[index]).map(|it| &cfg.loops[it]);
            if let Some(found) = entered.filter(|it| parted.is_none() && (it.header..it.latch).any(depends_on_data)) {
                parted = Some(&step.waiting - &found.exits);
            }
            step.is_often_partial = parted.is_some();
            if parted.is_none() && depends_on_data(block) {
                parted = Some(step.waiting.clone());
            }
        }
    }

    /// Picks the block to visit once the work-items in `from` have moved on to `targets`.
    fn route(&mut self, from: usize, targets: &[usize]) -> usize {
        let mut waiting = self.steps[from].waiting.clone();
        waiting.extend(targets);
        let next = waiting.pop_first().expect("the items are somewhere");
        self.steps[next].waiting.extend(waiting);
        self.steps[next].may_be_empty |= targets != [next];
        next
    }
}

/// Whether a block's branch parts the lanes by more than a test of their ids.
pub fn branches_on_data(cfg: &Cfg, divergence: &Divergence, block: usize) -> bool {
    divergence.branches[block]
        && !cfg.blocks[block].terminator().condition().is_some_and(|it| tests_ids(divergence, it))
}

/// Whether a condition only compares values that are linear in the ids.
fn tests_ids(divergence: &Divergence, condition: Value) -> bool {
    let (mut unvisited, mut steps) = (vec![condition], 0..cost::SEARCH_LIMIT);
    while let Some(value) = unvisited.pop() {
        if divergence.shape(value) == Shape::Varying {
            let is_logic = value.is_instruction() && value.ty() == condition.ty() && !value.is(Opcode::LLVMPHI);
            if !is_logic || value.is(Opcode::LLVMLoad) || value.is(Opcode::LLVMCall) || steps.next().is_none() {
                return false;
            }
            unvisited.extend(value.operands());
        }
    }
    true
}

/// Whether a block is short, and has no effect when no work-item is in it.
fn can_run_empty(cfg: &Cfg, divergence: &Divergence, block: usize) -> bool {
    let only_computes = |instruction: &Value| match instruction.opcode() {
        Opcode::LLVMSDiv | Opcode::LLVMUDiv | Opcode::LLVMSRem | Opcode::LLVMURem | Opcode::LLVMFDiv => false,
        Opcode::LLVMPHI | Opcode::LLVMICmp | Opcode::LLVMFCmp | Opcode::LLVMSelect | Opcode::LLVMFNeg => true,
        _ => instruction.is_binary() || instruction.is_cast(),
    };
    // Any other phi would take this block's value for the work-items that wait there.
    let only_blends = |&next: &usize| {
        cfg.loop_with_header(next).is_none()
            && cfg.blocks[next].phis().into_iter().all(|phi| divergence.shape(phi) == Shape::Varying)
    };
    let (mut instructions, successors) = (cfg.blocks[block].instructions(), &cfg.successors[block]);
    instructions.pop();
    (successors.len() == 1 || divergence.branches[block])
        && cfg.loop_with_header(block).is_none()
        && successors.iter().all(only_blends)
        && instructions.iter().all(only_computes)
        && instructions.iter().map(|instruction| instruction.ty().lanes()).sum::<usize>() <= cost::UNSKIPPED_BLOCK
}
