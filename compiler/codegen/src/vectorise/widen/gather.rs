//! Accesses whose addresses vary from lane to lane.

use super::mask::{self, Mask};
use super::memory::{Access, Strided};
use super::widener::{Widener, by_component, of_part};
use crate::analysis::{offset_of, usual_stride};
use crate::cost;
use crate::ir::memory::Change;
use ferricl_llvm::{IntPredicate, Opcode, Type, Value};

/// A vector of addresses, as a vector of narrow indices and the steps that make an address of one.
pub struct Indexed {
    pub indices: Value,
    steps: Vec<Value>,
}

impl Indexed {
    pub fn of(mut indices: Value) -> Self {
        let mut steps = Vec::new();
        while [Opcode::LLVMGetElementPtr, Opcode::LLVMSExt, Opcode::LLVMZExt].iter().any(|&step| indices.is(step))
            && let [only] = Vec::from_iter(indices.operands().into_iter().filter(|it| it.ty().is_vector()))[..]
            && (only.ty().scalar().is_pointer() || [8, 16, 32, 64].contains(&only.ty().scalar().bits()))
            && steps.len() < cost::MAX_ADDRESS_STEPS
        {
            steps.insert(0, std::mem::replace(&mut indices, only));
        }
        Self { indices, steps }
    }
}

