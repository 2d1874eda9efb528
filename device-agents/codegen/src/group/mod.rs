//! Turns a function of one pack into a function of a whole work-group.
//!
//! A *region* is the code from the start, or from a barrier, up to the next barriers. Every pack runs a region
//! before any runs the next, and what a pack needs in a later region waits in the group's private memory.

mod carry_values;
mod loop_regions;
mod private;
mod relax_local_atomics;

pub use private::PrivateBytes;

use crate::analysis::{Cfg, Divergence, Rules, Schedule, Shape};
use crate::prepare::{Assumptions, Parameter};
use crate::primitive::Primitive;
use crate::{Error, Pack, Passes, edit};
use ferricl_llvm::{Block, Function, Module, Opcode, Value};
use private::PrivateMemory;

/// A value that packs share stays in a register through every region. Past this many barriers, that would make the
/// code grow as their number squared, so each pack keeps its own copy in memory.
const MANY_BARRIERS: usize = 32;

/// Where a barrier was: `stop` ends in a jump to `resume`, which has no other predecessor.
#[derive(Clone, Copy)]
struct Cut {
    stop: Block,
    resume: Block,
}

pub fn run_packs(
    module: &Module,
    function: Function,
    pack: Pack,
    assumed: &Assumptions,
    passes: &Passes,
) -> Result<PrivateBytes, Error> {
    let has_barriers = Primitive::is_used(module, |primitive| primitive == Primitive::Barrier);
    if has_barriers {
        passes.shape_control()?;
    }
    let cuts = cut_at_barriers(function);
    let across_packs = if has_barriers && !passes.debug { in_step(module, function, &cuts) } else { None };

    // The body's own entry becomes an ordinary block, behind one that runs once.
    let start = function.entry();
    let setup = function.add_block();
    setup.move_before(start);
    ferricl_llvm::Builder::at_end(setup).jump(start);

    let mut memory = PrivateMemory::new(module.layout(), setup, has_barriers);
    memory.place_variables(function, passes.debug);
    let shared = carry_values::carry_values(
        function,
        &cuts,
        across_packs.as_ref().filter(|_| cuts.len() <= MANY_BARRIERS),
        &mut memory,
    );
    let regions = loop_regions::Regions {
        setup,
        start,
        cuts: &cuts,
        shared: &shared,
        in_step: !has_barriers || across_packs.is_some(),
        may_copy: !passes.debug,
    };
    let bytes = loop_regions::loop_regions(&regions, pack, assumed, memory);

    relax_local_atomics::relax_local_atomics(module);
    // With the barriers gone, nothing else touches this memory while the function runs.
    for memory in [Parameter::Local, Parameter::Private] {
        function.add_attribute(memory.place(), "noalias", 0);
    }
    Ok(bytes)
}

fn cut_at_barriers(function: Function) -> Vec<Cut> {
    let barriers = function.instructions().into_iter();
    let barriers: Vec<Value> =
        barriers.filter(|&call| Primitive::called_by(call) == Some(Primitive::Barrier)).collect();
    let stops: Vec<Block> = barriers.iter().map(|&barrier| edit::split_before(barrier)).collect();
    barriers.into_iter().for_each(Value::erase);
    stops.into_iter().map(|stop| Cut { stop, resume: stop.successors()[0] }).collect()
}

/// Finds which values differ between packs, if all packs are sure to reach the same barriers.
fn in_step(module: &Module, function: Function, cuts: &[Cut]) -> Option<Divergence> {
    let given = |value: Value| {
        let own = value.is(Opcode::LLVMAlloca)
            || value.is(Opcode::LLVMLoad) && (value.is_volatile() || value.is_atomic())
            || Primitive::called_by(value).is_some();
        own.then_some(Shape::Varying)
    };
    let cfg = Cfg::of(function);
    let divergence =
        Divergence::of(&cfg, &Rules { layout: module.layout(), lanes: 1, small_buffers: false, given: &given });
    let schedule = Schedule::of(&cfg, &divergence);
    cuts.iter().all(|cut| schedule.steps[cfg.number(cut.stop)].has_all()).then_some(divergence)
}
