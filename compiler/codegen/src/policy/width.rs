//! Gives a kernel that works on bytes or shorts more lanes than a register has words.

use crate::analysis::{Analysis, Shape};
use crate::cost;
use crate::instructions::Halves;
use crate::kernel::Kernel;
use crate::plan::VectorPlan;
use ferricl_llvm::{Type, Value};

/// Doubles the lanes of one vector if most of the kernel's arithmetic is narrow, and so would fill half a register.
pub fn widen_for_arithmetic(kernel: &Kernel, plan: VectorPlan) -> VectorPlan {
    let analysis = kernel.analyse(plan);
    let is_arithmetic = |value: &Value| value.is_binary() || value.callee().is_some();
    let mut work = analysis.function.instructions();
    work.retain(|value| is_arithmetic(value) && analysis.divergence.shape(*value) == Shape::Varying);
    let narrow = work.iter().filter(|value| is_narrow(kernel, value.ty())).count();
    if 2 * narrow > work.len() { with_lanes(kernel, &analysis, plan, 2 * plan.lanes) } else { plan }
}

/// Joins vectors that lie side by side if the kernel loads or stores narrow elements, which then move in fewer pieces.
pub fn join_columns(kernel: &Kernel, plan: VectorPlan) -> VectorPlan {
    let analysis = kernel.analyse(plan.one_part());
    let moves_narrow = |value: Value| {
        let stride = value.accessed_address().and_then(|address| analysis.divergence.shape(address).stride());
        stride.is_some_and(|stride| stride != 0) && is_narrow(kernel, value.accessed_type())
    };
    let lanes = (plan.lanes << plan.columns.trailing_zeros()).min(cost::MAX_LANES);
    let all = analysis.function.instructions();
    let is_irregular = analysis.divergence.loops.contains(&true) || all.iter().any(|&it| analysis.is_gather(it));
    if lanes <= plan.lanes || is_irregular || !all.iter().copied().any(moves_narrow) {
        return plan;
    }
    let wider = with_lanes(kernel, &analysis, plan, lanes);
    VectorPlan { columns: plan.columns * plan.lanes / wider.lanes, ..wider }
}

/// A half is as wide as a `float`, unless the processor computes on it as it is.
fn is_narrow(kernel: &Kernel, ty: Type) -> bool {
    ty.is_int() && [8, 16].contains(&ty.bits())
        || ty == Type::half() && kernel.target.instructions.halves == Halves::Arithmetic
}

/// Changes nothing if rows would not fill the wider vectors, or an access would become a gather.
fn with_lanes(kernel: &Kernel, analysis: &Analysis, plan: VectorPlan, lanes: usize) -> VectorPlan {
    let gathers =
        |analysis: &Analysis| analysis.function.instructions().into_iter().filter(|&it| analysis.is_gather(it)).count();
    let (wider, row) = (VectorPlan { lanes, ..plan }, kernel.assumed.size_divisor(plan.axis));
    let fits = !kernel.effects.uses_sub_groups && lanes <= cost::MAX_LANES && row.is_multiple_of(lanes as u64);
    if fits && gathers(&kernel.analyse(wider.one_part())) <= gathers(analysis) { wider } else { plan }
}
