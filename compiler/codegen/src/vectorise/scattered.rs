//! Accesses whose addresses vary from lane to lane.

use super::mask::{self, Mask};
use super::memory::{Access, Line};
use super::widener::{Widener, by_leaf, of_chunk};
use crate::analysis::{offset_of, usual_stride};
use crate::memory::Change;
use ferricl_llvm::{IntPredicate, Opcode, Type, Value};

/// Every lane repeats the steps.
const MOST_STEPS: usize = 4;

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
            && steps.len() < MOST_STEPS
        {
            steps.insert(0, std::mem::replace(&mut indices, only));
        }
        Self { indices, steps }
    }
}

impl Widener<'_> {
    pub fn gather(&mut self, access: Access) -> Vec<Value> {
        let by_lane = |this: &mut Self| {
            let chunks = this.safe_addresses(access).into_iter();
            by_leaf(chunks.map(|addresses| this.load_each(access, this.lanes_of(access, addresses))).collect())
        };
        let at_once = self.suits_gather(access).then_some(|this: &mut Self| this.gather_at_once(access));
        self.if_in_line(
            access,
            |this, line| this.load_line(access, line),
            |this| this.choose_way(access, by_lane, at_once),
        )
    }

    pub fn scatter(&mut self, access: Access, parts: &[Value]) -> Vec<Value> {
        let by_lane = |this: &mut Self| {
            for (chunk, addresses) in this.safe_addresses(access).into_iter().enumerate() {
                let vectors = of_chunk(parts, chunk, this.pack.chunks());
                this.store_each(access, this.lanes_of(access, addresses).enumerate(), &vectors);
            }
            Vec::new()
        };
        let suits = self.context.target.quick_gathers && self.suits_gather(access);
        let at_once = suits.then_some(|this: &mut Self| this.scatter_at_once(access, parts));
        self.if_in_line(
            access,
            |this, line| this.store_line(access, line, parts),
            |this| this.choose_way(access, by_lane, at_once),
        )
    }

    /// Checks for addresses that usually have some constant stride, though nothing proves it.
    fn if_in_line(
        &mut self,
        access: Access,
        in_line: impl FnOnce(&mut Self, &Line) -> Vec<Value>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let Some((fits, line)) = self.usual_line(access) else { return otherwise(self) };
        self.either(fits, |this| in_line(this, &line), otherwise)
    }

    /// Whether every lane runs and keeps to the usual stride, and that line.
    fn usual_line(&self, access: Access) -> Option<(Value, Line)> {
        let builder = &self.builder;
        let stride = usual_stride(self.layout(), self.divergence, access.address)
            .filter(|&stride| self.context.assumed.small && i16::try_from(stride).is_ok())?;
        let chunks: Vec<Indexed> = self.vectors(access.address).into_iter().map(Indexed::of).collect();
        let ty = chunks[0].indices.ty().scalar();
        // An index that wraps takes a lane out of any small buffer, unless it is narrow.
        if !ty.is_int() || ty.bits() < 32 || chunks.iter().any(|chunk| chunk.indices.ty().scalar() != ty) {
            return None;
        }
        let scales: Vec<i64> = chunks.iter().map(|chunk| self.scale(chunk)).collect::<Option<_>>()?;
        if scales.iter().any(|&scale| scale != scales[0] || stride.checked_rem(scale) != Some(0)) {
            return None;
        }
        let ramp = self.ramp(ty, 0, stride / scales[0]);
        let check = |(chunk, addresses): (usize, &Indexed)| {
            let indices = builder.freeze(addresses.indices);
            let first = builder.extract(indices, Value::i32(0));
            let line = builder.add(builder.splat(first, self.pack.lanes), ramp);
            let fits =
                mask::narrow(builder, self.running(chunk), builder.compare(IntPredicate::LLVMIntEQ, indices, line));
            (fits, self.address_from(addresses, first))
        };
        let (fits, firsts) = chunks.iter().enumerate().map(check).unzip();
        Some((Mask(fits).all(builder), Line { firsts, stride }))
    }

    /// The bytes from one index's address to the next's.
    fn scale(&self, addresses: &Indexed) -> Option<i64> {
        let first = addresses.steps.iter().find(|step| step.is(Opcode::LLVMGetElementPtr))?;
        let mut scaled = offset_of(self.layout(), *first).scaled.into_iter();
        scaled.find(|(index, _)| index.ty().is_vector()).map(|(_, scale)| scale)
    }

    fn suits_gather(&self, access: Access) -> bool {
        self.context.target.mask_registers
            && access.allows(Change::Drop)
            && !access.ty.is_vector()
            && access.element_bytes >= 4
            && self.pack.lanes >= 8
    }

    /// Most processors' gathers are slower than loads by lane, unless some lanes must be left out.
    fn choose_way(
        &mut self,
        access: Access,
        by_lane: impl Fn(&mut Self) -> Vec<Value>,
        at_once: Option<impl FnOnce(&mut Self) -> Vec<Value>>,
    ) -> Vec<Value> {
        let is_often_full = self.is_evenly_spaced(access);
        match at_once {
            Some(at_once) if self.context.target.quick_gathers => at_once(self),
            _ if self.mask.is_none() => by_lane(self),
            Some(at_once) if is_often_full => self.if_all_run(|this| this.unmasked(by_lane), at_once),
            Some(at_once) => at_once(self),
            None if is_often_full => self.if_all_run(|this| this.unmasked(by_lane), |this| this.access_by_lane(access)),
            None => by_lane(self),
        }
    }

    fn is_evenly_spaced(&self, access: Access) -> bool {
        self.context.assumed.small && self.divergence.is_evenly_spaced(access.address)
    }

    fn unmasked(&mut self, write: impl FnOnce(&mut Self) -> Vec<Value>) -> Vec<Value> {
        let mask = self.mask.take();
        let parts = write(self);
        self.mask = mask;
        parts
    }

    fn gather_at_once(&self, access: Access) -> Vec<Value> {
        let ty = self.wide(access.ty);
        let chunk = |(chunk, from): (usize, Value)| {
            let load =
                self.builder.intrinsic("masked.gather", &[ty, from.ty()], &[from, self.running(chunk), ty.poison()]);
            self.builder.align_argument(load, 0, access.alignment());
            load
        };
        self.vectors(access.address).into_iter().enumerate().map(chunk).collect()
    }

    fn scatter_at_once(&self, access: Access, parts: &[Value]) -> Vec<Value> {
        for (chunk, (to, &part)) in self.vectors(access.address).into_iter().zip(parts).enumerate() {
            let store =
                self.builder.intrinsic("masked.scatter", &[part.ty(), to.ty()], &[part, to, self.running(chunk)]);
            self.builder.align_argument(store, 1, access.alignment());
        }
        Vec::new()
    }

    /// Each chunk's addresses. A lane that is not running gets a harmless one.
    fn safe_addresses(&mut self, access: Access) -> Vec<Value> {
        let vectors = self.vectors(access.address);
        if self.mask.is_none() {
            return vectors;
        }
        let harmless = self.harmless(access.ty, access.address);
        let harmless = self.builder.splat(harmless, self.pack.lanes);
        self.chunks().map(|chunk| self.builder.select(self.running(chunk), vectors[chunk], harmless)).collect()
    }

    /// A chunk's addresses, each made only when it is asked for.
    fn lanes_of(&self, access: Access, addresses: Value) -> impl Iterator<Item = Value> {
        let (builder, indexed) = (&self.builder, Indexed::of(addresses));
        let of = move |lane| self.address_from(&indexed, builder.extract(indexed.indices, Value::i32(lane)));
        let spacing = (self.mask.is_none() && self.is_evenly_spaced(access)).then(|| {
            let [first, second] = [0, 1].map(|lane| builder.cast(Opcode::LLVMPtrToInt, of(lane), Type::int(64)));
            builder.sub(second, first)
        });
        (0..self.pack.lanes).scan(None, move |last, lane| {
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
                    self.builder.address(step.indexed_type(), *base, indices)
                }
                _ => self.builder.cast(step.opcode(), lane, step.ty().scalar()),
            }
        })
    }
}
