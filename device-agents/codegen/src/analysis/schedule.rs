//! The order in which a pack visits blocks: partial linearisation, after Moll and Hack.
//!
//! An item waits at the block that it needs next, and the pack always goes to the lowest-numbered block where any
//! may be waiting. Where none waits, the pack is together and branches as the source does.

use super::{Cfg, Divergence};
use std::collections::BTreeSet;

pub struct Schedule {
    pub steps: Vec<Step>,
}

#[derive(Clone, Default)]
pub struct Step {
    /// The later blocks where items may be waiting while this one runs.
    pub waiting: BTreeSet<usize>,
    /// Where to go if no item is here. Absent if one always is.
    pub skip: Option<usize>,
    /// Where to go next: one block for each successor, or one in all after a divergent branch.
    pub next: Vec<usize>,
    may_be_empty: bool,
}

impl Step {
    /// Whether every item that entered the function is here.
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
            if schedule.steps[block].may_be_empty && !schedule.steps[block].has_all() {
                schedule.steps[block].skip = Some(schedule.route(block, &[]));
            }
            schedule.steps[block].next = if cfg.loop_with_latch(block).is_some() {
                successors.clone()
            } else if divergence.branches[block] {
                vec![schedule.route(block, successors)]
            } else {
                successors.iter().map(|&successor| schedule.route(block, &[successor])).collect()
            };
        }
        schedule
    }

    /// Picks the block to visit once the items in `from` have moved on to `targets`.
    fn route(&mut self, from: usize, targets: &[usize]) -> usize {
        let mut waiting = self.steps[from].waiting.clone();
        waiting.extend(targets);
        let next = waiting.pop_first().expect("the items are somewhere");
        self.steps[next].waiting.extend(waiting);
        self.steps[next].may_be_empty |= targets != [next];
        next
    }
}
