//! Accesses to consecutive work-items, of which some may not be active.

use super::mask;
use super::memory::{Access, Strided};
use super::widener::{Widener, by_component, of_part};
use crate::analysis::Sum;
use crate::ir::entry;
use crate::ir::memory::Change;
use ferricl_llvm::{IntPredicate, Opcode, Type, Value};

/// The least that any processor protects as a whole.
const PAGE_BYTES: u64 = 4096;

impl Widener<'_> {
    pub fn load_partly(&mut self, access: Access) -> Vec<Value> {
        let whole = |this: &mut Self| this.load_strided(access, &this.strided(access.address));
        if !access.allows(Change::Speculate) {
            self.if_all_active(whole, |this| this.access_by_lane(access))
        } else if !self.can_mask(access) {
            self.if_all_active(whole, |this| this.load_within_pages(access))
        } else if self.has_cheap_starts(access) {
            self.load_masked(access)
        } else {
            self.if_all_active(whole, |this| this.load_masked(access))
        }
    }

    pub fn store_partly(&mut self, access: Access, parts: &[Value]) -> Vec<Value> {
        let whole = |this: &mut Self| this.store_strided(access, &this.strided(access.address), parts);
        if !self.can_mask(access) && self.is_often_partial {
            self.if_all_active(whole, |this| this.store_without_branches(access, parts))
        } else if !self.can_mask(access) {
            self.if_all_active(whole, |this| this.scalarise(access.instruction))
        } else if self.kernel.costs.mask_registers && self.has_cheap_starts(access) {
            self.store_masked(access, parts)
        } else {
            self.if_all_active(whole, |this| this.store_masked(access, parts))
        }
    }

    /// A loop over the active lanes would often be mispredicted, so every lane stores, an inactive one to a dummy
    /// address.
    fn store_without_branches(&mut self, access: Access, parts: &[Value]) -> Vec<Value> {
        let (dummy, builder) =
            (self.dummy_address(access.ty.array(self.plan.lanes as u64), access.address), &self.builder);
        for (part, start) in self.starts(access).into_iter().enumerate() {
            let bits = mask::bits(builder, self.active(part));
            let address = |lane: usize| {
                let is_active = builder.compare(
                    IntPredicate::LLVMIntNE,
                    builder.and(bits, bits.ty().constant(1 << lane)),
                    bits.ty().zero(),
                );
                let offset = Type::int(64).constant(access.bytes() * (lane as u64).cast_signed());
                (lane, builder.offset(builder.select(is_active, start, dummy), offset))
            };
            self.store_each(access, (0..self.plan.lanes).map(address), &of_part(parts, part, self.plan.interleave()));
        }
        Vec::new()
    }

    fn can_mask(&self, access: Access) -> bool {
        access.allows(Change::Drop) && self.kernel.costs.can_mask(access.element_bytes.cast_unsigned())
    }

    fn has_cheap_starts(&self, access: Access) -> bool {
        !self.shape(access.address).is_modular() || self.anchor(access).is_some()
    }

    /// A pointer that is sure to lie in the same buffer, if one is at hand.
    fn anchor(&self, access: Access) -> Option<Value> {
        let base = Sum::of(self.layout(), access.address).base;
        let function = access.instruction.block().function();
        let is_at_hand = base.is_parameter()
            || base.is_instruction() && [function.entry(), access.instruction.block()].contains(&base.block());
        (is_at_hand && entry::is_argument_pointer(function, base)).then_some(base)
    }

    /// Where each part starts. A modular address is sure to be right only in a lane that is active.
    fn starts(&self, access: Access) -> Vec<Value> {
        let (builder, word) = (&self.builder, Type::int(64));
        if !self.shape(access.address).is_modular() {
            return self.first_lanes(access.address);
        }
        if let Some(anchor) = self.anchor(access).map(|anchor| self.uniform(anchor)) {
            let nearest = |first: Value| {
                let [to, from] = [first, anchor].map(|pointer| builder.cast(Opcode::LLVMPtrToInt, pointer, word));
                let distance = builder.resize(builder.sub(to, from), Type::int(32), false);
                builder.offset(anchor, builder.resize(distance, word, true))
            };
            return self
                .side_by_side(access.address, self.first_lanes(access.address).into_iter().map(nearest).collect());
        }
        let count_back = |(part, addresses): (usize, Value)| {
            let bits = builder.resize(mask::bits(builder, self.active(part)), word, false);
            let lane = mask::first(builder, builder.or(bits, Value::i64(1 << (self.plan.lanes - 1))));
            let back = builder.mul(lane, word.constant(-access.bytes()));
            builder.offset(builder.freeze(builder.extract(addresses, lane)), back)
        };
        self.vectors(access.address).into_iter().enumerate().map(count_back).collect()
    }

    /// Where each part starts, and which of its elements are wanted.
    fn masked_spans(&self, access: Access) -> Vec<(Value, Value)> {
        let (components, lanes) = (access.ty.lanes(), self.plan.lanes);
        let elements =
            |part| self.builder.pick(self.active(part), (0..components * lanes).map(|element| element / components));
        self.starts(access).into_iter().zip(self.parts().map(elements)).collect()
    }

    fn load_masked(&self, access: Access) -> Vec<Value> {
        let components = access.ty.lanes();
        let ty = access.ty.scalar().vector(components * self.plan.lanes);
        let for_part = |(start, wanted): (Value, Value)| {
            let span = self.builder.intrinsic("masked.load", &[ty, start.ty()], &[start, wanted, ty.poison()]);
            self.builder.align_argument(span, 0, access.alignment());
            self.unzip(access, span, components)
        };
        by_component(self.masked_spans(access).into_iter().map(for_part).collect())
    }

    fn store_masked(&self, access: Access, parts: &[Value]) -> Vec<Value> {
        for (part, (start, wanted)) in self.masked_spans(access).into_iter().enumerate() {
            let span = self.zip(access, &of_part(parts, part, self.plan.interleave()));
            let store = self.builder.intrinsic("masked.store", &[span.ty(), start.ty()], &[span, start, wanted]);
            self.builder.align_argument(store, 1, access.alignment());
        }
        Vec::new()
    }

    /// A part that lies in one page with an active lane's work-item can be loaded whole.
    fn load_within_pages(&mut self, access: Access) -> Vec<Value> {
        let (span, word) = (access.ty.scalar().vector(access.ty.lanes() * self.plan.lanes), Type::int(64));
        let (dummy_address, bytes) = (self.dummy_address(span, access.address), self.layout().stored_size(span));
        let builder = &self.builder;
        let start = |(part, start)| builder.select(mask::any(builder, self.active(part)), start, dummy_address);
        let first_lanes: Vec<Value> = self.starts(access).into_iter().enumerate().map(start).collect();
        let fit = first_lanes.iter().fold(Value::bool(true), |fit, &first| {
            let place = builder.and(builder.cast(Opcode::LLVMPtrToInt, first, word), Value::i64(PAGE_BYTES - 1));
            builder.and(fit, builder.compare(IntPredicate::LLVMIntULE, place, Value::i64(PAGE_BYTES - bytes)))
        });
        let strided = Strided { first_lanes, stride: access.bytes() };
        self.if_else(fit, |this| this.load_strided(access, &strided), |this| this.access_by_lane(access))
    }
}