impl Widener<'_> {
    pub fn gather(&mut self, access: Access) -> Vec<Value> {
        let by_lane = |this: &mut Self| {
            let indexed = this.safe_addresses(access).into_iter();
            by_component(indexed.map(|addresses| this.load_each(access, this.lanes_of(access, addresses))).collect())
        };
        let at_once = self.suits_gather(access).then_some(|this: &mut Self| this.gather_at_once(access));
        self.if_strided(
            access,
            |this, strided| this.load_strided(access, strided),
            |this| this.choose_way(access, by_lane, at_once),
        )
    }

    pub fn scatter(&mut self, access: Access, parts: &[Value]) -> Vec<Value> {
        let by_lane = |this: &mut Self| {
            for (part, addresses) in this.safe_addresses(access).into_iter().enumerate() {
                let vectors = of_part(parts, part, this.plan.interleave());
                this.store_each(access, this.lanes_of(access, addresses).enumerate(), &vectors);
            }
            Vec::new()
        };
        let suits = self.kernel.costs.fast_gathers && self.suits_gather(access);
        let at_once = suits.then_some(|this: &mut Self| this.scatter_at_once(access, parts));
        self.if_strided(
            access,
            |this, strided| this.store_strided(access, strided, parts),
            |this| this.choose_way(access, by_lane, at_once),
        )
    }

    /// Checks for addresses that usually have some constant stride, though nothing proves it.
    fn if_strided(
        &mut self,
        access: Access,
        if_so: impl FnOnce(&mut Self, &Strided) -> Vec<Value>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let name = if access.instruction.is(Opcode::LLVMLoad) { "gather" } else { "scatter" };
        let Some((fits, strided)) = self.check_stride(access) else {
            self.remark(access.instruction, || format!("{name}: the lanes' addresses have no constant stride"));
            return otherwise(self);
        };
        self.remark(access.instruction, || format!("checks its stride as it runs, and falls back to a {name}"));
        self.if_else(fits, |this| if_so(this, &strided), otherwise)
    }

    /// Builds a check that every lane is active and keeps to the usual stride, and the addresses if so.
    fn check_stride(&self, access: Access) -> Option<(Value, Strided)> {
        let builder = &self.builder;
        let stride = usual_stride(self.layout(), self.divergence, access.address)
            .filter(|&stride| self.kernel.assumed.small_buffers && i16::try_from(stride).is_ok())?;
        let indexed: Vec<Indexed> = self.vectors(access.address).into_iter().map(Indexed::of).collect();
        let ty = indexed[0].indices.ty().scalar();
        // An index that wraps takes a lane out of any small buffer, unless it is narrow.
        if !ty.is_int() || ty.bits() < 32 || indexed.iter().any(|part| part.indices.ty().scalar() != ty) {
            return None;
        }
        let scales: Vec<i64> = indexed.iter().map(|part| self.scale(part)).collect::<Option<_>>()?;
        if scales.iter().any(|&scale| scale != scales[0] || stride.checked_rem(scale) != Some(0)) {
            return None;
        }
        let ramp = self.ramp(ty, 0, stride / scales[0]);
        let check = |(part, addresses): (usize, &Indexed)| {
            let indices = builder.freeze(addresses.indices);
            let first = builder.extract(indices, Value::i32(0));
            let strided = builder.add(builder.splat(first, self.plan.lanes), ramp);
            let fits =
                mask::narrow(builder, self.active(part), builder.compare(IntPredicate::LLVMIntEQ, indices, strided));
            (fits, self.address_from(addresses, first))
        };
        let (fits, first_lanes) = indexed.iter().enumerate().map(check).unzip();
        Some((Mask(fits).all(builder), Strided { first_lanes, stride }))
    }

    /// The bytes from one index's address to the next's.
    fn scale(&self, addresses: &Indexed) -> Option<i64> {
        let first = addresses.steps.iter().find(|step| step.is(Opcode::LLVMGetElementPtr))?;
        let mut scaled = offset_of(self.layout(), *first).scaled.into_iter();
        scaled.find(|(index, _)| index.ty().is_vector()).map(|(_, scale)| scale)
    }

    fn suits_gather(&self, access: Access) -> bool {
        self.kernel.costs.mask_registers
            && access.allows(Change::Drop)
            && !access.ty.is_vector()
            && access.element_bytes >= 4
            && self.plan.lanes >= 8
    }

    /// Most processors' gathers are slower than loads by lane, unless some lanes must be left out.
    fn choose_way(
        &mut self,
        access: Access,
        by_lane: impl Fn(&mut Self) -> Vec<Value>,
        at_once: Option<impl FnOnce(&mut Self) -> Vec<Value>>,
    ) -> Vec<Value> {
        let is_often_full = self.is_evenly_spaced(access) || self.expects_all_lanes();
        match at_once {
            Some(at_once) if self.kernel.costs.fast_gathers => at_once(self),
            _ if self.mask.is_none() => by_lane(self),
            Some(at_once) if is_often_full => self.if_all_active(|this| this.unmasked(by_lane), at_once),
            Some(at_once) => at_once(self),
            None if is_often_full => {
                self.if_all_active(|this| this.unmasked(by_lane), |this| this.access_by_lane(access))
            }
            None => by_lane(self),
        }
    }

    fn is_evenly_spaced(&self, access: Access) -> bool {
        self.kernel.assumed.small_buffers && self.divergence.is_evenly_spaced(access.address)
    }

    fn unmasked(&mut self, write: impl FnOnce(&mut Self) -> Vec<Value>) -> Vec<Value> {
        let mask = self.mask.take();
        let parts = write(self);
        self.mask = mask;
        parts
    }

    fn gather_at_once(&self, access: Access) -> Vec<Value> {
        let ty = self.wide(access.ty);
        let for_part = |(part, from): (usize, Value)| {
            let load =
                self.builder.intrinsic("masked.gather", &[ty, from.ty()], &[from, self.active(part), ty.poison()]);
            self.builder.align_argument(load, 0, access.alignment());
            load
        };
        self.vectors(access.address).into_iter().enumerate().map(for_part).collect()
    }

    fn scatter_at_once(&self, access: Access, parts: &[Value]) -> Vec<Value> {
        for (part, (to, &vector)) in self.vectors(access.address).into_iter().zip(parts).enumerate() {
            let store =
                self.builder.intrinsic("masked.scatter", &[vector.ty(), to.ty()], &[vector, to, self.active(part)]);
            self.builder.align_argument(store, 1, access.alignment());
        }
        Vec::new()
    }

    /// Each part's addresses. A lane that is not active gets a dummy one.
    fn safe_addresses(&mut self, access: Access) -> Vec<Value> {
        let vectors = self.vectors(access.address);
        if self.mask.is_none() {
            return vectors;
        }
        let dummy_address = self.dummy_address(access.ty, access.address);
        let dummy_address = self.builder.splat(dummy_address, self.plan.lanes);
        self.parts().map(|part| self.builder.select(self.active(part), vectors[part], dummy_address)).collect()
    }

    /// A part's addresses, each made only when it is asked for.
    fn lanes_of(&self, access: Access, addresses: Value) -> impl Iterator<Item = Value> {
        let (builder, indexed) = (&self.builder, Indexed::of(addresses));
        let of = move |lane| self.address_from(&indexed, builder.extract(indexed.indices, Value::i32(lane)));
        let spacing = (self.mask.is_none() && self.is_evenly_spaced(access)).then(|| {
            let [first, second] = [0, 1].map(|lane| builder.cast(Opcode::LLVMPtrToInt, of(lane), Type::int(64)));
            builder.sub(second, first)
        });
        (0..self.plan.lanes).scan(None, move |last, lane| {
            *last = Some(last.zip(spacing).map_or_else(|| of(lane), |(last, bytes)| builder.offset(last, bytes)));
            *last
        })
    }

    pub fn address_from(&self, addresses: &Indexed, index: Value) -> Value {
        addresses.steps.iter().fold(index, |lane, &step| {
            let operands =
                step.operands().into_iter().map(|operand| if operand.ty().is_vector() { lane } else { operand });
            match &operands.collect::<Vec<_>>()[..] {
                [base, indices @ ..] if step.is(Opcode::LLVMGetElementPtr) => {
                    self.builder.gep(step.indexed_type(), *base, indices)
                }
                _ => self.builder.cast(step.opcode(), lane, step.ty().scalar()),
            }
        })
    }
}
