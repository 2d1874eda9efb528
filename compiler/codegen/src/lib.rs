//! Turns one kernel into machine code that runs a whole work-group.
//!
//! The kernel starts as a function of one work-item. [`prepare`] simplifies it, [`vectorise`] makes it a
//! function of one *pack* of items in SIMD lanes, and [`group`] cuts it at its barriers and loops over the
//! packs. The scalar path is the same without the middle step: its packs hold one item.

#![forbid(unsafe_code)]

mod analysis;
mod edit;
mod entry;
mod group;
mod memory;
mod pack;
mod passes;
mod prepare;
mod primitive;
mod target;
#[cfg(test)]
mod tests;
mod vectorise;
mod wrap_rotations;

pub use analysis::Effects;
pub use prepare::name_apart;
pub use target::Target;

use ferricl_llvm::{Function, Module};
use ferricl_proto::agent::v1::{KernelCode, Variant};
use ferricl_proto::v1::{KernelInfo, ParameterKind, Triple};
use pack::Pack;
use passes::Passes;
use prepare::{Assumptions, Sharing};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the program has no kernel named {0:?}")]
    NoKernel(String),
    #[error("the description of kernel {0:?} does not match its code")]
    WrongParameters(String),
    #[error("{0} is recursive, which OpenCL C does not allow")]
    Recursion(String),
    #[error("LLVM failed while {step}: {reason}")]
    Llvm { step: &'static str, reason: String },
}

/// The code of one work-item, simplified.
struct Item {
    function: Function,
    assumptions: Assumptions,
    effects: Effects,
    local_bytes: u64,
    /// It may run along another dimension than x.
    can_turn: bool,
}

impl Item {
    fn of(
        module: &Module,
        kernel: &KernelInfo,
        variant: &Variant,
        target: &Target,
        passes: &Passes,
    ) -> Result<Self, Error> {
        let mut assumptions = Assumptions::of(variant, if variant.scalar { 1 } else { target.lanes });
        prepare::retarget(module, target, prepare::Variables::Import);
        let function = prepare::unpack_arguments(module, kernel)?;
        prepare::copy_by_value(module);
        passes.tidy()?;
        if passes.debug {
            prepare::describe_for_debugger(module, function, &kernel.name);
        }
        // These do not depend on the local size, which can make code dead: a better axis holds for all of them.
        let effects = Effects::of(function)?;
        if effects.communicates() {
            prepare::forget_restrict(module, function);
        }
        if variant.apart || kernel.parameters.iter().all(|parameter| parameter.kind() != ParameterKind::Constant) {
            prepare::mark_constant_loads(module);
        }
        prepare::defuse(module);
        prepare::choose_inlining(module, function, variant.scalar, passes.debug)?;
        passes.inline()?;
        if variant.apart {
            prepare::keep_buffers_apart(function);
        }
        prepare::pass_queries(module, function)?;
        let local_bytes = prepare::place_local_variables(module, function);
        if !variant.singles && effects.spans_lanes {
            assumptions.join_rows();
        }
        prepare::answer_queries(module, function, &assumptions);
        passes.simplify_item()?;
        let can_turn = !effects.spans_lanes;
        Ok(Self { function, assumptions, effects: Effects::with_waits(function)?, local_bytes, can_turn })
    }
}

/// Whether an item may spin until another of its group has run. It uses up `module`, as [`generate`] does.
pub fn may_spin(module: &Module, kernel: &KernelInfo, target: &Target) -> Result<bool, Error> {
    let item = Item::of(module, kernel, &Variant::default(), target, &Passes::new(module, target, false))?;
    Ok(item.effects.may_spin())
}

