//! Which lanes are running.

use ferricl_llvm::{Builder, IntPredicate, Type, Value};

/// A vector of booleans for each chunk.
#[derive(Clone)]
pub struct Mask(pub Vec<Value>);

impl Mask {
    pub fn any(&self, builder: &Builder) -> Value {
        any(builder, self.0[1..].iter().fold(self.0[0], |some, &chunk| builder.or(some, chunk)))
    }

    pub fn all(&self, builder: &Builder) -> Value {
        let bits = bits(builder, self.0[1..].iter().fold(self.0[0], |every, &chunk| builder.and(every, chunk)));
        builder.compare(IntPredicate::LLVMIntEQ, bits, bits.ty().ones())
    }

    /// A 64-bit integer with a bit for each lane of the pack.
    pub fn bits(&self, builder: &Builder) -> Value {
        let ty = Type::int(64);
        let step = ty.constant(1 << self.0[0].ty().lanes());
        let chunks = self.0.iter().rev().map(|&chunk| builder.resize(bits(builder, chunk), ty, false));
        chunks.fold(ty.zero(), |higher, chunk| builder.or(builder.mul(higher, step), chunk))
    }
}

/// An integer with a bit for each lane of a chunk.
pub fn bits(builder: &Builder, chunk: Value) -> Value {
    builder.bit_cast(chunk, Type::int(chunk.ty().lanes().try_into().expect("a chunk has few lanes")))
}

pub fn any(builder: &Builder, chunk: Value) -> Value {
    let bits = bits(builder, chunk);
    builder.compare(IntPredicate::LLVMIntNE, bits, bits.ty().zero())
}

/// The lanes of `running` for which `condition` holds. In the other lanes it may be poison.
pub fn narrow(builder: &Builder, running: Value, condition: Value) -> Value {
    builder.select(running, condition, running.ty().zero())
}

/// The number of the lowest set bit.
pub fn first(builder: &Builder, bits: Value) -> Value {
    builder.intrinsic("cttz", &[bits.ty()], &[bits, Value::bool(true)])
}
