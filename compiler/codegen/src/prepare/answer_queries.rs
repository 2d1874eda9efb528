//! Replaces the work-item functions with constants and loads, leaving only the local ids open.

use crate::entry::Parameter;
use crate::primitive::{self, Primitive};
use ferricl_abi::call::{Group, Range};
use ferricl_llvm::{Builder, Function, IntPredicate, Module, Opcode, Type, Value};
use ferricl_proto::agent::v1::{Variant, variant::Groups};
use std::mem::offset_of;

/// No device of ours has larger groups. It keeps a global id's range within 31 bits, with [`SMALL_IDS`].
const LARGEST_GROUP: u64 = 1 << 24;
const SMALL_IDS: u64 = 1 << 31;

/// What the code may take for granted about its launches.
pub struct Assumptions {
    /// The size of a group as it is run. See [`Self::join_rows`].
    pub local_size: Option<[u64; 3]>,
    /// Its size as the kernel sees it.
    true_size: Option<[u64; 3]>,
    rows_joined: bool,
    /// Every group's size in x is a multiple of this.
    pub row_multiple: u64,
    /// A pack may be as long as this, though some groups are shorter.
    pub usual_row: u64,
    /// Global ids stay below 2³¹, and buffers below 2 GiB.
    pub small: bool,
    /// No buffer that the kernel writes overlaps another of its arguments.
    pub apart: bool,
    pub sub_group_size: usize,
    /// The kernel sees each item as a group of its own.
    pub singles: bool,
    /// The dimension that the kernel sees where the launch has x, and the other way round.
    first_axis: usize,
}

impl Assumptions {
    pub fn of(variant: &Variant, sub_group_size: usize) -> Self {
        let (local_size, row_multiple, usual_row) = match variant.groups {
            Some(Groups::Fixed(size)) => (Some([size.x, size.y, size.z].map(|size| size.max(1))), size.x, size.x),
            Some(Groups::RowMultiple(multiple)) => (None, multiple, multiple),
            Some(Groups::UsualRow(length)) => (None, 1, length),
            None => (None, 1, 1),
        };
        let (row_multiple, usual_row) = (row_multiple.max(1), usual_row.max(1));
        let (small, singles) = (!variant.large, variant.singles);
        Self {
            local_size,
            true_size: local_size,
            rows_joined: false,
            row_multiple,
            usual_row,
            small,
            apart: variant.apart,
            sub_group_size,
            singles,
            first_axis: (variant.first_axis as usize).min(2),
        }
    }

    /// A sub-group is items with consecutive linear ids, so it may reach from one row into the next. Where it could,
    /// the group is run as one long row, and items work out their ids from their place in that.
    pub fn join_rows(&mut self) {
        let is_one_row = self.true_size.is_some_and(|[_, y, z]| y * z == 1);
        if !is_one_row && !self.row_multiple.is_multiple_of(self.sub_group_size as u64) {
            self.rows_joined = true;
            self.local_size = self.true_size.map(|[x, y, z]| [x * y * z, 1, 1]);
        }
    }

    /// The running group's size, as it is run.
    pub fn group_size(&self, builder: &Builder, axis: usize) -> Value {
        let size = |axis| self.own_size(builder, axis);
        match axis {
            _ if !self.rows_joined => size(axis),
            0 => builder.mul(builder.mul(size(0), size(1)), size(2)),
            _ => Value::i64(1),
        }
    }

    fn own_size(&self, builder: &Builder, axis: usize) -> Value {
        self.size(builder, Parameter::Group, offset_of!(Group, size), axis)
    }

    fn size(&self, builder: &Builder, block: Parameter, field: usize, axis: usize) -> Value {
        match self.true_size {
            Some(size) => Value::i64(size[axis]),
            None => within(load(builder, block, field, axis), 1, LARGEST_GROUP + 1),
        }
    }

    /// Loads a number that is at most a global size.
    fn load_id(&self, builder: &Builder, block: Parameter, field: usize, axis: usize) -> Value {
        let id = load(builder, block, field, axis);
        if self.small { within(id, 0, SMALL_IDS) } else { id }
    }

    fn local_id(&self, module: &Module, builder: &Builder, axis: usize) -> Value {
        if !self.rows_joined {
            return self.position(module, builder, axis);
        }
        let narrow = |value| builder.resize(value, Type::int(32), false);
        let size = |axis| narrow(self.own_size(builder, axis));
        let place = narrow(self.position(module, builder, 0));
        let slices = (0..axis).fold(place, |count, below| builder.binary(Opcode::LLVMUDiv, count, size(below)));
        builder.resize(builder.binary(Opcode::LLVMURem, slices, size(axis)), Type::int(64), false)
    }

    /// The item's local id in the group as it is run.
    fn position(&self, module: &Module, builder: &Builder, axis: usize) -> Value {
        let size = self.local_size.map_or(LARGEST_GROUP, |size| size[axis]);
        if size == 1 {
            return Value::i64(0);
        }
        let function = primitive::local_id_function(module, axis);
        function.set_result_range(0..size);
        builder.call(function, &[])
    }
}

fn load(builder: &Builder, block: Parameter, field: usize, axis: usize) -> Value {
    block.load(builder, field + axis * size_of::<u64>(), Type::int(64))
}

fn within(load: Value, start: u64, end: u64) -> Value {
    load.annotate("range", Some(Value::node(&[Value::i64(start), Value::i64(end)])));
    load
}

pub fn answer_queries(module: &Module, entry: Function, assumed: &Assumptions) {
    for call in entry.instructions() {
        let Some(primitive) = Primitive::called_by(call) else { continue };
        let builder = &Builder::before(call);
        let range = |field, axis| assumed.load_id(builder, Parameter::Range, field, axis);
        let global_id = |axis| {
            let origin = assumed.load_id(builder, Parameter::Group, offset_of!(Group, origin), axis);
            let local_id = assumed.local_id(module, builder, axis);
            if assumed.small { builder.add_without_wrap(origin, local_id) } else { builder.add(origin, local_id) }
        };
        let global_size = |axis| load(builder, Parameter::Range, offset_of!(Range, global_size), axis);
        let (singles, alone) = (assumed.singles, assumed.singles || assumed.sub_group_size == 1);
        call.replace(match primitive.turned(assumed.first_axis) {
            Primitive::LocalId(_) if singles => Value::i64(0),
            Primitive::LocalSize(_) | Primitive::EnqueuedLocalSize(_) if singles => Value::i64(1),
            Primitive::GroupId(axis) if singles => {
                builder.sub(global_id(axis), range(offset_of!(Range, global_offset), axis))
            }
            Primitive::GroupCount(axis) if singles => global_size(axis),
            Primitive::Barrier if singles => {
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
            Primitive::SubGroupShuffle if alone => call.operand(0),
            Primitive::SubGroupBallot if alone => builder.resize(call.operand(0), call.ty(), false),
            Primitive::SubGroupShuffle | Primitive::SubGroupBallot | Primitive::Lane => continue,
            Primitive::Barrier | Primitive::Yield => continue,
        });
    }
}

/// Whether the call's pointer lies in the span that a field of [`Group`] gives.
fn lies_in(builder: &Builder, call: Value, span: usize) -> Value {
    let address = builder.cast(Opcode::LLVMPtrToInt, call.operand(0), Type::int(64));
    let distance = builder.sub(address, load(builder, Parameter::Group, span, 0));
    builder.compare(IntPredicate::LLVMIntULT, distance, load(builder, Parameter::Group, span, 1))
}
