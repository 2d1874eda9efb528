//! Computes on halves in `float`, where the processor has no arithmetic for them.
//!
//! LLVM would do the same, but for many operations it takes a vector apart and calls a function for each element. A
//! `float` has over twice the bits of a half, so rounding a sum, product, quotient or root twice does no harm. This
//! runs after the optimiser, which would undo it.

use crate::error::Result;
use crate::instructions::Halves;
use crate::kernel::Kernel;
use ferricl_llvm::{Builder, Function, IntPredicate, Opcode, RealPredicate, Type, Value};

const PROMOTED_INTRINSICS: &[&str] =
    &["sqrt", "floor", "ceil", "trunc", "rint", "nearbyint", "round", "roundeven", "minnum", "maxnum", "fmuladd"];

/// The bits that a `float`'s fraction has beyond a half's.
const EXTRA_BITS: i64 = 13;
/// The difference between the biases of their exponents, in place in a `float`.
const REBIAS: i64 = (127 - 15) << 23;
/// The least normal half, and the least power of two that is too large for one.
const SMALLEST: f32 = 1.0 / 16384.0;
const TOO_LARGE: f32 = 65536.0;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let halves = kernel.target.instructions.halves;
    if halves == Halves::Arithmetic || kernel.target.dsp.is_some() {
        return Ok(());
    }
    let half = Type::half();
    for value in kernel.definitions().flat_map(|function| function.instructions()) {
        let operand = (value.is_cast() || value.is(Opcode::LLVMFCmp)).then(|| value.operand(0));
        if value.ty().scalar() == half || operand.is_some_and(|operand| operand.ty().scalar() == half) {
            let lowering = Lowering { builder: Builder::before(value), converts: halves == Halves::Conversions };
            lowering.lower(value).inspect(|&lowered| value.replace(lowered));
        }
    }
    Ok(())
}

struct Lowering {
    builder: Builder,
    /// The processor converts between halves and floats.
    converts: bool,
}

impl Lowering {
    /// `None` for an instruction that only moves bits.
    fn lower(&self, value: Value) -> Option<Value> {
        let (builder, opcode, ty) = (&self.builder, value.opcode(), value.ty());
        let (floats, wide) = (ty.with_scalar(Type::float()), |index| self.extend(value.operand(index)));
        let result = match opcode {
            _ if value.is_binary() => builder.binary(opcode, wide(0), wide(1)).with_fast_math(value.fast_math()),
            Opcode::LLVMFCmp => return Some(builder.compare_floats(value.real_predicate(), wide(0), wide(1))),
            Opcode::LLVMFPExt | Opcode::LLVMFPToSI | Opcode::LLVMFPToUI => {
                return Some(builder.cast(opcode, wide(0), ty));
            }
            Opcode::LLVMSIToFP | Opcode::LLVMUIToFP => builder.cast(opcode, value.operand(0), floats),
            Opcode::LLVMFPTrunc if value.operand(0).ty() == floats => value.operand(0),
            Opcode::LLVMFPTrunc => {
                let nearest = builder.cast(opcode, value.operand(0), floats);
                self.round_to_odd(
                    nearest,
                    value.operand(0),
                    builder.cast(Opcode::LLVMFPExt, nearest, value.operand(0).ty()),
                )
            }
            _ => match value.callee().and_then(Function::intrinsic_name)?.as_str() {
                "fma" => self.add_rounding_to_odd(builder.binary(Opcode::LLVMFMul, wide(0), wide(1)), wide(2)),
                name if PROMOTED_INTRINSICS.contains(&name) => {
                    builder.intrinsic(name, &[floats], &Vec::from_iter((0..value.arguments().len()).map(wide)))
                }
                _ => return None,
            },
        };
        Some(self.truncate(result))
    }

    /// Of the two floats around an exact value, the one whose last bit is set. That one rounds to a half as the value
    /// would. The value is as far above `nearest` as `exact` is above `rounded`.
    fn round_to_odd(&self, nearest: Value, exact: Value, rounded: Value) -> Value {
        let (builder, bits) = (&self.builder, self.bits(nearest));
        let is_inexact = builder.compare_floats(RealPredicate::LLVMRealONE, exact, rounded);
        let is_above = builder.compare_floats(RealPredicate::LLVMRealOGT, exact, rounded);
        let is_negative = builder.compare(IntPredicate::LLVMIntSLT, bits, bits.ty().zero());
        let is_too_large = builder.compare(IntPredicate::LLVMIntEQ, is_above, is_negative);
        let truncated = builder.add(bits, builder.resize(is_too_large, bits.ty(), true));
        builder.select(is_inexact, self.float(builder.or(truncated, bits.ty().constant(1))), nearest)
    }

