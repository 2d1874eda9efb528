//! Widens loads and stores. A lane that is not running never stores, and never faults.

use super::transpose::Transpose;
use super::widener::{Widener, by_leaf, of_chunk};
use super::{leaves, mask};
use crate::analysis::Shape;
use crate::memory::{self, Change};
use ferricl_llvm::{Builder, Opcode, Type, Value};

/// Lanes this many elements apart, or fewer, are loaded together with the gaps between them.
const LONGEST_SPAN: usize = 4;

/// Whether lanes this far apart make an access of `bytes` together, as whole vectors.
pub fn is_near(access: Value, bytes: u64, stride: i64) -> bool {
    stride.unsigned_abs() <= if access.is(Opcode::LLVMLoad) { LONGEST_SPAN as u64 * bytes } else { bytes }
}

/// What one item loads or stores.
#[derive(Clone, Copy)]
pub struct Access {
    pub instruction: Value,
    pub address: Value,
    /// A scalar or a vector. A vector that fits a word moves as one integer.
    pub ty: Type,
    pub element_bytes: i64,
}

/// Evenly spaced addresses, from the first of each chunk.
pub struct Line {
    pub firsts: Vec<Value>,
    pub stride: i64,
}

impl Access {
    pub fn bytes(self) -> i64 {
        self.element_bytes * (self.ty.lanes() as u64).cast_signed()
    }

    pub fn alignment(self) -> u64 {
        self.instruction.alignment().min(self.element_bytes.cast_unsigned())
    }

    pub fn allows(self, change: Change) -> bool {
        memory::allows(change, self.instruction)
    }

    /// Builds a load that does this access for some lanes.
    fn load(self, builder: &Builder, ty: Type, address: Value) -> Value {
        memory::qualify_like(builder.load(ty, address).aligned(self.alignment()), self.instruction)
    }

    fn store(self, builder: &Builder, value: Value, address: Value) {
        memory::qualify_like(builder.store(value, address).aligned(self.alignment()), self.instruction);
    }
}

