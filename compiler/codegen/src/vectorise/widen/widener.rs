//! The state of writing one vector function, and how it holds the old function's values.
//!
//! An iteration runs several vectors, its *parts*. What a value becomes depends on its shape:
//! - uniform: the one scalar;
//! - linear: the first lane of each part. If it is only modular, each part's vector follows;
//! - varying: for each of its scalar components, a vector for each part.

use super::mask::Mask;
use crate::analysis::{Analysis, Divergence, Shape};
use crate::ir::symbols::SCRATCH;
use crate::ir::{components, edit, primitive};
use crate::kernel::Kernel;
use crate::plan::VectorPlan;
use ferricl_llvm::{Block, Builder, Function, IntPredicate, Layout, Opcode, Type, Value};
use std::collections::{HashMap, HashSet};

/// What is found before any of a kernel's functions is written.
#[derive(Default)]
pub struct Context {
    /// For each function that was not inlined, the version that runs one vector under a mask.
    pub versions: HashMap<Function, Function>,
    /// Those functions' parameters for which some call's lanes pass different values. The others stay scalar.
    pub varying: HashSet<Value>,
    /// Stores that may bypass the caches.
    pub streamed: HashSet<Value>,
    /// Loads that prefetch for the next iteration, and how many bytes ahead.
    pub prefetched: HashMap<Value, usize>,
    /// Accesses of vector types that leave their components in memory's order.
    pub untransposed: HashSet<Value>,
}

pub struct Widener<'a> {
    pub kernel: &'a Kernel<'a>,
    pub context: &'a Context,
    pub plan: VectorPlan,
    pub builder: Builder,
    /// The lanes that run the current block: all of them, if absent. At least one does, unless it only computes.
    pub mask: Option<Mask>,
    /// The mask may depend on the work-items' data, so it cannot be expected to be full.
    pub is_often_partial: bool,
    /// The block runs only near the edges of the range. Its code should be short, more than fast.
    pub is_edge: bool,
    pub divergence: &'a Divergence,
    entry: Block,
    /// The parts of the parameters, and of the current block's values.
    parts: HashMap<Value, Vec<Value>>,
    /// The variables that hold the parts of values that other blocks use.
    homes: HashMap<Value, Vec<Value>>,
    current: Option<Block>,
    scratch: HashMap<(Type, usize), Value>,
    /// The code being written runs only when a check for the usual case has failed.
    is_fallback: bool,
}

impl<'a> Widener<'a> {
    pub fn new(kernel: &'a Kernel<'a>, context: &'a Context, analysis: &'a Analysis, function: Function) -> Self {
        let entry = function.add_block();
        let (parts, homes, scratch) = (HashMap::new(), HashMap::new(), HashMap::new());
        Self {
            kernel,
            context,
            plan: analysis.plan,
            builder: Builder::at_end(entry),
            mask: None,
            is_often_partial: false,
            is_edge: false,
            divergence: &analysis.divergence,
            entry,
            parts,
            homes,
            current: None,
            scratch,
            is_fallback: false,
        }
    }

    /// Takes the entry's parameters. Returns the lanes that lie within the group, if some may not.
    pub fn enter_kernel(&mut self, narrow: Function) -> Option<Mask> {
        for (old, new) in narrow.parameters().into_iter().zip(self.entry.function().parameters()) {
            self.define(old, vec![new]);
        }
        let (builder, VectorPlan { axis, lanes, .. }) = (&self.builder, self.plan);
        self.plan.masks_tail.then(|| {
            let first = builder.call(primitive::local_id_function(self.kernel.module, axis), &[]);
            let left = builder.sub(self.kernel.assumed.group_size(builder, axis), first);
            let left = builder.splat(builder.resize(left, Type::int(32), false), lanes);
            let within = |part| {
                let start = self.plan.part_offset(part, axis).cast_signed();
                builder.compare(IntPredicate::LLVMIntSLT, self.ramp(Type::int(32), start, 1), left)
            };
            Mask(self.parts().map(within).collect())
        })
    }

    pub fn layout(&self) -> Layout {
        self.kernel.module.layout()
    }

    pub fn parts(&self) -> std::ops::Range<usize> {
        0..self.plan.interleave()
    }

    /// The lanes of a part that run the current block.
    pub fn active(&self, part: usize) -> Value {
        self.mask.as_ref().map_or(self.wide(Type::int(1)).ones(), |active| active.0[part])
    }

