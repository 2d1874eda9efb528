//! Replaces the work-item functions with constants and loads, leaving only the local ids open.

use crate::assumptions::load;
use crate::error::Result;
use crate::ir::entry::Parameter;
use crate::ir::primitive::Primitive;
use crate::kernel::Kernel;
use ferricl_abi::call::{Group, Range};
use ferricl_llvm::{Builder, IntPredicate, Opcode, Type, Value};
use std::mem::offset_of;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if !kernel.assumed.coalesced && kernel.effects.uses_sub_groups {
        kernel.assumed.join_rows();
    }
    let (module, assumed) = (kernel.module, &kernel.assumed);
    for call in kernel.entry().instructions() {
        let Some(primitive) = Primitive::called_by(call) else { continue };
        let builder = &Builder::before(call);
        let range = |field, axis| assumed.load_id(builder, Parameter::Range, field, axis);
        let global_id = |axis| {
            let origin = assumed.load_id(builder, Parameter::Group, offset_of!(Group, origin), axis);
            let local_id = assumed.local_id(module, builder, axis);
            if assumed.small_buffers {
                builder.add_without_wrap(origin, local_id)
            } else {
                builder.add(origin, local_id)
            }
        };
        let global_size = |axis| load(builder, Parameter::Range, offset_of!(Range, global_size), axis);
        let (coalesced, alone) = (assumed.coalesced, assumed.coalesced || assumed.sub_group_size == 1);
        call.replace(match primitive.interchanged(assumed.interchanged_axis) {
            Primitive::LocalId(_) if coalesced => Value::i64(0),
            Primitive::LocalSize(_) | Primitive::EnqueuedLocalSize(_) if coalesced => Value::i64(1),
            Primitive::GroupId(axis) if coalesced => {
                builder.sub(global_id(axis), range(offset_of!(Range, global_offset), axis))
            }
            Primitive::GroupCount(axis) if coalesced => global_size(axis),
            Primitive::Barrier if coalesced => {
                call.erase();
                continue;
            }
            Primitive::LocalId(axis) => assumed.local_id(module, builder, axis),
            Primitive::GlobalId(axis) => global_id(axis),
            Primitive::GroupId(axis) => assumed.load_id(builder, Parameter::Group, offset_of!(Group, id), axis),
            Primitive::LocalSize(axis) => assumed.own_size(builder, axis),
            Primitive::EnqueuedLocalSize(axis) => {
                assumed.size(builder, Parameter::Range, offset_of!(Range, enqueued_local_size), axis)
            }
            Primitive::GlobalSize(axis) => global_size(axis),
            Primitive::GlobalOffset(axis) => range(offset_of!(Range, global_offset), axis),
            Primitive::GroupCount(axis) => load(builder, Parameter::Range, offset_of!(Range, group_count), axis),
            Primitive::WorkDim => builder.resize(range(offset_of!(Range, dimensions), 0), call.ty(), false),
            Primitive::IsLocal => lies_in(builder, call, offset_of!(Group, local_memory)),
            Primitive::IsPrivate => builder.or(
                lies_in(builder, call, offset_of!(Group, private_memory)),
                lies_in(builder, call, offset_of!(Group, stack)),
            ),
            Primitive::SubGroupSize => Value::i32(assumed.sub_group_size),
            Primitive::RequiredSubGroupSize => call.ty().constant(kernel.info.required_sub_group_size.into()),
            Primitive::SubGroupShuffle if alone => call.operand(0),
            Primitive::SubGroupBallot if alone => builder.resize(call.operand(0), call.ty(), false),
            Primitive::SubGroupShuffle | Primitive::SubGroupBallot | Primitive::Lane => continue,
            Primitive::Barrier | Primitive::Yield | Primitive::FirstItem | Primitive::AllItems => continue,
        });
    }
    Ok(())
}

/// Whether the call's pointer lies in the span that a field of [`Group`] gives.
fn lies_in(builder: &Builder, call: Value, span: usize) -> Value {
    let address = builder.cast(Opcode::LLVMPtrToInt, call.operand(0), Type::int(64));
    let distance = builder.sub(address, load(builder, Parameter::Group, span, 0));
    builder.compare(IntPredicate::LLVMIntULT, distance, load(builder, Parameter::Group, span, 1))
}
