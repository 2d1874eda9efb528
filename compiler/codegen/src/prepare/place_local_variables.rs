//! Gives each `local` variable its place in the group's local memory.

use crate::cost;
use crate::error::Result;
use crate::kernel::Kernel;
use std::collections::HashMap;

use crate::ir::address_space::LOCAL;
use crate::ir::edit;
use crate::ir::entry::Parameter;
use ferricl_llvm::{Builder, Opcode, Value};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let (module, entry) = (kernel.module, kernel.entry());
    let builder = Builder::at_start(entry.entry());
    let variables: Vec<_> =
        module.globals().into_iter().filter(|global| global.ty().address_space() == LOCAL).collect();
    let mut replacements = HashMap::new();
    let mut end = 0_u64;
    for variable in &variables {
        let size = module.layout().size(variable.value_type());
        // Arrays start on a cache line, so that whole vectors do not straddle two.
        let start =
            end.next_multiple_of(variable.alignment().max(size.next_power_of_two().min(cost::CACHE_LINE_BYTES)));
        end = start + size;
        replacements.insert(**variable, builder.offset(Parameter::Local.of(entry), Value::i64(start)));
    }
    for variable in variables {
        replace_constant(&builder, *variable, &mut replacements);
    }
    kernel.code.local_bytes = end;
    Ok(())
}

/// Replaces a constant with an instruction, and with it every constant expression or aggregate that is built on it.
fn replace_constant(builder: &Builder, constant: Value, replacements: &mut HashMap<Value, Value>) {
    let replacement = rebuild(builder, constant, replacements);
    for place in edit::uses(constant) {
        place.user.set_operand(place.operand, replacement);
    }
    for expression in constant.users().into_iter().filter(|user| is_compound(*user)) {
        replace_constant(builder, expression, replacements);
    }
}

fn is_compound(constant: Value) -> bool {
    constant.constant_opcode().is_some() || constant.is_constant_aggregate()
}

/// Operands come first, since more than one of them may be built on a variable.
fn rebuild(builder: &Builder, constant: Value, replacements: &mut HashMap<Value, Value>) -> Value {
    if let Some(&replacement) = replacements.get(&constant) {
        return replacement;
    }
    if !is_compound(constant) {
        return constant;
    }
    let operands: Vec<_> = constant.operands().into_iter().map(|it| rebuild(builder, it, replacements)).collect();
    let (ty, members) = (constant.ty(), operands.iter().copied().enumerate());
    let rebuilt = match (constant.constant_opcode(), &operands[..]) {
        (None, _) if ty.is_vector() => {
            members.fold(ty.poison(), |whole, (index, member)| builder.insert_element(whole, Value::i32(index), member))
        }
        (None, _) => members.fold(ty.poison(), |whole, (index, member)| builder.insert_value(whole, index, member)),
        (Some(Opcode::LLVMGetElementPtr), [base, indices @ ..]) => builder.gep(constant.indexed_type(), *base, indices),
        (Some(Opcode::LLVMExtractElement), &[vector, index]) => builder.extract(vector, index),
        (Some(Opcode::LLVMInsertElement), &[vector, element, index]) => builder.insert_element(vector, index, element),
        (Some(opcode), &[source]) => builder.cast(opcode, source, ty),
        (Some(opcode), _) => builder.binary(opcode, operands[0], operands[1]),
    };
    replacements.insert(constant, rebuilt);
    rebuilt
}
