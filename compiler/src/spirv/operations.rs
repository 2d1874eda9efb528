//! Instructions that compute a value from their operands alone.

use ferricl_llvm::{IntPredicate as Int, Opcode, RealPredicate as Real, Type, Value};
use spirv::{Decoration, Op};

use super::calls::Sign::{self, Signed, Unsigned};
use super::calls::rounding_suffix;
use super::hints::CONTRACT;
use super::reader::Reader;
use super::stream::{Instruction, Result};
use crate::describe::type_name;

impl Reader<'_> {
    /// Builds an instruction that has a result.
    pub fn evaluate(&self, instruction: Instruction<'_>) -> Result<Value> {
        let (op, builder) = (instruction.op, &self.builder);
        let (ty, a, b) = (self.result_type(instruction), self.operand(instruction, 2), self.operand(instruction, 3));
        if let Some(opcode) = binary_opcode(op) {
            let (a, b) = (a?, b?);
            // A shift's count may have another width.
            let b = if b.ty() == a.ty() { b } else { builder.resize(b, a.ty(), false) };
            return Ok(self.relax(instruction.word(1)?, self.arithmetic(opcode, a, b)));
        }
        if let Some(predicate) = int_predicate(op) {
            return Ok(builder.compare(predicate, a?, b?));
        }
        if let Some(predicate) = real_predicate(op) {
            return Ok(builder.compare_floats(predicate, a?, b?));
        }
        Ok(match op {
            Op::Undef => ty?.undefined(),
            Op::CopyObject | Op::CopyLogical => a?,
            Op::ArithmeticFenceEXT => builder.freeze(a?),
            Op::SNegate => builder.sub(ty?.zero(), a?),
            Op::FNegate => builder.negate_float(a?),
            Op::Not | Op::LogicalNot => builder.not(a?),
            Op::Select => builder.select(a?, b?, self.operand(instruction, 4)?),
            Op::SMod | Op::FMod => self.modulo(a?, b?),
            Op::FRem => self.call("fmod", ty?, &[Signed.of(a?), Signed.of(b?)]),
            Op::Dot => {
                let products = self.elements(self.arithmetic(Opcode::LLVMFMul, a?, b?));
                self.fold(Opcode::LLVMFAdd, products)
            }
            Op::VectorTimesScalar => self.arithmetic(Opcode::LLVMFMul, a?, builder.splat(b?, ty?.lanes())),
            Op::BitCount => builder.resize(builder.intrinsic("ctpop", &[a.clone()?.ty()], &[a?]), ty?, false),
            Op::BitFieldInsert | Op::BitFieldSExtract | Op::BitFieldUExtract | Op::BitReverse => {
                self.bit_field(instruction)?
            }
            Op::UDot | Op::SDot | Op::SUDot | Op::UDotAccSat | Op::SDotAccSat | Op::SUDotAccSat => {
                self.dot_product(instruction)?
            }
            Op::ExpectKHR => self.expect(instruction)?,
            Op::ReadClockKHR => self.reinterpret(self.call("clock_read_device", Type::int(64), &[]), ty?),
            Op::Any => self.fold(Opcode::LLVMOr, self.elements(a?)),
            Op::All => self.fold(Opcode::LLVMAnd, self.elements(a?)),
            Op::IsNan => self.classify("isnan", a?),
            Op::IsInf => self.classify("isinf", a?),
            Op::IsFinite => self.classify("isfinite", a?),
            Op::IsNormal => self.classify("isnormal", a?),
            Op::SignBitSet => self.classify("signbit", a?),
            Op::IAddCarry | Op::ISubBorrow | Op::UMulExtended | Op::SMulExtended => {
                self.construct(ty?, &self.in_two_parts(op, a?, b?))
            }

            Op::UConvert | Op::SatConvertUToS | Op::ConvertUToF => self.convert(instruction, Unsigned)?,
            Op::SConvert | Op::SatConvertSToU | Op::ConvertSToF => self.convert(instruction, Signed)?,
            Op::ConvertFToU | Op::ConvertFToS | Op::FConvert => self.convert(instruction, Signed)?,
            Op::Bitcast | Op::ConvertPtrToU | Op::ConvertUToPtr | Op::PtrCastToGeneric | Op::GenericCastToPtr => {
                self.reinterpret(a?, ty?)
            }

            Op::VectorExtractDynamic => builder.extract(a?, b?),
            Op::VectorInsertDynamic => builder.insert_element(a?, self.operand(instruction, 4)?, b?),
            Op::VectorShuffle => {
                let (ty, choices) = (ty?, [self.elements(a?), self.elements(b?)].concat());
                let choose = |&index: &u32| choices.get(index as usize).copied().unwrap_or(ty.scalar().undefined());
                self.vector(ty, instruction.from(4).iter().map(choose))
            }
            Op::CompositeConstruct => self.construct(ty?, &self.values(instruction.from(2))?),
            Op::CompositeExtract => instruction.from(3).iter().fold(a?, |whole, &index| self.part(whole, index)),
            Op::CompositeInsert => self.with_part(b?, instruction.from(4), a?),

            Op::FunctionCall => builder.call(self.function(instruction.word(2)?)?, &self.values(instruction.from(3))?),
            Op::ExtInst => self.extended(instruction)?,
            _ => self.evaluate_memory(instruction)?,
        })
    }

    fn arithmetic(&self, opcode: Opcode, a: Value, b: Value) -> Value {
        self.builder.binary(opcode, a, b).with_fast_math(if self.contraction { CONTRACT } else { 0 })
    }

    fn fold(&self, opcode: Opcode, values: Vec<Value>) -> Value {
        values.into_iter().reduce(|a, b| self.arithmetic(opcode, a, b)).expect("a value has elements")
    }

    /// The remainder that has the divisor's sign.
    fn modulo(&self, a: Value, b: Value) -> Value {
        let (builder, ty) = (&self.builder, a.ty());
        if ty.scalar().is_int() {
            let rest = builder.binary(Opcode::LLVMSRem, a, b);
            let opposite = builder.compare(Int::LLVMIntSLT, builder.binary(Opcode::LLVMXor, rest, b), ty.zero());
            let wrong = builder.and(opposite, builder.compare(Int::LLVMIntNE, rest, ty.zero()));
            return builder.select(wrong, builder.add(rest, b), rest);
        }
        let rest = self.call("fmod", ty, &[Signed.of(a), Signed.of(b)]);
        let signed = builder.intrinsic("copysign", &[ty], &[rest, b]);
        let wrong = builder.compare_floats(Real::LLVMRealONE, rest, signed);
        builder.select(wrong, builder.binary(Opcode::LLVMFAdd, rest, b), signed)
    }

    fn classify(&self, name: &str, value: Value) -> Value {
        let int = Type::int(32);
        let test = |x| self.builder.compare(Int::LLVMIntNE, self.call(name, int, &[Signed.of(x)]), int.zero());
        let truths: Vec<_> = self.elements(value).into_iter().map(test).collect();
        if value.ty().is_vector() { self.vector(value.ty().with_scalar(Type::int(1)), truths) } else { truths[0] }
    }

    /// The low bits of a result, and what did not fit.
    fn in_two_parts(&self, op: Op, a: Value, b: Value) -> [Value; 2] {
        let builder = &self.builder;
        let is_below = |x, y| builder.resize(builder.compare(Int::LLVMIntULT, x, y), a.ty(), false);
        let sign = if op == Op::SMulExtended { Signed } else { Unsigned };
        match op {
            Op::IAddCarry => [builder.add(a, b), is_below(builder.not(a), b)],
            Op::ISubBorrow => [builder.sub(a, b), is_below(a, b)],
            _ => [builder.mul(a, b), self.call("mul_hi", a.ty(), &[sign.of(a), sign.of(b)])],
        }
    }

    fn convert(&self, instruction: Instruction<'_>, from: Sign) -> Result<Value> {
        let (op, id) = (instruction.op, instruction.word(1)?);
        let (ty, value) = (self.result_type(instruction)?, self.operand(instruction, 2)?);
        let saturated = matches!(op, Op::SatConvertSToU | Op::SatConvertUToS)
            || self.decoration(id, Decoration::SaturatedConversion).is_some();
        let rounding = rounding_suffix(self.decoration(id, Decoration::FPRoundingMode).and_then(<[u32]>::first));
        if saturated || !rounding.is_empty() {
            let signed = matches!(op, Op::SConvert | Op::ConvertFToS | Op::SatConvertUToS);
            let name = format!("convert_{}{}{rounding}", type_name(ty, signed), if saturated { "_sat" } else { "" });
            return Ok(self.call(&name, ty, &[from.of(value)]));
        }
        let size = |ty| self.module.layout().size(ty);
        let opcode = match op {
            Op::ConvertFToU => Opcode::LLVMFPToUI,
            Op::ConvertFToS => Opcode::LLVMFPToSI,
            Op::ConvertUToF => Opcode::LLVMUIToFP,
            Op::ConvertSToF => Opcode::LLVMSIToFP,
            Op::FConvert if size(ty) > size(value.ty()) => Opcode::LLVMFPExt,
            Op::FConvert => Opcode::LLVMFPTrunc,
            _ => return Ok(self.builder.resize(value, ty, from == Signed)),
        };
        Ok(self.builder.cast(opcode, value, ty))
    }

    pub fn reinterpret(&self, value: Value, ty: Type) -> Value {
        let (builder, address) = (&self.builder, Type::int(64));
        match (value.ty().is_pointer(), ty.is_pointer()) {
            (true, _) if !ty.is_vector() => builder.cast_pointer(value, ty),
            (true, _) => builder.bit_cast(builder.cast_pointer(value, address), ty),
            (false, true) if value.ty().is_int() => builder.cast(Opcode::LLVMIntToPtr, value, ty),
            (false, true) => builder.cast(Opcode::LLVMIntToPtr, builder.bit_cast(value, address), ty),
            (false, false) => builder.bit_cast(value, ty),
        }
    }

    pub fn construct(&self, ty: Type, parts: &[Value]) -> Value {
        if ty.is_vector() {
            return self.vector(ty, parts.iter().flat_map(|&part| self.elements(part)));
        }
        let insert = |whole, (index, &part)| self.builder.insert_value(whole, index, part);
        parts.iter().enumerate().fold(ty.undefined(), insert)
    }

    fn part(&self, whole: Value, index: u32) -> Value {
        let index = index as usize;
        if whole.ty().is_vector() {
            self.builder.extract(whole, Value::i32(index))
        } else {
            self.builder.extract_value(whole, index)
        }
    }

    fn with_part(&self, whole: Value, path: &[u32], part: Value) -> Value {
        let Some((&index, rest)) = path.split_first() else { return part };
        if whole.ty().is_vector() {
            return self.builder.insert_element(whole, Value::i32(index as usize), part);
        }
        self.builder.insert_value(whole, index as usize, self.with_part(self.part(whole, index), rest, part))
    }
}

