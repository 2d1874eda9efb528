//! The last resort: a loop that runs an instruction once for each active lane, in order.

use super::mask;
use super::widener::Widener;
use crate::analysis::Shape;
use crate::ir::components;
use crate::ir::symbols::is_cold;
use ferricl_llvm::{IntPredicate, Opcode, Type, Value};

/// One component of a varying value, laid out in memory for all of an iteration's lanes.
#[derive(Clone, Copy)]
struct Column {
    slot: Value,
    component: Type,
    /// Booleans take a byte each.
    stored: Type,
}

impl Widener<'_> {
    pub fn scalarise(&mut self, instruction: Value) -> Vec<Value> {
        if !instruction.callee().is_some_and(is_cold) {
            self.remark(instruction, || format!("fallback: {} runs once for each lane", describe(instruction)));
        }
        let mut used = 0;
        let mut columns = |this: &mut Self, ty: Type| -> Vec<Column> {
            let column = |component: Type| {
                let stored =
                    if component.is_int() { Type::int(component.bits().next_power_of_two().max(8)) } else { component };
                used += 1;
                Column { slot: this.scratch(stored.array(this.plan.items() as u64), used), component, stored }
            };
            components::types(ty).into_iter().map(column).collect()
        };
        let mut inputs = Vec::new();
        for operand in instruction.operands() {
            let staged = (self.shape(operand) != Shape::Uniform).then(|| columns(self, operand.ty()));
            if let Some(staged) = &staged {
                for ((column, start), vector) in self.part_starts(staged).zip(self.vectors(operand)) {
                    self.put(column, start, vector);
                }
            }
            inputs.push((operand, staged));
        }
        let outputs = if instruction.is_used() { columns(self, instruction.ty()) } else { Vec::new() };

        self.for_active_lanes(|lane| {
            let operand = |(operand, staged): &(Value, Option<Vec<Column>>)| match staged {
                Some(staged) => {
                    let mut components = staged.iter().map(|&column| self.get(column, lane, column.component));
                    components::assemble(&self.builder, operand.ty(), &mut components)
                }
                None => self.uniform(*operand),
            };
            let result = self.copy(instruction, inputs.iter().map(operand).collect::<Vec<_>>());
            if !outputs.is_empty() {
                let results = outputs.iter().zip(components::split(&self.builder, result));
                results.for_each(|(&column, component)| self.put(column, lane, component));
            }
        });
        if outputs.is_empty() {
            let unused = components::types(instruction.ty()).into_iter().map(|component| self.wide(component).poison());
            return unused.flat_map(|vector| vec![vector; self.plan.interleave()]).collect();
        }
        self.part_starts(&outputs).map(|(column, start)| self.get(column, start, self.wide(column.component))).collect()
    }

    fn for_active_lanes(&self, body: impl FnOnce(Value)) {
        let builder = &self.builder;
        let all = Value::i64(u64::MAX >> (64 - self.plan.items()));
        let active = self.mask.as_ref().map_or(all, |active| active.bits(builder));
        let (before, done, head) = (builder.block(), builder.add_block(), builder.add_block());
        builder.jump(head);
        builder.move_to(head);
        let left = builder.phi(all.ty());
        body(mask::first(builder, left));
        let later = builder.and(left, builder.sub(left, Value::i64(1)));
        left.add_incoming(active, before);
        left.add_incoming(later, head);
        builder.branch(builder.compare(IntPredicate::LLVMIntNE, later, all.ty().zero()), head, done);
        builder.move_to(done);
    }

    /// Each column with the first lane of each part, in the order of a varying value's parts.
    fn part_starts(&self, columns: &[Column]) -> impl Iterator<Item = (Column, Value)> {
        let starts = || self.parts().map(|part| Value::i64((part * self.plan.lanes) as u64));
        columns.iter().flat_map(move |&column| starts().map(move |start| (column, start)))
    }

    /// Stores a scalar, or a part's vector, at a lane.
    fn put(&self, column: Column, lane: Value, mut value: Value) {
        if column.stored != column.component {
            value = self.builder.resize(value, value.ty().with_scalar(column.stored), false);
        }
        let address = self.builder.gep(column.stored, column.slot, &[lane]);
        self.builder.store(value, address).aligned(self.layout().alignment(column.stored));
    }

    fn get(&self, column: Column, lane: Value, ty: Type) -> Value {
        let address = self.builder.gep(column.stored, column.slot, &[lane]);
        let value =
            self.builder.load(ty.with_scalar(column.stored), address).aligned(self.layout().alignment(column.stored));
        if column.stored == column.component { value } else { self.builder.resize(value, ty, false) }
    }
}

fn describe(instruction: Value) -> String {
    match instruction.callee() {
        Some(callee) if callee.name() == ferricl_abi::print::PRINTF_SYMBOL => "`printf`".into(),
        Some(callee) => format!("`{}`", callee.intrinsic_name().unwrap_or_else(|| callee.name())),
        None if instruction.is_atomic() => "an atomic operation".into(),
        None if instruction.is(Opcode::LLVMLoad) => "a load".into(),
        None if instruction.is(Opcode::LLVMStore) => "a store".into(),
        None => "an operation with no vector form".into(),
    }
}
