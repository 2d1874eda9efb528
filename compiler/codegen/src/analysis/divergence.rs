//! Finds every value's shape, and where work-items part and meet again.

use super::cfg::Cfg;
use super::shape::{self, Rules, Shape};
use crate::cost;
use crate::ir::primitive::Primitive;
use ferricl_llvm::{Block, Opcode, Value};
use std::collections::{BTreeMap, HashMap, HashSet};

pub struct Divergence {
    shapes: HashMap<Value, Shape>,
    /// By block: its branch may send work-items both ways.
    pub branches: Vec<bool>,
    /// By loop: work-items may leave it in different iterations.
    pub loops: Vec<bool>,
    /// By block: work-items may arrive by different edges, or at different times.
    joins: Vec<bool>,
    join_blocks: HashSet<Block>,
}

impl Divergence {
    pub fn of(cfg: &Cfg, rules: &Rules) -> Self {
        let parameters = cfg.blocks[0].function().parameters();
        let mut found = Self {
            shapes: parameters.into_iter().filter_map(|value| Some((value, (rules.given)(value)?))).collect(),
            branches: vec![false; cfg.blocks.len()],
            loops: vec![false; cfg.loops.len()],
            joins: vec![false; cfg.blocks.len()],
            join_blocks: HashSet::new(),
        };
        // Sweeping in order settles all but what flows round a loop, and shapes only ever widen.
        while found.sweep(cfg, rules) && !cfg.loops.is_empty() {}
        found.join_blocks =
            cfg.blocks.iter().zip(&found.joins).filter_map(|(&block, joins)| joins.then_some(block)).collect();
        found
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.shapes.get(&value).copied().unwrap_or(Shape::Uniform)
    }

    pub fn is_join(&self, block: Block) -> bool {
        self.join_blocks.contains(&block)
    }

    /// Whether each lane has the same amount more than the one before, modulo 2³², though that may not be a constant.
    pub fn is_evenly_spaced(&self, value: Value) -> bool {
        let is_vector_uniform = |value| self.shape(value).is_vector_uniform();
        let (mut seen, mut unvisited) = (HashSet::from([value]), vec![value]);
        while let Some(value) = unvisited.pop() {
            if is_vector_uniform(value) {
                continue;
            }
            let is_wide = value.ty().is_pointer() || value.ty().is_int() && value.ty().bits() >= 32;
            if is_wide && self.shape(value) != Shape::Varying {
                continue;
            }
            let keeps_spacing = is_wide
                && value.is_instruction()
                && match value.opcode() {
                    Opcode::LLVMAdd | Opcode::LLVMSub | Opcode::LLVMGetElementPtr => true,
                    Opcode::LLVMSExt | Opcode::LLVMZExt | Opcode::LLVMTrunc => true,
                    Opcode::LLVMOr => value.is_disjoint(),
                    Opcode::LLVMMul => value.operands().into_iter().any(is_vector_uniform),
                    Opcode::LLVMShl => is_vector_uniform(value.operand(1)),
                    Opcode::LLVMPHI => !self.is_join(value.block()),
                    _ => false,
                };
            if !keeps_spacing || seen.len() > cost::SEARCH_LIMIT {
                return false;
            }
            unvisited.extend(value.operands().into_iter().filter(|&operand| seen.insert(operand)));
        }
        true
    }

    /// Whether a linear value keeps its stride from one vector to the one beside it too, modulo 2³².
    pub fn is_linear_across_vectors(&self, value: Value) -> bool {
        let (mut seen, mut unvisited) = (HashSet::from([value]), vec![value]);
        while let Some(value) = unvisited.pop() {
            let id = value.is_instruction().then(|| Primitive::called_by(value)).flatten();
            let shape = self.shape(value);
            if shape == Shape::Uniform || matches!(id, Some(Primitive::LocalId(_))) {
                continue;
            }
            let is_extension =
                || value.operand(0).is(Opcode::LLVMShl) && value.operand(0).operand(1).as_int() == Some(32);
            let keeps_stride = (value.ty().is_pointer() || value.ty().is_int() && value.ty().bits() >= 32)
                && match value.opcode() {
                    Opcode::LLVMAdd | Opcode::LLVMSub | Opcode::LLVMGetElementPtr | Opcode::LLVMPHI => true,
                    Opcode::LLVMSExt | Opcode::LLVMZExt | Opcode::LLVMTrunc | Opcode::LLVMAddrSpaceCast => true,
                    Opcode::LLVMMul | Opcode::LLVMShl => true,
                    Opcode::LLVMOr => value.is_disjoint(),
                    Opcode::LLVMAShr | Opcode::LLVMLShr => is_extension(),
                    Opcode::LLVMAnd => value.operand(1).as_int() == Some(u32::MAX.into()),
                    _ => false,
                };
            if shape == Shape::Varying || !value.is_instruction() || !keeps_stride || seen.len() > cost::SEARCH_LIMIT {
                return false;
            }
            unvisited.extend(value.operands().into_iter().filter(|&operand| seen.insert(operand)));
        }
        true
    }

    /// Returns whether anything changed.
    fn sweep(&mut self, cfg: &Cfg, rules: &Rules) -> bool {
        let mut changed = false;
        for (number, block) in cfg.blocks.iter().enumerate() {
            for instruction in block.instructions() {
                let old = self.shapes.get(&instruction).copied();
                if old == Some(Shape::Varying) {
                    continue;
                }
                let new = match (rules.given)(instruction) {
                    Some(shape) => shape,
                    None if instruction.is(Opcode::LLVMPHI) => self.of_phi(instruction, number, rules),
                    None => shape::infer(instruction, |operand| self.shape(operand), rules),
                };
                let new = old.map_or(new, |old| old.join(new));
                changed |= self.shapes.insert(instruction, new) != Some(new);
            }
            let parts = block.terminator().condition().is_some_and(|condition| self.shape(condition) != Shape::Uniform);
            if parts && !std::mem::replace(&mut self.branches[number], true) {
                self.find_joins(cfg, number);
            }
        }
        changed
    }

    fn of_phi(&self, phi: Value, block: usize, rules: &Rules) -> Shape {
        if self.joins[block] && rules.lanes > 1 {
            return Shape::Varying;
        }
        let known =
            |value: &Value| !value.is_undefined() && (!value.is_instruction() || self.shapes.contains_key(value));
        let shapes = phi.operands().into_iter().filter(known).map(|value| self.shape(value));
        // A vector of one lane cannot arrive by two edges.
        shapes.chain(self.joins[block].then_some(Shape::PER_VECTOR)).reduce(Shape::join).unwrap_or(Shape::Uniform)
    }

    /// Follows both sides of a divergent branch, each under its own label, until one path is left.
    fn find_joins(&mut self, cfg: &Cfg, branch: usize) {
        let mut paths: BTreeMap<usize, usize> = cfg.successors[branch].iter().map(|&block| (block, block)).collect();
        while paths.len() > 1
            && let Some((block, label)) = paths.pop_first()
        {
            match cfg.loop_with_latch(block) {
                // Some work-items go round again while others have left.
                Some(index) if cfg.loops[index].header <= branch => {
                    self.loops[index] = true;
                    for &exit in &cfg.loops[index].exits {
                        self.joins[exit] = true;
                        paths.insert(exit, exit);
                    }
                }
                Some(_) => {}
                None => {
                    for &next in &cfg.successors[block] {
                        if *paths.entry(next).or_insert(label) != label {
                            self.joins[next] = true;
                            paths.insert(next, next);
                        }
                    }
                }
            }
        }
    }
}
