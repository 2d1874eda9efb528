//! Widens loads, stores and atomic updates. A lane that is not running never touches memory.

use super::transpose::Transpose;
use super::widener::{Widener, by_leaf, of_chunk};
use super::{leaves, mask};
use crate::analysis::Shape;
use crate::prepare::LOCAL;
use ferricl_llvm::{AtomicOperation, Opcode, Type, Value};

/// Lanes this many elements apart, or fewer, are loaded together with the gaps between them.
const LONGEST_SPAN: usize = 4;

/// What one item loads or stores.
#[derive(Clone, Copy)]
struct Access {
    instruction: Value,
    address: Value,
    /// A scalar or a vector. A vector that fits a word moves as one integer.
    ty: Type,
    element_bytes: i64,
}

impl Access {
    fn bytes(self) -> i64 {
        self.element_bytes * (self.ty.lanes() as u64).cast_signed()
    }

    fn alignment(self) -> u64 {
        self.instruction.alignment().min(self.element_bytes.cast_unsigned())
    }
}

impl Widener<'_> {
    fn access(&self, instruction: Value, address: Value, ty: Type) -> Option<Access> {
        let (element, layout) = (ty.scalar(), self.layout());
        let plain =
            element.is_real() || element.is_pointer() || element.is_int() && [8, 16, 32, 64].contains(&element.bits());
        let ty = match layout.stored_size(ty) {
            _ if !plain || instruction.is_atomic() || self.pack.lanes == 1 => return None,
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
        let parts = if self.shape(address) == Shape::Varying {
            self.gather(access)
        } else if self.mask.is_none() {
            self.load_line(access)
        } else if contiguous && self.can_mask(access) && !self.shape(address).is_modular() {
            self.load_masked(access)
        } else {
            let partly = if contiguous && self.can_mask(access) { Self::load_masked } else { Self::load_by_lane };
            self.if_all_run(|this| this.load_line(access), |this| partly(this, access))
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
        let masked = self.shape(address).stride() == Some(access.bytes()) && self.can_mask(access);
        if self.shape(address) == Shape::Varying {
            self.scatter(access, &parts)
        } else if self.mask.is_none() {
            self.store_line(access, &parts)
        } else if masked && self.context.target.mask_registers && !self.shape(address).is_modular() {
            self.store_masked(access, &parts)
        } else {
            let partly =
                |this: &mut Self| if masked { this.store_masked(access, &parts) } else { this.each_lane(store) };
            self.if_all_run(|this| this.store_line(access, &parts), partly)
        }
    }

    fn reinterpret(&self, parts: Vec<Value>, ty: Type) -> Vec<Value> {
        if parts[0].ty().scalar() == ty.scalar() {
            parts
        } else {
            self.repack(&parts, ty).expect("a word holds whole leaves")
        }
    }

    fn can_mask(&self, access: Access) -> bool {
        let target = self.context.target;
        target.mask_registers || target.masked_words && access.element_bytes >= 4
    }

    /// A mask is usually full, as under a test that the item is within bounds.
    fn if_all_run(
        &mut self,
        all: impl FnOnce(&mut Self) -> Vec<Value>,
        some: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let full = self.mask.as_ref().map_or(Value::bool(true), |running| running.all(&self.builder));
        self.either(full, all, some)
    }

    fn load_by_lane(&mut self, access: Access) -> Vec<Value> {
        let parts = self.each_lane(access.instruction);
        self.reinterpret(parts, access.ty)
    }

    /// Where a lane or chunk that is not running may load or store.
    fn harmless(&mut self, ty: Type, address: Value) -> Value {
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
        let read = |address| match load.is_atomic() || load.is_volatile() {
            true => self.copy(load, [address]),
            false => self.builder.load(load.ty(), address).aligned(load.alignment()),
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

    fn stride(&self, access: Access) -> i64 {
        self.shape(access.address).stride().expect("the address is not varying")
    }

    /// Every lane's address, given the first.
    fn line_addresses(&self, first: Value, stride: i64) -> Vec<Value> {
        let offset = |lane: i64| match lane.wrapping_mul(stride) {
            0 => first,
            bytes => self.builder.offset(first, Type::int(64).constant(bytes)),
        };
        (0..).take(self.pack.lanes).map(offset).collect()
    }

    /// Loads from evenly spaced addresses, when every lane runs.
    fn load_line(&self, access: Access) -> Vec<Value> {
        let (stride, leaves, lanes) = (self.stride(access), access.ty.lanes(), self.pack.lanes);
        let step = usize::try_from(stride.unsigned_abs() / access.element_bytes.cast_unsigned()).unwrap_or(usize::MAX);
        let spans = stride % access.element_bytes == 0 && step <= LONGEST_SPAN.max(leaves);
        let chunk = |first: Value| {
            let addresses = self.line_addresses(first, stride);
            if !spans {
                return self.load_each(access, &addresses);
            }
            let lowest = addresses[if stride < 0 { lanes - 1 } else { 0 }];
            let span = self.builder.load(access.ty.scalar().vector((lanes - 1) * step + leaves), lowest);
            let vectors = self.unzip(span.aligned(access.alignment()), leaves, step);
            let reverse = |vector| self.builder.pick(vector, (0..lanes).rev());
            if stride < 0 { vectors.into_iter().map(reverse).collect() } else { vectors }
        };
        by_leaf(self.firsts(access.address).into_iter().map(chunk).collect())
    }

    /// Sorts items' leaves into a vector for each leaf. The items start `step` elements apart.
    fn unzip(&self, items: Value, leaves: usize, step: usize) -> Vec<Value> {
        let (builder, lanes) = (&self.builder, self.pack.lanes);
        if leaves == 1 || leaves > step || !step.is_power_of_two() {
            return (0..leaves).map(|leaf| builder.pick(items, (0..lanes).map(|lane| lane * step + leaf))).collect();
        }
        let row = |row: usize| builder.shuffle(items, items.ty().poison(), row * lanes..(row + 1) * lanes);
        let rows: Vec<Value> = (0..step).map(row).collect();
        self.transpose(step, items).to_leaves(builder, &rows)[..leaves].to_vec()
    }

    /// Lays a chunk's leaves out as memory holds them, item after item.
    fn zip(&self, vectors: &[Value]) -> Value {
        let (builder, leaves, lanes) = (&self.builder, vectors.len(), self.pack.lanes);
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

    fn load_each(&self, access: Access, addresses: &[Value]) -> Vec<Value> {
        let (builder, leaves) = (&self.builder, access.ty.lanes());
        let items: Vec<_> =
            addresses.iter().map(|&from| builder.load(access.ty, from).aligned(access.alignment())).collect();
        if access.ty.is_vector() {
            self.unzip(leaves::concatenate(builder, &items), leaves, leaves)
        } else {
            vec![leaves::assemble(builder, self.wide(access.ty), &mut items.into_iter())]
        }
    }

    fn store_each(&self, access: Access, addresses: &[Value], vectors: &[Value]) {
        let (builder, leaves) = (&self.builder, vectors.len());
        let items = self.zip(vectors);
        // Of neighbours that store to one place, the last one wins.
        let lasting = |&(lane, address): &(usize, &Value)| addresses.get(lane + 1) != Some(address);
        for (lane, &address) in addresses.iter().enumerate().filter(lasting) {
            let item = match access.ty.is_vector() {
                true => builder.pick(items, lane * leaves..(lane + 1) * leaves),
                false => builder.extract(items, Value::i32(lane)),
            };
            builder.store(item, address).aligned(access.alignment());
        }
    }

    fn store_line(&self, access: Access, parts: &[Value]) -> Vec<Value> {
        for (chunk, first) in self.firsts(access.address).into_iter().enumerate() {
            let vectors = of_chunk(parts, chunk, self.pack.chunks());
            if self.stride(access) == access.bytes() {
                self.builder.store(self.zip(&vectors), first).aligned(access.alignment());
            } else {
                self.store_each(access, &self.line_addresses(first, self.stride(access)), &vectors);
            }
        }
        Vec::new()
    }

    /// For contiguous items under a mask: where each chunk starts, and which of its elements are wanted.
    fn masked_spans(&self, access: Access) -> Vec<(Value, Value)> {
        let (builder, leaves, lanes) = (&self.builder, access.ty.lanes(), self.pack.lanes);
        let running = &self.mask.as_ref().expect("some lanes may not run").0;
        let starts = if self.shape(access.address).is_modular() {
            // Only a running lane's address is sure to be right, so count back from one.
            let count_back = |(addresses, &running): (Value, &Value)| {
                let bits = builder.resize(mask::bits(builder, running), Type::int(64), false);
                let lane = mask::first(builder, builder.or(bits, Value::i64(1 << (lanes - 1))));
                let back = builder.mul(lane, lane.ty().constant(-access.bytes()));
                builder.offset(builder.freeze(builder.extract(addresses, lane)), back)
            };
            self.vectors(access.address).into_iter().zip(running).map(count_back).collect()
        } else {
            self.firsts(access.address)
        };
        let elements = |&running| builder.pick(running, (0..leaves * lanes).map(|element| element / leaves));
        starts.into_iter().zip(running.iter().map(elements)).collect()
    }

    fn load_masked(&mut self, access: Access) -> Vec<Value> {
        let leaves = access.ty.lanes();
        let ty = access.ty.scalar().vector(leaves * self.pack.lanes);
        let chunk = |(start, wanted): (Value, Value)| {
            let span = self.builder.intrinsic("masked.load", &[ty, start.ty()], &[start, wanted, ty.poison()]);
            self.builder.align_argument(span, 0, access.alignment());
            self.unzip(span, leaves, leaves)
        };
        by_leaf(self.masked_spans(access).into_iter().map(chunk).collect())
    }

    fn store_masked(&self, access: Access, parts: &[Value]) -> Vec<Value> {
        for (chunk, (start, wanted)) in self.masked_spans(access).into_iter().enumerate() {
            let span = self.zip(&of_chunk(parts, chunk, self.pack.chunks()));
            let store = self.builder.intrinsic("masked.store", &[span.ty(), start.ty()], &[span, start, wanted]);
            self.builder.align_argument(store, 1, access.alignment());
        }
        Vec::new()
    }

    fn has_gather(&self, access: Access) -> bool {
        self.context.target.mask_registers
            && !access.ty.is_vector()
            && access.element_bytes >= 4
            && self.pack.lanes >= 8
    }

    /// Every lane's own address, chunk by chunk. A lane that is not running gets a harmless one.
    fn scattered_addresses(&mut self, access: Access) -> Vec<Vec<Value>> {
        let mut vectors = self.vectors(access.address);
        if self.mask.is_some() {
            let harmless = self.harmless(access.ty, access.address);
            let harmless = self.builder.splat(harmless, self.pack.lanes);
            vectors =
                self.chunks().map(|chunk| self.builder.select(self.running(chunk), vectors[chunk], harmless)).collect();
        }
        vectors
            .into_iter()
            .map(|vector| (0..self.pack.lanes).map(|lane| self.lane_of(vector, lane)).collect())
            .collect()
    }

    /// One lane of a vector of addresses. Where it can, it extracts the narrow index and leaves the rest to the
    /// processor's addressing modes.
    fn lane_of(&self, vector: Value, lane: usize) -> Value {
        let of = |operand: Value| if operand.ty().is_vector() { self.lane_of(operand, lane) } else { operand };
        if vector.is(Opcode::LLVMGetElementPtr)
            && vector.operands().iter().filter(|operand| operand.ty().is_vector()).count() == 1
        {
            let operands: Vec<_> = vector.operands().into_iter().map(of).collect();
            self.builder.address(vector.indexed_type(), operands[0], &operands[1..])
        } else if vector.is(Opcode::LLVMSExt) || vector.is(Opcode::LLVMZExt) {
            self.builder.cast(vector.opcode(), of(vector.operand(0)), vector.ty().scalar())
        } else {
            self.builder.extract(vector, Value::i32(lane))
        }
    }

    fn gather(&mut self, access: Access) -> Vec<Value> {
        if !self.has_gather(access) {
            return by_leaf(
                self.scattered_addresses(access).iter().map(|lanes| self.load_each(access, lanes)).collect(),
            );
        }
        let ty = self.wide(access.ty);
        let chunk = |(chunk, from): (usize, Value)| {
            let load =
                self.builder.intrinsic("masked.gather", &[ty, from.ty()], &[from, self.running(chunk), ty.poison()]);
            self.builder.align_argument(load, 0, access.alignment());
            load
        };
        self.vectors(access.address).into_iter().enumerate().map(chunk).collect()
    }

    fn scatter(&mut self, access: Access, parts: &[Value]) -> Vec<Value> {
        if self.has_gather(access) {
            for (chunk, (to, &part)) in self.vectors(access.address).into_iter().zip(parts).enumerate() {
                let store =
                    self.builder.intrinsic("masked.scatter", &[part.ty(), to.ty()], &[part, to, self.running(chunk)]);
                self.builder.align_argument(store, 1, access.alignment());
            }
        } else {
            for (chunk, addresses) in self.scattered_addresses(access).iter().enumerate() {
                self.store_each(access, addresses, &of_chunk(parts, chunk, self.pack.chunks()));
            }
        }
        Vec::new()
    }

    /// An atomic update. Where all lanes update one word and none asks what it held, they do it together.
    pub fn update(&mut self, atomic: Value) -> Vec<Value> {
        let (builder, address, ty) = (&self.builder, atomic.operand(0), self.wide(atomic.ty()));
        let together = self.shape(address) == Shape::Uniform && !atomic.is_used();
        let (name, opcode, neutral) = match atomic.atomic_operation() {
            _ if !together => return self.update_in_turn(atomic),
            AtomicOperation::LLVMAtomicRMWBinOpAdd | AtomicOperation::LLVMAtomicRMWBinOpSub => {
                ("add", Opcode::LLVMAdd, ty.zero())
            }
            AtomicOperation::LLVMAtomicRMWBinOpOr => ("or", Opcode::LLVMOr, ty.zero()),
            AtomicOperation::LLVMAtomicRMWBinOpXor => ("xor", Opcode::LLVMXor, ty.zero()),
            AtomicOperation::LLVMAtomicRMWBinOpAnd => ("and", Opcode::LLVMAnd, ty.ones()),
            _ => return self.each_lane(atomic),
        };
        let operands = self.vectors(atomic.operand(1)).into_iter().enumerate();
        let lanes = operands.fold(neutral, |sum, (chunk, part)| {
            builder.binary(opcode, sum, builder.select(self.running(chunk), part, neutral))
        });
        let total = builder.intrinsic(&format!("vector.reduce.{name}"), &[ty], &[lanes]);
        self.copy(atomic, [self.uniform(address), total]);
        vec![ty.poison(); self.pack.chunks()]
    }

    /// An update of local memory becomes a plain one, which costs less than a turn of a loop over the lanes. So where
    /// all of them run, and each has a word of its own choosing, the loop is written out.
    fn update_in_turn(&mut self, atomic: Value) -> Vec<Value> {
        let (address, operand) = (atomic.operand(0), atomic.operand(1));
        if address.ty().address_space() != LOCAL || self.shape(address) != Shape::Varying {
            return self.each_lane(atomic);
        }
        let written_out = |this: &mut Self| {
            let chunk = |(addresses, operands)| {
                let mut lanes = (0..this.pack.lanes)
                    .map(|lane| this.copy(atomic, [addresses, operands].map(|vector| this.lane_of(vector, lane))));
                leaves::assemble(&this.builder, this.wide(atomic.ty()), &mut lanes)
            };
            this.vectors(address).into_iter().zip(this.vectors(operand)).map(chunk).collect()
        };
        if self.mask.is_none() {
            written_out(self)
        } else {
            self.if_all_run(written_out, |this| this.each_lane(atomic))
        }
    }
}
