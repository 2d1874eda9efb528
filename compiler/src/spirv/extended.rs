//! The `OpenCL.std` instructions, nearly all of which are OpenCL C's functions under the same names.

use ferricl_llvm::{Type, Value};
use spirv::OpenclStd100Op as Std;

use super::calls::Sign::{Signed, Unsigned};
use super::calls::{Argument, rounding_suffix};
use super::reader::Reader;
use super::stream::{Id, Instruction, Result};

impl Reader<'_> {
    pub fn extended(&self, instruction: Instruction<'_>) -> Result<Value> {
        let number = instruction.word(3)?;
        let op = Std::from_u32(number).ok_or_else(|| format!("OpenCL.std has no instruction {number}"))?;
        let (ty, operand) = (self.result_type(instruction)?, |index: usize| self.operand(instruction, 4 + index));
        let spelling = format!("{op:?}");
        let name = match op {
            Std::printf => {
                let printf = self.module.declare("printf", ty.variadic_function(operand(0)?.ty()));
                return Ok(self.builder.call(printf, &self.values(instruction.from(4))?));
            }
            Std::prefetch => return operand(0),
            Std::vloadn => return Ok(self.load_vector(ty, operand(0)?, operand(1)?)),
            Std::vstoren => return Ok(self.store_vector(operand(0)?, operand(1)?, operand(2)?)),
            Std::fclamp => "clamp",
            Std::fmax_common => "max",
            Std::fmin_common => "min",
            _ if spelling.starts_with("vload") => {
                let arguments = [Unsigned.of(operand(0)?), self.generic(operand(1)?, "Dh")];
                return Ok(self.call(&with_width(&spelling, ty), ty, &arguments));
            }
            _ if spelling.starts_with("vstore") => {
                let name = with_width(spelling.trim_end_matches("_r"), operand(0)?.ty());
                let arguments = [Signed.of(operand(0)?), Unsigned.of(operand(1)?), self.generic(operand(2)?, "Dh")];
                return Ok(self.call(&(name + rounding_suffix(instruction.operands.get(7))), ty, &arguments));
            }
            _ => spelling.strip_prefix("s_").or(spelling.strip_prefix("u_")).unwrap_or(&spelling),
        };
        let argument = |(index, &id): (usize, &Id)| -> Result<Argument> {
            let unsigned = spelling.starts_with("u_")
                || matches!((op, index), (Std::nan, 0) | (Std::s_upsample | Std::shuffle, 1) | (Std::shuffle2, 2));
            let value = self.value(id)?;
            if value.ty().is_pointer() {
                return Ok(self.generic(value, &Signed.mangle(self.target_of(id)?)));
            }
            Ok(if unsigned { Unsigned } else { Signed }.of(value))
        };
        let arguments: Vec<_> = instruction.from(4).iter().enumerate().map(argument).collect::<Result<_>>()?;
        Ok(self.call(name, ty, &arguments))
    }

    fn load_vector(&self, ty: Type, offset: Value, base: Value) -> Value {
        let (address, alignment) = self.vector_place(ty, offset, base);
        self.builder.load(ty, address).aligned(alignment)
    }

    fn store_vector(&self, data: Value, offset: Value, base: Value) -> Value {
        let (address, alignment) = self.vector_place(data.ty(), offset, base);
        self.builder.store(data, address).aligned(alignment)
    }

    /// These vectors are packed, and aligned only as their elements are.
    fn vector_place(&self, ty: Type, offset: Value, base: Value) -> (Value, u64) {
        let packed = ty.scalar().array(ty.lanes() as u64);
        (self.builder.gep(packed, base, &[offset]), self.module.layout().size(ty.scalar()))
    }
}

/// Puts a vector's width in place of the `n` that ends a name.
fn with_width(name: &str, ty: Type) -> String {
    let name = name.trim_end_matches('n');
    if ty.is_vector() { format!("{name}{}", ty.lanes()) } else { name.into() }
}