impl Widener<'_> {
    fn access(&self, instruction: Value, address: Value, ty: Type) -> Option<Access> {
        let (element, layout) = (ty.scalar(), self.layout());
        let plain =
            element.is_real() || element.is_pointer() || element.is_int() && [8, 16, 32, 64].contains(&element.bits());
        let ty = match layout.stored_size(ty) {
            _ if !plain || !memory::allows(Change::Widen, instruction) || self.pack.lanes == 1 => return None,
            2 if ty.is_vector() => Type::int(16),
            4 if ty.is_vector() => Type::int(32),
            _ => ty,
        };
        Some(Access { instruction, address, ty, element_bytes: layout.size(ty.scalar()).cast_signed() })
    }

    pub fn load(&mut self, load: Value) -> Vec<Value> {
        let address = load.operand(0);
        if self.shape(load) == Shape::PER_CHUNK {
            return self.load_per_chunk(load);
        }
        let Some(access) = self.access(load, address, load.ty()) else { return self.each_lane(load) };
        let contiguous = self.shape(address).stride() == Some(access.bytes());
        if contiguous && self.context.caching.is_prefetched(load) {
            self.prefetch_next(access);
        }
        let parts = if self.shape(address) == Shape::Varying {
            self.gather(access)
        } else if self.mask.is_none() {
            self.load_line(access, &self.line(address))
        } else if contiguous {
            self.load_partly(access)
        } else {
            self.if_all_run(|this| this.load_line(access, &this.line(address)), |this| this.access_by_lane(access))
        };
        self.reinterpret(parts, load.ty())
    }

    pub fn store(&mut self, store: Value) -> Vec<Value> {
        let (value, address) = (store.operand(0), store.operand(1));
        if self.pack.lanes == 1 && self.shape(store) == Shape::PER_CHUNK {
            return self.store_per_chunk(store);
        }
        let Some(access) = self.access(store, address, value.ty()) else { return self.each_lane(store) };
        let parts = self.reinterpret(self.vectors(value), access.ty);
        if self.shape(address).stride() == Some(access.bytes()) && self.context.caching.is_streamed(store) {
            return self.stream_or(access, &parts, |this| this.store_cached(access, &parts));
        }
        self.store_cached(access, &parts)
    }

    fn store_cached(&mut self, access: Access, parts: &[Value]) -> Vec<Value> {
        let whole = |this: &mut Self| this.store_line(access, &this.line(access.address), parts);
        match self.shape(access.address).stride() {
            None => self.scatter(access, parts),
            _ if self.mask.is_none() => whole(self),
            Some(stride) if stride == access.bytes() => self.store_partly(access, parts),
            Some(_) => self.if_all_run(whole, |this| this.each_lane(access.instruction)),
        }
    }

    fn reinterpret(&self, parts: Vec<Value>, ty: Type) -> Vec<Value> {
        if parts[0].ty().scalar() == ty.scalar() {
            parts
        } else {
            self.repack(&parts, ty).expect("a word holds whole leaves")
        }
    }

    /// A mask is usually full, as under a test that the item is within bounds.
    pub fn if_all_run(
        &mut self,
        all: impl FnOnce(&mut Self) -> Vec<Value>,
        some: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        self.either(self.all_run(), all, some)
    }

    pub fn all_run(&self) -> Value {
        self.mask.as_ref().map_or(Value::bool(true), |running| running.all(&self.builder))
    }

    pub fn access_by_lane(&mut self, access: Access) -> Vec<Value> {
        let parts = self.each_lane(access.instruction);
        if parts.is_empty() { parts } else { self.reinterpret(parts, access.ty) }
    }

    /// Where a lane or chunk that is not running may load or store.
    pub fn harmless(&mut self, ty: Type, address: Value) -> Value {
        let slot = self.scratch(ty, 0);
        self.builder.cast_pointer(slot, address.ty())
    }

    fn chunk_addresses(&mut self, ty: Type, address: Value) -> Vec<Value> {
        let mut addresses = self.firsts(address);
        if let Some(running) = self.mask.clone() {
            let harmless = self.harmless(ty, addresses[0]);
            for (address, running) in addresses.iter_mut().zip(running.0) {
                *address = self.builder.select(mask::any(&self.builder, running), *address, harmless);
            }
        }
        addresses
    }

    fn load_per_chunk(&mut self, load: Value) -> Vec<Value> {
        let addresses = self.chunk_addresses(load.ty(), load.operand(0));
        let read = |address| match memory::allows(Change::Drop, load) {
            true => self.builder.load(load.ty(), address).aligned(load.alignment()),
            false => self.copy(load, [address]),
        };
        addresses.into_iter().map(read).collect()
    }

    fn store_per_chunk(&mut self, store: Value) -> Vec<Value> {
        let addresses = self.chunk_addresses(store.operand(0).ty(), store.operand(1));
        for (value, address) in self.firsts(store.operand(0)).into_iter().zip(addresses) {
            self.copy(store, [value, address]);
        }
        Vec::new()
    }

    pub fn line(&self, address: Value) -> Line {
        Line { firsts: self.firsts(address), stride: self.shape(address).stride().expect("the address is not varying") }
    }

    fn along(&self, first: Value, stride: i64, lane: usize) -> Value {
        match (lane as u64).cast_signed().wrapping_mul(stride) {
            0 => first,
            bytes => self.builder.offset(first, Type::int(64).constant(bytes)),
        }
    }

    /// Loads from evenly spaced addresses, when every lane runs.
    pub fn load_line(&self, access: Access, line: &Line) -> Vec<Value> {
        let (stride, leaves, lanes) = (line.stride, access.ty.lanes(), self.pack.lanes);
        let step = usize::try_from(stride.unsigned_abs() / access.element_bytes.cast_unsigned()).unwrap_or(usize::MAX);
        let spans = stride % access.element_bytes == 0
            && step <= LONGEST_SPAN.max(leaves)
            && (step == leaves || access.allows(Change::Speculate));
        let chunk = |&first: &Value| {
            if !spans {
                return self.load_each(access, (0..lanes).map(|lane| self.along(first, stride, lane)));
            }
            let lowest = self.along(first, stride, if stride < 0 { lanes - 1 } else { 0 });
            let span = access.load(&self.builder, access.ty.scalar().vector((lanes - 1) * step + leaves), lowest);
            let vectors = self.unzip(access, span, step);
            let reverse = |vector| self.builder.pick(vector, (0..lanes).rev());
            if stride < 0 { vectors.into_iter().map(reverse).collect() } else { vectors }
        };
        by_leaf(line.firsts.iter().map(chunk).collect())
    }

    /// Sorts items' leaves into a vector for each leaf. The items start `step` elements apart.
    pub fn unzip(&self, access: Access, items: Value, step: usize) -> Vec<Value> {
        let (builder, leaves, lanes) = (&self.builder, access.ty.lanes(), self.pack.lanes);
        let row = |row: usize| builder.shuffle(items, items.ty().poison(), row * lanes..(row + 1) * lanes);
        if self.context.untransposed.contains(&access.instruction) {
            return (0..leaves).map(row).collect();
        }
        if leaves == 1 || leaves > step || !step.is_power_of_two() {
            return (0..leaves).map(|leaf| builder.pick(items, (0..lanes).map(|lane| lane * step + leaf))).collect();
        }
        let rows: Vec<Value> = (0..step).map(row).collect();
        self.transpose(step, items).to_leaves(builder, &rows)[..leaves].to_vec()
    }

    /// Lays a chunk's leaves out as memory holds them, item after item.
    pub fn zip(&self, access: Access, vectors: &[Value]) -> Value {
        let (builder, leaves, lanes) = (&self.builder, vectors.len(), self.pack.lanes);
        if self.context.untransposed.contains(&access.instruction) {
            let joined = leaves::concatenate(builder, vectors);
            return builder.shuffle(joined, joined.ty().poison(), 0..leaves * lanes);
        }
        if leaves.is_power_of_two() {
            return leaves::concatenate(builder, &self.transpose(leaves, vectors[0]).to_memory(builder, vectors));
        }
        let joined = leaves::concatenate(builder, vectors);
        builder.pick(joined, (0..leaves * lanes).map(|index| index % leaves * lanes + index / leaves))
    }

    fn transpose(&self, leaves: usize, like: Value) -> Transpose {
        let bytes = usize::try_from(self.layout().size(like.ty().scalar())).expect("an element is small");
        Transpose::new(leaves, self.pack.lanes, bytes)
    }

    pub fn load_each(&self, access: Access, addresses: impl Iterator<Item = Value>) -> Vec<Value> {
        let (builder, leaves) = (&self.builder, access.ty.lanes());
        let items: Vec<_> = addresses.map(|from| access.load(builder, access.ty, from)).collect();
        if access.ty.is_vector() {
            self.unzip(access, leaves::concatenate(builder, &items), leaves)
        } else {
            vec![leaves::assemble(builder, self.wide(access.ty), &mut items.into_iter())]
        }
    }

    pub fn store_each(&self, access: Access, addresses: impl Iterator<Item = (usize, Value)>, vectors: &[Value]) {
        let (builder, leaves) = (&self.builder, vectors.len());
        let items = self.zip(access, vectors);
        for (lane, address) in addresses {
            let item = match access.ty.is_vector() {
                true => builder.pick(items, lane * leaves..(lane + 1) * leaves),
                false => builder.extract(items, Value::i32(lane)),
            };
            access.store(builder, item, address);
        }
    }

    pub fn store_line(&self, access: Access, line: &Line, parts: &[Value]) -> Vec<Value> {
        for (chunk, &first) in line.firsts.iter().enumerate() {
            let vectors = of_chunk(parts, chunk, self.pack.chunks());
            if line.stride == access.bytes() {
                access.store(&self.builder, self.zip(access, &vectors), first);
            } else {
                // Of neighbours that store to one place, the last one wins.
                let overwritten = line.stride == 0 && access.allows(Change::Drop);
                let lasting = if overwritten { self.pack.lanes - 1 } else { 0 }..self.pack.lanes;
                self.store_each(access, lasting.map(|lane| (lane, self.along(first, line.stride, lane))), &vectors);
            }
        }
        Vec::new()
    }
}
