//! Helps the caches with buffers that a kernel passes through once.

use super::memory::Access;
use super::widener::{Widener, of_chunk};
use crate::Target;
use crate::analysis::Cfg;
use crate::entry::Parameter;
use crate::memory::{self, Change, GLOBAL};
use crate::prepare;
use crate::primitive::Primitive;
use ferricl_abi::call::Range;
use ferricl_llvm::{IntPredicate, Opcode, Type, Value};
use std::collections::HashSet;
use std::mem::offset_of;

const LINE_BYTES: usize = 64;
const PREFETCH_BYTES: usize = 1024;

#[derive(Default)]
pub struct Caching {
    streamed: HashSet<Value>,
    prefetched: HashSet<Value>,
}

impl Caching {
    pub fn of(target: &Target, cfg: &Cfg) -> Self {
        let all = cfg.blocks[0].function().instructions();
        let in_loop = |block: usize| cfg.loops.iter().any(|found| (found.header..=found.latch).contains(&block));
        let once = |opcode| {
            let blocks = cfg.blocks.iter().enumerate().filter(|&(block, _)| !in_loop(block));
            blocks.flat_map(|(_, block)| block.instructions()).filter(move |value| value.is(opcode))
        };
        // Streamed stores are not ordered with later ones, which atomics and fences could show to other groups.
        let is_plain =
            all.iter().all(|&value| memory::allows(Change::Move, value) || Primitive::called_by(value).is_some());
        let loads = all.iter().filter(|value| value.is(Opcode::LLVMLoad));
        let read: HashSet<Value> = loads.filter_map(|&load| prepare::buffer_of(load)).collect();
        let is_only_written = |store: &Value| prepare::buffer_of(*store).is_some_and(|buffer| !read.contains(&buffer));
        // A loop keeps the processor from reaching the next pack's loads early by itself.
        let is_global = |load: &Value| load.operand(0).ty().address_space() == GLOBAL;
        Self {
            streamed: once(Opcode::LLVMStore).filter(|_| target.streams && is_plain).filter(is_only_written).collect(),
            prefetched: once(Opcode::LLVMLoad).filter(|_| !cfg.loops.is_empty()).filter(is_global).collect(),
        }
    }

    pub fn is_streamed(&self, store: Value) -> bool {
        self.streamed.contains(&store)
    }

    pub fn is_prefetched(&self, load: Value) -> bool {
        self.prefetched.contains(&load)
    }
}

impl Widener<'_> {
    fn chunk_bytes(&self, access: Access) -> usize {
        usize::try_from(access.bytes()).expect("an item is small") * self.pack.lanes
    }

    /// For a load of consecutive items.
    pub fn prefetch_next(&self, access: Access) {
        let (builder, bytes) = (&self.builder, self.chunk_bytes(access) * self.pack.columns);
        for &first in self.firsts(access.address).iter().step_by(self.pack.columns) {
            for line in (0..bytes).step_by(LINE_BYTES) {
                let address = builder.offset(first, Value::i64((bytes.max(PREFETCH_BYTES) + line) as u64));
                let [read, to_nearest_cache, data] = [0, 3, 1].map(Value::i32);
                builder.intrinsic("prefetch", &[address.ty()], &[address, read, to_nearest_cache, data]);
            }
        }
    }

    /// Stores consecutive items past the caches, if they are whole lines and the launch writes more than would fit.
    /// That saves reading each line before it is overwritten.
    pub fn stream_or(
        &mut self,
        access: Access,
        parts: &[Value],
        otherwise: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let (builder, bytes, word) = (&self.builder, self.chunk_bytes(access), Type::int(64));
        if !bytes.is_power_of_two() || bytes < 16 || !(bytes * self.pack.columns).is_multiple_of(LINE_BYTES) {
            return otherwise(self);
        }
        let firsts = self.firsts(access.address);
        let skew = firsts.iter().enumerate().fold(word.zero(), |skew, (chunk, &first)| {
            let alignment = if chunk % self.pack.columns == 0 { LINE_BYTES } else { bytes.min(LINE_BYTES) };
            builder.or(
                skew,
                builder.and(builder.cast(Opcode::LLVMPtrToInt, first, word), Value::i64(alignment as u64 - 1)),
            )
        });
        let least = Parameter::Range.load(builder, offset_of!(Range, least_streamed_bytes), word);
        let is_large = builder.compare(IntPredicate::LLVMIntULE, least, word.constant(access.bytes()));
        let all_run = self.all_run();
        let is_aligned = builder.freeze(builder.compare(IntPredicate::LLVMIntEQ, skew, word.zero()));
        let stream = |this: &mut Self| {
            for (chunk, &first) in firsts.iter().enumerate() {
                let store = this.builder.store(this.zip(access, &of_chunk(parts, chunk, this.pack.chunks())), first);
                store
                    .aligned(bytes.min(LINE_BYTES) as u64)
                    .annotate("nontemporal", Some(Value::node(&[Value::i32(1)])));
            }
            Vec::new()
        };
        self.either(builder.and(is_large, builder.and(all_run, is_aligned)), stream, otherwise)
    }
}
