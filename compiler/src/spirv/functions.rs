//! Functions and their control flow.

use std::collections::{HashMap, HashSet};

use ferricl_llvm::{Block, Builder, Function, Type, Value};
use spirv::{BuiltIn, Decoration, FunctionParameterAttribute, Op};

use super::calls::Sign::Unsigned;
use super::reader::{Reader, within};
use super::stream::{self, Id, Instruction, Result};
use super::validate::check_blocks;

/// The ids of a function's parameters, and of their types.
pub fn parameters<'a>(function: &'a [Instruction<'_>]) -> impl Iterator<Item = (Id, Id)> + 'a {
    function.iter().filter_map(|instruction| match (instruction.op, instruction.operands) {
        (Op::FunctionParameter, &[ty, id]) => Some((id, ty)),
        _ => None,
    })
}

impl Reader<'_> {
    pub fn declare_function(&mut self, instructions: &[Instruction<'_>]) -> Result<()> {
        let header = instructions[0];
        let types = parameters(instructions).map(|(_, ty)| self.data_type(ty)).collect::<Result<Vec<_>>>()?;
        let function = self.module.add_function("", self.result_type(header)?.function(&types));
        self.link(header.word(1)?, *function);
        for (index, ((id, ty), value)) in parameters(instructions).zip(function.parameters()).enumerate() {
            self.record(id, value, ty)?;
            if self.has_attribute(id, FunctionParameterAttribute::ByVal) {
                function.pass_by_value(index, self.target_of(id)?);
            }
        }
        self.record(header.word(1)?, *function, header.word(0)?)
    }

    pub fn has_attribute(&self, parameter: Id, attribute: FunctionParameterAttribute) -> bool {
        self.all_decorations(parameter, Decoration::FuncParamAttr).any(|operands| operands == [attribute as u32])
    }

    pub fn function(&self, id: Id) -> Result<Function> {
        self.value(id)?.as_function().ok_or_else(|| format!("%{id} is not a function"))
    }

    pub fn define_function(&mut self, instructions: &[Instruction<'_>]) -> Result<()> {
        let function = self.function(instructions[0].word(1)?)?;
        let Some(first_label) = instructions.iter().position(|instruction| instruction.op == Op::Label) else {
            return Ok(());
        };
        let body = &instructions[first_label..];
        check_blocks(body)?;
        self.builder.move_to(function.add_block());
        self.load_inputs(body)?;
        let labels = body.iter().filter(|instruction| instruction.op == Op::Label);
        let blocks = Blocks(labels.map(|label| Ok((label.word(0)?, function.add_block()))).collect::<Result<_>>()?);
        self.builder.jump(blocks.get(body[0].word(0)?)?);

        for &instruction in body {
            within(instruction, self.add_instruction(instruction, &blocks))?;
        }
        for &phi in body.iter().filter(|instruction| instruction.op == Op::Phi) {
            within(phi, self.complete_phi(phi, &blocks))?;
        }
        Ok(())
    }

    /// Gives the function its own copy of each built-in variable that it names.
    fn load_inputs(&mut self, body: &[Instruction<'_>]) -> Result<()> {
        let users = body.iter().filter(|instruction| takes_pointer(instruction.op));
        let used: HashSet<_> = users.filter_map(|instruction| instruction.operands.get(2)).collect();
        for &(id, pointer_type) in self.inputs.iter().filter(|(id, _)| used.contains(id)) {
            let ty = self.data_type(self.pointee(pointer_type)?)?;
            let name = work_item_function(self.decoration(id, Decoration::BuiltIn).and_then(<[u32]>::first))?;
            let value = if ty.is_vector() && !name.ends_with("_mask") {
                let ask = |axis| self.call(name, ty.scalar(), &[Unsigned.of(Value::i32(axis))]);
                self.vector(ty, (0..ty.lanes()).map(ask))
            } else {
                self.call(name, ty, &[])
            };
            let variable = self.builder.alloca(ty);
            self.builder.store(value, variable);
            self.values.insert(id, (variable, pointer_type));
        }
        Ok(())
    }

    fn add_instruction(&mut self, instruction: Instruction<'_>, blocks: &Blocks) -> Result<()> {
        self.validate(instruction)?;
        let builder = &self.builder;
        let block = |index| blocks.get(instruction.word(index)?);
        match instruction.op {
            Op::Label => builder.move_to(block(0)?),
            Op::Branch => drop(builder.jump(block(0)?)),
            Op::BranchConditional => drop(builder.branch(self.operand(instruction, 0)?, block(1)?, block(2)?)),
            Op::Switch => {
                let selector = self.operand(instruction, 0)?;
                let switch = builder.switch(selector, block(1)?);
                let words = if selector.ty() == Type::int(64) { 2 } else { 1 };
                for case in instruction.from(2).chunks_exact(words + 1) {
                    let value = selector.ty().constant(stream::number(&case[..words]).cast_signed());
                    switch.add_case(value, blocks.get(case[words])?);
                }
            }
            Op::Return => drop(builder.ret(None)),
            Op::ReturnValue => drop(builder.ret(Some(self.operand(instruction, 0)?))),
            Op::Unreachable => drop(builder.unreachable()),
            Op::Phi => self.define(instruction, builder.phi(self.result_type(instruction)?))?,
            Op::Variable => {
                let ty = self.data_type(self.pointee(instruction.word(0)?)?)?;
                let variable = Builder::at_start(builder.block().function().entry()).alloca(ty);
                variable.aligned(self.alignment(instruction.word(1)?, ty));
                if let Some(&initial) = self.values(instruction.from(3))?.first() {
                    builder.store(initial, variable);
                }
                self.define(instruction, variable)?;
            }
            Op::FunctionEnd => {}
            Op::ExtInst if Some(instruction.word(2)?) != self.standard_set => {}
            _ if self.perform(instruction)? => {}
            _ => self.define(instruction, self.evaluate(instruction)?)?,
        }
        Ok(())
    }

    /// LLVM wants a value for each edge, and a switch may have several to one block.
    fn complete_phi(&self, instruction: Instruction<'_>, blocks: &Blocks) -> Result<()> {
        let phi = self.operand(instruction, 1)?;
        for &[value, from] in instruction.from(2).as_chunks().0 {
            let (value, from) = (self.value(value)?, blocks.get(from)?);
            for _ in from.successors().into_iter().filter(|&to| to == phi.block()) {
                phi.add_incoming(value, from);
            }
        }
        Ok(())
    }
}

struct Blocks(HashMap<Id, Block>);

impl Blocks {
    fn get(&self, id: Id) -> Result<Block> {
        self.0.get(&id).copied().ok_or_else(|| format!("%{id} is not a label"))
    }
}

/// Whether its first operand after the result may be a built-in variable.
fn takes_pointer(op: Op) -> bool {
    matches!(op, Op::Load | Op::Bitcast | Op::PtrCastToGeneric | Op::CopyObject)
        || matches!(op, Op::AccessChain | Op::InBoundsAccessChain | Op::PtrAccessChain | Op::InBoundsPtrAccessChain)
}

fn work_item_function(built_in: Option<&u32>) -> Result<&'static str> {
    Ok(match built_in.and_then(|&number| BuiltIn::from_u32(number)) {
        Some(BuiltIn::WorkDim) => "get_work_dim",
        Some(BuiltIn::GlobalSize) => "get_global_size",
        Some(BuiltIn::GlobalInvocationId) => "get_global_id",
        Some(BuiltIn::GlobalOffset) => "get_global_offset",
        Some(BuiltIn::GlobalLinearId) => "get_global_linear_id",
        Some(BuiltIn::WorkgroupSize) => "get_local_size",
        Some(BuiltIn::EnqueuedWorkgroupSize) => "get_enqueued_local_size",
        Some(BuiltIn::LocalInvocationId) => "get_local_id",
        Some(BuiltIn::LocalInvocationIndex) => "get_local_linear_id",
        Some(BuiltIn::NumWorkgroups) => "get_num_groups",
        Some(BuiltIn::WorkgroupId) => "get_group_id",
        Some(BuiltIn::SubgroupSize) => "get_sub_group_size",
        Some(BuiltIn::SubgroupMaxSize) => "get_max_sub_group_size",
        Some(BuiltIn::NumSubgroups) => "get_num_sub_groups",
        Some(BuiltIn::NumEnqueuedSubgroups) => "get_enqueued_num_sub_groups",
        Some(BuiltIn::SubgroupId) => "get_sub_group_id",
        Some(BuiltIn::SubgroupLocalInvocationId) => "get_sub_group_local_id",
        Some(BuiltIn::SubgroupEqMask) => "get_sub_group_eq_mask",
        Some(BuiltIn::SubgroupGeMask) => "get_sub_group_ge_mask",
        Some(BuiltIn::SubgroupGtMask) => "get_sub_group_gt_mask",
        Some(BuiltIn::SubgroupLeMask) => "get_sub_group_le_mask",
        Some(BuiltIn::SubgroupLtMask) => "get_sub_group_lt_mask",
        Some(other) => return Err(format!("this device lacks the built-in variable {other:?}")),
        None => return Err("an input variable is not one of OpenCL's built-in ones".into()),
    })
}
