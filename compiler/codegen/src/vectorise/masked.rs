//! Accesses to consecutive items, of which some may not be running.

use super::mask;
use super::memory::{Access, Line};
use super::widener::{Widener, by_leaf, of_chunk};
use crate::analysis::Sum;
use crate::entry;
use crate::memory::Change;
use ferricl_llvm::{IntPredicate, Opcode, Type, Value};

/// The least that any processor protects as a whole.
const PAGE_BYTES: u64 = 4096;

impl Widener<'_> {
    pub fn load_partly(&mut self, access: Access) -> Vec<Value> {
        let whole = |this: &mut Self| this.load_line(access, &this.line(access.address));
        if !access.allows(Change::Speculate) {
            self.if_all_run(whole, |this| this.access_by_lane(access))
        } else if !self.can_mask(access) {
            self.if_all_run(whole, |this| this.load_within_pages(access))
        } else if self.has_cheap_starts(access) {
            self.load_masked(access)
        } else {
            self.if_all_run(whole, |this| this.load_masked(access))
        }
    }

    pub fn store_partly(&mut self, access: Access, parts: &[Value]) -> Vec<Value> {
        let whole = |this: &mut Self| this.store_line(access, &this.line(access.address), parts);
        if !self.can_mask(access) {
            self.if_all_run(whole, |this| this.each_lane(access.instruction))
        } else if self.context.target.mask_registers && self.has_cheap_starts(access) {
            self.store_masked(access, parts)
        } else {
            self.if_all_run(whole, |this| this.store_masked(access, parts))
        }
    }

    fn can_mask(&self, access: Access) -> bool {
        access.allows(Change::Drop) && self.context.target.can_mask(access.element_bytes.cast_unsigned())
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
        (is_at_hand && entry::is_given_pointer(function, base)).then_some(base)
    }

    /// Where each chunk starts. A modular address is sure to be right only in a lane that is running.
    fn starts(&self, access: Access) -> Vec<Value> {
        let (builder, word) = (&self.builder, Type::int(64));
        if !self.shape(access.address).is_modular() {
            return self.firsts(access.address);
        }
        if let Some(anchor) = self.anchor(access).map(|anchor| self.uniform(anchor)) {
            let nearest = |first: Value| {
                let [to, from] = [first, anchor].map(|pointer| builder.cast(Opcode::LLVMPtrToInt, pointer, word));
                let distance = builder.resize(builder.sub(to, from), Type::int(32), false);
                builder.offset(anchor, builder.resize(distance, word, true))
            };
            return self.firsts(access.address).into_iter().map(nearest).collect();
        }
        let count_back = |(chunk, addresses): (usize, Value)| {
            let bits = builder.resize(mask::bits(builder, self.running(chunk)), word, false);
            let lane = mask::first(builder, builder.or(bits, Value::i64(1 << (self.pack.lanes - 1))));
            let back = builder.mul(lane, word.constant(-access.bytes()));
            builder.offset(builder.freeze(builder.extract(addresses, lane)), back)
        };
        self.vectors(access.address).into_iter().enumerate().map(count_back).collect()
    }

    /// Where each chunk starts, and which of its elements are wanted.
    fn masked_spans(&self, access: Access) -> Vec<(Value, Value)> {
        let (leaves, lanes) = (access.ty.lanes(), self.pack.lanes);
        let elements =
            |chunk| self.builder.pick(self.running(chunk), (0..leaves * lanes).map(|element| element / leaves));
        self.starts(access).into_iter().zip(self.chunks().map(elements)).collect()
    }

    fn load_masked(&self, access: Access) -> Vec<Value> {
        let leaves = access.ty.lanes();
        let ty = access.ty.scalar().vector(leaves * self.pack.lanes);
        let chunk = |(start, wanted): (Value, Value)| {
            let span = self.builder.intrinsic("masked.load", &[ty, start.ty()], &[start, wanted, ty.poison()]);
            self.builder.align_argument(span, 0, access.alignment());
            self.unzip(access, span, leaves)
        };
        by_leaf(self.masked_spans(access).into_iter().map(chunk).collect())
    }

    fn store_masked(&self, access: Access, parts: &[Value]) -> Vec<Value> {
        for (chunk, (start, wanted)) in self.masked_spans(access).into_iter().enumerate() {
            let span = self.zip(access, &of_chunk(parts, chunk, self.pack.chunks()));
            let store = self.builder.intrinsic("masked.store", &[span.ty(), start.ty()], &[span, start, wanted]);
            self.builder.align_argument(store, 1, access.alignment());
        }
        Vec::new()
    }

    /// A chunk that lies in one page with a running lane's item can be loaded whole.
    fn load_within_pages(&mut self, access: Access) -> Vec<Value> {
        let (span, word) = (access.ty.scalar().vector(access.ty.lanes() * self.pack.lanes), Type::int(64));
        let (harmless, bytes) = (self.harmless(span, access.address), self.layout().stored_size(span));
        let builder = &self.builder;
        let start = |(chunk, start)| builder.select(mask::any(builder, self.running(chunk)), start, harmless);
        let firsts: Vec<Value> = self.starts(access).into_iter().enumerate().map(start).collect();
        let fit = firsts.iter().fold(Value::bool(true), |fit, &first| {
            let place = builder.and(builder.cast(Opcode::LLVMPtrToInt, first, word), Value::i64(PAGE_BYTES - 1));
            builder.and(fit, builder.compare(IntPredicate::LLVMIntULE, place, Value::i64(PAGE_BYTES - bytes)))
        });
        let line = Line { firsts, stride: access.bytes() };
        self.either(fit, |this| this.load_line(access, &line), |this| this.access_by_lane(access))
    }
}
