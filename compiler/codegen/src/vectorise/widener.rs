//! The state of writing one vector function, and how it holds the old function's values.
//!
//! A value becomes a list of *parts*, by its shape:
//! - uniform: the one value;
//! - linear: each chunk's first lane, and if it is only modular, then each chunk's vector too;
//! - varying: for each leaf, each chunk's vector.

use super::mask::Mask;
use super::{Context, SCRATCH, leaves};
use crate::Pack;
use crate::analysis::{Divergence, Shape};
use crate::{edit, primitive};
use ferricl_llvm::{Block, Builder, Function, IntPredicate, Layout, Opcode, Type, Value};
use std::collections::HashMap;

pub struct Widener<'a> {
    pub context: &'a Context<'a>,
    pub pack: Pack,
    pub builder: Builder,
    /// The lanes that run the current block: all of them, if absent. At least one does, unless it only computes.
    pub mask: Option<Mask>,
    pub divergence: &'a Divergence,
    entry: Block,
    /// The parts of the parameters, and of the current block's values.
    parts: HashMap<Value, Vec<Value>>,
    /// The variables that hold the parts of values that other blocks use.
    homes: HashMap<Value, Vec<Value>>,
    current: Option<Block>,
    scratch: HashMap<(Type, usize), Value>,
}

impl<'a> Widener<'a> {
    pub fn new(context: &'a Context<'a>, pack: Pack, divergence: &'a Divergence, function: Function) -> Self {
        let entry = function.add_block();
        let (parts, homes, scratch) = (HashMap::new(), HashMap::new(), HashMap::new());
        Self {
            context,
            pack,
            builder: Builder::at_end(entry),
            mask: None,
            divergence,
            entry,
            parts,
            homes,
            current: None,
            scratch,
        }
    }

    /// Takes the entry's parameters. Returns the lanes that lie within the group, if some may not.
    pub fn enter_kernel(&mut self, narrow: Function) -> Option<Mask> {
        for (old, new) in narrow.parameters().into_iter().zip(self.entry.function().parameters()) {
            self.define(old, vec![new]);
        }
        let (builder, Pack { axis, lanes, .. }) = (&self.builder, self.pack);
        self.pack.ragged.then(|| {
            let first = builder.call(primitive::local_id_function(self.context.module, axis), &[]);
            let left = builder.sub(self.context.assumed.group_size(builder, axis), first);
            let left = builder.splat(builder.resize(left, Type::int(32), false), lanes);
            let within = |chunk| {
                let start = self.pack.chunk_offset(chunk, axis).cast_signed();
                builder.compare(IntPredicate::LLVMIntSLT, self.ramp(Type::int(32), start, 1), left)
            };
            Mask(self.chunks().map(within).collect())
        })
    }

    pub fn layout(&self) -> Layout {
        self.context.module.layout()
    }

    pub fn chunks(&self) -> std::ops::Range<usize> {
        0..self.pack.chunks()
    }

    /// The lanes of a chunk that run the current block.
    pub fn running(&self, chunk: usize) -> Value {
        self.mask.as_ref().map_or(self.wide(Type::int(1)).ones(), |running| running.0[chunk])
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.divergence.shape(value)
    }

    /// A scalar type, once for each lane of a chunk.
    pub fn wide(&self, ty: Type) -> Type {
        ty.vector(self.pack.lanes)
    }

    /// The constant vector that counts up from `start`.
    pub fn ramp(&self, ty: Type, start: i64, step: i64) -> Value {
        let numbers = std::iter::successors(Some(start), |number| Some(number.wrapping_add(step)));
        Value::vector(&numbers.take(self.pack.lanes).map(|number| ty.constant(number)).collect::<Vec<_>>())
    }

    pub fn variable(&self, ty: Type) -> Value {
        Builder::at_start(self.entry).alloca(ty)
    }

