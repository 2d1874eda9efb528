//! Gives an atomic update its local address in place of a generic one, which is all that C11's functions take.
//!
//! Such an update then needs no lock: see `relax_local_atomics`.

use crate::error::Result;
use crate::ir::address_space::LOCAL;
use crate::ir::memory::Object;
use crate::kernel::Kernel;
use ferricl_llvm::{Builder, Opcode, Type, Value};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let definitions = kernel.definitions().filter(|_| kernel.effects.has_atomics);
    let is_update = |value: &Value| value.is(Opcode::LLVMAtomicRMW) || value.is(Opcode::LLVMAtomicCmpXchg);
    for atomic in definitions.flat_map(|function| function.instructions()).filter(is_update) {
        if Object::of(atomic.operand(0), false).is_local() {
            atomic.set_operand(0, as_local(&Builder::before(atomic), atomic.operand(0)));
        }
    }
    Ok(())
}

/// Offsets stay offsets, for the vectoriser to see. `Object` has bounded their number.
fn as_local(builder: &Builder, address: Value) -> Value {
    if address.ty().address_space() == LOCAL {
        address
    } else if address.is(Opcode::LLVMAddrSpaceCast) {
        as_local(builder, address.operand(0))
    } else if address.is(Opcode::LLVMGetElementPtr) {
        builder.gep(address.indexed_type(), as_local(builder, address.operand(0)), &address.operands()[1..])
    } else {
        builder.cast_pointer(address, Type::pointer(LOCAL))
    }
}
