//! The whole-function vectoriser: turns a function of one item into a function of a pack.
//!
//! The new function is written block by block. Anything that passes from one block to another does so in a
//! variable, and LLVM builds the phis afterwards.

mod alike;
mod arithmetic;
mod atomics;
mod caching;
mod calls;
mod choose_axis;
mod choose_pack;
mod each_lane;
mod keep_vectors;
mod leaves;
mod linearise;
mod mask;
mod masked;
mod memory;
mod merge_accesses;
mod scattered;
mod spread_private;
mod transpose;
mod widen_masks;
mod widener;

pub use choose_axis::better_axis;
pub use widen_masks::widen_masks;

use crate::analysis::{self, Cfg, Divergence, Effects, Rules, Schedule, Shape};
use crate::prepare::Assumptions;
use crate::primitive::Primitive;
use crate::{Error, Pack, Passes, Target};
use caching::Caching;
use ferricl_llvm::{Builder, Function, Linkage, Module, Opcode, Place, Value};
use std::collections::{HashMap, HashSet};
use widener::Widener;

/// Starts the names of the vectoriser's own stack slots, which hold nothing from one instruction to the next.
pub const SCRATCH: &str = "scratch";

/// What is the same for all the functions of a kernel.
struct Context<'a> {
    module: &'a Module,
    target: &'a Target,
    assumed: &'a Assumptions,
    effects: &'a Effects,
    /// For each function that was not inlined, the version that runs one chunk under a mask.
    versions: HashMap<Function, Function>,
    /// Those functions' parameters for which some call's items pass different values. The others stay scalar.
    varying: HashSet<Value>,
    caching: Caching,
    untransposed: HashSet<Value>,
}

/// Replaces `item` with the function of a pack.
pub fn kernel(
    module: &Module,
    item: Function,
    assumed: &Assumptions,
    effects: &Effects,
    target: &Target,
    passes: &Passes,
) -> Result<(Function, Pack), Error> {
    let mut context = Context::new(module, target, assumed, effects);
    let pack = choose(&context, item, passes)?;
    if pack.items() == 1 {
        passes.vectorise_loops()?;
        return Ok((item, Pack::SINGLE));
    }
    let narrow = Pack { columns: 1, rows: 1, ..pack };
    // Callers come first, since they decide the shapes of their callees' parameters.
    let callers_first = analysis::callees_first(item)?.into_iter().rev();
    let studies: Vec<Study> =
        callers_first.map(|function| context.study(function, if function == item { pack } else { narrow })).collect();

    context.caching = Caching::of(target, &studies[0].cfg);
    context.untransposed = alike::untransposed(&context, &studies[0]);

    for study in studies[1..].iter().rev() {
        let signature = calls::signature(&context, study.function, narrow.lanes);
        let version = module.add_function(&format!("{}.vector", study.function.name()), signature);
        version.set_linkage(Linkage::LLVMInternalLinkage);
        context.widen(study, version, true);
        context.versions.insert(study.function, version);
    }
    let wide = module.add_function("", item.value_type());
    wide.copy_attributes(item);
    context.widen(&studies[0], wide, false);
    let name = item.name();
    item.erase();
    wide.set_name(&name);
    passes.simplify_pack()?;
    Ok((wide, pack))
}

/// Chooses the pack, and leaves the code in the form that suits it.
fn choose(context: &Context, item: Function, passes: &Passes) -> Result<Pack, Error> {
    let Some(narrow) = choose_pack::narrowest(context) else { return Ok(Pack::SINGLE) };
    let shape_control = || {
        analysis::callees_first(item)?.into_iter().for_each(return_when_unreachable);
        passes.shape_control()
    };
    let analyse = || {
        shape_control()?;
        let cfg = Cfg::of(item);
        Ok((context.analyse(&cfg, narrow), cfg))
    };
    if keep_vectors::is_possible(context, item) {
        let (divergence, cfg) = analyse()?;
        if let Some(items) = keep_vectors::items_to_interleave(context, &cfg, &divergence) {
            passes.join_components()?;
            shape_control()?;
            return Ok(choose_pack::arrange(context, Pack { lanes: 1, ragged: false, ..narrow }, items));
        }
    }
    passes.split_vectors()?;
    let (mut divergence, mut cfg) = analyse()?;
    if choose_pack::is_better_scalar(context, narrow, &cfg, &divergence) {
        return Ok(Pack::SINGLE);
    }
    if context.assumed.small {
        let walks = merge_accesses::mark_walks(context, &cfg, &divergence);
        if walks {
            passes.unroll_marked()?;
            (divergence, cfg) = analyse()?;
        }
        if merge_accesses::merge_accesses(context, item, &divergence) {
            passes.drop_unused()?;
            (divergence, cfg) = analyse()?;
        }
        if walks {
            return Ok(choose_pack::stack(context, narrow, &cfg, &divergence));
        }
    }
    Ok(choose_pack::interleave(context, narrow, &cfg, &divergence))
}

