//! Turns a function of one pack into a function of a whole work-group.
//!
//! A *region* is the code from the start, or from a barrier, up to the next barriers. Every pack runs a region
//! before any runs the next, and what a pack needs in a later region waits in the group's private memory.
//!
//! The code is cut in the same way where an item yields. Packs that have yielded take turns until none is left, and
//! only then does any pass a barrier.

mod carry_values;
mod loop_regions;
mod private;
mod relax_local_atomics;
mod unstable_loads;

pub use private::PrivateBytes;

use crate::analysis::{Cfg, Divergence, Effects, Rules, Schedule, Shape};
use crate::entry::Parameter;
use crate::memory::{self, Change};
use crate::prepare::Assumptions;
use crate::primitive::Primitive;
use crate::{Error, Pack, Passes, edit};
use ferricl_llvm::{Block, Function, Module, Opcode, Value};
use private::PrivateMemory;
use std::collections::HashSet;

/// A value that packs share stays in a register through every region. Past this many barriers, that would make the
/// code grow as their number squared, so each pack keeps its own copy in memory.
const MANY_BARRIERS: usize = 32;

/// Where a barrier or a yield was: `stop` ends in a jump to `resume`, which has no other predecessor.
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
    effects: &Effects,
    passes: &Passes,
) -> Result<PrivateBytes, Error> {
    let has_cuts = effects.has_barriers || effects.may_spin();
    if has_cuts {
        passes.shape_control()?;
    }
    let mut cuts = cut_at(function, Primitive::Yield);
    let yields = cuts.len();
    cuts.extend(cut_at(function, Primitive::Barrier));
    let may_be_in_step = has_cuts && yields == 0 && !passes.debug;
    let across_packs = if may_be_in_step { in_step(module, function, &cuts, assumed) } else { None };

    // The body's own entry becomes an ordinary block, behind one that runs once.
    let start = function.entry();
    let setup = function.add_block();
    setup.move_before(start);
    ferricl_llvm::Builder::at_end(setup).jump(start);

    let mut memory = PrivateMemory::new(module.layout(), setup, has_cuts);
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
        yields,
        in_step: !has_cuts || across_packs.is_some(),
        may_copy: !passes.debug && yields == 0,
    };
    let bytes = loop_regions::loop_regions(&regions, pack, assumed, memory);

    relax_local_atomics::relax_local_atomics(module);
    // With the barriers gone, nothing else touches this memory while the function runs.
    for memory in [Parameter::Local, Parameter::Private] {
        function.add_attribute(memory.place(), "noalias", 0);
    }
    Ok(bytes)
}

fn cut_at(function: Function, primitive: Primitive) -> Vec<Cut> {
    let mut calls = function.instructions();
    calls.retain(|&call| Primitive::called_by(call) == Some(primitive));
    let stops: Vec<Block> = calls.iter().map(|&call| edit::split_before(call)).collect();
    calls.into_iter().for_each(Value::erase);
    stops.into_iter().map(|stop| Cut { stop, resume: stop.successors()[0] }).collect()
}

/// Finds which values differ between packs, if all packs are sure to reach the same barriers.
fn in_step(module: &Module, function: Function, cuts: &[Cut], assumed: &Assumptions) -> Option<Divergence> {
    let cfg = Cfg::of(function);
    let analyse = |unstable: &HashSet<Value>| {
        let given = |value: Value| {
            let own = value.is(Opcode::LLVMAlloca)
                || value.is(Opcode::LLVMLoad) && (!memory::allows(Change::Drop, value) || unstable.contains(&value))
                || Primitive::called_by(value).is_some();
            own.then_some(Shape::Varying)
        };
        Divergence::of(&cfg, &Rules { layout: module.layout(), lanes: 1, small_buffers: false, given: &given })
    };
    // Every item uses a value that decides on a barrier, so it would be a race for one of them to change it.
    let divergence = analyse(&HashSet::new());
    let schedule = Schedule::of(&cfg, &divergence);
    if !cuts.iter().all(|cut| schedule.steps[cfg.number(cut.stop)].has_all()) {
        return None;
    }
    if cuts.len() > MANY_BARRIERS {
        return Some(divergence);
    }
    let unstable = unstable_loads::unstable_loads(function, cuts, &divergence, assumed.apart);
    Some(if unstable.is_empty() { divergence } else { analyse(&unstable) })
}
