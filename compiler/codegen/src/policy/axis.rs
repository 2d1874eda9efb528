//! Chooses the dimension to vectorise along.

use super::estimate;
use crate::cost;
use crate::ir::address_space::GLOBAL;
use crate::ir::primitive::Primitive;
use crate::kernel::Kernel;
use crate::plan::VectorPlan;
use ferricl_llvm::Value;

/// A plan of one vector, unless groups hold a single work-item.
pub fn one_vector(kernel: &Kernel) -> Option<VectorPlan> {
    let widest = kernel.costs.lanes;
    let (axis, lanes) = match kernel.assumed.local_size {
        _ if kernel.effects.uses_sub_groups => (0, kernel.assumed.sub_group_size),
        Some(size) => {
            // Neighbours in x usually touch neighbouring memory, which is worth more than width.
            let axis = (0..3).find(|&axis| size[axis] >= cost::MIN_LANES).or((0..3).find(|&axis| size[axis] > 1))?;
            (axis, widest.min(usize::try_from(size[axis].next_power_of_two()).unwrap_or(widest)))
        }
        None => (0, widest),
    };
    let masks_tail = !kernel.assumed.size_divisor(axis).is_multiple_of(lanes as u64);
    Some(VectorPlan { axis, lanes, masks_tail, ..VectorPlan::SCALAR })
}

/// Whether the launch could run with x and another dimension interchanged, and the kernel uses both.
pub fn may_interchange(kernel: &Kernel, uses_sub_groups: bool) -> bool {
    let is_allowed = kernel.assumed.may_interchange && !uses_sub_groups && !kernel.effects.may_wait;
    is_allowed && uses_axis(kernel, 0) && (uses_axis(kernel, 1) || uses_axis(kernel, 2))
}

/// The dimension along which the accesses cost far less than along x, as when a kernel takes x for a matrix's row.
pub fn better_axis(kernel: &Kernel) -> Option<u32> {
    let along = |axis: u32| {
        let plan = VectorPlan { axis: axis as usize, lanes: kernel.costs.lanes, ..VectorPlan::SCALAR };
        (axis, estimate::accesses(kernel, &kernel.analyse(plan)))
    };
    let limit = along(0).1 * cost::INTERCHANGE_GAIN;
    let others = [1, 2].into_iter().filter(|&axis| uses_axis(kernel, axis)).map(along);
    others.filter(|&(_, cost)| cost < limit).min_by(|one, other| one.1.total_cmp(&other.1)).map(|(axis, _)| axis)
}

/// Whether lanes access global memory far apart, where the work-items of other rows may use the same cache lines.
pub fn strays_from_rows(kernel: &Kernel) -> bool {
    let is_global = |access: &Value| access.accessed_address().is_some_and(|it| it.ty().address_space() == GLOBAL);
    let strays = || {
        let analysis = kernel.analyse(kernel.plan);
        analysis
            .function
            .instructions()
            .into_iter()
            .filter(is_global)
            .any(|access| estimate::is_far(kernel, &analysis, access))
    };
    kernel.info.is_brief && !kernel.info.observes_groups && uses_axis(kernel, 1) && strays()
}

fn uses_axis(kernel: &Kernel, axis: u32) -> bool {
    Primitive::is_used(kernel.module, |primitive| primitive == Primitive::LocalId(axis as usize))
}
