//! Gives each `local` variable its place in the group's local memory.

use std::collections::HashMap;

use super::{LOCAL, Parameter};
use crate::edit;
use ferricl_llvm::{Builder, Function, Module, Opcode, Value};

/// Arrays start on a cache line, so that whole vectors do not straddle two.
const LINE: u64 = 64;

/// Returns the bytes that they take.
pub fn place_local_variables(module: &Module, entry: Function) -> u64 {
    let builder = Builder::at_start(entry.entry());
    let variables: Vec<_> =
        module.globals().into_iter().filter(|global| global.ty().address_space() == LOCAL).collect();
    let mut replacements = HashMap::new();
    let mut end = 0_u64;
    for variable in &variables {
        let size = module.layout().size(variable.value_type());
        let start = end.next_multiple_of(variable.alignment().max(size.next_power_of_two().min(LINE)));
        end = start + size;
        replacements.insert(**variable, builder.offset(Parameter::Local.of(entry), Value::i64(start)));
    }
    for variable in variables {
        replace_constant(&builder, *variable, &mut replacements);
    }
    end
}

/// Replaces a constant with an instruction, and with it every constant expression that is built on it.
fn replace_constant(builder: &Builder, constant: Value, replacements: &mut HashMap<Value, Value>) {
    let replacement = rebuild(builder, constant, replacements);
    for place in edit::uses(constant) {
        place.user.set_operand(place.operand, replacement);
    }
    for expression in constant.users().into_iter().filter(|user| user.constant_opcode().is_some()) {
        replace_constant(builder, expression, replacements);
    }
}

/// Operands come first, since more than one of them may be built on a variable.
fn rebuild(builder: &Builder, constant: Value, replacements: &mut HashMap<Value, Value>) -> Value {
    if let Some(&replacement) = replacements.get(&constant) {
        return replacement;
    }
    let Some(opcode) = constant.constant_opcode() else { return constant };
    let operands: Vec<_> = constant.operands().into_iter().map(|it| rebuild(builder, it, replacements)).collect();
    let rebuilt = match operands[..] {
        _ if opcode == Opcode::LLVMGetElementPtr => {
            builder.address(constant.indexed_type(), operands[0], &operands[1..])
        }
        [source] => builder.cast(opcode, source, constant.ty()),
        [left, right] => builder.binary(opcode, left, right),
        _ => constant,
    };
    replacements.insert(constant, rebuilt);
    rebuilt
}
