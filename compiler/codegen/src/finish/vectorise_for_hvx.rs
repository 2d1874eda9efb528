//! Has LLVM vectorise the innermost loops of a kernel with HVX, if it computes only on integers.
//!
//! The DSP's code is made before anything is known about a launch. LLVM's vectoriser suits that: it tests at run time
//! whether buffers overlap, and leaves the rest of a row to scalar code. HVX on V67 has no floating point.

use crate::error::Result;
use crate::ir::edit;
use crate::kernel::{COMBINE, Kernel};
use ferricl_llvm::{Block, Builder, Opcode, Value};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let has_floats = || {
        kernel.definitions().flat_map(|function| function.instructions()).any(|value| value.ty().is_floating_point())
    };
    if !kernel.target.is_hexagon() || kernel.debug || has_floats() {
        return Ok(());
    }
    kernel.entry().instructions().into_iter().for_each(narrow_sum);
    for header in kernel.entry().blocks() {
        leave_at_guard(header);
    }
    // Unswitching removes a guard that is the same for a whole row, as `y < height` is.
    kernel.run_llvm(&format!(
        "function(loop-mssa(simple-loop-unswitch<nontrivial>),simplifycfg,loop-vectorize,{COMBINE},simplifycfg)"
    ))
}

/// An id is a sum of 64-bit numbers, which HVX lacks. Its lower half is the sum of theirs.
fn narrow_sum(value: Value) {
    if value.is(Opcode::LLVMTrunc) && value.operand(0).is(Opcode::LLVMAdd) {
        let builder = Builder::before(value);
        let [a, b] = [0, 1].map(|index| builder.resize(value.operand(0).operand(index), value.ty(), false));
        value.replace(builder.add(a, b));
    }
}

/// Makes an iteration that fails a guard such as `if (i < n)` leave its loop, which is then entered again at the next.
/// LLVM can count the iterations up to that exit, and so needs no masks. HVX's masked load would read every lane,
/// however far past a buffer.
fn leave_at_guard(header: Block) -> Option<()> {
    let (&[counter], &[one, other]) = (&header.phis()[..], &header.successors()[..]) else { return None };
    let (next, latch) = counter.incoming().into_iter().find(|&(_, from)| [one, other].contains(&from))?;
    let (first, before) = counter.incoming().into_iter().find(|&(_, from)| from != latch)?;
    let &[step, test, branch] = &latch.instructions()[..] else { return None };
    let exit = latch.successors().into_iter().find(|&block| block != header)?;
    let is_pure = |value: &Value| value.accessed_address().is_none() && !value.is(Opcode::LLVMCall);
    // The copy of the test is reached from the header, so its limit must be known there.
    let is_known = |limit: Value| !limit.is_instruction() || header.function().blocks()[0] == limit.block();
    let only_counts = step == next
        && step.is(Opcode::LLVMAdd)
        && step.operand(0) == counter
        && step.operand(1).is_constant()
        && step.users().iter().all(|user| [counter, test].contains(user))
        && branch.condition() == Some(test)
        && test.is(Opcode::LLVMICmp)
        && test.users().len() == 1
        && test.operand(0) == step
        && is_known(test.operand(1));
    // `&&` makes a chain of guards.
    let past_guard = |block: Block| {
        let &[one, other] = &block.successors()[..] else { return None };
        let is_guard = (one == latch) != (other == latch) && block.instructions().iter().all(is_pure);
        is_guard.then_some(if one == latch { other } else { one })
    };
    let chain =
        std::iter::successors(Some(header), |&block| past_guard(block).filter(|next| next.predecessors() == [block]));
    let guards: Vec<Block> = chain.filter(|&block| past_guard(block).is_some()).collect();
    if !only_counts || guards.is_empty() || counter.incoming().len() != 2 || !exit.phis().is_empty() {
        return None;
    }

    edit::split_edge(before, header);
    let entry = header.predecessors().into_iter().find(|&block| block != latch)?;
    let start = Builder::at_start(entry).phi(counter.ty());
    let place = header.phis()[0].incoming().iter().position(|&(_, from)| from == entry)?;
    header.phis()[0].set_operand(place, start);

    let skip = header.function().add_block();
    let builder = Builder::at_end(skip);
    let [step, test] = [step, test].map(|value| builder.insert(value.duplicate()));
    test.set_operand(0, step);
    let [then, otherwise] = [0, 1].map(|index| if latch.successors()[index] == header { entry } else { exit });
    builder.branch(test, then, otherwise);
    start.add_incoming(first, before);
    start.add_incoming(step, skip);
    guards.into_iter().for_each(|guard| edit::redirect(guard, latch, skip));
    Some(())
}