    /// A function that was not inlined cannot know what its callers' masks depend on.
    pub fn expects_all_lanes(&self) -> bool {
        !self.is_often_partial
            && !self.is_edge
            && self.current.is_some_and(|block| block.function() == self.kernel.entry())
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.divergence.shape(value)
    }

    /// A scalar type, once for each lane of a part.
    pub fn wide(&self, ty: Type) -> Type {
        ty.vector(self.plan.lanes)
    }

    /// The constant vector that counts up from `start`.
    pub fn ramp(&self, ty: Type, start: i64, step: i64) -> Value {
        let numbers = std::iter::successors(Some(start), |number| Some(number.wrapping_add(step)));
        Value::vector(&numbers.take(self.plan.lanes).map(|number| ty.constant(number)).collect::<Vec<_>>())
    }

    pub fn variable(&self, ty: Type) -> Value {
        Builder::at_start(self.entry).alloca(ty)
    }

    /// A stack slot for use within one instruction. `index` distinguishes those of one type.
    pub fn scratch(&mut self, ty: Type, index: usize) -> Value {
        let entry = self.entry;
        *self.scratch.entry((ty, index)).or_insert_with(|| {
            let slot = Builder::at_start(entry).alloca(ty).aligned(128);
            slot.set_name(SCRATCH);
            slot
        })
    }

    /// The types of a value's parts.
    pub fn part_types(&self, value: Value) -> Vec<Type> {
        let (ty, interleave) = (value.ty(), self.plan.interleave());
        let vectors = || components::types(ty).into_iter().flat_map(|component| vec![self.wide(component); interleave]);
        match self.shape(value) {
            Shape::Uniform => vec![ty],
            Shape::Varying => vectors().collect(),
            linear if linear.is_modular() => std::iter::repeat_n(ty, interleave).chain(vectors()).collect(),
            Shape::Linear { .. } => vec![ty; interleave],
        }
    }

    /// Starts on a block of the old function.
    pub fn enter(&mut self, block: Block) {
        self.current = Some(block);
    }

    pub fn define(&mut self, value: Value, parts: Vec<Value>) {
        let leaves_block = || edit::uses(value).iter().any(|place| place.point.block() != value.block());
        if value.is_instruction() && !self.is_at_entry(value) && leaves_block() {
            let homes: Vec<_> = parts.iter().map(|part| self.variable(part.ty())).collect();
            for (&part, &home) in parts.iter().zip(&homes) {
                self.builder.store(part, home);
            }
            self.homes.insert(value, homes);
        }
        self.parts.insert(value, parts);
    }

    /// The old entry block runs whole and first, so what it defines is at hand everywhere.
    fn is_at_entry(&self, instruction: Value) -> bool {
        instruction.block() == instruction.block().function().entry()
    }

    fn look_up(&self, value: Value, range: impl Fn(usize) -> std::ops::Range<usize>) -> Vec<Value> {
        let Some(parts) = self.parts.get(&value) else { return vec![value] };
        let range = range(parts.len());
        match self.homes.get(&value).filter(|_| Some(value.block()) != self.current) {
            Some(homes) => homes[range].iter().map(|&home| self.builder.load(home.allocated_type(), home)).collect(),
            None => parts[range].to_vec(),
        }
    }

    pub fn uniform(&self, value: Value) -> Value {
        self.look_up(value, |_| 0..1)[0]
    }

    /// The first lane of each part, for a value that is not varying.
    pub fn first_lanes(&self, value: Value) -> Vec<Value> {
        match self.shape(value) {
            Shape::Uniform => vec![self.uniform(value); self.plan.interleave()],
            _ => self.look_up(value, |_| self.parts()),
        }
    }

