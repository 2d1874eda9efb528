//! The passes, and the order in which they run.

use crate::analysis::Effects;
use crate::assumptions::Constants;
use crate::error::Result;
use crate::kernel::Kernel;
use crate::policy;
use crate::target::{Output, Target, failed_in};
use crate::{finish, group, prepare, vectorise};
use ferricl_abi::dsp::Processor;
use ferricl_llvm::Module;
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::{Advice, KernelCode, Variant};
use ferricl_proto::v1::{KernelInfo, Triple};

pub struct Pass {
    pub name: &'static str,
    pub run: fn(&mut Kernel) -> Result<()>,
}

/// A pass is a module, named for what it does, with a function `run`.
macro_rules! passes {
    ($stage:ident: $($pass:ident),*) => { &[$(Pass { name: stringify!($pass), run: $stage::$pass::run }),*] };
}

const ENTER: &[Pass] = passes!(prepare: retarget, unpack_arguments, copy_by_value, tidy, describe_for_debugger);
const SIMPLIFY: &[Pass] = passes!(prepare: trust_qualifiers, define_undefined_behaviour, specialise_images, inline, mark_noalias,
    pass_queries, place_local_variables, answer_queries, simplify, recognise_atomic_adds, find_local_atomics);
const SHARE: &[Pass] = passes!(prepare: yield_in_spins, share_constants);
const NORMALISE: &[Pass] = passes!(vectorise: normalise_control_flow);
const KEEP_VECTORS: &[Pass] = passes!(vectorise: join_components, normalise_control_flow);
const SPLIT_VECTORS: &[Pass] = passes!(vectorise: split_vectors, normalise_control_flow);
const VERSION: &[Pass] = passes!(vectorise: version_interior);
const MERGE: &[Pass] = passes!(vectorise: unroll_row_loops, merge_accesses);
const WIDEN: &[Pass] = passes!(vectorise: replicate_private, widen);
const LOOPS_ONLY: &[Pass] = passes!(vectorise: vectorise_loops);
const GROUP: &[Pass] = passes!(group: outline_large_body, loop_over_group, relax_local_atomics);
const FINISH: &[Pass] = passes!(finish: lower_dot_products, optimise, lower_halves, lower_for_hexagon,
    vectorise_for_hvx, lower_for_arm, widen_masks, extract_by_words, realign_stack);

/// Every pass. Some come more than once.
pub fn all_passes() -> impl Iterator<Item = &'static Pass> {
    [ENTER, SIMPLIFY, SHARE, KEEP_VECTORS, SPLIT_VECTORS, VERSION, MERGE, WIDEN, LOOPS_ONLY, GROUP, FINISH]
        .into_iter()
        .flatten()
}

pub fn pass_names() -> Vec<&'static str> {
    let mut seen = std::collections::HashSet::new();
    all_passes().map(|pass| pass.name).filter(|&name| seen.insert(name)).collect()
}

pub struct Pipeline<'a, 'k> {
    pub kernel: Kernel<'k>,
    /// It is shown the module after each pass.
    pub observer: &'a mut dyn FnMut(&str, &Module),
}

impl Pipeline<'_, '_> {
    /// Runs every pass, unless the launch should be planned otherwise.
    pub fn compile(&mut self) -> Result<Option<Advice>> {
        let uses_sub_groups = self.prepare()?;
        if policy::may_interchange(&self.kernel, uses_sub_groups) {
            self.run(NORMALISE)?;
            if let Some(better_axis) = policy::better_axis(&self.kernel) {
                return Ok(Some(Advice { better_axis, may_wait: false }));
            }
        }
        if self.kernel.effects.may_wait && self.kernel.assumed.coalesced {
            return Ok(Some(Advice { better_axis: 0, may_wait: true }));
        }
        self.run(SHARE)?;
        self.vectorise()?;
        if self.kernel.effects.has_barriers || self.kernel.effects.may_spin() {
            self.run(NORMALISE)?;
        }
        self.run(GROUP)?;
        self.run(FINISH).map(|()| None)
    }

    /// Returns whether the kernel uses sub-group functions at any local size. This one may have made them dead code.
    fn prepare(&mut self) -> Result<bool> {
        if let Some(reason) = policy::scalar_reason(self.kernel.module, self.kernel.info) {
            self.kernel.assumed.make_scalar();
            self.kernel.remarks.scalar_reason = Some(reason);
        }
        self.run(ENTER)?;
        self.kernel.effects = Effects::of(self.kernel.entry())?;
        let uses_sub_groups = self.kernel.effects.uses_sub_groups;
        self.run(SIMPLIFY)?;
        self.kernel.effects = Effects::with_waits(self.kernel.entry())?;
        Ok(uses_sub_groups)
    }