/// A function that is ready to be widened.
struct Study {
    function: Function,
    pack: Pack,
    cfg: Cfg,
    divergence: Divergence,
    schedule: Schedule,
}

impl<'a> Context<'a> {
    fn new(module: &'a Module, target: &'a Target, assumed: &'a Assumptions, effects: &'a Effects) -> Self {
        Self {
            module,
            target,
            assumed,
            effects,
            versions: HashMap::new(),
            varying: HashSet::new(),
            caching: Caching::default(),
            untransposed: HashSet::new(),
        }
    }

    fn study(&mut self, function: Function, pack: Pack) -> Study {
        spread_private::spread_private(self.module, function, pack);
        let cfg = Cfg::of(function);
        let divergence = self.analyse(&cfg, pack);
        for call in function.instructions() {
            let Some(callee) = call.callee().filter(|callee| !callee.is_declaration()) else { continue };
            let passed = call.arguments().into_iter().zip(callee.parameters());
            let varying = passed.filter(|&(argument, _)| divergence.shape(argument) != Shape::Uniform);
            self.varying.extend(varying.map(|(_, parameter)| parameter));
        }
        let schedule = Schedule::of(&cfg, &divergence);
        Study { function, pack, cfg, divergence, schedule }
    }

    fn widen(&self, study: &Study, wide: Function, is_callee: bool) {
        wide.take_debug_info(study.function);
        wide.add_attribute(Place::Function, "nounwind", 0);
        // Some processors prefer to split their widest vectors, which pays only in code that has few.
        wide.set_property("prefer-vector-width", "512");
        let mut widener = Widener::new(self, study.pack, &study.divergence, wide);
        let mask =
            if is_callee { Some(widener.receive_call(study.function)) } else { widener.enter_kernel(study.function) };
        linearise::linearise(&mut widener, &study.cfg, &study.schedule, mask);
    }

    fn analyse(&self, cfg: &Cfg, pack: Pack) -> Divergence {
        let index = if pack.lanes == 1 { Shape::PER_CHUNK } else { Shape::LANE_INDEX };
        let given = |value: Value| match Primitive::called_by(value) {
            None => self.varying.contains(&value).then_some(Shape::Varying),
            Some(Primitive::LocalId(axis)) if axis == pack.axis => Some(index),
            Some(Primitive::LocalId(axis)) if axis == pack.row_axis() && pack.rows > 1 => Some(Shape::PER_CHUNK),
            Some(Primitive::Lane) => Some(index),
            Some(Primitive::SubGroupBallot) => Some(Shape::PER_CHUNK),
            Some(Primitive::SubGroupShuffle) => Some(Shape::Varying),
            Some(_) => Some(Shape::Uniform),
        };
        let layout = self.module.layout();
        Divergence::of(cfg, &Rules { layout, lanes: pack.lanes, small_buffers: self.assumed.small, given: &given })
    }
}

/// Items that reach a dead end must not strand those waiting elsewhere.
fn return_when_unreachable(function: Function) {
    let result = function.value_type().return_type();
    for end in
        function.blocks().into_iter().map(|block| block.terminator()).filter(|end| end.is(Opcode::LLVMUnreachable))
    {
        Builder::before(end).leave((!result.is_void()).then(|| result.poison()));
        end.erase();
    }
}
