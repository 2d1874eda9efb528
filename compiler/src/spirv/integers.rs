//! Bit fields, and dot products of bytes.

use ferricl_llvm::{Type, Value};
use spirv::Op;

use super::calls::Sign::Unsigned;
use super::reader::Reader;
use super::stream::{Instruction, Result};

const WRONG_TYPE: &str = "an operand or the result has the wrong type";

impl Reader<'_> {
    pub fn bit_field(&self, instruction: Instruction<'_>) -> Result<Value> {
        let (name, values, numbers) = match instruction.op {
            Op::BitFieldInsert => ("bitfield_insert", 2, 2),
            Op::BitFieldSExtract => ("bitfield_extract_signed", 1, 2),
            Op::BitFieldUExtract => ("bitfield_extract_unsigned", 1, 2),
            _ => ("bit_reverse", 1, 0),
        };
        let (ty, operands) = (self.data_type(instruction.word(0)?)?, self.values(instruction.from(2))?);
        let (values, numbers) =
            operands.split_at_checked(values).filter(|it| it.1.len() == numbers).ok_or(WRONG_TYPE)?;
        if !ty.scalar().is_int() || values.iter().any(|it| it.ty() != ty) || numbers.iter().any(|it| !it.ty().is_int())
        {
            return Err(WRONG_TYPE.into());
        }
        let numbers = numbers.iter().map(|&number| self.builder.resize(number, Type::int(32), false));
        Ok(self.call(name, ty, &Vec::from_iter(values.iter().copied().chain(numbers).map(|it| Unsigned.of(it)))))
    }

    pub fn dot_product(&self, instruction: Instruction<'_>) -> Result<Value> {
        let (builder, word, ty) = (&self.builder, Type::int(32), self.data_type(instruction.word(0)?)?);
        let (name, signed) = match instruction.op {
            Op::UDot | Op::UDotAccSat => ("dot_4x8packed_uu_uint", false),
            Op::SDot | Op::SDotAccSat => ("dot_4x8packed_ss_int", true),
            _ => ("dot_4x8packed_su_int", true),
        };
        let bytes = [self.operand(instruction, 2)?, self.operand(instruction, 3)?];
        if !ty.is_int() || bytes.iter().any(|it| ![word, Type::int(8).vector(4)].contains(&it.ty())) {
            return Err("it needs two vectors of four bytes, and an integer for its result".into());
        }
        let product = self.call(name, word, &bytes.map(|it| Unsigned.of(builder.bit_cast(it, word))));
        let product = builder.resize(product, ty, signed);
        if matches!(instruction.op, Op::UDot | Op::SDot | Op::SUDot) {
            return Ok(product);
        }
        let sum = Some(self.operand(instruction, 4)?).filter(|sum| sum.ty() == ty).ok_or(WRONG_TYPE)?;
        Ok(builder.intrinsic(if signed { "sadd.sat" } else { "uadd.sat" }, &[ty], &[product, sum]))
    }
}
