//! Gives each lane its own copy of the private variables that remain in memory.
//!
//! If every access to a variable can be seen, the copies are interleaved word by word, so that lanes which use the same
//! index touch neighbouring words. Otherwise the copies lie one after another.

use crate::analysis::offset_of;
use crate::cost;
use crate::error::Result;
use crate::ir::memory::{self, Change};
use crate::ir::{components, edit, primitive};
use crate::kernel::Kernel;
use crate::plan::VectorPlan;
use ferricl_llvm::{Builder, Function, IntPredicate, Layout, Module, Opcode, Type, Value};
use std::collections::HashMap;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    for function in kernel.definitions() {
        replicate(
            kernel.module,
            function,
            if function == kernel.entry() { kernel.plan } else { kernel.plan.one_part() },
        );
    }
    Ok(())
}

fn replicate(module: &Module, function: Function, plan: VectorPlan) {
    let (layout, items) = (module.layout(), plan.items());
    for variable in function.instructions().into_iter().filter(|value| value.is(Opcode::LLVMAlloca)) {
        edit::forget_lifetime(variable);
        let found = Uses::of(variable).filter(|_| plan.lanes > 1).map(|found| {
            found.bulk.into_iter().for_each(expand);
            Uses::of(variable).expect("expanding components only loads and stores")
        });
        let accesses = found.iter().flat_map(|found| &found.accesses);
        let word = accesses.map(|&access| piece_bytes(layout, access)).max().unwrap_or(1);
        // A cast can make the word larger than the variable's own alignment.
        let size = layout.size(variable.allocated_type()).next_multiple_of(variable.alignment().max(word));
        let builder = Builder::before(variable);
        let copies = builder
            .alloca(Type::int(8).array(size * items as u64))
            .aligned(variable.alignment().max(cost::CACHE_LINE_BYTES));
        let lane = primitive::lane(module, &builder);
        let own = |distance| builder.offset(copies, builder.mul(lane, Value::i64(distance)));
        match found {
            Some(found) => {
                interleave(&Interleaving { layout, start: own(word), word, items: items as u64 }, variable, &found)
            }
            None => variable.replace(own(size)),
        }
    }
}

/// Everything that uses a variable, when its address goes nowhere else.
#[derive(Default)]
struct Uses {
    /// Each after its base.
    addresses: Vec<Value>,
    accesses: Vec<Value>,
    /// Fills and copies.
    bulk: Vec<Value>,
}

impl Uses {
    fn of(variable: Value) -> Option<Self> {
        let (mut found, mut unvisited) = (Self::default(), vec![variable]);
        while let Some(pointer) = unvisited.pop() {
            for user in pointer.users() {
                match user.opcode() {
                    Opcode::LLVMGetElementPtr if !user.ty().is_vector() => {
                        found.addresses.push(user);
                        unvisited.push(user);
                    }
                    Opcode::LLVMLoad if is_plain(user) => found.accesses.push(user),
                    Opcode::LLVMStore if user.operand(0) != pointer && is_plain(user) => found.accesses.push(user),
                    Opcode::LLVMCall if found.bulk.contains(&user) => {}
                    Opcode::LLVMCall if can_expand(user) => found.bulk.push(user),
                    _ => return None,
                }
            }
        }
        Some(found)
    }
}

fn is_plain(access: Value) -> bool {
    let element = access.accessed_type().scalar();
    let whole_pointer = access.accessed_type().is_pointer() && access.alignment() >= 8;
    memory::allows(Change::Widen, access)
        && (element.is_floating_point()
            || whole_pointer
            || element.is_int() && [8, 16, 32, 64].contains(&element.bits()))
}

/// The size of the pieces of an access that are sure not to straddle two words.
fn piece_bytes(layout: Layout, access: Value) -> u64 {
    layout.size(access.accessed_type().scalar()).min(access.alignment())
}

fn intrinsic_name(call: Value) -> String {
    call.callee().and_then(Function::intrinsic_name).unwrap_or_default()
}

fn can_expand(call: Value) -> bool {
    matches!(intrinsic_name(call).as_str(), "memset" | "memcpy") && call.operand(2).as_index().is_some()
}

