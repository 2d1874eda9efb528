//! Turns the function of one iteration into the function of a whole work-group.
//!
//! A *region* is the code from the start, or from a barrier, up to the next barriers. Each region gets a loop over the
//! work-group, so every work-item has run it before any runs the next. A value that a later region needs is kept in
//! the group's private memory.
//!
//! The code is split in the same way where a work-item yields. Those that have yielded take turns until none is left,
//! and only then does any pass a barrier.

mod carry_values;
mod cuts;
mod loop_regions;
mod private;
mod unstable_loads;

use crate::analysis::{Cfg, Divergence, Rules, Schedule, Shape};
use crate::assumptions::Assumptions;
use crate::cost;
use crate::error::Result;
use crate::ir::entry::Parameter;
use crate::ir::memory::{self, Change};
use crate::ir::primitive::Primitive;
use crate::kernel::Kernel;
use cuts::{Cut, cut_at};
use ferricl_llvm::{Function, Module, Opcode, Value};
use private::PrivateMemory;
use std::collections::HashSet;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let (module, function, assumed) = (kernel.module, kernel.entry(), &kernel.assumed);
    let has_cuts = kernel.effects.has_barriers || kernel.effects.may_spin();
    let mut cuts = cut_at(function, Primitive::Yield);
    let yields = cuts.len();
    cuts.extend(cut_at(function, Primitive::Barrier));
    let may_be_converged = has_cuts && yields == 0 && !kernel.debug;
    let across_iterations = if may_be_converged { find_if_converged(module, function, &cuts, assumed) } else { None };

    // The body's own entry becomes an ordinary block, behind one that runs once.
    let start = function.entry();
    let setup = function.add_block();
    setup.move_before(start);
    ferricl_llvm::Builder::at_end(setup).jump(start);

    let mut memory = PrivateMemory::new(module.layout(), setup, has_cuts);
    memory.place_variables(function, kernel.debug);
    let shared = carry_values::carry_values(
        function,
        &cuts,
        across_iterations.as_ref().filter(|_| cuts.len() <= cost::MAX_BARRIERS_WITH_SHARED_VALUES),
        &mut memory,
    );
    let regions = loop_regions::Regions {
        setup,
        start,
        cuts: &cuts,
        shared: &shared,
        yields,
        converged: !has_cuts || across_iterations.is_some(),
        may_copy: !kernel.debug && yields == 0,
    };
    let bytes = loop_regions::loop_regions(&regions, kernel.plan, assumed, memory);
    (kernel.code.private_bytes, kernel.code.private_bytes_per_iteration) = (bytes.shared, bytes.per_iteration);

    // With the barriers gone, nothing else touches this memory while the function runs.
    for memory in [Parameter::Local, Parameter::Private] {
        function.add_attribute(memory.place(), "noalias", 0);
    }
    Ok(())
}

/// Finds which values differ between iterations, if all iterations are sure to reach the same barriers.
fn find_if_converged(module: &Module, function: Function, cuts: &[Cut], assumed: &Assumptions) -> Option<Divergence> {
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
    // Every work-item uses a value that decides on a barrier, so it would be a race for one of them to change it.
    let divergence = analyse(&HashSet::new());
    let schedule = Schedule::of(&cfg, &divergence);
    if !cuts.iter().all(|cut| schedule.steps[cfg.number(cut.stop)].has_all()) {
        return None;
    }
    if cuts.len() > cost::MAX_BARRIERS_WITH_SHARED_VALUES {
        return Some(divergence);
    }
    let unstable = unstable_loads::unstable_loads(function, cuts, &divergence, assumed.noalias);
    Some(if unstable.is_empty() { divergence } else { analyse(&unstable) })
}
