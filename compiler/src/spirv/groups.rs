//! Instructions that the items of a work-group or a sub-group run together.

use ferricl_llvm::{IntPredicate, Type, Value};
use spirv::{GroupOperation, Op, Scope};

use super::calls::Argument;
use super::calls::Sign::{self, Signed, Unsigned};
use super::reader::Reader;
use super::stream::{Instruction, Result};

impl Reader<'_> {
    pub fn evaluate_group(&self, instruction: Instruction<'_>) -> Result<Value> {
        let (op, operand) = (instruction.op, |index| self.operand(instruction, index));
        let group = || self.group_name(instruction, 2);
        if let Some((operation, sign)) = uniform_operation(op) {
            return self.combine(instruction, group()?, operation, sign);
        }
        if let Some((operation, sign)) = non_uniform_operation(op) {
            self.require_sub_group(instruction)?;
            return self.combine(instruction, "sub_group_non_uniform", operation, sign);
        }
        match op {
            Op::GroupAll | Op::GroupAny => {
                let name = format!("{}_{}", group()?, if op == Op::GroupAll { "all" } else { "any" });
                Ok(self.truth(self.call(&name, Type::int(32), &[self.predicate(operand(3)?)?])))
            }
            Op::GroupBroadcast if group()? == "sub_group" => self.exchange("sub_group_broadcast", instruction, 3..4),
            Op::GroupBroadcast => {
                let value = self.as_number(operand(3)?)?;
                let ids =
                    self.elements(operand(4)?).into_iter().map(|id| self.builder.resize(id, Type::int(64), false));
                let arguments: Vec<_> = [value].into_iter().chain(ids).map(|value| Unsigned.of(value)).collect();
                Ok(self.restore(self.call("work_group_broadcast", value.ty(), &arguments), operand(3)?.ty()))
            }
            Op::GroupAsyncCopy => self.async_copy(instruction),
            _ => self.evaluate_sub_group(instruction),
        }
    }

    /// A reduction or a scan, by the functions that start with `prefix`.
    fn combine(&self, instruction: Instruction<'_>, prefix: &str, operation: &str, sign: Sign) -> Result<Value> {
        let given = self.operand(instruction, 4)?;
        let value = self.as_number(given)?;
        let mut arguments = vec![sign.of(value)];
        let name = match GroupOperation::from_u32(instruction.word(3)?) {
            Some(GroupOperation::Reduce) => format!("{prefix}_reduce"),
            Some(GroupOperation::InclusiveScan) => format!("{prefix}_scan_inclusive"),
            Some(GroupOperation::ExclusiveScan) => format!("{prefix}_scan_exclusive"),
            Some(GroupOperation::ClusteredReduce) if prefix != "work_group" => {
                arguments.push(self.word_argument(self.operand(instruction, 5)?)?);
                "sub_group_clustered_reduce".into()
            }
            _ => return Err("this group operation is not supported".into()),
        };
        Ok(self.restore(self.call(&format!("{name}_{operation}"), value.ty(), &arguments), given.ty()))
    }

    /// How OpenCL C's functions for this execution scope start.
    pub fn group_name(&self, instruction: Instruction<'_>, index: usize) -> Result<&'static str> {
        match Scope::from_u32(self.constant_operand(instruction, index)?) {
            Some(Scope::Workgroup) => Ok("work_group"),
            Some(Scope::Subgroup) => Ok("sub_group"),
            _ => Err("its execution scope must be Workgroup or Subgroup".into()),
        }
    }

    pub fn truth(&self, integer: Value) -> Value {
        self.builder.compare(IntPredicate::LLVMIntNE, integer, integer.ty().zero())
    }

    fn async_copy(&self, instruction: Instruction<'_>) -> Result<Value> {
        let [target, source, count, stride, event] = self.values(instruction.from(3))?[..] else {
            return Err("it needs five operands after its scope".into());
        };
        let element = self.target_of(instruction.word(3)?)?;
        // This overload is found by its exact name, in which a second vector type refers back to the first.
        let code = Signed.mangle(element);
        let again = if element.is_vector() { "S_" } else { &code };
        let arguments = [
            Argument(target, format!("PU3AS{}{code}", target.ty().address_space())),
            Argument(source, format!("PU3AS{}K{again}", source.ty().address_space())),
            Unsigned.of(count),
            Unsigned.of(stride),
            Argument::named(event, "ocl_event"),
        ];
        Ok(self.call("async_work_group_strided_copy", event.ty(), &arguments))
    }
}

fn uniform_operation(op: Op) -> Option<(&'static str, Sign)> {
    Some(match op {
        Op::GroupIAdd | Op::GroupFAdd => ("add", Signed),
        Op::GroupIMulKHR | Op::GroupFMulKHR => ("mul", Signed),
        Op::GroupSMin | Op::GroupFMin => ("min", Signed),
        Op::GroupSMax | Op::GroupFMax => ("max", Signed),
        Op::GroupUMin => ("min", Unsigned),
        Op::GroupUMax => ("max", Unsigned),
        Op::GroupBitwiseAndKHR | Op::GroupLogicalAndKHR => ("and", Unsigned),
        Op::GroupBitwiseOrKHR | Op::GroupLogicalOrKHR => ("or", Unsigned),
        Op::GroupBitwiseXorKHR | Op::GroupLogicalXorKHR => ("xor", Unsigned),
        _ => return None,
    })
}

fn non_uniform_operation(op: Op) -> Option<(&'static str, Sign)> {
    Some(match op {
        Op::GroupNonUniformIAdd | Op::GroupNonUniformFAdd => ("add", Signed),
        Op::GroupNonUniformIMul | Op::GroupNonUniformFMul => ("mul", Signed),
        Op::GroupNonUniformSMin | Op::GroupNonUniformFMin => ("min", Signed),
        Op::GroupNonUniformSMax | Op::GroupNonUniformFMax => ("max", Signed),
        Op::GroupNonUniformUMin => ("min", Unsigned),
        Op::GroupNonUniformUMax => ("max", Unsigned),
        Op::GroupNonUniformBitwiseAnd | Op::GroupNonUniformLogicalAnd => ("and", Unsigned),
        Op::GroupNonUniformBitwiseOr | Op::GroupNonUniformLogicalOr => ("or", Unsigned),
        Op::GroupNonUniformBitwiseXor | Op::GroupNonUniformLogicalXor => ("xor", Unsigned),
        _ => return None,
    })
}
