//! Which lanes are active.

use ferricl_llvm::{Builder, IntPredicate, Type, Value};

/// A vector of booleans for each part.
#[derive(Clone)]
pub struct Mask(pub Vec<Value>);

impl Mask {
    pub fn any(&self, builder: &Builder) -> Value {
        any(builder, self.0[1..].iter().fold(self.0[0], |some, &part| builder.or(some, part)))
    }

    pub fn all(&self, builder: &Builder) -> Value {
        let bits = bits(builder, self.0[1..].iter().fold(self.0[0], |every, &part| builder.and(every, part)));
        builder.compare(IntPredicate::LLVMIntEQ, bits, bits.ty().ones())
    }

    /// A 64-bit integer with a bit for each lane of the iteration.
    pub fn bits(&self, builder: &Builder) -> Value {
        let ty = Type::int(64);
        let step = ty.constant(1 << self.0[0].ty().lanes());
        let parts = self.0.iter().rev().map(|&part| builder.resize(bits(builder, part), ty, false));
        parts.fold(ty.zero(), |higher, part| builder.or(builder.mul(higher, step), part))
    }
}

/// An integer with a bit for each lane of a part.
pub fn bits(builder: &Builder, part: Value) -> Value {
    builder.bit_cast(part, Type::int(part.ty().lanes().try_into().expect("a part has few lanes")))
}

pub fn any(builder: &Builder, part: Value) -> Value {
    let bits = bits(builder, part);
    builder.compare(IntPredicate::LLVMIntNE, bits, bits.ty().zero())
}

/// The lanes of `active` for which `condition` holds. In the other lanes it may be poison.
pub fn narrow(builder: &Builder, active: Value, condition: Value) -> Value {
    builder.select(active, condition, active.ty().zero())
}

/// The number of the lowest set bit.
pub fn first(builder: &Builder, bits: Value) -> Value {
    builder.intrinsic("cttz", &[bits.ty()], &[bits, Value::bool(true)])
}
