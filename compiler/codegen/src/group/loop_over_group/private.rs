//! Lays out the private memory of one iteration's work-items.

use crate::cost;
use crate::ir::edit;
use crate::ir::entry::Parameter;
use crate::ir::symbols::SCRATCH;
use ferricl_abi::call::ALIGNMENT;
use ferricl_llvm::{Block, Builder, Function, Layout, Opcode, Type, Value};

pub struct PrivateBytes {
    pub shared: u64,
    pub per_iteration: u64,
}

pub struct PrivateMemory {
    layout: Layout,
    setup: Block,
    /// Holds the address of the current iteration's memory.
    base: Value,
    size: u64,
    alignment: u64,
    /// Without barriers, an iteration ends before the next begins, and all can use the same memory.
    per_iteration: bool,
    /// Variables that stay on the stack, where a debugger looks for them, with the slots that they wait in.
    swapped: Vec<(Value, u64)>,
}

impl PrivateMemory {
    pub fn new(layout: Layout, setup: Block, per_iteration: bool) -> Self {
        let base = Builder::at_start(setup).alloca(Type::pointer(0));
        Self { layout, setup, base, size: 0, alignment: cost::CACHE_LINE_BYTES, per_iteration, swapped: Vec::new() }
    }

    /// A variable of the whole group, on the stack.
    pub fn variable(&self, ty: Type) -> Value {
        Builder::at_start(self.setup).alloca(ty)
    }

    /// Returns the offset of a new slot.
    pub fn reserve(&mut self, ty: Type, alignment: u64) -> u64 {
        let alignment = alignment.max(self.layout.alignment(ty).min(cost::CACHE_LINE_BYTES)).min(ALIGNMENT as u64);
        let offset = self.size.next_multiple_of(alignment);
        self.size = offset + self.layout.size(ty);
        self.alignment = self.alignment.max(alignment);
        offset
    }

    pub fn address(&self, builder: &Builder, offset: u64) -> Value {
        builder.offset(builder.load(Type::pointer(0), self.base), Value::i64(offset))
    }

    pub fn load(&self, builder: &Builder, ty: Type, offset: u64) -> Value {
        builder.load(ty, self.address(builder, offset)).aligned(self.layout.alignment(ty).min(cost::CACHE_LINE_BYTES))
    }

    pub fn store(&self, builder: &Builder, value: Value, offset: u64) {
        builder
            .store(value, self.address(builder, offset))
            .aligned(self.layout.alignment(value.ty()).min(cost::CACHE_LINE_BYTES));
    }

    /// Moves here the function's variables that must outlast a region, or are too large for the stack.
    pub fn place_variables(&mut self, function: Function, debug: bool) {
        let body = function.blocks().into_iter().filter(|&block| block != self.setup);
        let variables: Vec<_> =
            body.flat_map(Block::instructions).filter(|value| value.is(Opcode::LLVMAlloca)).collect();
        for variable in variables {
            let ty = variable.allocated_type();
            let fits = self.layout.size(ty) <= cost::STACK_VARIABLE_BYTES;
            if variable.name().starts_with(SCRATCH) || fits && !self.per_iteration {
                Builder::at_start(self.setup).insert(variable.detach());
                continue;
            }
            edit::forget_lifetime(variable);
            let offset = self.reserve(ty, variable.alignment());
            if debug && fits {
                self.swapped.push((Builder::at_start(self.setup).insert(variable.detach()), offset));
            } else {
                edit::replace_each(edit::uses(variable), |builder| self.address(builder, offset));
                variable.erase();
            }
        }
    }

    /// Brings an iteration's swapped variables to the stack.
    pub fn swap_in(&self, builder: &Builder) {
        for &(variable, offset) in &self.swapped {
            builder.copy_memory(variable, self.address(builder, offset), self.layout.size(variable.allocated_type()));
        }
    }

    pub fn rewind(&self, builder: &Builder) {
        builder.store(Parameter::Private.of(self.setup.function()), self.base);
    }

    /// Puts away an iteration's swapped variables, and steps to the next iteration's memory. Every slot must be
    /// reserved by now.
    pub fn advance(&self, builder: &Builder) {
        for &(variable, offset) in &self.swapped {
            builder.copy_memory(self.address(builder, offset), variable, self.layout.size(variable.allocated_type()));
        }
        if self.per_iteration {
            builder.store(self.address(builder, self.bytes().per_iteration), self.base);
        }
    }

    pub fn bytes(&self) -> PrivateBytes {
        let size = self.size.next_multiple_of(self.alignment);
        if self.per_iteration {
            PrivateBytes { shared: 0, per_iteration: size }
        } else {
            PrivateBytes { shared: size, per_iteration: 0 }
        }
    }
}
