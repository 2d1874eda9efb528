//! Everything that comes before a module's functions.

use ferricl_codegen::{CONSTANT, LOCAL};
use ferricl_llvm::{Linkage, Opcode, Type, Value};
use spirv::{AddressingModel, Capability, Decoration, ExecutionMode, LinkageType, MemoryModel, Op, StorageClass};

use super::reader::Reader;
use super::stream::{self, Id, Instruction, Result};

const CAPABILITIES: &[Capability] = &[
    Capability::Addresses,
    Capability::AtomicFloat16AddEXT,
    Capability::AtomicFloat16MinMaxEXT,
    Capability::AtomicFloat32AddEXT,
    Capability::AtomicFloat32MinMaxEXT,
    Capability::AtomicFloat64AddEXT,
    Capability::AtomicFloat64MinMaxEXT,
    Capability::BitInstructions,
    Capability::DotProduct,
    Capability::DotProductInput4x8Bit,
    Capability::DotProductInput4x8BitPacked,
    Capability::ExpectAssumeKHR,
    Capability::Float16,
    Capability::Float16Buffer,
    Capability::Float64,
    Capability::GenericPointer,
    Capability::Groups,
    Capability::Image1D,
    Capability::ImageBasic,
    Capability::ImageBuffer,
    Capability::ImageReadWrite,
    Capability::Int16,
    Capability::Int64,
    Capability::Int64Atomics,
    Capability::Int8,
    Capability::Kernel,
    Capability::Linkage,
    Capability::LiteralSampler,
    Capability::Sampled1D,
    Capability::SampledBuffer,
    Capability::ShaderClockKHR,
    Capability::SubgroupDispatch,
    Capability::Vector16,
];

impl<'a> Reader<'a> {
    pub fn declare(&mut self, instruction: Instruction<'a>) -> Result<()> {
        let word = |index| instruction.word(index);
        match instruction.op {
            Op::Capability => match Capability::from_u32(word(0)?) {
                Some(capability) if CAPABILITIES.contains(&capability) => {}
                Some(capability) => return Err(format!("this device lacks {capability:?}")),
                None => return Err(format!("capability {} is unknown", word(0)?)),
            },
            Op::MemoryModel => {
                if instruction.operands != [AddressingModel::Physical64 as u32, MemoryModel::OpenCL as u32] {
                    return Err("this device needs Physical64 and OpenCL".into());
                }
            }
            Op::ExtInstImport => match stream::text(instruction.from(1)).0 {
                name if name == "OpenCL.std" => self.standard_set = Some(word(0)?),
                name if name.starts_with("NonSemantic.") || name.to_lowercase().contains("debug") => {}
                name => return Err(format!("the instruction set {name} is not supported")),
            },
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
            // Kernels are made last, and the rest has no effect on the code.
            Op::EntryPoint | Op::ExecutionModeId | Op::Extension | Op::DecorationGroup | Op::DecorateString => {}
            Op::MemberDecorate | Op::MemberDecorateString | Op::GroupMemberDecorate | Op::MemberName => {}
            Op::Source | Op::SourceContinued | Op::SourceExtension | Op::String | Op::ModuleProcessed => {}
            Op::Line | Op::NoLine | Op::Nop | Op::ExtInst => {}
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
        kind == [LinkageType::Import as u32]
    }
}
