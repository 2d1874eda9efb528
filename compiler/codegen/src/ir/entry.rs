//! The parameters of the function that a worker calls, whose signature is [`ferricl_abi::call::Entry`].

use super::address_space::CONSTANT;
use ferricl_abi::call::ENTRY_SYMBOL;
use ferricl_llvm::{AttributeIndex, Builder, Function, Opcode, Type, Value};

/// The parameters of the entry.
#[derive(Clone, Copy)]
pub enum Parameter {
    Arguments,
    Range,
    Group,
    Local,
    Private,
}

impl Parameter {
    pub fn of(self, entry: Function) -> Value {
        entry.parameters()[self as usize]
    }

    pub fn place(self) -> AttributeIndex {
        AttributeIndex::Parameter(self as usize)
    }

    /// Loads from the block that this parameter points to.
    pub fn load(self, builder: &Builder, offset: usize, ty: Type) -> Value {
        let address = builder.offset(self.of(builder.block().function()), Value::i64(offset as u64));
        let load = builder.load(ty, address);
        load.set_metadata("invariant.load", Some(Value::node(&[])));
        load
    }
}

/// Whether this is a pointer as the launch gave it, which lies within its memory: an argument, or local memory's start.
pub fn is_argument_pointer(function: Function, value: Value) -> bool {
    if !value.ty().is_pointer() || function.name() != ENTRY_SYMBOL {
        return false;
    }
    let block = |address: Value| if address.is(Opcode::LLVMGetElementPtr) { address.operand(0) } else { address };
    value == Parameter::Local.of(function)
        || value.is(Opcode::LLVMLoad)
            && value.metadata("invariant.load").is_some()
            && block(value.operand(0)) == Parameter::Arguments.of(function)
}

/// The offset in the block of arguments that this loads from, if it is the entry's load of an argument.
pub fn argument_offset(entry: Function, load: Value) -> Option<usize> {
    let address = (load.is(Opcode::LLVMLoad) && load.metadata("invariant.load").is_some()).then(|| load.operand(0))?;
    let block = Parameter::Arguments.of(entry);
    if address == block {
        return Some(0);
    }
    (address.is(Opcode::LLVMGetElementPtr) && address.operand(0) == block).then(|| address.operand(1).as_index())?
}

/// Whether an address is a field of the launch's blocks, or of an image's descriptor. These can be read at any time.
pub fn is_launch_data(address: Value) -> bool {
    if address.is(Opcode::LLVMGetElementPtr) {
        return address.operands()[1..].iter().all(|index| index.is_constant()) && is_launch_data(address.operand(0));
    }
    if address.is(Opcode::LLVMAddrSpaceCast) {
        // Only the image functions make a constant pointer of a global one.
        return address.ty().address_space() == CONSTANT
            && is_argument_pointer(address.block().function(), address.operand(0));
    }
    let blocks = [Parameter::Arguments, Parameter::Range, Parameter::Group];
    address.is_parameter() && blocks.iter().any(|block| block.of(address.parent_function()) == address)
}