    /// Knuth's two-sum finds what the addition has lost.
    fn add_rounding_to_odd(&self, a: Value, b: Value) -> Value {
        let add = |a, b| self.builder.binary(Opcode::LLVMFAdd, a, b);
        let sub = |a, b| self.builder.binary(Opcode::LLVMFSub, a, b);
        let sum = add(a, b);
        let share_of_b = sub(sum, a);
        let lost = add(sub(a, sub(sum, share_of_b)), sub(b, share_of_b));
        self.round_to_odd(sum, lost, lost.ty().zero())
    }

    /// No step has a subnormal `float`, which the kernel may have been allowed to flush.
    fn extend(&self, halves: Value) -> Value {
        let (builder, floats) = (&self.builder, halves.ty().with_scalar(Type::float()));
        if self.converts || halves.is_constant() {
            return builder.cast(Opcode::LLVMFPExt, halves, floats);
        }
        let words = floats.with_scalar(Type::int(32));
        let word = |number| words.constant(number);
        let bits = builder.resize(builder.bit_cast(halves, floats.with_scalar(Type::int(16))), words, true);
        let size = builder.binary(Opcode::LLVMShl, builder.and(bits, word(0x7fff)), word(EXTRA_BITS));
        let normal = builder.add(size, word(REBIAS));
        let with_leading_one = self.float(builder.add(normal, word(1 << 23)));
        let subnormal = builder.binary(Opcode::LLVMFSub, with_leading_one, floats.float_constant(SMALLEST.into()));
        let finite = builder.select(self.is_below(normal, SMALLEST), self.bits(subnormal), normal);
        let size = builder.select(self.is_below(normal, TOO_LARGE), finite, builder.add(normal, word(REBIAS)));
        self.float(builder.or(size, builder.and(bits, word(1 << 31))))
    }

    fn truncate(&self, floats: Value) -> Value {
        let (builder, halves) = (&self.builder, floats.ty().with_scalar(Type::half()));
        if self.converts {
            return builder.cast(Opcode::LLVMFPTrunc, floats, halves);
        }
        let bits = self.bits(floats);
        let word = |number| bits.ty().constant(number);
        let down = |value, places| builder.binary(Opcode::LLVMLShr, value, word(places));
        let size = builder.and(bits, word(0x7fff_ffff));
        // Just under half a unit, and one more if that makes a tie round up to even.
        let increment = builder.add(builder.and(down(size, EXTRA_BITS), word(1)), word(0xfff - REBIAS));
        let normal = down(builder.add(size, increment), EXTRA_BITS);
        // The last place of 0.5 is the least subnormal half, so this sum rounds to a count of those.
        let rounder = floats.ty().float_constant(0.5);
        let sum = builder.binary(Opcode::LLVMFAdd, self.float(size), rounder);
        let subnormal = builder.sub(self.bits(sum), self.bits(rounder));
        let finite = builder.select(self.is_below(size, SMALLEST), subnormal, normal);
        let nan = builder.or(builder.and(down(size, EXTRA_BITS), word(0x3ff)), word(0x7e00));
        let is_nan = builder.compare_floats(RealPredicate::LLVMRealUNO, floats, floats);
        let size = builder.select(self.is_below(size, TOO_LARGE), finite, builder.select(is_nan, nan, word(0x7c00)));
        let whole = builder.or(size, builder.and(down(bits, 16), word(0x8000)));
        builder.bit_cast(builder.resize(whole, halves.with_scalar(Type::int(16)), false), halves)
    }

    /// For the bits of a `float` with no sign.
    fn is_below(&self, bits: Value, limit: f32) -> Value {
        self.builder.compare(IntPredicate::LLVMIntSLT, bits, bits.ty().constant(limit.to_bits().into()))
    }

    fn bits(&self, floats: Value) -> Value {
        self.builder.bit_cast(floats, floats.ty().with_scalar(Type::int(32)))
    }

    fn float(&self, bits: Value) -> Value {
        self.builder.bit_cast(bits, bits.ty().with_scalar(Type::float()))
    }
}