    /// A value of any shape, in the parts that it would have if it were varying.
    pub fn vectors(&self, value: Value) -> Vec<Value> {
        let (builder, interleave) = (&self.builder, self.plan.interleave());
        let splats = |scalar| {
            components::split(builder, scalar).into_iter().map(|component| builder.splat(component, self.plan.lanes))
        };
        match self.shape(value) {
            Shape::Uniform => splats(self.uniform(value)).flat_map(|splat| vec![splat; interleave]).collect(),
            Shape::Varying => self.look_up(value, |all| 0..all),
            linear if linear.is_modular() => self.look_up(value, |all| interleave..all),
            Shape::Linear { stride: 0, .. } => {
                by_component(self.first_lanes(value).into_iter().map(|first| splats(first).collect()).collect())
            }
            Shape::Linear { stride, .. } => {
                let line = |first: Value| match first.ty() {
                    ty if ty.is_pointer() => builder.offset(first, self.ramp(Type::int(64), 0, stride)),
                    ty => builder.add(builder.splat(first, self.plan.lanes), self.ramp(ty, 0, stride)),
                };
                self.first_lanes(value).into_iter().map(line).collect()
            }
        }
    }

    /// A value in the parts of a shape at least as wide as its own.
    pub fn parts_as(&self, value: Value, shape: Shape) -> Vec<Value> {
        match shape {
            Shape::Uniform => vec![self.uniform(value)],
            Shape::Varying => self.vectors(value),
            linear if linear.is_modular() => [self.first_lanes(value), self.vectors(value)].concat(),
            Shape::Linear { .. } => self.first_lanes(value),
        }
    }

    /// Copies an instruction, with other operands.
    pub fn copy(&self, instruction: Value, operands: impl IntoIterator<Item = Value>) -> Value {
        let copy = instruction.duplicate();
        operands.into_iter().enumerate().for_each(|(index, operand)| copy.set_operand(index, operand));
        // Alias scopes speak of one work-item's accesses, not of different work-items'.
        ["alias.scope", "noalias"].into_iter().for_each(|kind| copy.set_metadata(kind, None));
        self.builder.insert(copy)
    }

    /// Writes the vector form of an instruction that is neither a phi nor a terminator.
    pub fn widen(&mut self, instruction: Value) {
        self.builder.locate_like(instruction);
        let shape = self.shape(instruction);
        let parts = match instruction.opcode() {
            Opcode::LLVMAlloca => vec![self.variable(instruction.allocated_type()).aligned(instruction.alignment())],
            Opcode::LLVMCall => self.call(instruction),
            _ if shape == Shape::Uniform => vec![self.copy_uniform(instruction)],
            Opcode::LLVMLoad => self.load(instruction),
            Opcode::LLVMStore => self.store(instruction),
            Opcode::LLVMAtomicRMW => self.update(instruction),
            _ => self.compute(instruction),
        };
        self.define(instruction, parts);
    }

    pub fn copy_uniform(&self, instruction: Value) -> Value {
        self.copy(
            instruction,
            instruction.operands().into_iter().map(|operand| self.uniform(operand)).collect::<Vec<_>>(),
        )
    }

    /// Tells the user what an instruction costs in the usual case.
    pub fn remark(&self, instruction: Value, text: impl FnOnce() -> String) {
        if !self.is_fallback && !self.is_edge {
            self.kernel.remarks.note(instruction, text);
        }
    }

    /// Builds `if condition { then } else { otherwise }`. Both sides give the same types, and `then` is the usual one.
    pub fn if_else(
        &mut self,
        condition: Value,
        then: impl FnOnce(&mut Self) -> Vec<Value>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let [after, second, first] = [(); 3].map(|()| self.builder.add_block());
        self.builder.branch(condition, first, second);
        self.builder.move_to(first);
        let (then, first) = (then(self), self.builder.jump(after).block());
        self.builder.move_to(second);
        let was_fallback = std::mem::replace(&mut self.is_fallback, true);
        let (otherwise, second) = (otherwise(self), self.builder.jump(after).block());
        self.is_fallback = was_fallback;
        self.builder.move_to(after);
        let merge = |(one, other): (Value, Value)| {
            let phi = self.builder.phi(one.ty());
            phi.add_incoming(one, first);
            phi.add_incoming(other, second);
            phi
        };
        then.into_iter().zip(otherwise).map(merge).collect()
    }
}

/// Takes the components of each part, and gives the parts of each component, as a varying value holds them.
pub fn by_component(parts: Vec<Vec<Value>>) -> Vec<Value> {
    (0..parts[0].len()).flat_map(|component| parts.iter().map(move |components| components[component])).collect()
}

/// One part's components, out of a varying value.
pub fn of_part(parts: &[Value], part: usize, interleave: usize) -> Vec<Value> {
    parts.iter().skip(part).step_by(interleave).copied().collect()
}
