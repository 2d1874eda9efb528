//! Widens atomic updates.

use super::leaves;
use super::scattered::Indexed;
use super::widener::Widener;
use crate::analysis::Shape;
use crate::memory::LOCAL;
use ferricl_llvm::{AtomicOperation, Opcode, Type, Value};

impl Widener<'_> {
    /// Where all lanes update one word, they do it together.
    pub fn update(&mut self, atomic: Value) -> Vec<Value> {
        let (builder, address, ty) = (&self.builder, atomic.operand(0), self.wide(atomic.ty()));
        if self.shape(address) != Shape::Uniform || !atomic.ty().is_int() {
            return self.update_in_turn(atomic);
        }
        let highest = i64::MAX >> (64 - atomic.ty().bits());
        let (name, neutral) = match atomic.atomic_operation() {
            AtomicOperation::LLVMAtomicRMWBinOpAdd if atomic.is_used() => {
                return self.take_shares(atomic, Opcode::LLVMAdd);
            }
            AtomicOperation::LLVMAtomicRMWBinOpSub if atomic.is_used() => {
                return self.take_shares(atomic, Opcode::LLVMSub);
            }
            _ if atomic.is_used() => return self.each_lane(atomic),
            AtomicOperation::LLVMAtomicRMWBinOpAdd | AtomicOperation::LLVMAtomicRMWBinOpSub => ("add", 0),
            AtomicOperation::LLVMAtomicRMWBinOpOr => ("or", 0),
            AtomicOperation::LLVMAtomicRMWBinOpXor => ("xor", 0),
            AtomicOperation::LLVMAtomicRMWBinOpAnd => ("and", -1),
            AtomicOperation::LLVMAtomicRMWBinOpUMax => ("umax", 0),
            AtomicOperation::LLVMAtomicRMWBinOpUMin => ("umin", -1),
            AtomicOperation::LLVMAtomicRMWBinOpMax => ("smax", !highest),
            AtomicOperation::LLVMAtomicRMWBinOpMin => ("smin", highest),
            _ => return self.each_lane(atomic),
        };
        let all = leaves::concatenate(builder, &self.running_operands(atomic, neutral));
        let all = builder.shuffle(all, all.ty().poison(), 0..self.pack.items());
        let total = builder.intrinsic(&format!("vector.reduce.{name}"), &[all.ty()], &[all]);
        self.copy(atomic, [self.uniform(address), total]);
        vec![ty.poison(); self.pack.chunks()]
    }

    fn running_operands(&self, atomic: Value, neutral: i64) -> Vec<Value> {
        let parts = self.vectors(atomic.operand(1)).into_iter().enumerate();
        parts.map(|(chunk, part)| self.builder.select(self.running(chunk), part, part.ty().constant(neutral))).collect()
    }

    /// Moves a counter once, and gives each lane what it would have found had they taken turns.
    fn take_shares(&self, atomic: Value, opcode: Opcode) -> Vec<Value> {
        let (builder, lanes) = (&self.builder, self.pack.lanes);
        let mut total = atomic.ty().zero();
        let before = |own: Value| {
            let steps = std::iter::successors(Some(1), |step| Some(2 * step)).take_while(|&step| step < lanes);
            let sums = steps.fold(own, |sums, step| {
                builder.add(sums, builder.shuffle(sums.ty().zero(), sums, lanes - step..2 * lanes - step))
            });
            let before = builder.add(builder.sub(sums, own), builder.splat(total, lanes));
            total = builder.add(total, builder.extract(sums, Value::i32(lanes - 1)));
            before
        };
        let befores: Vec<Value> = self.running_operands(atomic, 0).into_iter().map(before).collect();
        let found = builder.splat(self.copy(atomic, [self.uniform(atomic.operand(0)), total]), lanes);
        befores.into_iter().map(|before| builder.binary(opcode, found, before)).collect()
    }

    /// An update of local memory becomes a plain one, which costs less than a turn of a loop over the lanes. So where
    /// all of them run, and each has a word of its own choosing, the loop is written out.
    fn update_in_turn(&mut self, atomic: Value) -> Vec<Value> {
        let (address, operand) = (atomic.operand(0), atomic.operand(1));
        if address.ty().address_space() != LOCAL || self.shape(address) != Shape::Varying {
            return self.each_lane(atomic);
        }
        let written_out = |this: &mut Self| {
            let (addresses, operands) = (this.vectors(address), this.vectors(operand));
            let slot = this.scratch(this.wide(Type::int(64)), 1);
            let chunk = |(addresses, operands)| {
                // On Zen 4, an update whose index comes straight from a vector register takes ten times as long.
                let (builder, indexed) = (&this.builder, Indexed::of(addresses));
                let ty = indexed.indices.ty().scalar();
                builder.store(indexed.indices, slot);
                let update = |lane: usize| {
                    let index = builder.load(ty, builder.address(ty, slot, &[Value::i32(lane)]));
                    this.copy(atomic, [this.address_from(&indexed, index), builder.extract(operands, Value::i32(lane))])
                };
                leaves::assemble(&this.builder, this.wide(atomic.ty()), &mut (0..this.pack.lanes).map(update))
            };
            addresses.into_iter().zip(operands).map(chunk).collect()
        };
        if self.mask.is_none() {
            written_out(self)
        } else {
            self.if_all_run(written_out, |this| this.each_lane(atomic))
        }
    }
}
