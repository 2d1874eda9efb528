//! Saturating conversions to integers on x86-64, where LLVM would convert the lanes one at a time.

use super::widener::Widener;
use crate::ir::components;
use ferricl_llvm::{Opcode, RealPredicate, Type, Value};

impl Widener<'_> {
    pub fn saturate(&self, floats: Value, ty: Type, signed: bool) -> Value {
        let builder = &self.builder;
        let limit = f64::from(ty.scalar().bits() - u32::from(signed)).exp2();
        let constant = |number| floats.ty().float_constant(number);
        let compare = |predicate, value, bound| builder.compare_floats(predicate, value, constant(bound));
        let is_number = || compare(RealPredicate::LLVMRealORD, floats, 0.0);
        if ty.scalar().bits() <= 16 {
            // Both bounds are exact, and each choice is one instruction. The first also replaces NaN.
            let (lowest, highest) = (if signed { -limit } else { 0.0 }, limit - 1.0);
            let raised = builder.select(compare(RealPredicate::LLVMRealOGT, floats, lowest), floats, constant(lowest));
            let clamped =
                builder.select(compare(RealPredicate::LLVMRealOLT, raised, highest), raised, constant(highest));
            let clamped = if signed { builder.select(is_number(), clamped, constant(0.0)) } else { clamped };
            return builder.resize(builder.cast(Opcode::LLVMFPToSI, clamped, self.wide(Type::int(32))), ty, signed);
        }
        let is_too_high = compare(RealPredicate::LLVMRealOGE, floats, limit);
        if let Some(result) = signed.then(|| self.truncate_to_int(floats, ty)).flatten() {
            return builder.select(
                is_number(),
                builder.binary(Opcode::LLVMXor, result, builder.resize(is_too_high, ty, true)),
                ty.zero(),
            );
        }
        let highest = builder.binary(Opcode::LLVMLShr, ty.ones(), ty.constant(signed.into()));
        let result = builder.cast(if signed { Opcode::LLVMFPToSI } else { Opcode::LLVMFPToUI }, floats, ty);
        let result = builder.select(is_too_high, highest, result);
        if !signed {
            return builder.select(compare(RealPredicate::LLVMRealOGT, floats, 0.0), result, ty.zero());
        }
        let result = builder.select(compare(RealPredicate::LLVMRealOLT, floats, -limit), builder.not(highest), result);
        builder.select(is_number(), result, ty.zero())
    }

    /// The processor's own conversion from `float` to `int`, which gives the lowest `int` for whatever is out of range.
    fn truncate_to_int(&self, floats: Value, ty: Type) -> Option<Value> {
        let (builder, lanes) = (&self.builder, ty.lanes().min(self.kernel.costs.lanes));
        let suits = floats.ty().scalar() == Type::float() && ty.scalar().bits() == 32 && lanes >= 4;
        let convert = |start| {
            let floats = builder.pick(floats, start..start + lanes);
            let (unused, all, current_rounding) =
                (Type::int(32).vector(16).zero(), Type::int(16).ones(), Value::i32(4));
            match lanes {
                4 => builder.intrinsic("x86.sse2.cvttps2dq", &[], &[floats]),
                8 => builder.intrinsic("x86.avx.cvtt.ps2dq.256", &[], &[floats]),
                _ => builder.intrinsic("x86.avx512.mask.cvttps2dq.512", &[], &[floats, unused, all, current_rounding]),
            }
        };
        suits.then(|| components::concatenate(builder, &Vec::from_iter((0..ty.lanes()).step_by(lanes).map(convert))))
    }
}
