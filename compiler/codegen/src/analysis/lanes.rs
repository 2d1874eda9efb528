//! What a function's values and branches do across the lanes of one plan.

use super::cfg::Cfg;
use super::divergence::Divergence;
use super::shape::{Rules, Shape};
use crate::ir::primitive::Primitive;
use crate::plan::VectorPlan;
use ferricl_llvm::{Function, Module, Opcode, Value};
use std::collections::HashSet;

pub struct Analysis {
    pub function: Function,
    pub plan: VectorPlan,
    pub cfg: Cfg,
    pub divergence: Divergence,
}

impl Analysis {
    /// `varying` holds the function's parameters that differ between lanes.
    pub fn of(
        module: &Module,
        function: Function,
        plan: VectorPlan,
        small_buffers: bool,
        varying: &HashSet<Value>,
    ) -> Self {
        let index = if plan.lanes == 1 { Shape::PER_VECTOR } else { Shape::LANE_INDEX };
        let given = |value: Value| match Primitive::called_by(value) {
            None => varying.contains(&value).then_some(Shape::Varying),
            Some(Primitive::LocalId(axis)) if axis == plan.axis => Some(index),
            Some(Primitive::LocalId(axis)) if axis == plan.row_axis() && plan.rows > 1 => Some(Shape::PER_VECTOR),
            Some(Primitive::Lane) => Some(index),
            Some(Primitive::SubGroupBallot) => Some(Shape::PER_VECTOR),
            Some(Primitive::SubGroupShuffle) => None,
            Some(_) => Some(Shape::Uniform),
        };
        let (cfg, rules) =
            (Cfg::of(function), Rules { layout: module.layout(), lanes: plan.lanes, small_buffers, given: &given });
        Self { function, plan, divergence: Divergence::of(&cfg, &rules), cfg }
    }

    /// Whether this is an access whose lanes have unrelated addresses: a gather, a scatter, or such an atomic.
    pub fn is_gather(&self, value: Value) -> bool {
        let address = if value.is(Opcode::LLVMAtomicRMW) { Some(value.operand(0)) } else { value.accessed_address() };
        address.is_some_and(|address| self.divergence.shape(address) == Shape::Varying)
    }

    /// All but those that only the edges of the range run, in the order of the blocks.
    pub fn usual_instructions(&self) -> Vec<Value> {
        let usual = self.cfg.blocks.iter().zip(self.cfg.edge_blocks()).filter(|&(_, is_edge)| !is_edge);
        usual.flat_map(|(block, _)| block.instructions()).collect()
    }

    /// Whether a loop steps through a buffer by the size of the range, with neighbouring work-items side by side.
    pub fn is_grid_stride(&self, index: usize) -> bool {
        let counts_items = |phi: &Value| phi.ty().is_int() && self.divergence.shape(*phi).stride() == Some(1);
        self.divergence.loops[index] && self.cfg.blocks[self.cfg.loops[index].header].phis().iter().any(counts_items)
    }

    pub fn is_in_divergent_loop(&self, block: usize) -> bool {
        let mut loops = self.cfg.loops.iter().zip(&self.divergence.loops);
        loops.any(|(found, &diverges)| diverges && (found.header..=found.latch).contains(&block))
    }
}
