//! The whole-function vectoriser: turns a function of one item into a function of a pack.
//!
//! The new function is written block by block. Anything that passes from one block to another does so in a
//! variable, and LLVM builds the phis afterwards.

mod arithmetic;
mod calls;
mod choose_pack;
mod each_lane;
mod leaves;
mod linearise;
mod mask;
mod memory;
mod spread_private;
mod widen_masks;
mod widener;

pub use widen_masks::widen_masks;

use crate::analysis::{self, Cfg, Divergence, Rules, Schedule, Shape};
use crate::prepare::Assumptions;
use crate::primitive::Primitive;
use crate::{Error, Pack, Passes, Target};
use ferricl_llvm::{Builder, Function, Linkage, Module, Opcode, Place, Value};
use std::collections::HashMap;
use widener::Widener;

/// Starts the names of the vectoriser's own stack slots, which hold nothing from one instruction to the next.
pub const SCRATCH: &str = "scratch";

/// What is the same for all the functions of a kernel.
struct Context<'a> {
    module: &'a Module,
    target: &'a Target,
    assumed: &'a Assumptions,
    /// For each function that was not inlined, the version that runs one chunk under a mask.
    versions: HashMap<Function, Function>,
}

/// Replaces `item` with the function of a pack.
pub fn kernel(
    module: &Module,
    item: Function,
    assumed: &Assumptions,
    target: &Target,
    passes: &Passes,
) -> Result<(Function, Pack), Error> {
    let mut context = Context { module, target, assumed, versions: HashMap::new() };
    let Some(narrow) = choose_pack::narrowest(&context) else { return Ok((item, Pack::SINGLE)) };
    passes.split_vectors()?;
    analysis::callees_first(item)?.into_iter().for_each(return_when_unreachable);
    passes.shape_control()?;

    for callee in analysis::callees_first(item)?.into_iter().filter(|&function| function != item) {
        let version = module.add_function(&format!("{}.vector", callee.name()), calls::signature(callee, narrow.lanes));
        version.set_linkage(Linkage::LLVMInternalLinkage);
        context.widen(callee, version, narrow, true);
        context.versions.insert(callee, version);
    }
    let cfg = Cfg::of(item);
    let pack = choose_pack::interleave(&context, narrow, &cfg, &context.analyse(&cfg, narrow, false));
    let wide = module.add_function("", item.value_type());
    wide.copy_attributes(item);
    context.widen(item, wide, pack, false);
    let name = item.name();
    item.erase();
    wide.set_name(&name);
    passes.simplify_pack()?;
    Ok((wide, pack))
}

impl Context<'_> {
    fn widen(&self, narrow: Function, wide: Function, pack: Pack, is_callee: bool) {
        spread_private::spread_private(self.module, narrow, pack.items());
        wide.take_debug_info(narrow);
        wide.add_attribute(Place::Function, "nounwind", 0);
        // Some processors prefer to split their widest vectors, which pays only in code that has few.
        wide.set_property("prefer-vector-width", "512");
        let cfg = Cfg::of(narrow);
        let divergence = self.analyse(&cfg, pack, is_callee);
        let schedule = Schedule::of(&cfg, &divergence);
        let mut widener = Widener::new(self, pack, &divergence, wide);
        let mask = if is_callee { Some(widener.receive_call(narrow)) } else { widener.enter_kernel(narrow) };
        linearise::linearise(&mut widener, &cfg, &schedule, mask);
    }

    fn analyse(&self, cfg: &Cfg, pack: Pack, is_callee: bool) -> Divergence {
        let given = |value: Value| match Primitive::called_by(value) {
            None => (is_callee && value.is_parameter()).then_some(Shape::Varying),
            Some(Primitive::LocalId(axis)) if axis == pack.axis => Some(Shape::LANE_INDEX),
            Some(Primitive::LocalId(axis)) if axis == pack.row_axis() && pack.rows > 1 => Some(Shape::PER_CHUNK),
            Some(Primitive::Lane) => Some(Shape::LANE_INDEX),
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
