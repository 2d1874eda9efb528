//! Checks the types of an instruction's operands before it is built.
//!
//! LLVM's verifier would find the same mistakes, but too late: its builder folds constants as it goes, and crashes on
//! ill-typed ones. So these are the rules that the builder relies on, and not all of SPIR-V's.

use ferricl_llvm::{Opcode, Type};
use spirv::{Op, OpenclStd100Op};

use super::operations::{binary_opcode, int_predicate, real_predicate};
use super::reader::Reader;
use super::stream::{Instruction, Result};

/// LLVM spells out every element of a constant that has one replaced.
const LARGEST_EDITED_BYTES: u64 = 1 << 20;

fn has_ints(ty: Type) -> bool {
    ty.scalar().is_int()
}

fn has_reals(ty: Type) -> bool {
    ty.scalar().is_floating_point()
}

fn has_numbers(ty: Type) -> bool {
    has_ints(ty) || has_reals(ty)
}

/// Each block must end in a branch or a return, before anything asks for its successors.
pub fn check_blocks(body: &[Instruction<'_>]) -> Result<()> {
    let ops: Vec<_> = body.iter().map(|it| it.op).collect();
    let ends = [Op::Branch, Op::BranchConditional, Op::Switch, Op::Return, Op::ReturnValue, Op::Unreachable];
    let is_sound = |pair: &[Op]| ends.contains(&pair[0]) == matches!(pair[1], Op::Label | Op::FunctionEnd);
    let is_whole = ops.last() == Some(&Op::FunctionEnd) && ops.windows(2).all(is_sound);
    is_whole.then_some(()).ok_or_else(|| "a block does not end in one branch or return".into())
}

impl Reader<'_> {
    pub fn validate(&self, instruction: Instruction<'_>) -> Result<()> {
        self.has_right_types(instruction)?
            .then_some(())
            .ok_or_else(|| "an operand or the result has the wrong type".into())
    }

    fn has_right_types(&self, instruction: Instruction<'_>) -> Result<bool> {
        let of = |index| self.operand(instruction, index).map(|value| value.ty());
        let all_from =
            |index| -> Result<Vec<_>> { Ok(self.values(instruction.from(index))?.iter().map(|it| it.ty()).collect()) };
        let (op, result) = (instruction.op, || self.data_type(instruction.word(0)?));
        let alike = |class: fn(Type) -> bool| -> Result<bool> { Ok(class(of(2)?) && of(2)? == of(3)?) };
        let converts = |from: fn(Type) -> bool, to: fn(Type) -> bool| -> Result<bool> {
            Ok(from(of(2)?) && to(result()?) && of(2)?.lanes() == result()?.lanes())
        };
        match binary_opcode(op) {
            Some(Opcode::LLVMFAdd | Opcode::LLVMFSub | Opcode::LLVMFMul | Opcode::LLVMFDiv) => return alike(has_reals),
            Some(_) => return Ok(has_ints(of(2)?) && has_ints(of(3)?) && of(2)?.lanes() == of(3)?.lanes()),
            None if int_predicate(op).is_some() => return alike(|ty| has_ints(ty) || ty.is_pointer()),
            None if real_predicate(op).is_some() => return alike(has_reals),
            None => {}
        }
        Ok(match op {
            Op::Undef | Op::ConstantNull | Op::Phi | Op::ImageRead | Op::ImageSampleExplicitLod => result().is_ok(),
            Op::Constant | Op::SpecConstant => result()? != Type::int(1),
            Op::ConstantSampler => result()?.is_pointer(),
            Op::SNegate => has_ints(of(2)?) && of(2)? == result()?,
            Op::Not | Op::LogicalNot | Op::Any | Op::All => has_ints(of(2)?),
            Op::ArithmeticFenceEXT => has_reals(of(2)?),
            Op::FNegate | Op::IsNan | Op::IsInf | Op::IsFinite | Op::IsNormal | Op::SignBitSet => has_reals(of(2)?),
            Op::SMod => alike(has_ints)?,
            Op::FMod | Op::FRem | Op::Dot => alike(has_reals)?,
            Op::Select => {
                let truth = Type::int(1);
                of(3)? == of(4)? && (of(2)? == truth || of(2)? == of(3)?.with_scalar(truth))
            }
            Op::VectorTimesScalar => {
                of(2)?.is_vector() && of(2)? == result()? && of(3)?.is_floating_point() && of(3)? == of(2)?.scalar()
            }
            Op::IAddCarry | Op::ISubBorrow | Op::UMulExtended | Op::SMulExtended => {
                alike(has_ints)? && self.is_made_of(result()?, &[of(2)?; 2])
            }

            Op::BitCount | Op::UConvert | Op::SConvert | Op::SatConvertUToS | Op::SatConvertSToU => {
                converts(has_ints, has_ints)?
            }
            Op::ConvertUToF | Op::ConvertSToF => converts(has_ints, has_reals)?,
            Op::ConvertFToU | Op::ConvertFToS => converts(has_reals, has_ints)?,
            Op::FConvert => converts(has_reals, has_reals)?,
            Op::Bitcast | Op::ConvertPtrToU | Op::ConvertUToPtr | Op::PtrCastToGeneric | Op::GenericCastToPtr => {
                self.can_reinterpret(of(2)?, result()?)
            }

            Op::VectorExtractDynamic => of(2)?.is_vector() && of(3)?.is_int(),
            Op::VectorInsertDynamic => of(2)?.is_vector() && of(3)? == of(2)?.scalar() && of(4)?.is_int(),
            Op::VectorShuffle => {
                let ty = result()?;
                ty.is_vector()
                    && instruction.from(4).len() == ty.lanes()
                    && [of(2)?, of(3)?].iter().all(|it| it.scalar() == ty.scalar())
            }
            Op::CompositeConstruct if result()?.is_vector() => {
                let lanes: Vec<_> =
                    all_from(2)?.into_iter().flat_map(|part| vec![part.scalar(); part.lanes()]).collect();
                self.is_made_of(result()?, &lanes)
            }
            Op::CompositeConstruct | Op::ConstantComposite | Op::SpecConstantComposite => {
                self.is_made_of(result()?, &all_from(2)?)
            }
            Op::SampledImage => result()?.is_struct() && self.is_made_of(result()?, &[of(2)?, of(3)?]),
            Op::CompositeExtract => self.part_type(of(2)?, instruction.from(3)).is_some(),
            Op::CompositeInsert => {
                self.part_type(of(3)?, instruction.from(4)) == Some(of(2)?)
                    && self.module.layout().size(of(3)?) <= LARGEST_EDITED_BYTES
            }
            Op::Image => of(2)?.is_struct() && self.part_type(of(2)?, &[0]).is_some(),

            Op::Switch => of(0)?.is_int(),
            Op::FunctionCall => {
                self.function(instruction.word(2)?)?.parameters().iter().map(|it| it.ty()).eq(all_from(3)?)
            }
            Op::Store => of(0)?.is_pointer(),
            Op::Load => result().is_ok() && of(2)?.is_pointer(),
            Op::CopyMemory => of(0)?.is_pointer() && of(1)?.is_pointer(),
            Op::CopyMemorySized => of(0)?.is_pointer() && of(1)?.is_pointer() && of(2)?.is_int(),
            Op::AccessChain | Op::InBoundsAccessChain | Op::PtrAccessChain | Op::InBoundsPtrAccessChain => {
                self.target_of(instruction.word(2)?).is_ok() && all_from(3)?.into_iter().all(Type::is_int)
            }
            Op::PtrDiff => result()?.is_int() && of(2)?.is_pointer() && of(3)?.is_pointer(),
            Op::SizeOf | Op::GenericPtrMemSemantics | Op::AtomicIIncrement | Op::AtomicIDecrement => {
                result()?.is_int() && of(2)?.is_pointer()
            }
            Op::AtomicCompareExchange | Op::AtomicCompareExchangeWeak => of(2)?.is_pointer(),
            Op::AtomicFAddEXT | Op::AtomicFMinEXT | Op::AtomicFMaxEXT => {
                of(5)?.is_floating_point() && self.target_of(instruction.word(2)?)? == of(5)?
            }
            Op::ReadClockKHR => has_ints(result()?) && self.can_reinterpret(Type::int(64), result()?),
            Op::AtomicFlagTestAndSet => self.target_of(instruction.word(2)?)?.is_int(),
            Op::GenericCastToPtrExplicit => result()?.is_pointer(),
            Op::GroupAll | Op::GroupAny => of(3)?.is_int(),
            Op::GroupBroadcast => has_ints(of(4)?),
            Op::GroupAsyncCopy => of(3)?.is_pointer() && of(4)?.is_pointer(),
            Op::ImageQuerySize | Op::ImageQuerySizeLod => has_ints(result()?),
            Op::ExtInst if Some(instruction.word(2)?) == self.standard_set => {
                let name =
                    OpenclStd100Op::from_u32(instruction.word(3)?).map(|op| format!("{op:?}")).unwrap_or_default();
                match name {
                    _ if name.starts_with("vload") => has_numbers(result()?) && of(4)?.is_int() && of(5)?.is_pointer(),
                    _ if name.starts_with("vstore") => has_numbers(of(4)?) && of(5)?.is_int() && of(6)?.is_pointer(),
                    _ => true,
                }
            }
            _ => true,
        })
    }

    fn can_reinterpret(&self, from: Type, to: Type) -> bool {
        let bits = |ty: Type| match ty.scalar() {
            scalar if scalar.is_int() => Some(u64::from(scalar.bits()) * ty.lanes() as u64),
            scalar if scalar.is_floating_point() => Some(8 * self.module.layout().size(scalar) * ty.lanes() as u64),
            _ => None,
        };
        let holds_address = |ty: Type| ty.is_pointer() || ty.is_int() || (ty.is_vector() && bits(ty) == Some(64));
        match from.is_pointer() || to.is_pointer() {
            true => holds_address(from) && holds_address(to),
            false => bits(from).is_some() && bits(from) == bits(to),
        }
    }

    /// How many elements a vector or an array has.
    fn length(&self, ty: Type) -> Option<u64> {
        let size = |ty| self.module.layout().size(ty);
        match ty {
            _ if ty.is_vector() => Some(ty.lanes() as u64),
            _ if ty.is_array() => size(ty).checked_div(size(ty.element())),
            _ => None,
        }
    }

    fn is_made_of(&self, ty: Type, parts: &[Type]) -> bool {
        match ty.is_struct() {
            true => ty.members() == parts,
            false => self.length(ty) == Some(parts.len() as u64) && parts.iter().all(|&part| part == ty.element()),
        }
    }

    fn part_type(&self, whole: Type, path: &[u32]) -> Option<Type> {
        path.iter().try_fold(whole, |ty, &index| match ty.is_struct() {
            true => ty.members().get(index as usize).copied(),
            false => (u64::from(index) < self.length(ty)?).then(|| ty.element()),
        })
    }
}