    fn vectorise(&mut self) -> Result<()> {
        if let Some(reason) = policy::forbids_vectorising(&self.kernel) {
            self.kernel.remarks.scalar_reason.get_or_insert(reason.into());
            return Ok(());
        }
        self.choose_plan()?;
        self.run(if self.kernel.plan.items() > 1 { WIDEN } else { LOOPS_ONLY })
    }

    /// Sets the kernel's plan, and leaves its code in the form that suits it.
    fn choose_plan(&mut self) -> Result<()> {
        let Some(one_vector) = policy::one_vector(&self.kernel) else { return Ok(()) };
        if policy::has_wide_vectors(&self.kernel) {
            self.run(NORMALISE)?;
            if let Some(plan) = policy::keep_vectors(&self.kernel, one_vector) {
                self.kernel.plan = plan;
                return self.run(KEEP_VECTORS);
            }
        }
        self.run(SPLIT_VECTORS)?;
        if let Some(reason) = policy::prefers_scalar(&self.kernel, one_vector) {
            self.kernel.remarks.scalar_reason = Some(reason.into());
            return Ok(());
        }
        self.kernel.plan = one_vector;
        self.kernel.code.strays_from_rows = policy::strays_from_rows(&self.kernel);
        self.run(VERSION)?;
        self.run(MERGE)?;
        self.kernel.plan = policy::widen_for_arithmetic(&self.kernel, one_vector);
        self.kernel.plan = policy::join_columns(&self.kernel, policy::interleave(&self.kernel));
        Ok(())
    }

    /// A debug build, which is what tests use, verifies the IR after every pass.
    pub fn run(&mut self, passes: &[Pass]) -> Result<()> {
        for pass in passes {
            (pass.run)(&mut self.kernel)?;
            if cfg!(debug_assertions) {
                self.kernel.module.verify().map_err(failed_in(pass.name))?;
            }
            (self.observer)(pass.name, self.kernel.module);
        }
        Ok(())
    }
}

/// Makes the code of one kernel, or advice on which variant to ask for instead. It uses up `module`.
pub fn generate(
    module: &Module,
    info: &KernelInfo,
    variant: &Variant,
    constants: &Constants,
    target: &Target,
) -> Result<Compiled> {
    let mut pipeline = Pipeline { kernel: Kernel::new(module, info, variant, target), observer: &mut |_, _| {} };
    pipeline.kernel.assumed.constants = constants.clone();
    if let Some(advice) = pipeline.compile()? {
        return Ok(Compiled::Advice(advice));
    }
    let Kernel { code, plan, effects, debug, .. } = pipeline.kernel;
    let ([x, y, z], object) = (plan.extent(), target.emit(module, Output::Object, debug)?.into());
    let iteration = Some(Triple { x, y, z });
    Ok(Compiled::Code(KernelCode { object, iteration, may_wait: effects.may_wait, ..code }))
}

/// Whether a work-item may spin until another of its group has run. It uses up `module`.
pub fn may_spin(module: &Module, info: &KernelInfo, target: &Target) -> Result<bool> {
    let kernel = Kernel::new(module, info, &Variant::default(), target);
    let mut pipeline = Pipeline { kernel, observer: &mut |_, _| {} };
    pipeline.prepare()?;
    Ok(pipeline.kernel.effects.may_spin())
}

/// Makes the object that defines the program-scope variables and constants, which kernels' objects import by name.
pub fn generate_variables(module: &Module, target: &Target) -> Result<KernelCode> {
    prepare::retarget::define_variables(module, target);
    target.run_llvm(module, "globaldce")?;
    Ok(KernelCode { object: target.emit(module, Output::Object, false)?.into(), ..KernelCode::default() })
}

/// Compiles ordinary C code for the DSP.
pub fn generate_c(module: &Module, processor: Processor, output: Output) -> Result<Vec<u8>> {
    let target = &Target::dsp_for_c(processor)?;
    target.run_llvm(module, "default<O2>")?;
    if target.is_hexagon() {
        finish::lower_for_hexagon::lower(module, target)?;
    }
    target.emit(module, output, false)
}
