//! Instructions that the items of a work-group or a sub-group run together.

use ferricl_llvm::{IntPredicate, Type, Value};
use spirv::{Op, Scope};

use super::calls::Argument;
use super::calls::Sign::{Signed, Unsigned};
use super::reader::Reader;
use super::stream::{Instruction, Result};

impl Reader<'_> {
    pub fn evaluate_group(&self, instruction: Instruction<'_>) -> Result<Value> {
        let (builder, int) = (&self.builder, Type::int(32));
        let (ty, operand) = (|| self.result_type(instruction), |index| self.operand(instruction, index));
        let group = || self.group_name(instruction, 2);
        let (operation, sign) = match instruction.op {
            Op::GroupIAdd | Op::GroupFAdd => ("add", Signed),
            Op::GroupSMin | Op::GroupFMin => ("min", Signed),
            Op::GroupSMax | Op::GroupFMax => ("max", Signed),
            Op::GroupUMin => ("min", Unsigned),
            Op::GroupUMax => ("max", Unsigned),
            Op::GroupAll | Op::GroupAny => {
                let name = format!("{}_{}", group()?, if instruction.op == Op::GroupAll { "all" } else { "any" });
                return Ok(self.truth(self.call(&name, int, &[Signed.of(builder.resize(operand(3)?, int, false))])));
            }
            Op::GroupBroadcast => {
                let id_type = if group()? == "sub_group" { int } else { Type::int(64) };
                let ids = self.elements(operand(4)?).into_iter().map(|id| builder.resize(id, id_type, false));
                let arguments: Vec<_> = [operand(3)?].into_iter().chain(ids).map(|value| Unsigned.of(value)).collect();
                return Ok(self.call(&format!("{}_broadcast", group()?), ty()?, &arguments));
            }
            Op::GroupAsyncCopy => return self.async_copy(instruction),
            _ => return self.evaluate_image(instruction),
        };
        let kind = ["reduce", "scan_inclusive", "scan_exclusive"].get(instruction.word(3)? as usize);
        let name = format!("{}_{}_{operation}", group()?, kind.ok_or("this group operation is not supported")?);
        Ok(self.call(&name, ty()?, &[sign.of(operand(4)?)]))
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
