//! Widens loads and stores. A lane that is not active never stores, and never faults.

use super::mask;
use super::transpose::Transpose;
use super::widener::{Widener, by_component, of_part};
use crate::analysis::Shape;
use crate::cost;
use crate::ir::components;
use crate::ir::memory::{self, Change};
use ferricl_llvm::{Builder, Type, Value};

/// An iteration then spans half of the 64 KiB by which a small buffer falls short of 2 GiB.
const MAX_SIDE_BY_SIDE_STRIDE: u64 = 512;

/// What one work-item loads or stores.
#[derive(Clone, Copy)]
pub struct Access {
    pub instruction: Value,
    pub address: Value,
    /// A scalar or a vector. A vector that fits a word moves as one integer.
    pub ty: Type,
    pub element_bytes: i64,
}

/// Evenly spaced addresses, from the first of each part.
pub struct Strided {
    pub first_lanes: Vec<Value>,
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
        let plain = element.is_floating_point()
            || element.is_pointer()
            || element.is_int() && [8, 16, 32, 64].contains(&element.bits());
        let ty = match layout.stored_size(ty) {
            _ if !plain || !memory::allows(Change::Widen, instruction) || self.plan.lanes == 1 => return None,
            2 if ty.is_vector() => Type::int(16),
            4 if ty.is_vector() => Type::int(32),
            _ => ty,
        };
        Some(Access { instruction, address, ty, element_bytes: layout.size(ty.scalar()).cast_signed() })
    }

    pub fn load(&mut self, load: Value) -> Vec<Value> {
        let address = load.operand(0);
        if self.shape(load) == Shape::PER_VECTOR {
            return self.load_per_vector(load);
        }
        let Some(access) = self.access(load, address, load.ty()) else { return self.scalarise(load) };
        let contiguous = self.shape(address).stride() == Some(access.bytes());
        if let Some(&distance) = self.context.prefetched.get(&load).filter(|_| contiguous) {
            self.prefetch_next(access, distance);
        }
        let parts = if self.shape(address) == Shape::Varying {
            self.gather(access)
        } else if self.mask.is_none() {
            self.load_strided(access, &self.strided(address))
        } else if contiguous {
            self.load_partly(access)
        } else {
            self.if_all_active(
                |this| this.load_strided(access, &this.strided(address)),
                |this| this.access_by_lane(access),
            )
        };
        self.reinterpret(parts, load.ty())
    }

    pub fn store(&mut self, store: Value) -> Vec<Value> {
        let (value, address) = (store.operand(0), store.operand(1));
        if self.plan.lanes == 1 && self.shape(store) == Shape::PER_VECTOR {
            return self.store_per_vector(store);
        }
        let Some(access) = self.access(store, address, value.ty()) else { return self.scalarise(store) };
        let parts = self.reinterpret(self.vectors(value), access.ty);
        if self.shape(address).stride() == Some(access.bytes()) && self.context.streamed.contains(&store) {
            return self.stream_or(access, &parts, |this| this.store_cached(access, &parts));
        }
        self.store_cached(access, &parts)
    }

    fn store_cached(&mut self, access: Access, parts: &[Value]) -> Vec<Value> {
        let whole = |this: &mut Self| this.store_strided(access, &this.strided(access.address), parts);
        match self.shape(access.address).stride() {
            None => self.scatter(access, parts),
            _ if self.mask.is_none() => whole(self),
            Some(stride) if stride == access.bytes() => self.store_partly(access, parts),
            Some(_) => self.if_all_active(whole, |this| this.scalarise(access.instruction)),
        }
    }

    fn reinterpret(&self, parts: Vec<Value>, ty: Type) -> Vec<Value> {
        if parts[0].ty().scalar() == ty.scalar() {
            parts
        } else {
            self.repack(&parts, ty).expect("a word holds whole components")
        }
    }

    /// A mask is usually full, as under a test that the work-item is within bounds.
    pub fn if_all_active(
        &mut self,
        all: impl FnOnce(&mut Self) -> Vec<Value>,
        some: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        self.if_else(self.all_active(), all, some)
    }

    pub fn all_active(&self) -> Value {
        self.mask.as_ref().map_or(Value::bool(true), |active| active.all(&self.builder))
    }

    pub fn access_by_lane(&mut self, access: Access) -> Vec<Value> {
        let parts = self.scalarise(access.instruction);
        if parts.is_empty() { parts } else { self.reinterpret(parts, access.ty) }
    }

    /// Where a lane or part that is not active may load or store.
    pub fn dummy_address(&mut self, ty: Type, address: Value) -> Value {
        let slot = self.scratch(ty, 0);
        self.builder.cast_pointer(slot, address.ty())
    }

    fn part_addresses(&mut self, ty: Type, address: Value) -> Vec<Value> {
        let mut addresses = self.first_lanes(address);
        if let Some(active) = self.mask.clone() {
            let dummy_address = self.dummy_address(ty, addresses[0]);
            for (address, active) in addresses.iter_mut().zip(active.0) {
                *address = self.builder.select(mask::any(&self.builder, active), *address, dummy_address);
            }
        }
        addresses
    }

    fn load_per_vector(&mut self, load: Value) -> Vec<Value> {
        let addresses = self.part_addresses(load.ty(), load.operand(0));
        let read = |address| match memory::allows(Change::Drop, load) {
            true => self.builder.load(load.ty(), address).aligned(load.alignment()),
            false => self.copy(load, [address]),
        };
        addresses.into_iter().map(read).collect()
    }

    fn store_per_vector(&mut self, store: Value) -> Vec<Value> {
        let addresses = self.part_addresses(store.operand(0).ty(), store.operand(1));
        for (value, address) in self.first_lanes(store.operand(0)).into_iter().zip(addresses) {
            self.copy(store, [value, address]);
        }
        Vec::new()
    }

    pub fn strided(&self, address: Value) -> Strided {
        Strided {
            first_lanes: self.side_by_side(address, self.first_lanes(address)),
            stride: self.shape(address).stride().expect("the address is not varying"),
        }
    }

    /// Gives the parts of a row constant offsets from its first, where they have them. That saves each the extension of
    /// its own 32-bit index. It holds for a part with an active lane, since a small buffer ends well short of 2 GiB.
    pub fn side_by_side(&self, address: Value, starts: Vec<Value>) -> Vec<Value> {
        let (shape, columns) = (self.shape(address), self.plan.columns);
        let stride = shape.stride().filter(|stride| stride.unsigned_abs() <= MAX_SIDE_BY_SIDE_STRIDE);
        match stride.filter(|_| columns > 1 && shape.is_modular() && self.divergence.is_linear_across_vectors(address))
        {
            Some(stride) => {
                let start =
                    |part: usize| self.along(starts[part - part % columns], stride, part % columns * self.plan.lanes);
                self.parts().map(start).collect()
            }
            None => starts,
        }
    }

    fn along(&self, first: Value, stride: i64, lane: usize) -> Value {
        match (lane as u64).cast_signed().wrapping_mul(stride) {
            0 => first,
            bytes => self.builder.offset(first, Type::int(64).constant(bytes)),
        }
    }

    /// Loads from evenly spaced addresses, when every lane runs.
    pub fn load_strided(&self, access: Access, strided: &Strided) -> Vec<Value> {
        let (stride, components, lanes) = (strided.stride, access.ty.lanes(), self.plan.lanes);
        let step = usize::try_from(stride.unsigned_abs() / access.element_bytes.cast_unsigned()).unwrap_or(usize::MAX);
        let spans = stride % access.element_bytes == 0
            && step <= cost::MAX_LOADED_STRIDE.max(components)
            && (step == components || access.allows(Change::Speculate));
        let for_part = |&first: &Value| {
            if !spans {
                self.remark(access.instruction, || format!("strided load, one for each lane, {stride} bytes apart"));
                return self.load_each(access, (0..lanes).map(|lane| self.along(first, stride, lane)));
            }
            let lowest = self.along(first, stride, if stride < 0 { lanes - 1 } else { 0 });
            let span = access.load(&self.builder, access.ty.scalar().vector((lanes - 1) * step + components), lowest);
            let vectors = self.unzip(access, span, step);
            let reverse = |vector| self.builder.pick(vector, (0..lanes).rev());
            if stride < 0 { vectors.into_iter().map(reverse).collect() } else { vectors }
        };
        by_component(strided.first_lanes.iter().map(for_part).collect())
    }

    /// Sorts work-items' components into a vector for each component. The work-items start `step` elements apart.
    pub fn unzip(&self, access: Access, items: Value, step: usize) -> Vec<Value> {
        let (builder, components, lanes) = (&self.builder, access.ty.lanes(), self.plan.lanes);
        let row = |row: usize| builder.shuffle(items, items.ty().poison(), row * lanes..(row + 1) * lanes);
        if self.context.untransposed.contains(&access.instruction) {
            return (0..components).map(row).collect();
        }
        if components == 1 || components > step || !step.is_power_of_two() {
            return (0..components)
                .map(|component| builder.pick(items, (0..lanes).map(|lane| lane * step + component)))
                .collect();
        }
        let rows: Vec<Value> = (0..step).map(row).collect();
        self.transpose(step, items).to_components(builder, &rows)[..components].to_vec()
    }

    /// Lays a part's components out as memory holds them, work-item after work-item.
    pub fn zip(&self, access: Access, vectors: &[Value]) -> Value {
        let (builder, components, lanes) = (&self.builder, vectors.len(), self.plan.lanes);
        if self.context.untransposed.contains(&access.instruction) {
            let joined = components::concatenate(builder, vectors);
            return builder.shuffle(joined, joined.ty().poison(), 0..components * lanes);
        }
        if components.is_power_of_two() {
            return components::concatenate(
                builder,
                &self.transpose(components, vectors[0]).to_memory(builder, vectors),
            );
        }
        let joined = components::concatenate(builder, vectors);
        builder.pick(joined, (0..components * lanes).map(|index| index % components * lanes + index / components))
    }

    fn transpose(&self, components: usize, like: Value) -> Transpose {
        let bytes = usize::try_from(self.layout().size(like.ty().scalar())).expect("an element is small");
        Transpose::new(components, self.plan.lanes, bytes)
    }

    pub fn load_each(&self, access: Access, addresses: impl Iterator<Item = Value>) -> Vec<Value> {
        let (builder, components) = (&self.builder, access.ty.lanes());
        let items: Vec<_> = addresses.map(|from| access.load(builder, access.ty, from)).collect();
        if access.ty.is_vector() {
            self.unzip(access, components::concatenate(builder, &items), components)
        } else {
            vec![components::assemble(builder, self.wide(access.ty), &mut items.into_iter())]
        }
    }

    pub fn store_each(&self, access: Access, addresses: impl Iterator<Item = (usize, Value)>, vectors: &[Value]) {
        let (builder, components) = (&self.builder, vectors.len());
        let items = self.zip(access, vectors);
        for (lane, address) in addresses {
            let item = match access.ty.is_vector() {
                true => builder.pick(items, lane * components..(lane + 1) * components),
                false => builder.extract(items, Value::i32(lane)),
            };
            access.store(builder, item, address);
        }
    }

    pub fn store_strided(&self, access: Access, strided: &Strided, parts: &[Value]) -> Vec<Value> {
        for (part, &first) in strided.first_lanes.iter().enumerate() {
            let vectors = of_part(parts, part, self.plan.interleave());
            if strided.stride == access.bytes() {
                access.store(&self.builder, self.zip(access, &vectors), first);
            } else {
                // Of neighbours that store to one place, the last one wins.
                let overwritten = strided.stride == 0 && access.allows(Change::Drop);
                if !overwritten {
                    let stride = strided.stride;
                    self.remark(access.instruction, || {
                        format!("strided store, one for each lane, {stride} bytes apart")
                    });
                }
                let lasting = if overwritten { self.plan.lanes - 1 } else { 0 }..self.plan.lanes;
                self.store_each(access, lasting.map(|lane| (lane, self.along(first, strided.stride, lane))), &vectors);
            }
        }
        Vec::new()
    }
}
