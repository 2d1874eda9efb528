//! Gives each `local` variable its place in the group's local memory.

use super::{LOCAL, Parameter};
use crate::edit;
use ferricl_llvm::{Builder, Function, Module, Opcode, Value};

/// Arrays start on a cache line, so that whole vectors do not straddle two.
const LINE: u64 = 64;

/// Returns the bytes that they take.
pub fn place_local_variables(module: &Module, entry: Function) -> u64 {
    let builder = Builder::at_start(entry.entry());
    let mut end = 0_u64;
    for variable in module.globals().into_iter().filter(|global| global.ty().address_space() == LOCAL) {
        let size = module.layout().size(variable.value_type());
        let start = end.next_multiple_of(variable.alignment().max(size.next_power_of_two().min(LINE)));
        end = start + size;
        replace_constant(&builder, *variable, builder.offset(Parameter::Local.of(entry), Value::i64(start)));
    }
    end
}

/// Replaces a constant with an instruction, and with it every constant expression that is built on it.
fn replace_constant(builder: &Builder, constant: Value, replacement: Value) {
    for place in edit::uses(constant) {
        place.user.set_operand(place.operand, replacement);
    }
    for expression in constant.users() {
        let Some(opcode) = expression.constant_opcode() else { continue };
        let swap = |operand| if operand == constant { replacement } else { operand };
        let operands: Vec<_> = expression.operands().into_iter().map(swap).collect();
        let rebuilt = match operands[..] {
            _ if opcode == Opcode::LLVMGetElementPtr => {
                builder.address(expression.indexed_type(), operands[0], &operands[1..])
            }
            [source] => builder.cast(opcode, source, expression.ty()),
            [left, right] => builder.binary(opcode, left, right),
            _ => continue,
        };
        replace_constant(builder, expression, rebuilt);
    }
}
