//! Helps the caches with buffers that a kernel passes through once.

use super::memory::Access;
use super::widener::{Widener, of_part};
use crate::analysis::Analysis;
use crate::cost::{self, CostModel};
use crate::ir::address_space::GLOBAL;
use crate::ir::entry::Parameter;
use crate::ir::memory::{self, Change, buffer_of};
use crate::ir::primitive::Primitive;
use ferricl_abi::call::Range;
use ferricl_llvm::{IntPredicate, Opcode, Type, Value};
use std::collections::{HashMap, HashSet};
use std::mem::offset_of;

#[allow(clippy::cast_possible_truncation, reason = "it is small")]
const LINE_BYTES: usize = cost::CACHE_LINE_BYTES as usize;

/// The stores that may bypass the caches, and the loads that should prefetch, each with its distance in bytes.
pub fn choose(costs: &CostModel, analysis: &Analysis) -> (HashSet<Value>, HashMap<Value, usize>) {
    let cfg = &analysis.cfg;
    let all = cfg.blocks[0].function().instructions();
    let in_loop = |block: usize| cfg.loops.iter().any(|found| (found.header..=found.latch).contains(&block));
    let once = |opcode| {
        let blocks = cfg.blocks.iter().enumerate().filter(|&(block, _)| !in_loop(block));
        blocks.flat_map(|(_, block)| block.instructions()).filter(move |value| value.is(opcode))
    };
    // Non-temporal stores are not ordered with later ones, which atomics and fences could show to other groups.
    let is_plain =
        all.iter().all(|&value| memory::allows(Change::Move, value) || Primitive::called_by(value).is_some());
    let loads = all.iter().filter(|value| value.is(Opcode::LLVMLoad));
    let read: HashSet<Value> = loads.filter_map(|&load| buffer_of(load)).collect();
    let is_only_written = |store: &Value| buffer_of(*store).is_some_and(|buffer| !read.contains(&buffer));
    // A loop keeps the processor from reaching the next iteration's loads early by itself.
    let is_global = |load: &Value| load.operand(0).ty().address_space() == GLOBAL;
    let before_loops = once(Opcode::LLVMLoad).filter(|_| !cfg.loops.is_empty()).filter(is_global);
    // In a grid-stride loop, each iteration reads a stream of its own, and those are too many for the processor to follow.
    let grid_strides = cfg.loops.iter().enumerate().filter(|&(index, _)| analysis.is_grid_stride(index));
    let blocks = grid_strides.flat_map(|(_, found)| &cfg.blocks[found.header..found.latch]);
    let streams = blocks.flat_map(|block| block.instructions()).filter(|it| it.is(Opcode::LLVMLoad) && is_global(it));
    let prefetched = before_loops
        .map(|load| (load, cost::PREFETCH_DISTANCE_BYTES))
        .chain(streams.map(|load| (load, cost::GRID_STRIDE_PREFETCH_BYTES)));
    (
        once(Opcode::LLVMStore).filter(|_| costs.nontemporal_stores && is_plain).filter(is_only_written).collect(),
        prefetched.collect(),
    )
}

impl Widener<'_> {
    fn part_bytes(&self, access: Access) -> usize {
        usize::try_from(access.bytes()).expect("an item is small") * self.plan.lanes
    }

    /// For a load of consecutive work-items.
    pub fn prefetch_next(&self, access: Access, distance: usize) {
        let (builder, bytes) = (&self.builder, self.part_bytes(access) * self.plan.columns);
        for &first in self.first_lanes(access.address).iter().step_by(self.plan.columns) {
            for line in (0..bytes).step_by(LINE_BYTES) {
                let address = builder.offset(first, Value::i64((bytes.max(distance) + line) as u64));
                let [read, to_nearest_cache, data] = [0, 3, 1].map(Value::i32);
                builder.intrinsic("prefetch", &[address.ty()], &[address, read, to_nearest_cache, data]);
            }
        }
    }

    /// Stores consecutive work-items past the caches, if they are whole lines and the launch writes more than would
    /// fit. That saves reading each line before it is overwritten.
    pub fn stream_or(
        &mut self,
        access: Access,
        parts: &[Value],
        otherwise: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let (builder, bytes, word) = (&self.builder, self.part_bytes(access), Type::int(64));
        if self.is_edge
            || !bytes.is_power_of_two()
            || bytes < 16
            || !(bytes * self.plan.columns).is_multiple_of(LINE_BYTES)
        {
            return otherwise(self);
        }
        let first_lanes = self.strided(access.address).first_lanes;
        let skew = first_lanes.iter().enumerate().fold(word.zero(), |skew, (part, &first)| {
            let alignment = if part % self.plan.columns == 0 { LINE_BYTES } else { bytes.min(LINE_BYTES) };
            builder.or(
                skew,
                builder.and(builder.cast(Opcode::LLVMPtrToInt, first, word), Value::i64(alignment as u64 - 1)),
            )
        });
        let least = Parameter::Range.load(builder, offset_of!(Range, least_streamed_bytes), word);
        let is_large = builder.compare(IntPredicate::LLVMIntULE, least, word.constant(access.bytes()));
        let all_active = self.all_active();
        let is_aligned = builder.freeze(builder.compare(IntPredicate::LLVMIntEQ, skew, word.zero()));
        let stream = |this: &mut Self| {
            for (part, &first) in first_lanes.iter().enumerate() {
                let store = this.builder.store(this.zip(access, &of_part(parts, part, this.plan.interleave())), first);
                store
                    .aligned(bytes.min(LINE_BYTES) as u64)
                    .set_metadata("nontemporal", Some(Value::node(&[Value::i32(1)])));
            }
            Vec::new()
        };
        self.if_else(builder.and(is_large, builder.and(all_active, is_aligned)), stream, otherwise)
    }
}
