//! Unrolls the loops in which each work-item goes along a row of its own, so that `merge_accesses` finds neighbours.

use super::merge_accesses::Access;
use super::normalise_control_flow;
use crate::analysis::{Analysis, Sum};
use crate::cost;
use crate::error::Result;
use crate::ir::memory::{self, Change};
use crate::kernel::{COMBINE, Kernel};
use ferricl_llvm::{Block, Opcode, Value};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    kernel.has_row_loops = kernel.assumed.small_buffers && mark_row_loops(kernel, &kernel.analyse(kernel.plan));
    if !kernel.has_row_loops {
        return Ok(());
    }
    let unroll = "loop-unroll<no-partial;no-peeling;no-runtime;no-upperbound>";
    kernel.run_llvm(&format!("function(simplifycfg,{unroll},early-cse<memssa>,{COMBINE},simplifycfg)"))?;
    normalise_control_flow::run(kernel)
}

/// Asks LLVM to unroll them, and says whether there are any.
fn mark_row_loops(kernel: &Kernel, Analysis { cfg, divergence, .. }: &Analysis) -> bool {
    let mut any = false;
    for (found, &diverges) in cfg.loops.iter().zip(&divergence.loops) {
        let (header, latch) = (cfg.blocks[found.header], cfg.blocks[found.latch]);
        let body = header.instructions();
        if diverges || found.latch != found.header + 1 || !body.iter().all(|&value| memory::allows(Change::Move, value))
        {
            continue;
        }
        let accesses = body.iter().filter_map(|&instruction| Access::of(kernel, divergence, instruction));
        let along_rows = accesses.filter(|access| {
            access.spread
                && step(kernel, &access.sum, header, latch)
                    .is_some_and(|step| [access.bytes, -access.bytes].contains(&step))
        });
        let Some(mut count) = along_rows.map(|access| access.most_merged()).max() else { continue };
        while count * body.len() > cost::MAX_UNROLLED_INSTRUCTIONS {
            count /= 2;
        }
        if count > 1 {
            let request =
                Value::loop_node(Value::node(&[Value::metadata_string("llvm.loop.unroll.count"), Value::i32(count)]));
            latch.terminator().set_metadata("llvm.loop", Some(request));
            any = true;
        }
    }
    any
}

/// How far an address moves in each iteration of a loop of one block.
fn step(kernel: &Kernel, sum: &Sum, body: Block, latch: Block) -> Option<i32> {
    let of = |value: Value| {
        if !value.is_instruction() || value.block() != body {
            return Some(0);
        }
        let from_latch = || value.incoming().into_iter().find(|&(_, from)| from == latch);
        let (next, _) = value.is(Opcode::LLVMPHI).then(from_latch)??;
        if value.ty().is_pointer() {
            return Sum::of(kernel.module.layout(), value).distance_to(&Sum::of(kernel.module.layout(), next));
        }
        let counts = next.is(Opcode::LLVMAdd) && next.operand(0) == value;
        counts.then(|| next.operand(1).as_int()?.try_into().ok())?
    };
    sum.terms
        .iter()
        .try_fold(of(sum.base)?, |total, &(term, scale)| Some(total.wrapping_add(of(term)?.wrapping_mul(scale))))
}
