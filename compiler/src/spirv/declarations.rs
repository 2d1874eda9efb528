//! Everything that comes before a module's functions.

use ferricl_abi::il;
use ferricl_codegen::{CONSTANT, LOCAL};
use ferricl_llvm::{Linkage, Opcode, Type, Value};
use spirv::{AddressingModel, Decoration, ExecutionMode, LinkageType, MemoryModel, Op, StorageClass};

use super::reader::Reader;
use super::stream::{self, Id, Instruction, Result};

impl<'a> Reader<'a> {
    pub fn declare(&mut self, instruction: Instruction<'a>) -> Result<()> {
        let word = |index| instruction.word(index);
        match instruction.op {
            Op::MemoryModel => {
                if instruction.operands != [AddressingModel::Physical64 as u32, MemoryModel::OpenCL as u32] {
                    return Err("this device needs Physical64 and OpenCL".into());
                }
            }
            Op::ExtInstImport if stream::text(instruction.from(1)).0 == il::INSTRUCTION_SET => {
                self.standard_set = Some(word(0)?);
            }
            Op::ExecutionMode => self.contraction &= word(1)? != ExecutionMode::ContractionOff as u32,
            Op::Name => drop(self.names.insert(word(0)?, stream::text(instruction.from(1)).0)),
            Op::Decorate | Op::DecorateId => self.decorations.entry(word(0)?).or_default().push(instruction.from(1)),
            Op::GroupDecorate => {
                let group = self.decorations.get(&word(0)?).cloned().unwrap_or_default();
                instruction.from(1).iter().for_each(|&id| self.decorations.entry(id).or_default().extend(&group));
            }
            // Early translators made their built-in variables `UniformConstant`.
            Op::Variable
                if word(2)? == StorageClass::Input as u32
                    || self.decoration(word(1)?, Decoration::BuiltIn).is_some() =>
            {
                self.inputs.push((word(1)?, word(0)?));
            }
            Op::Variable => self.declare_variable(instruction)?,
            // Requirements are checked first, kernels are made last, and the rest has no effect on the code.
            Op::Capability | Op::Extension | Op::ExtInstImport | Op::EntryPoint | Op::ExecutionModeId => {}
            Op::DecorationGroup | Op::DecorateString | Op::ExtInst => {}
            Op::MemberDecorate | Op::MemberDecorateString | Op::GroupMemberDecorate => {}
            _ if self.declare_type(instruction)? => {}
            _ => self.define(instruction, self.constant(instruction)?)?,
        }
        Ok(())
    }

    fn constant(&self, instruction: Instruction<'_>) -> Result<Value> {
        self.validate(instruction)?;
        let ty = || self.result_type(instruction);
        let specialised = || {
            let number = self.decoration(instruction.word(1).ok()?, Decoration::SpecId)?.first()?;
            Some(self.specialisations.get(number)?.iter().rev().fold(0, |high, &low| high << 8 | u64::from(low)))
        };
        Ok(match instruction.op {
            Op::ConstantTrue | Op::SpecConstantTrue => Value::bool(specialised().unwrap_or(1) != 0),
            Op::ConstantFalse | Op::SpecConstantFalse => Value::bool(specialised().unwrap_or(0) != 0),
            Op::Constant | Op::SpecConstant if ty()?.is_int() || ty()?.is_floating_point() => {
                let default = stream::number(instruction.from(2));
                let bits = u32::try_from(8 * self.module.layout().size(ty()?)).map_err(|error| error.to_string())?;
                let integer = Type::int(bits).constant(specialised().unwrap_or(default).cast_signed());
                self.builder.bit_cast(integer, ty()?)
            }
            Op::ConstantComposite | Op::SpecConstantComposite => ty()?.aggregate(&self.values(instruction.from(2))?),
            Op::ConstantNull => ty()?.zero(),
            Op::Undef => ty()?.undefined(),
            Op::ConstantSampler => {
                let [_, _, addressing, normalized, filter] = *instruction.operands else {
                    return Err("it needs three modes".into());
                };
                let bits = u64::from(addressing) << 1 | u64::from(normalized) | (u64::from(filter) + 1) << 4;
                self.builder.cast(Opcode::LLVMIntToPtr, Value::i64(bits), ty()?)
            }
            Op::SpecConstantOp => {
                let op = Op::from_u32(instruction.word(2)?).ok_or("its opcode is unknown")?;
                let operands = [&instruction.operands[..2], instruction.from(3)].concat();
                let operation = Instruction { op, operands: &operands };
                let value = self.validate(operation).and_then(|()| self.evaluate(operation))?;
                value.is_constant().then_some(value).ok_or("it does not fold to a constant")?
            }
            _ => return Err("this instruction is not supported".into()),
        })
    }

    fn declare_variable(&mut self, instruction: Instruction<'_>) -> Result<()> {
        let id = instruction.word(1)?;
        let ty = self.data_type(self.pointee(instruction.word(0)?)?)?;
        let space = self.result_type(instruction)?.address_space();
        let variable = self.module.add_global("", ty, space);
        variable.aligned(self.alignment(id, ty));
        if !self.link(id, *variable) {
            let unset = if space == LOCAL { ty.undefined() } else { ty.zero() };
            variable.set_initializer(Some(self.values(instruction.from(3))?.first().copied().unwrap_or(unset)));
        }
        if space == CONSTANT {
            variable.set_read_only();
        }
        self.define(instruction, *variable)
    }

    pub fn alignment(&self, variable: Id, ty: Type) -> u64 {
        let asked = self.decoration(variable, Decoration::Alignment).map_or(1, stream::number);
        asked.min(1 << 16).next_power_of_two().max(self.module.layout().alignment(ty))
    }

    /// Names a function or a variable, and gives it its linkage. Returns whether it is imported.
    pub fn link(&self, id: Id, definition: Value) -> bool {
        let Some((name, kind)) = self.decoration(id, Decoration::LinkageAttributes).map(stream::text) else {
            definition.set_name(&format!("{}.{id}", self.names.get(&id).map_or("unnamed", |name| name)));
            definition.set_linkage(Linkage::LLVMInternalLinkage);
            return false;
        };
        definition.set_name(&name);
        if kind == [LinkageType::LinkOnceODR as u32] {
            // Unlike LLVM's `linkonce`, this stays for a module that is linked later.
            definition.set_linkage(Linkage::LLVMWeakODRLinkage);
        }
        kind == [LinkageType::Import as u32]
    }
}