/// Makes the code of one kernel, using up `module`, in which its built-ins are already linked.
pub fn generate(module: &Module, kernel: &KernelInfo, variant: &Variant, target: &Target) -> Result<KernelCode, Error> {
    let debug = variant.scalar && prepare::wants_no_optimisation(module, &kernel.name);
    let passes = Passes::new(module, target, debug);
    let variant = &Variant { scalar: variant.scalar || scalar_reason(module, &kernel.name).is_some(), ..*variant };
    let Item { function: item, assumptions, effects, local_bytes, can_turn } =
        Item::of(module, kernel, variant, target, &passes)?;
    if effects.may_wait && variant.singles {
        return Ok(KernelCode { may_wait: true, ..KernelCode::default() });
    }
    if variant.may_turn
        && can_turn
        && !effects.may_wait
        && let Some(better_axis) = vectorise::better_axis(module, item, &assumptions, &effects, target, &passes)?
    {
        return Ok(KernelCode { better_axis, ..KernelCode::default() });
    }
    if effects.may_spin() {
        prepare::yield_in_spins(module, item, &effects)?;
        passes.inline()?;
    }
    let sharing = if target.lanes == 1 { Sharing::Merge } else { Sharing::Import };
    let imports_variables = prepare::share_constants(module, sharing) && sharing == Sharing::Import;

    // Groups of one item that are run side by side would share their local variables. And a lane that has left a loop
    // stands still until all have, so it could not give up a lock that the others spin on.
    let one_at_a_time =
        variant.scalar || variant.singles && local_bytes > 0 || effects.may_spin() && !effects.spans_lanes;
    let (function, pack) = if one_at_a_time {
        (item, Pack::SINGLE)
    } else {
        vectorise::kernel(module, item, &assumptions, &effects, target, &passes)?
    };
    let private = group::run_packs(module, function, pack, &assumptions, &effects, &passes)?;
    passes.finish()?;
    if target.lanes == 1 {
        finish_for_dsp(module, &passes)?;
    } else if pack.lanes > 1 {
        vectorise::widen_masks(module, target);
    }

    if target.lanes > 4 && !debug {
        // Otherwise LLVM spills registers to wherever the stack lies, and half of those accesses straddle two cache lines.
        let defined = module.functions().into_iter().filter(|function| !function.is_declaration());
        defined.for_each(|function| function.set_property("stackrealign", ""));
    }

    let [x, y, z] = pack.extent();
    Ok(KernelCode {
        object: passes.emit()?.into(),
        local_bytes,
        pack: Some(Triple { x, y, z }),
        private_bytes: private.shared,
        private_bytes_per_pack: private.per_pack,
        singles: variant.singles,
        better_axis: 0,
        may_wait: effects.may_wait,
        imports_variables,
    })
}

/// Makes the object that defines the program-scope variables and constants, which kernels' objects import by name.
pub fn generate_variables(module: &Module, target: &Target) -> Result<KernelCode, Error> {
    let passes = Passes::new(module, target, false);
    prepare::retarget(module, target, prepare::Variables::Define);
    passes.tidy()?;
    Ok(KernelCode { object: passes.emit()?.into(), ..KernelCode::default() })
}

/// Makes an object of ordinary C code for the DSP.
pub fn generate_plain(module: &Module, target: &Target) -> Result<Vec<u8>, Error> {
    let passes = Passes::new(module, target, false);
    passes.optimise_plainly()?;
    finish_for_dsp(module, &passes)?;
    passes.emit()
}

fn finish_for_dsp(module: &Module, passes: &Passes) -> Result<(), Error> {
    passes.remove_vectors()?;
    wrap_rotations::wrap_rotations(module);
    Ok(())
}

/// Why a kernel will run one item at a time, if it will. Its sub-groups then hold one item.
pub fn scalar_reason(module: &Module, kernel: &str) -> Option<String> {
    /// Past this, a copy for each lane would only push the others out of the caches.
    const LIMIT: u64 = 1 << 20;
    let functions = analysis::callees_first(module.function(kernel)?).ok()?;
    let bytes: u64 = functions.into_iter().map(|function| analysis::private_bytes(module.layout(), function)).sum();
    (bytes > LIMIT).then(|| format!("it has {bytes} bytes of private memory, and the vectoriser's limit is {LIMIT}"))
}
