//! What the code may assume about its launches, and the IR that asks for the rest.

use crate::ir::entry::Parameter;
use crate::ir::primitive;
use ferricl_abi::call::Group;
use ferricl_llvm::{Builder, Module, Opcode, Type, Value};
use ferricl_proto::agent::v1::{Variant, variant::Groups};
use std::mem::offset_of;

/// No device of ours has larger groups. It keeps a global id's range within 31 bits, with [`SMALL_IDS`].
const LARGEST_GROUP: u64 = 1 << 24;
const SMALL_IDS: u64 = 1 << 31;

/// The arguments that are the same in every launch, by index: a sampler's bits, or an image's format.
pub type Constants = std::collections::BTreeMap<u32, u64>;

/// What the code may take for granted about its launches.
pub struct Assumptions {
    /// The size of a group, after [`Self::join_rows`].
    pub local_size: Option<[u64; 3]>,
    /// Its size as the kernel sees it.
    true_size: Option<[u64; 3]>,
    rows_joined: bool,
    /// Every group's size in x is a multiple of this.
    pub row_multiple: u64,
    /// Most groups are at least this long in x, so an iteration may be too.
    pub usual_row: u64,
    /// Global ids stay below 2³¹, and buffers below 2 GiB.
    pub small_buffers: bool,
    /// No buffer that the kernel writes overlaps another of its arguments.
    pub noalias: bool,
    pub sub_group_size: usize,
    /// Work-groups of one work-item are run in rows, and the kernel still sees each as a group of its own.
    pub coalesced: bool,
    /// The dimension that the kernel sees where the launch has x, and the other way round.
    pub interchanged_axis: usize,
    /// The launch could be run with another dimension in place of x, if that would be faster.
    pub may_interchange: bool,
    /// The kernel must run one work-item at a time.
    pub scalar: bool,
    pub constants: Constants,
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
        Self {
            local_size,
            true_size: local_size,
            rows_joined: false,
            row_multiple,
            usual_row,
            small_buffers: !variant.large,
            noalias: variant.noalias,
            sub_group_size: if variant.scalar { 1 } else { sub_group_size },
            coalesced: variant.coalesced,
            may_interchange: variant.may_interchange,
            scalar: variant.scalar,
            constants: Constants::new(),
            interchanged_axis: (variant.interchanged_axis as usize).min(2),
        }
    }

    /// The group's size along a dimension, or a number that divides it.
    pub fn size_divisor(&self, axis: usize) -> u64 {
        self.local_size.map_or(if axis == 0 { self.row_multiple } else { 1 }, |size| size[axis])
    }

    pub fn make_scalar(&mut self) {
        (self.scalar, self.sub_group_size) = (true, 1);
    }

    /// A sub-group is work-items with consecutive linear ids, so it may reach from one row into the next. Where it
    /// could, the group is run as one long row, and work-items work out their ids from their place in that.
    pub fn join_rows(&mut self) {
        let is_one_row = self.true_size.is_some_and(|[_, y, z]| y * z == 1);
        if !is_one_row && !self.row_multiple.is_multiple_of(self.sub_group_size as u64) {
            self.rows_joined = true;
            self.local_size = self.true_size.map(|[x, y, z]| [x * y * z, 1, 1]);
        }
    }

    /// The current group's size, after `join_rows`.
    pub fn group_size(&self, builder: &Builder, axis: usize) -> Value {
        let size = |axis| self.own_size(builder, axis);
        match axis {
            _ if !self.rows_joined => size(axis),
            0 => builder.mul(builder.mul(size(0), size(1)), size(2)),
            _ => Value::i64(1),
        }
    }

    pub fn own_size(&self, builder: &Builder, axis: usize) -> Value {
        self.size(builder, Parameter::Group, offset_of!(Group, size), axis)
    }

    pub fn size(&self, builder: &Builder, block: Parameter, field: usize, axis: usize) -> Value {
        match self.true_size {
            Some(size) => Value::i64(size[axis]),
            None => within(load(builder, block, field, axis), 1, LARGEST_GROUP + 1),
        }
    }

    /// Loads a number that is at most a global size.
    pub fn load_id(&self, builder: &Builder, block: Parameter, field: usize, axis: usize) -> Value {
        let id = load(builder, block, field, axis);
        if self.small_buffers { within(id, 0, SMALL_IDS) } else { id }
    }

    pub fn local_id(&self, module: &Module, builder: &Builder, axis: usize) -> Value {
        if !self.rows_joined {
            return self.position(module, builder, axis);
        }
        let narrow = |value| builder.resize(value, Type::int(32), false);
        let size = |axis| narrow(self.own_size(builder, axis));
        let place = narrow(self.position(module, builder, 0));
        let slices = (0..axis).fold(place, |count, below| builder.binary(Opcode::LLVMUDiv, count, size(below)));
        builder.resize(builder.binary(Opcode::LLVMURem, slices, size(axis)), Type::int(64), false)
    }

    /// The work-item's local id, after `join_rows`.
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

pub fn load(builder: &Builder, block: Parameter, field: usize, axis: usize) -> Value {
    block.load(builder, field + axis * size_of::<u64>(), Type::int(64))
}

fn within(load: Value, start: u64, end: u64) -> Value {
    load.set_metadata("range", Some(Value::node(&[Value::i64(start), Value::i64(end)])));
    load
}
