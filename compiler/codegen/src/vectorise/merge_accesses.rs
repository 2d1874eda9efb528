//! Merges one work-item's accesses to neighbouring elements, where those of other work-items are far away.
//!
//! Each lane then moves one short vector, and a transposition does the rest. That is quicker than a gather for each
//! element.

use super::normalise_control_flow;
use crate::analysis::{self, Analysis, Divergence, Sum};
use crate::cost;
use crate::error::Result;
use crate::ir::address_space::{CONSTANT, GLOBAL, LOCAL};
use crate::ir::components;
use crate::ir::memory::{self, Change, Object, is_near};
use crate::kernel::Kernel;
use ferricl_llvm::{Builder, Opcode, Type, Value};

pub struct Access {
    instruction: Value,
    pub sum: Sum,
    object: Object,
    pub bytes: i32,
    /// Other lanes are too far away for a vector access, so it is worth merging.
    pub spread: bool,
}

impl Access {
    /// `None` for any other instruction, and for a volatile or atomic access.
    pub fn of(kernel: &Kernel, divergence: &Divergence, instruction: Value) -> Option<Self> {
        let address = instruction.accessed_address().filter(|_| memory::allows(Change::Merge, instruction))?;
        let (layout, ty) = (kernel.module.layout(), instruction.accessed_type());
        let bytes = i32::try_from(layout.stored_size(ty)).ok()?;
        let is_plain = ty.is_floating_point() || ty.is_int() && [8, 16, 32, 64].contains(&ty.bits());
        let is_far = |stride| !is_near(instruction, bytes.unsigned_abs().into(), stride);
        let spread = is_plain
            && [GLOBAL, LOCAL, CONSTANT].contains(&address.ty().address_space())
            && analysis::usual_stride(layout, divergence, address).is_none_or(is_far);
        let object = Object::of(address, kernel.assumed.noalias);
        Some(Self { instruction, sum: Sum::of(layout, address), object, bytes, spread })
    }

    fn is_store(&self) -> bool {
        self.instruction.is(Opcode::LLVMStore)
    }

    pub fn most_merged(&self) -> usize {
        cost::MAX_MERGED_ELEMENTS
            .min(usize::try_from(cost::MAX_MERGED_BYTES / u64::from(self.bytes.unsigned_abs())).unwrap_or(1))
    }

    /// Whether the two must stay in their order.
    fn conflicts_with(&self, other: &Self) -> bool {
        if !self.is_store() && !other.is_store() {
            return false;
        }
        if let Some(distance) = self.sum.distance_to(&other.sum) {
            return -other.bytes < distance && distance < self.bytes;
        }
        self.object.may_overlap(other.object)
    }
}

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if !kernel.assumed.small_buffers {
        return Ok(());
    }
    let Analysis { function: item, divergence, .. } = &*kernel.analyse(kernel.plan);
    let mut groups = Vec::new();
    for block in item.blocks() {
        for stretch in block.instructions().split(|&instruction| !memory::allows(Change::Move, instruction)) {
            let mut accesses: Vec<_> =
                stretch.iter().filter_map(|&value| Access::of(kernel, divergence, value)).collect();
            for first in 0..accesses.len() {
                let end = accesses.len().min(first + cost::SEARCH_LIMIT);
                groups.extend(std::iter::from_fn(|| take_group(&mut accesses[first..end])));
            }
        }
    }
    if groups.is_empty() {
        return Ok(());
    }
    groups.iter().for_each(Group::merge);
    kernel.run_llvm("function(dce)")?;
    normalise_control_flow::run(kernel)
}

struct Group {
    /// By address.
    members: Vec<Value>,
    /// Where they all go: to the first load, or the last store. It is given with its distance from the lowest.
    place: (Value, i32),
}

/// Finds neighbours that can join the first access. It moves them to their new place, and out of later groups.
fn take_group(accesses: &mut [Access]) -> Option<Group> {
    let first = accesses.first().filter(|first| first.spread)?;
    let like = |other: &Access| {
        other.spread
            && other.is_store() == first.is_store()
            && other.instruction.accessed_type() == first.instruction.accessed_type()
    };
    let at = |element: i32| {
        accesses
            .iter()
            .position(|other| like(other) && first.sum.distance_to(&other.sum) == Some(element * first.bytes))
    };
    let below: Vec<usize> = (1..).take(first.most_merged() - 1).map_while(|element| at(-element)).collect();
    let mut members: Vec<usize> =
        below.into_iter().rev().chain((0..).map_while(at)).take(first.most_merged()).collect();
    // Three are a common record, and otherwise only powers of two transpose well.
    members.truncate(if members.len() == 3 && first.is_store() { 3 } else { 1 << members.len().ilog2() });
    let (&earliest, &latest) = (members.iter().min()?, members.iter().max()?);
    let is_crossed = |member: usize| {
        let crossed = if first.is_store() { member + 1..latest } else { earliest..member };
        crossed.filter(|other| !members.contains(other)).any(|other| accesses[other].conflicts_with(&accesses[member]))
    };
    if members.len() < 2 || members.iter().copied().any(is_crossed) {
        return None;
    }
    let are_stores = first.is_store();
    let place = &accesses[if are_stores { latest } else { earliest }];
    let place = (place.instruction, accesses[members[0]].sum.distance_to(&place.sum)?);
    members.iter().for_each(|&member| accesses[member].spread = false);
    let members: Vec<Value> = members.into_iter().map(|member| accesses[member].instruction).collect();
    accesses[earliest..=latest].sort_by_key(|access| members.contains(&access.instruction) == are_stores);
    Some(Group { members, place })
}

impl Group {
    fn merge(&self) {
        let (place, distance) = self.place;
        let (builder, ty) = (Builder::before(place), place.accessed_type().vector(self.members.len()));
        builder.locate_like(place);
        let own = place.accessed_address().expect("it is an access");
        let lowest = if distance == 0 { own } else { builder.offset(own, Type::int(64).constant((-distance).into())) };
        let alignment = self.members.iter().map(|member| member.alignment()).min().unwrap_or(1);
        if place.is(Opcode::LLVMStore) {
            let whole = components::assemble(&builder, ty, &mut self.members.iter().map(|store| store.operand(0)));
            builder.store(whole, lowest).aligned(alignment);
            self.members.iter().for_each(|store| store.erase());
        } else {
            let elements = components::split(&builder, builder.load(ty, lowest).aligned(alignment));
            self.members.iter().zip(elements).for_each(|(load, element)| load.replace(element));
        }
    }
}