    /// A stack slot for use within one instruction. `index` tells apart those of one type.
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
        let (ty, chunks) = (value.ty(), self.pack.chunks());
        let vectors = || leaves::types(ty).into_iter().flat_map(|leaf| vec![self.wide(leaf); chunks]);
        match self.shape(value) {
            Shape::Uniform => vec![ty],
            Shape::Varying => vectors().collect(),
            linear if linear.is_modular() => std::iter::repeat_n(ty, chunks).chain(vectors()).collect(),
            Shape::Linear { .. } => vec![ty; chunks],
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

    fn parts(&self, value: Value, range: impl Fn(usize) -> std::ops::Range<usize>) -> Vec<Value> {
        let Some(parts) = self.parts.get(&value) else { return vec![value] };
        let range = range(parts.len());
        match self.homes.get(&value).filter(|_| Some(value.block()) != self.current) {
            Some(homes) => homes[range].iter().map(|&home| self.builder.load(home.allocated_type(), home)).collect(),
            None => parts[range].to_vec(),
        }
    }

    pub fn uniform(&self, value: Value) -> Value {
        self.parts(value, |_| 0..1)[0]
    }

    /// The first lane of each chunk, for a value that is not varying.
    pub fn firsts(&self, value: Value) -> Vec<Value> {
        match self.shape(value) {
            Shape::Uniform => vec![self.uniform(value); self.pack.chunks()],
            _ => self.parts(value, |_| self.chunks()),
        }
    }

    /// A value of any shape, in the parts that it would have if it were varying.
    pub fn vectors(&self, value: Value) -> Vec<Value> {
        let (builder, chunks) = (&self.builder, self.pack.chunks());
        let splats =
            |scalar| leaves::split(builder, scalar).into_iter().map(|leaf| builder.splat(leaf, self.pack.lanes));
        match self.shape(value) {
            Shape::Uniform => splats(self.uniform(value)).flat_map(|splat| vec![splat; chunks]).collect(),
            Shape::Varying => self.parts(value, |all| 0..all),
            linear if linear.is_modular() => self.parts(value, |all| chunks..all),
            Shape::Linear { stride: 0, .. } => {
                by_leaf(self.firsts(value).into_iter().map(|first| splats(first).collect()).collect())
            }
            Shape::Linear { stride, .. } => {
                let line = |first: Value| match first.ty() {
                    ty if ty.is_pointer() => builder.offset(first, self.ramp(Type::int(64), 0, stride)),
                    ty => builder.add(builder.splat(first, self.pack.lanes), self.ramp(ty, 0, stride)),
                };
                self.firsts(value).into_iter().map(line).collect()
            }
        }
    }

    /// A value in the parts of a shape at least as wide as its own.
    pub fn parts_as(&self, value: Value, shape: Shape) -> Vec<Value> {
        match shape {
            Shape::Uniform => vec![self.uniform(value)],
            Shape::Varying => self.vectors(value),
            linear if linear.is_modular() => [self.firsts(value), self.vectors(value)].concat(),
            Shape::Linear { .. } => self.firsts(value),
        }
    }

    /// Copies an instruction, with other operands.
    pub fn copy(&self, instruction: Value, operands: impl IntoIterator<Item = Value>) -> Value {
        let copy = instruction.duplicate();
        operands.into_iter().enumerate().for_each(|(index, operand)| copy.set_operand(index, operand));
        // Alias scopes speak of one item's accesses, not of different items'.
        ["alias.scope", "noalias"].into_iter().for_each(|kind| copy.annotate(kind, None));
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

    /// Builds `if condition { then } else { otherwise }`, where both sides give parts of the same types.
    pub fn either(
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
        let (otherwise, second) = (otherwise(self), self.builder.jump(after).block());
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

/// Reorders each chunk's leaves into each leaf's chunks, the order of a varying value's parts.
pub fn by_leaf(chunks: Vec<Vec<Value>>) -> Vec<Value> {
    (0..chunks[0].len()).flat_map(|leaf| chunks.iter().map(move |leaves| leaves[leaf])).collect()
}

/// One chunk's leaves, out of a varying value's parts.
pub fn of_chunk(parts: &[Value], chunk: usize, chunks: usize) -> Vec<Value> {
    parts.iter().skip(chunk).step_by(chunks).copied().collect()
}
