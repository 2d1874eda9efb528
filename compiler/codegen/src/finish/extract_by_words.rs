//! Takes a gather's indices out of their vector 64 bits at a time, and splits them in general registers.
//!
//! Moves out of vector registers are what limits a load for each lane. This runs last, since the optimiser would undo
//! it.

use crate::error::Result;
use crate::kernel::Kernel;
use ferricl_llvm::{Builder, Opcode, Type, Value};
use std::collections::HashMap;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    for block in kernel.definitions().filter(|_| kernel.plan.lanes > 1).flat_map(|function| function.blocks()) {
        let indices = Vec::from_iter(block.instructions().into_iter().filter_map(Index::of));
        let mut counts = HashMap::<_, usize>::new();
        indices.iter().for_each(|index| *counts.entry(index.word).or_default() += 1);
        let mut words = HashMap::new();
        for Index { element, word: (vector, word), shift } in indices.into_iter().filter(|it| counts[&it.word] > 1) {
            let (builder, ty) = (Builder::before(element), Type::int(64));
            let count = vector.ty().lanes() * element.ty().bits() as usize / 64;
            // One lane that is poison must not spoil its neighbours. The word is opaque because LLVM 22, when it sees
            // a frozen `and` behind it, wrongly takes its upper half for zero.
            let extract = || {
                let words = builder.bit_cast(builder.freeze(vector), ty.vector(count));
                builder.opaque(builder.extract(words, Value::i32(word)))
            };
            let word = *words.entry((vector, word)).or_insert_with(extract);
            element.replace(builder.resize(
                builder.binary(Opcode::LLVMLShr, word, Value::i64(shift)),
                element.ty(),
                false,
            ));
        }
    }
    Ok(())
}

struct Index {
    element: Value,
    /// Its vector, and which of that vector's 64-bit words holds it.
    word: (Value, usize),
    shift: u64,
}

impl Index {
    fn of(element: Value) -> Option<Self> {
        let is_narrow = element.ty().is_int() && [8, 16, 32].contains(&element.ty().bits());
        let lane = (element.is(Opcode::LLVMExtractElement) && is_narrow).then(|| element.operand(1).as_index())??;
        let (vector, bits) = (element.operand(0), element.ty().bits() as usize);
        let is_index = element.users().into_iter().all(|user| user.is_cast() || user.is(Opcode::LLVMGetElementPtr));
        (is_index && lane < vector.ty().lanes() && (vector.ty().lanes() * bits).is_multiple_of(64)).then_some(Self {
            element,
            word: (vector, lane * bits / 64),
            shift: (lane * bits % 64) as u64,
        })
    }
}
