//! Widens atomic updates.

use super::gather::Indexed;
use super::widener::Widener;
use crate::analysis::Shape;
use crate::ir::address_space::LOCAL;
use crate::ir::components;
use ferricl_llvm::{AtomicOperation, Opcode, Ordering, Type, Value};

impl Widener<'_> {
    /// Where all lanes update one word, they do it together.
    pub fn update(&mut self, atomic: Value) -> Vec<Value> {
        let (builder, address, ty) = (&self.builder, atomic.operand(0), self.wide(atomic.ty()));
        if atomic.ty().is_floating_point() && self.shape(address) == Shape::Uniform && !atomic.is_used() {
            match atomic.atomic_operation() {
                AtomicOperation::LLVMAtomicRMWBinOpFAdd => self.add_floats(atomic),
                AtomicOperation::LLVMAtomicRMWBinOpFMin => self.keep_extreme(atomic, "minnum"),
                AtomicOperation::LLVMAtomicRMWBinOpFMax => self.keep_extreme(atomic, "maxnum"),
                _ => return self.scalarise(atomic),
            }
            return vec![ty.poison(); self.plan.interleave()];
        }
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
            _ if atomic.is_used() => return self.scalarise(atomic),
            AtomicOperation::LLVMAtomicRMWBinOpAdd | AtomicOperation::LLVMAtomicRMWBinOpSub => ("add", 0),
            AtomicOperation::LLVMAtomicRMWBinOpOr => ("or", 0),
            AtomicOperation::LLVMAtomicRMWBinOpXor => ("xor", 0),
            AtomicOperation::LLVMAtomicRMWBinOpAnd => ("and", -1),
            AtomicOperation::LLVMAtomicRMWBinOpUMax => ("umax", 0),
            AtomicOperation::LLVMAtomicRMWBinOpUMin => ("umin", -1),
            AtomicOperation::LLVMAtomicRMWBinOpMax => ("smax", !highest),
            AtomicOperation::LLVMAtomicRMWBinOpMin => ("smin", highest),
            _ => return self.scalarise(atomic),
        };
        let all = components::concatenate(builder, &self.active_operands(atomic, neutral));
        let all = builder.shuffle(all, all.ty().poison(), 0..self.plan.items());
        let total = builder.intrinsic(&format!("vector.reduce.{name}"), &[all.ty()], &[all]);
        self.copy(atomic, [self.uniform(address), total]);
        vec![ty.poison(); self.plan.interleave()]
    }

    /// Adds the lanes one after another, which rounds as their own updates would, and stores the total in one exchange.
    fn add_floats(&self, atomic: Value) {
        let (builder, address, ty) = (&self.builder, self.uniform(atomic.operand(0)), atomic.ty());
        let bits = Type::int(if ty == Type::double() {
            64
        } else if ty == Type::float() {
            32
        } else {
            16
        });
        let neutral = builder.splat(ty.float_constant(-0.0), self.plan.lanes);
        let parts = self.vectors(atomic.operand(1)).into_iter().enumerate();
        let addends = Vec::from_iter(parts.map(|(part, vector)| builder.select(self.active(part), vector, neutral)));
        let first = builder.load(bits, address);
        first.set_ordering(Ordering::LLVMAtomicOrderingMonotonic);

        let (before, done, retry) = (builder.block(), builder.add_block(), builder.add_block());
        builder.jump(retry);
        builder.move_to(retry);
        let old = builder.phi(bits);
        let add = |sum, addend: Value| builder.intrinsic("vector.reduce.fadd", &[addend.ty()], &[sum, addend]);
        let sum = addends.into_iter().fold(builder.bit_cast(old, ty), add);
        let result = builder.compare_exchange(address, old, builder.bit_cast(sum, bits), atomic);
        old.add_incoming(first, before);
        old.add_incoming(builder.extract_value(result, 0), retry);
        builder.branch(builder.extract_value(result, 1), done, retry);
        builder.move_to(done);
    }

    /// Updates the float with the least or the greatest of the lanes. A NaN counts for nothing in that.
    fn keep_extreme(&self, atomic: Value, intrinsic: &str) {
        let (builder, lanes) = (&self.builder, self.plan.lanes);
        let neutral = builder.splat(atomic.ty().float_constant(f64::NAN), lanes);
        let parts = self.vectors(atomic.operand(1)).into_iter().enumerate();
        let parts = parts.map(|(part, vector)| builder.select(self.active(part), vector, neutral));
        let choose = |a: Value, b| builder.intrinsic(intrinsic, &[a.ty()], &[a, b]);
        let mut left = parts.reduce(choose).expect("a plan has a part");
        while let half @ 1.. = left.ty().lanes() / 2 {
            left = choose(builder.pick(left, 0..half), builder.pick(left, half..2 * half));
        }
        self.copy(atomic, [self.uniform(atomic.operand(0)), builder.extract(left, Value::i32(0))]);
    }

    fn active_operands(&self, atomic: Value, neutral: i64) -> Vec<Value> {
        let parts = self.vectors(atomic.operand(1)).into_iter().enumerate();
        parts
            .map(|(part, vector)| self.builder.select(self.active(part), vector, vector.ty().constant(neutral)))
            .collect()
    }

    /// Moves a counter once, and gives each lane what it would have found had they taken turns.
    fn take_shares(&self, atomic: Value, opcode: Opcode) -> Vec<Value> {
        let (builder, lanes) = (&self.builder, self.plan.lanes);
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
        let befores: Vec<Value> = self.active_operands(atomic, 0).into_iter().map(before).collect();
        let found = builder.splat(self.copy(atomic, [self.uniform(atomic.operand(0)), total]), lanes);
        befores.into_iter().map(|before| builder.binary(opcode, found, before)).collect()
    }

    /// An update of local memory becomes a plain one, which costs less than an iteration of a loop over the lanes. So
    /// where all of them run, and each has a word of its own choosing, the loop is written out.
    fn update_in_turn(&mut self, atomic: Value) -> Vec<Value> {
        let (address, operand) = (atomic.operand(0), atomic.operand(1));
        if address.ty().address_space() != LOCAL || self.shape(address) != Shape::Varying {
            return self.scalarise(atomic);
        }
        self.remark(atomic, || "fallback: an atomic operation runs once for each lane".into());
        let written_out = |this: &mut Self| {
            let (addresses, operands) = (this.vectors(address), this.vectors(operand));
            let slot = this.scratch(this.wide(Type::int(64)), 1);
            let for_part = |(addresses, operands)| {
                // On Zen 4, an update whose index comes straight from a vector register takes ten times as long.
                let (builder, indexed) = (&this.builder, Indexed::of(addresses));
                let ty = indexed.indices.ty().scalar();
                builder.store(indexed.indices, slot);
                let update = |lane: usize| {
                    let index = builder.load(ty, builder.gep(ty, slot, &[Value::i32(lane)]));
                    this.copy(atomic, [this.address_from(&indexed, index), builder.extract(operands, Value::i32(lane))])
                };
                components::assemble(&this.builder, this.wide(atomic.ty()), &mut (0..this.plan.lanes).map(update))
            };
            addresses.into_iter().zip(operands).map(for_part).collect()
        };
        if self.mask.is_none() {
            written_out(self)
        } else {
            self.if_all_active(written_out, |this| this.scalarise(atomic))
        }
    }
}
