//! Instructions that only sub-groups have: the non-uniform ones, and those of `SPV_INTEL_subgroups`.

use ferricl_llvm::{Type, Value};
use spirv::Op;

use super::calls::Argument;
use super::calls::Sign::Unsigned;
use super::reader::Reader;
use super::stream::{Instruction, Result};

const WRONG_TYPE: &str = "an operand or the result has the wrong type";

impl Reader<'_> {
    pub fn evaluate_sub_group(&self, instruction: Instruction<'_>) -> Result<Value> {
        let int = Type::int(32);
        let (ty, operand) = (|| self.result_type(instruction), |index| self.operand(instruction, index));
        let word = |index| self.word_argument(operand(index)?);
        let set = |index| match operand(index)? {
            value if value.ty() == int.vector(4) => Ok(Unsigned.of(value)),
            _ => Err(String::from(WRONG_TYPE)),
        };
        let ask = |name: &str, result, arguments: &[Argument]| -> Result<Value> {
            self.require_sub_group(instruction)?;
            Ok(self.call(&format!("sub_group_{name}"), result, arguments))
        };
        let test = |name, arguments: &[Argument]| Ok(self.truth(ask(name, int, arguments)?));
        let count = |name: &str, index| match ty()? {
            ty if ty.is_int() => Ok(self.builder.resize(ask(name, int, &[set(index)?])?, ty, false)),
            _ => Err(String::from(WRONG_TYPE)),
        };
        let shuffle = |name: &str| {
            self.require_sub_group(instruction)?;
            self.exchange(&format!("sub_group_{name}"), instruction, 3..4)
        };
        let intel = |name: &str, data| self.exchange(&format!("intel_sub_group_{name}"), instruction, data);
        match instruction.op {
            Op::GroupNonUniformElect => test("elect", &[]),
            Op::GroupNonUniformAll => test("all", &[self.predicate(operand(3)?)?]),
            Op::GroupNonUniformAny => test("any", &[self.predicate(operand(3)?)?]),
            Op::GroupNonUniformAllEqual => {
                let elements = self.elements(self.as_number(operand(3)?)?).into_iter();
                let mut equal = elements.map(|element| test("non_uniform_all_equal", &[Unsigned.of(element)]));
                equal.try_fold(Value::bool(true), |all, this| Ok(self.builder.and(all, this?)))
            }
            Op::GroupNonUniformBallot => ask("ballot", int.vector(4), &[self.predicate(operand(3)?)?]),
            Op::GroupNonUniformInverseBallot => test("inverse_ballot", &[set(3)?]),
            Op::GroupNonUniformBallotBitExtract => test("ballot_bit_extract", &[set(3)?, word(4)?]),
            Op::GroupNonUniformBallotBitCount => {
                let kind = ["bit_count", "inclusive_scan", "exclusive_scan"].get(instruction.word(3)? as usize);
                count(&format!("ballot_{}", kind.ok_or("this group operation is not supported")?), 4)
            }
            Op::GroupNonUniformBallotFindLSB => count("ballot_find_lsb", 3),
            Op::GroupNonUniformBallotFindMSB => count("ballot_find_msb", 3),

            Op::GroupNonUniformBroadcast | Op::GroupNonUniformShuffle => shuffle("shuffle"),
            Op::GroupNonUniformBroadcastFirst => shuffle("broadcast_first"),
            Op::GroupNonUniformShuffleXor => shuffle("shuffle_xor"),
            Op::GroupNonUniformShuffleUp => shuffle("shuffle_up"),
            Op::GroupNonUniformShuffleDown => shuffle("shuffle_down"),
            Op::GroupNonUniformRotateKHR if instruction.from(5).is_empty() => shuffle("rotate"),
            Op::GroupNonUniformRotateKHR => shuffle("clustered_rotate"),

            Op::SubgroupShuffleINTEL => intel("shuffle", 2..3),
            Op::SubgroupShuffleXorINTEL => intel("shuffle_xor", 2..3),
            Op::SubgroupShuffleDownINTEL => intel("shuffle_down", 2..4),
            Op::SubgroupShuffleUpINTEL => intel("shuffle_up", 2..4),
            Op::SubgroupBlockReadINTEL | Op::SubgroupImageBlockReadINTEL => {
                let place = self.block(instruction.from(2), ty()?)?;
                Ok(self.call(&block_function("read", ty()?)?, ty()?, &place))
            }
            _ => self.evaluate_image(instruction),
        }
    }

    pub fn write_block(&self, instruction: Instruction<'_>) -> Result<()> {
        let (&data, place) = instruction.operands.split_last().ok_or("an operand is missing")?;
        let data = self.value(data)?;
        let arguments = [self.block(place, data.ty())?, vec![Unsigned.of(data)]].concat();
        self.call(&block_function("write", data.ty())?, Type::void(), &arguments);
        Ok(())
    }

    /// A pointer, or else an image and coordinates.
    fn block(&self, ids: &[u32], data: Type) -> Result<Vec<Argument>> {
        match self.values(ids)?[..] {
            [pointer] if pointer.ty().is_pointer() => Ok(vec![self.generic(pointer, &Unsigned.mangle(data.scalar()))]),
            [_, at] => self.image_at(ids[0], at),
            _ => Err(WRONG_TYPE.into()),
        }
    }

    /// Calls a function of the operands in `data`, which have the result's type, and of the integers after them.
    pub fn exchange(&self, name: &str, instruction: Instruction<'_>, data: std::ops::Range<usize>) -> Result<Value> {
        let ty = self.result_type(instruction)?;
        let mut arguments = Vec::new();
        for index in data.clone() {
            let value = Some(self.operand(instruction, index)?).filter(|value| value.ty() == ty).ok_or(WRONG_TYPE)?;
            arguments.push(Unsigned.of(self.as_number(value)?));
        }
        for (index, value) in self.values(instruction.from(data.end))?.into_iter().enumerate() {
            let Argument(value, code) = self.word_argument(value)?;
            arguments.push(Argument(value, if index == 0 && name.ends_with("rotate") { "i".into() } else { code }));
        }
        Ok(self.restore(self.call(name, arguments[0].0.ty(), &arguments), ty))
    }

    pub fn word_argument(&self, value: Value) -> Result<Argument> {
        let word = value.ty().is_int().then(|| self.builder.resize(value, Type::int(32), false));
        Ok(Unsigned.of(word.ok_or(WRONG_TYPE)?))
    }

    pub fn predicate(&self, truth: Value) -> Result<Argument> {
        Ok(Argument(self.word_argument(truth)?.0, "i".into()))
    }

    /// The library has no functions of booleans or of pointers.
    pub fn as_number(&self, value: Value) -> Result<Value> {
        let ty = value.ty();
        match ty.scalar() {
            scalar if scalar == Type::int(1) => Ok(self.builder.resize(value, ty.with_scalar(Type::int(32)), false)),
            scalar if scalar.is_int() || scalar.is_floating_point() => Ok(value),
            _ if ty.is_pointer() => Ok(self.builder.cast_pointer(value, Type::int(64))),
            _ => Err(WRONG_TYPE.into()),
        }
    }

    /// Undoes [`Self::as_number`].
    pub fn restore(&self, number: Value, ty: Type) -> Value {
        match ty {
            _ if ty == number.ty() => number,
            _ if ty.is_pointer() => self.reinterpret(number, ty),
            _ => self.builder.resize(number, ty, false),
        }
    }

    pub fn require_sub_group(&self, instruction: Instruction<'_>) -> Result<()> {
        let is_right = self.group_name(instruction, 2)? == "sub_group";
        is_right.then_some(()).ok_or_else(|| "its execution scope must be Subgroup".into())
    }
}

fn block_function(verb: &str, data: Type) -> Result<String> {
    let letter = match data.scalar().is_int().then(|| data.scalar().bits()) {
        Some(8) => 'c',
        Some(16) => 's',
        Some(32) => 'i',
        Some(64) => 'l',
        _ => return Err(WRONG_TYPE.into()),
    };
    let width = if data.is_vector() { data.lanes().to_string() } else { String::new() };
    Ok(format!("intel_sub_group_block_{verb}_u{letter}{width}"))
}