/// Replaces a call that [`can_expand`] with loads and stores.
fn expand(call: Value) {
    let (name, builder) = (intrinsic_name(call), Builder::before(call));
    let length = call.operand(2).as_index().unwrap_or(0) as u64;
    let (target, source) = (call.operand(0), call.operand(1));
    let (bytes, ty) = if length.is_multiple_of(4) { (4, Type::int(32)) } else { (1, Type::int(8)) };
    let qualified = |access: Value| {
        access.set_volatile(call.operand(3) == Value::bool(true));
        access
    };
    let step = |offset| {
        let at = |pointer| builder.offset(pointer, offset);
        let word = if name == "memset" {
            builder.mul(builder.resize(source, ty, false), ty.constant(0x0101_0101))
        } else {
            qualified(builder.load(ty, at(source)).aligned(call.argument_alignment(1).min(bytes)))
        };
        qualified(builder.store(word, at(target)).aligned(call.argument_alignment(0).min(bytes)));
    };
    if length / bytes <= cost::MAX_UNROLLED_WORDS {
        (0..length / bytes).for_each(|index| step(Value::i64(index * bytes)));
    } else {
        let (before, after) = (edit::split_before(call), call.block());
        let body = Builder::at_end(before).add_block();
        edit::redirect(before, after, body);
        builder.move_to(body);
        let offset = builder.phi(Type::int(64));
        step(offset);
        let next = builder.add_without_wrap(offset, Value::i64(bytes));
        offset.add_incoming(Value::i64(0), before);
        offset.add_incoming(next, body);
        builder.branch(builder.compare(IntPredicate::LLVMIntULT, next, Value::i64(length)), body, after);
    }
    call.erase();
}

struct Interleaving {
    layout: Layout,
    /// The first word of this lane's copy.
    start: Value,
    word: u64,
    items: u64,
}

fn interleave(copies: &Interleaving, variable: Value, found: &Uses) {
    let mut offsets = HashMap::from([(variable, Value::i64(0))]);
    for &address in &found.addresses {
        let (builder, offset) = (Builder::before(address), offset_of(copies.layout, address));
        let ty = Type::int(64);
        let terms = offset
            .scaled
            .iter()
            .map(|&(index, scale)| builder.mul(builder.resize(index, ty, true), ty.constant(scale)));
        let base = builder.add(offsets[&address.operand(0)], ty.constant(offset.constant));
        offsets.insert(address, terms.fold(base, |sum, term| builder.add(sum, term)));
    }
    for &access in &found.accesses {
        let pointer = access.operand(usize::from(access.is(Opcode::LLVMStore)));
        copies.access(access, offsets[&pointer]);
    }
    found.addresses.iter().rev().for_each(|address| address.erase());
    variable.erase();
}

impl Interleaving {
    fn access(&self, access: Value, offset: Value) {
        let (builder, ty) = (Builder::before(access), access.accessed_type());
        let bytes = piece_bytes(self.layout, access);
        let count = usize::try_from(self.layout.stored_size(ty) / bytes).expect("an access is small");
        let whole = bytes == self.layout.size(ty.scalar());
        let piece = if whole { ty.scalar() } else { Type::int(u32::try_from(8 * bytes).expect("a piece is small")) };
        let pieces = if count > 1 { piece.vector(count) } else { piece };
        let addresses = (0..count as u64)
            .map(|index| self.address(&builder, builder.add(offset, Value::i64(index * bytes)), bytes));
        if access.is(Opcode::LLVMLoad) {
            let mut loads =
                addresses.map(|address| memory::qualify_like(builder.load(piece, address).aligned(bytes), access));
            access.replace(builder.bit_cast(components::assemble(&builder, pieces, &mut loads), ty));
        } else {
            let values = components::split(&builder, builder.bit_cast(access.operand(0), pieces));
            for (value, address) in values.into_iter().zip(addresses) {
                memory::qualify_like(builder.store(value, address).aligned(bytes), access);
            }
            access.erase();
        }
    }

    fn address(&self, builder: &Builder, offset: Value, bytes: u64) -> Value {
        let spread = |words| builder.mul(words, Value::i64(self.items));
        if bytes == self.word {
            return builder.offset(self.start, spread(offset));
        }
        let within = builder.and(offset, Value::i64(self.word - 1));
        builder.offset(self.start, builder.add(spread(builder.sub(offset, within)), within))
    }
}
