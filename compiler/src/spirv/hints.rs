//! What a module tells the optimiser about its values: `SPV_KHR_expect_assume`.

use ferricl_llvm::{Type, Value};

use super::reader::Reader;
use super::stream::{Instruction, Result};

impl Reader<'_> {
    /// LLVM can use only a scalar's expected value, and only if that is a constant.
    pub fn expect(&self, instruction: Instruction<'_>) -> Result<Value> {
        let (value, expected) = (self.operand(instruction, 2)?, self.operand(instruction, 3)?);
        let is_useful = expected.as_int().is_some() && expected.ty() == value.ty() && !value.is_constant();
        Ok(if is_useful { self.builder.intrinsic("expect", &[value.ty()], &[value, expected]) } else { value })
    }

    pub fn assume(&self, instruction: Instruction<'_>) -> Result<()> {
        let condition = Some(self.operand(instruction, 0)?).filter(|condition| condition.ty() == Type::int(1));
        self.builder.intrinsic("assume", &[], &[condition.ok_or("its condition is not a boolean")?]);
        Ok(())
    }
}
