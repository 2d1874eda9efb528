//! Joins one item's accesses to neighbouring elements, where other items' are far away.
//!
//! Each lane then moves one vector, and a transposition does the rest. A loop that walks along a row of its item's own
//! is unrolled first, to have neighbours to join.

use super::memory::is_near;
use super::{Context, leaves};
use crate::analysis::{self, Cfg, Divergence, Sum};
use crate::memory::{self, CONSTANT, Change, GLOBAL, LOCAL, Object};
use ferricl_llvm::{Block, Builder, Function, Opcode, Type, Value};

const MOST_ELEMENTS: usize = 8;
const MOST_BYTES: u64 = 32;

/// A longer loop has enough other work to hide its accesses behind.
const MOST_UNROLLED_INSTRUCTIONS: usize = 400;

/// How many accesses may lie between two that are joined.
const WINDOW: usize = 64;

struct Access {
    instruction: Value,
    sum: Sum,
    object: Object,
    bytes: i32,
    /// It is worth joining.
    spread: bool,
}

impl Access {
    /// `None` for any other instruction, and for a volatile or atomic access.
    fn of(context: &Context, divergence: &Divergence, instruction: Value) -> Option<Self> {
        let address = instruction.accessed_address().filter(|_| memory::allows(Change::Merge, instruction))?;
        let (layout, ty) = (context.module.layout(), instruction.accessed_type());
        let bytes = i32::try_from(layout.stored_size(ty)).ok()?;
        let is_plain = ty.is_real() || ty.is_int() && [8, 16, 32, 64].contains(&ty.bits());
        let is_far = |stride| !is_near(instruction, bytes.unsigned_abs().into(), stride);
        let spread = is_plain
            && [GLOBAL, LOCAL, CONSTANT].contains(&address.ty().address_space())
            && analysis::usual_stride(layout, divergence, address).is_none_or(is_far);
        let object = Object::of(address, context.assumed.apart);
        Some(Self { instruction, sum: Sum::of(layout, address), object, bytes, spread })
    }

    fn is_store(&self) -> bool {
        self.instruction.is(Opcode::LLVMStore)
    }

    fn most_joined(&self) -> usize {
        MOST_ELEMENTS.min(usize::try_from(MOST_BYTES / u64::from(self.bytes.unsigned_abs())).unwrap_or(1))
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

/// Asks for the loops to be unrolled in which all items walk along their rows in step, and says whether there are any.
pub fn mark_walks(context: &Context, cfg: &Cfg, divergence: &Divergence) -> bool {
    let mut any = false;
    for (found, &diverges) in cfg.loops.iter().zip(&divergence.loops) {
        let (header, latch) = (cfg.blocks[found.header], cfg.blocks[found.latch]);
        let body = header.instructions();
        if diverges || found.latch != found.header + 1 || body.iter().copied().any(is_opaque) {
            continue;
        }
        let accesses = body.iter().filter_map(|&instruction| Access::of(context, divergence, instruction));
        let walks =
            accesses.filter(|access| access.spread && step(context, &access.sum, header, latch) == Some(access.bytes));
        let Some(mut count) = walks.map(|access| access.most_joined()).max() else { continue };
        while count * body.len() > MOST_UNROLLED_INSTRUCTIONS {
            count /= 2;
        }
        if count > 1 {
            let request = Value::loop_node(Value::node(&[Value::label("llvm.loop.unroll.count"), Value::i32(count)]));
            latch.terminator().annotate("llvm.loop", Some(request));
            any = true;
        }
    }
    any
}

/// How far an address moves in each turn of a loop of one block.
fn step(context: &Context, sum: &Sum, body: Block, latch: Block) -> Option<i32> {
    let of = |value: Value| {
        if !value.is_instruction() || value.block() != body {
            return Some(0);
        }
        let from_latch = || value.incoming().into_iter().find(|&(_, from)| from == latch);
        let (next, _) = value.is(Opcode::LLVMPHI).then(from_latch)??;
        if value.ty().is_pointer() {
            return Sum::of(context.module.layout(), value).distance_to(&Sum::of(context.module.layout(), next));
        }
        let counts = next.is(Opcode::LLVMAdd) && next.operand(0) == value;
        counts.then(|| next.operand(1).as_int()?.try_into().ok())?
    };
    sum.terms
        .iter()
        .try_fold(of(sum.base)?, |total, &(term, scale)| Some(total.wrapping_add(of(term)?.wrapping_mul(scale))))
}

/// Whether no access may be moved past an instruction.
fn is_opaque(instruction: Value) -> bool {
    !memory::allows(Change::Move, instruction)
}

/// Says whether it joined any.
pub fn merge_accesses(context: &Context, item: Function, divergence: &Divergence) -> bool {
    let mut groups = Vec::new();
    for block in item.blocks() {
        for stretch in block.instructions().split(|&instruction| is_opaque(instruction)) {
            let mut accesses: Vec<_> =
                stretch.iter().filter_map(|&value| Access::of(context, divergence, value)).collect();
            for first in 0..accesses.len() {
                let end = accesses.len().min(first + WINDOW);
                groups.extend(std::iter::from_fn(|| take_group(&mut accesses[first..end])));
            }
        }
    }
    groups.iter().for_each(|group| group.join());
    !groups.is_empty()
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
    let below: Vec<usize> = (1..).take(first.most_joined() - 1).map_while(|element| at(-element)).collect();
    let mut members: Vec<usize> =
        below.into_iter().rev().chain((0..).map_while(at)).take(first.most_joined()).collect();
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
    fn join(&self) {
        let (place, distance) = self.place;
        let (builder, ty) = (Builder::before(place), place.accessed_type().vector(self.members.len()));
        builder.locate_like(place);
        let own = place.accessed_address().expect("it is an access");
        let lowest = if distance == 0 { own } else { builder.offset(own, Type::int(64).constant((-distance).into())) };
        let alignment = self.members.iter().map(|member| member.alignment()).min().unwrap_or(1);
        if place.is(Opcode::LLVMStore) {
            let whole = leaves::assemble(&builder, ty, &mut self.members.iter().map(|store| store.operand(0)));
            builder.store(whole, lowest).aligned(alignment);
            self.members.iter().for_each(|store| store.erase());
        } else {
            let elements = leaves::split(&builder, builder.load(ty, lowest).aligned(alignment));
            self.members.iter().zip(elements).for_each(|(load, element)| load.replace(element));
        }
    }
}
