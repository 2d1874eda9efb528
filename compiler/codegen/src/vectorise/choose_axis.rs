//! Finds the kernels that take x for the row of a matrix, so that neighbours in memory are neighbours in y or z.

use super::memory::is_near;
use super::{Context, return_when_unreachable};
use crate::analysis::{Cfg, Effects, frequencies, usual_stride};
use crate::prepare::Assumptions;
use crate::primitive::Primitive;
use crate::{Error, Pack, Passes, Target};
use ferricl_llvm::{Function, Module};

/// An access for each lane, against one for them all.
const SCATTERED_COST: f64 = 6.0;

/// The dimension along which the accesses cost under half of what they do along x, if there is one.
pub fn better_axis(
    module: &Module,
    item: Function,
    assumed: &Assumptions,
    effects: &Effects,
    target: &Target,
    passes: &Passes,
) -> Result<Option<u32>, Error> {
    let is_used = |axis: u32| Primitive::is_used(module, |primitive| primitive == Primitive::LocalId(axis as usize));
    let others: Vec<u32> = [1, 2].into_iter().filter(|&axis| is_used(axis)).collect();
    if others.is_empty() || !is_used(0) {
        return Ok(None);
    }
    return_when_unreachable(item);
    passes.shape_control()?;
    let (context, cfg) = (Context::new(module, target, assumed, effects), Cfg::of(item));
    let cost = |axis: u32| cost(&context, &cfg, Pack { axis: axis as usize, lanes: target.lanes, ..Pack::SINGLE });
    let (limit, costs) = (cost(0) / 2.0, others.into_iter().map(|axis| (axis, cost(axis))));
    Ok(costs.filter(|&(_, cost)| cost < limit).min_by(|one, other| one.1.total_cmp(&other.1)).map(|(axis, _)| axis))
}

fn cost(context: &Context, cfg: &Cfg, pack: Pack) -> f64 {
    let (layout, divergence) = (context.module.layout(), context.analyse(cfg, pack));
    let mut total = 0.0;
    for (block, frequency) in cfg.blocks.iter().zip(frequencies(cfg)) {
        for access in block.instructions() {
            let Some(address) = access.accessed_address() else { continue };
            let bytes = layout.size(access.accessed_type());
            let is_near =
                usual_stride(layout, &divergence, address).is_some_and(|stride| is_near(access, bytes, stride));
            // The loads of the arguments are the same along any axis.
            if access.annotation("invariant.load").is_none() || !is_near {
                total += frequency * if is_near { 1.0 } else { SCATTERED_COST };
            }
        }
    }
    total
}
