//! Changes to a function's blocks that LLVM's C API lacks.

use ferricl_llvm::{Block, Builder, Opcode, Value};
use std::collections::{HashMap, HashSet};

/// Moves what comes before `instruction` into a new block, which is returned. The new block takes over the old
/// one's predecessors and jumps to it, so no phi elsewhere changes.
pub fn split_before(instruction: Value) -> Block {
    let tail = instruction.block();
    let head = tail.function().add_block();
    head.move_before(tail);
    for branch in tail.value().users() {
        redirect(branch.block(), tail, head);
    }
    let builder = Builder::at_end(head);
    while let Some(first) = tail.first().filter(|&first| first != instruction) {
        builder.insert(first.detach());
    }
    builder.jump(tail);
    head
}

/// Makes `block` branch to `to` wherever it branched to `from`.
pub fn redirect(block: Block, from: Block, to: Block) {
    for (index, _) in block.successors().into_iter().enumerate().filter(|&(_, successor)| successor == from) {
        block.terminator().set_successor(index, to);
    }
}

/// Puts a new block on the edge from `from` to `to`.
pub fn split_edge(from: Block, to: Block) {
    let middle = Builder::at_end(from).add_block();
    redirect(from, to, middle);
    Builder::at_end(middle).jump(to);
    for old in to.phis() {
        let new = Builder::before(old).phi(old.ty());
        let (moved, kept): (Vec<_>, Vec<_>) = old.incoming().into_iter().partition(|&(_, block)| block == from);
        for (value, block) in kept.into_iter().chain([(moved[0].0, middle)]) {
            new.add_incoming(value, block);
        }
        old.replace(new);
    }
}

/// A builder just after an instruction, and after any phis that follow it.
pub fn after(instruction: Value) -> Builder {
    let mut later = std::iter::successors(instruction.next(), |next| next.next());
    Builder::before(later.find(|next| !next.is(Opcode::LLVMPHI)).expect("a block ends in a terminator"))
}

/// Drops the markers of when a variable is alive. LLVM allows them only while it is an `alloca` of its own.
pub fn forget_lifetime(variable: Value) {
    let marks_lifetime = |user: &Value| user.callee().is_some_and(|f| f.name().starts_with("llvm.lifetime"));
    variable.users().into_iter().filter(marks_lifetime).for_each(Value::erase);
}

/// One operand of one instruction.
#[derive(Clone, Copy)]
pub struct Use {
    pub user: Value,
    pub operand: usize,
    /// The instruction before which the value is needed: for a phi, the end of the block that it comes from.
    pub point: Value,
}

/// The uses of `value` by instructions.
pub fn uses(value: Value) -> Vec<Use> {
    let mut seen = HashSet::new();
    let users = value.users().into_iter().filter(|&user| user.is_instruction() && seen.insert(user));
    let of_user = |user: Value| {
        let incoming = user.is(Opcode::LLVMPHI).then(|| user.incoming());
        let operands = user.operands().into_iter().enumerate().filter(|&(_, operand)| operand == value);
        let point = move |operand: usize| incoming.as_ref().map_or(user, |from| from[operand].1.terminator());
        operands.map(move |(operand, _)| Use { user, operand, point: point(operand) })
    };
    users.flat_map(of_user).collect()
}

/// Gives each of `uses` a value that `make` builds just before it. Uses at one point share a value, as the
/// entries of a phi for one block must.
pub fn replace_each(uses: impl IntoIterator<Item = Use>, mut make: impl FnMut(&Builder) -> Value) {
    let mut made = HashMap::new();
    for Use { user, operand, point } in uses {
        user.set_operand(operand, *made.entry(point).or_insert_with(|| make(&Builder::before(point))));
    }
}

/// Adds a copy of some blocks to their function, and gives the twin of each block and instruction. A phi's twin has only
/// the edges from the other twins.
pub fn copy_blocks(blocks: &[Block]) -> HashMap<Value, Value> {
    let (mut twins, mut pairs) = (HashMap::new(), Vec::new());
    for block in blocks {
        let builder = Builder::at_end(block.function().add_block());
        twins.insert(block.value(), builder.block().value());
        for old in block.instructions() {
            let new = if old.is(Opcode::LLVMPHI) { builder.phi(old.ty()) } else { builder.insert(old.duplicate()) };
            twins.insert(old, new);
            pairs.push((old, new));
        }
    }
    let twin = |value| twins.get(&value).copied().unwrap_or(value);
    for (old, new) in pairs {
        if old.is(Opcode::LLVMPHI) {
            for (value, from) in old.incoming() {
                if let Some(from) = twins.get(&from.value()).and_then(|from| from.as_block()) {
                    new.add_incoming(twin(value), from);
                }
            }
        } else {
            old.operands().into_iter().enumerate().for_each(|(index, operand)| new.set_operand(index, twin(operand)));
        }
    }
    twins
}
