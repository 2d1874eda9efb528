//! The last resort: a loop that runs an instruction once for each running lane, in order.

use super::widener::Widener;
use super::{leaves, mask};
use crate::analysis::Shape;
use ferricl_llvm::{IntPredicate, Type, Value};

/// One leaf of a varying value, laid out in memory for all of a pack's lanes.
#[derive(Clone, Copy)]
struct Column {
    slot: Value,
    leaf: Type,
    /// Booleans take a byte each.
    stored: Type,
}

impl Widener<'_> {
    pub fn each_lane(&mut self, instruction: Value) -> Vec<Value> {
        let mut used = 0;
        let mut columns = |this: &mut Self, ty: Type| -> Vec<Column> {
            let column = |leaf: Type| {
                let stored = if leaf.is_int() { Type::int(leaf.bits().next_power_of_two().max(8)) } else { leaf };
                used += 1;
                Column { slot: this.scratch(stored.array(this.pack.items() as u64), used), leaf, stored }
            };
            leaves::types(ty).into_iter().map(column).collect()
        };
        let mut inputs = Vec::new();
        for operand in instruction.operands() {
            let staged = (self.shape(operand) != Shape::Uniform).then(|| columns(self, operand.ty()));
            if let Some(staged) = &staged {
                for ((column, start), part) in self.chunk_starts(staged).zip(self.vectors(operand)) {
                    self.put(column, start, part);
                }
            }
            inputs.push((operand, staged));
        }
        let outputs = if instruction.is_used() { columns(self, instruction.ty()) } else { Vec::new() };

        self.for_running_lanes(|lane| {
            let operand = |(operand, staged): &(Value, Option<Vec<Column>>)| match staged {
                Some(staged) => {
                    let mut leaves = staged.iter().map(|&column| self.get(column, lane, column.leaf));
                    leaves::assemble(&self.builder, operand.ty(), &mut leaves)
                }
                None => self.uniform(*operand),
            };
            let result = self.copy(instruction, inputs.iter().map(operand).collect::<Vec<_>>());
            if !outputs.is_empty() {
                let results = outputs.iter().zip(leaves::split(&self.builder, result));
                results.for_each(|(&column, leaf)| self.put(column, lane, leaf));
            }
        });
        if outputs.is_empty() {
            let unused = leaves::types(instruction.ty()).into_iter().map(|leaf| self.wide(leaf).poison());
            return unused.flat_map(|part| vec![part; self.pack.chunks()]).collect();
        }
        self.chunk_starts(&outputs).map(|(column, start)| self.get(column, start, self.wide(column.leaf))).collect()
    }

    fn for_running_lanes(&self, body: impl FnOnce(Value)) {
        let builder = &self.builder;
        let all = Value::i64(u64::MAX >> (64 - self.pack.items()));
        let running = self.mask.as_ref().map_or(all, |running| running.bits(builder));
        let (before, done, head) = (builder.block(), builder.add_block(), builder.add_block());
        builder.jump(head);
        builder.move_to(head);
        let left = builder.phi(all.ty());
        body(mask::first(builder, left));
        let later = builder.and(left, builder.sub(left, Value::i64(1)));
        left.add_incoming(running, before);
        left.add_incoming(later, head);
        builder.branch(builder.compare(IntPredicate::LLVMIntNE, later, all.ty().zero()), head, done);
        builder.move_to(done);
    }

    /// Each column with the first lane of each chunk, in the order of a varying value's parts.
    fn chunk_starts(&self, columns: &[Column]) -> impl Iterator<Item = (Column, Value)> {
        let starts = || self.chunks().map(|chunk| Value::i64((chunk * self.pack.lanes) as u64));
        columns.iter().flat_map(move |&column| starts().map(move |start| (column, start)))
    }

    /// Stores a scalar, or a chunk's vector, at a lane.
    fn put(&self, column: Column, lane: Value, mut value: Value) {
        if column.stored != column.leaf {
            value = self.builder.resize(value, value.ty().with_scalar(column.stored), false);
        }
        let address = self.builder.address(column.stored, column.slot, &[lane]);
        self.builder.store(value, address).aligned(self.layout().alignment(column.stored));
    }

    fn get(&self, column: Column, lane: Value, ty: Type) -> Value {
        let address = self.builder.address(column.stored, column.slot, &[lane]);
        let value =
            self.builder.load(ty.with_scalar(column.stored), address).aligned(self.layout().alignment(column.stored));
        if column.stored == column.leaf { value } else { self.builder.resize(value, ty, false) }
    }
}
