//! Turns the compare-and-exchange loop that adds to a shared `float` or `double` into one atomic addition.
//!
//! OpenCL has no such function, so programs write `do old = *p; while (atomic_cmpxchg(p, old, old + x) != old);`. In
//! SIMD lanes that share `p`, only one lane would succeed in each iteration.

use crate::error::Result;
use crate::ir::memory::{self, Change};
use crate::kernel::Kernel;
use ferricl_llvm::{AtomicOperation, Block, Builder, IntPredicate, Opcode, Value};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let blocks = kernel.definitions().flat_map(|function| function.blocks());
    let loops: Vec<AddingLoop> = blocks.filter(|_| !kernel.assumed.scalar).filter_map(AddingLoop::of).collect();
    if loops.is_empty() {
        return Ok(());
    }
    loops.iter().for_each(AddingLoop::replace);
    kernel.run_llvm("function(instsimplify,simplifycfg,adce)")
}

/// A loop of one block.
struct AddingLoop {
    exchange: Value,
    /// The load or the phi that gives the value which the exchange expects.
    guess: Value,
    addend: Value,
    subtracts: bool,
    /// The branch's condition when the exchange has succeeded.
    on_success: bool,
}

fn without_casts(mut value: Value) -> Value {
    while value.is(Opcode::LLVMBitCast) {
        value = value.operand(0);
    }
    value
}

impl AddingLoop {
    fn of(block: Block) -> Option<Self> {
        let (successors, body) = (block.successors(), block.instructions());
        let condition = block.terminator().condition().filter(|_| block.terminator().is(Opcode::LLVMBr))?;
        let on_success = successors.iter().position(|&next| next == block)? == 1;
        let exchange = body.iter().copied().find(|value| value.is(Opcode::LLVMAtomicCmpXchg))?;
        let is_invariant = |value: Value| !value.is_instruction() || value.block() != block;
        let is_member = |value: Value, index| {
            value.is(Opcode::LLVMExtractValue) && value.operand(0) == exchange && value.member_path() == [index]
        };
        let (address, guess, sum) =
            (exchange.operand(0), without_casts(exchange.operand(1)), without_casts(exchange.operand(2)));

        let subtracts = sum.is(Opcode::LLVMFSub);
        let operands = (subtracts || sum.is(Opcode::LLVMFAdd)).then(|| sum.operands())?;
        let side = (0..if subtracts { 1 } else { 2 }).find(|&side| without_casts(operands[side]) == guess)?;
        let addend = operands[1 - side];

        let is_found = |value| is_member(without_casts(value), 0);
        let is_fresh = |value: Value| value.is(Opcode::LLVMLoad) && value.operand(0) == address && !is_invariant(value);
        let guesses_anew = is_fresh(guess)
            || guess.is(Opcode::LLVMPHI)
                && block.phis() == [guess]
                && guess.incoming().into_iter().all(|(value, from)| from != block || is_found(value));
        let tests_success = if condition.is(Opcode::LLVMICmp) {
            let [one, other] = [0, 1].map(|side| without_casts(condition.operand(side)));
            let wanted = if on_success { IntPredicate::LLVMIntEQ } else { IntPredicate::LLVMIntNE };
            condition.int_predicate() == wanted && (is_found(one) && other == guess || is_found(other) && one == guess)
        } else {
            on_success && is_member(condition, 1)
        };
        let only_computes = |&value: &Value| {
            [exchange, guess].contains(&value)
                || memory::allows(Change::Speculate, value) && !value.is(Opcode::LLVMPHI) && !value.is(Opcode::LLVMLoad)
        };
        let is_simple = is_invariant(address) && is_invariant(addend) && !addend.ty().is_vector();
        (is_simple && guesses_anew && tests_success && successors[0] != successors[1] && body.iter().all(only_computes))
            .then_some(Self { exchange, guess, addend, subtracts, on_success })
    }

    /// Leaves the block as if its first guess had been right.
    fn replace(&self) {
        let (block, exchange) = (self.exchange.block(), self.exchange);
        let first = block.instructions().into_iter().find(|value| !value.is(Opcode::LLVMPHI));
        let builder = Builder::before(first.expect("a block ends in a terminator"));
        builder.locate_like(exchange);
        let addend = if self.subtracts { builder.negate_float(self.addend) } else { self.addend };
        let old = builder.atomic_update(AtomicOperation::LLVMAtomicRMWBinOpFAdd, exchange.operand(0), addend, exchange);
        let found = builder.bit_cast(old, exchange.operand(1).ty());
        let result = builder.insert_value(builder.insert_value(exchange.ty().poison(), 0, found), 1, Value::bool(true));
        self.guess.replace(builder.bit_cast(old, self.guess.ty()));
        exchange.replace(result);
        block.terminator().set_operand(0, Value::bool(self.on_success));
    }
}
