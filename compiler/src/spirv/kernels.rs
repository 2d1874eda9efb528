//! Makes a kernel of each entry point, described as clang would describe it.

use std::collections::HashMap;

use ferricl_llvm::{Builder, Function, Type, Value};
use spirv::{Decoration, ExecutionMode, FunctionParameterAttribute, Op};

use super::functions::parameters;
use super::hints::is_hint_mode;
use super::reader::{Reader, Shape, within};
use super::stream::{self, Id, Instruction, Result};
use crate::describe::{REQUIRED_SUB_GROUP_SIZE, type_name};

impl Reader<'_> {
    pub fn define_kernels<'b>(
        &self,
        declarations: &[Instruction<'_>],
        functions: impl Iterator<Item = &'b [Instruction<'b>]>,
    ) -> Result<()> {
        let functions = functions.map(|function| Ok((function[0].word(1)?, function)));
        let functions: HashMap<_, _> = functions.collect::<Result<_>>()?;
        let mut kernels: HashMap<Id, Vec<Function>> = HashMap::new();
        for &instruction in declarations {
            if instruction.op == Op::EntryPoint {
                let id = instruction.word(1)?;
                let function = functions.get(&id).ok_or("an entry point has no function")?;
                let kernel = within(instruction, self.wrap(id, &stream::text(instruction.from(2)).0, function))?;
                kernels.entry(id).or_default().push(kernel);
            } else if matches!(instruction.op, Op::ExecutionMode | Op::ExecutionModeId) {
                for &kernel in kernels.get(&instruction.word(0)?).into_iter().flatten() {
                    within(instruction, self.set_mode(kernel, instruction))?;
                }
            }
        }
        Ok(())
    }

    fn wrap(&self, id: Id, name: &str, instructions: &[Instruction<'_>]) -> Result<Function> {
        let body = self.function(id)?;
        if let Some(namesake) = self.module.function(name) {
            namesake.set_name(&format!("{name}.body"));
        }
        let kernel = self.module.add_function(name, body.value_type());
        kernel.make_kernel();
        let builder = Builder::at_end(kernel.add_block());
        builder.call(body, &kernel.parameters());
        builder.ret(None);

        let mut descriptions = Vec::new();
        for (index, (id, ty)) in parameters(instructions).enumerate() {
            if let Some(ty) = body.by_value_type(index) {
                kernel.pass_by_value(index, ty);
            }
            descriptions.push(self.describe_parameter(id, ty)?);
        }
        for (column, kind) in ["name", "type", "base_type", "access_qual", "type_qual"].into_iter().enumerate() {
            let labels: Vec<_> =
                descriptions.iter().map(|description| Value::metadata_string(&description[column])).collect();
            kernel.set_metadata(&format!("kernel_arg_{kind}"), &labels);
        }
        Ok(kernel)
    }

    fn describe_parameter(&self, id: Id, ty: Id) -> Result<[String; 5]> {
        let name_of = |id: Id| -> Result<String> {
            let ty = self.ty(id)?;
            Ok(match self.shape(id)? {
                Shape::Image(shape, _) => format!("{shape}_t"),
                Shape::Sampler => "sampler_t".into(),
                _ if ty.scalar().is_int() || ty.scalar().is_floating_point() => type_name(ty, true),
                _ => self.names.get(&id).map_or("void".into(), |name| name.replacen('.', " ", 1)),
            })
        };
        let (type_name, access) = match *self.shape(ty)? {
            Shape::Pointer(target) if self.has_attribute(id, FunctionParameterAttribute::ByVal) => {
                (name_of(target)?, "none")
            }
            Shape::Pointer(target) => (name_of(target)? + "*", "none"),
            Shape::Image(_, access) => (name_of(ty)?, access),
            _ => (name_of(ty)?, "none"),
        };
        let qualifiers = [
            self.has_attribute(id, FunctionParameterAttribute::NoWrite).then_some("const"),
            self.has_attribute(id, FunctionParameterAttribute::NoAlias).then_some("restrict"),
            self.decoration(id, Decoration::Volatile).map(|_| "volatile"),
        ];
        let qualifiers = qualifiers.into_iter().flatten().collect::<Vec<_>>().join(" ");
        Ok([self.names.get(&id).cloned().unwrap_or_default(), type_name.clone(), type_name, access.into(), qualifiers])
    }

    fn set_mode(&self, kernel: Function, instruction: Instruction<'_>) -> Result<()> {
        let literals = || instruction.from(2).iter().map(|&size| Type::int(32).constant(size.into())).collect();
        let (attribute, sizes) = match ExecutionMode::from_u32(instruction.word(1)?) {
            Some(ExecutionMode::LocalSize) => ("reqd_work_group_size", literals()),
            Some(ExecutionMode::LocalSizeId) => ("reqd_work_group_size", self.values(instruction.from(2))?),
            Some(ExecutionMode::LocalSizeHint) => ("work_group_size_hint", literals()),
            Some(ExecutionMode::LocalSizeHintId) => ("work_group_size_hint", self.values(instruction.from(2))?),
            Some(ExecutionMode::SubgroupSize) => {
                kernel.set_metadata(REQUIRED_SUB_GROUP_SIZE, &[Type::int(32).constant(instruction.word(2)?.into())]);
                return Ok(());
            }
            Some(mode) if mode == ExecutionMode::ContractionOff || is_hint_mode(mode) => return Ok(()),
            Some(mode) => return Err(format!("the mode {mode:?} is not supported")),
            None => return Err(format!("mode {} is unknown", instruction.word(1)?)),
        };
        if sizes.len() != 3 || sizes.iter().any(|size| size.as_int().is_none()) {
            return Err("it needs three constant sizes".into());
        }
        kernel.set_metadata(attribute, &sizes);
        Ok(())
    }
}