pub fn binary_opcode(op: Op) -> Option<Opcode> {
    Some(match op {
        Op::IAdd => Opcode::LLVMAdd,
        Op::ISub => Opcode::LLVMSub,
        Op::IMul => Opcode::LLVMMul,
        Op::UDiv => Opcode::LLVMUDiv,
        Op::SDiv => Opcode::LLVMSDiv,
        Op::UMod => Opcode::LLVMURem,
        Op::SRem => Opcode::LLVMSRem,
        Op::FAdd => Opcode::LLVMFAdd,
        Op::FSub => Opcode::LLVMFSub,
        Op::FMul => Opcode::LLVMFMul,
        Op::FDiv => Opcode::LLVMFDiv,
        Op::ShiftLeftLogical => Opcode::LLVMShl,
        Op::ShiftRightLogical => Opcode::LLVMLShr,
        Op::ShiftRightArithmetic => Opcode::LLVMAShr,
        Op::BitwiseAnd | Op::LogicalAnd => Opcode::LLVMAnd,
        Op::BitwiseOr | Op::LogicalOr => Opcode::LLVMOr,
        Op::BitwiseXor => Opcode::LLVMXor,
        _ => return None,
    })
}

pub fn int_predicate(op: Op) -> Option<Int> {
    Some(match op {
        Op::IEqual | Op::LogicalEqual | Op::PtrEqual => Int::LLVMIntEQ,
        Op::INotEqual | Op::LogicalNotEqual | Op::PtrNotEqual => Int::LLVMIntNE,
        Op::ULessThan => Int::LLVMIntULT,
        Op::ULessThanEqual => Int::LLVMIntULE,
        Op::UGreaterThan => Int::LLVMIntUGT,
        Op::UGreaterThanEqual => Int::LLVMIntUGE,
        Op::SLessThan => Int::LLVMIntSLT,
        Op::SLessThanEqual => Int::LLVMIntSLE,
        Op::SGreaterThan => Int::LLVMIntSGT,
        Op::SGreaterThanEqual => Int::LLVMIntSGE,
        _ => return None,
    })
}

pub fn real_predicate(op: Op) -> Option<Real> {
    Some(match op {
        Op::Ordered => Real::LLVMRealORD,
        Op::Unordered => Real::LLVMRealUNO,
        Op::FOrdEqual => Real::LLVMRealOEQ,
        Op::FOrdNotEqual | Op::LessOrGreater => Real::LLVMRealONE,
        Op::FOrdLessThan => Real::LLVMRealOLT,
        Op::FOrdLessThanEqual => Real::LLVMRealOLE,
        Op::FOrdGreaterThan => Real::LLVMRealOGT,
        Op::FOrdGreaterThanEqual => Real::LLVMRealOGE,
        Op::FUnordEqual => Real::LLVMRealUEQ,
        Op::FUnordNotEqual => Real::LLVMRealUNE,
        Op::FUnordLessThan => Real::LLVMRealULT,
        Op::FUnordLessThanEqual => Real::LLVMRealULE,
        Op::FUnordGreaterThan => Real::LLVMRealUGT,
        Op::FUnordGreaterThanEqual => Real::LLVMRealUGE,
        _ => return None,
    })
}
