//! Estimates what a kernel costs, by the numbers in [`cost`]: each instruction's cost, times how often its block runs.

use crate::analysis::{Analysis, Shape, branches_on_data, frequencies, usual_stride};
use crate::cost;
use crate::ir::memory::is_near;
use crate::kernel::Kernel;
use ferricl_llvm::{Function, Opcode, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// One work-item at a time, with its own vectors whole.
    Scalar,
    /// A work-item in each lane, and a vector for each component of its values.
    Vectorised,
}

/// The instructions that one work-item takes in each block, with the block's frequency counted in.
pub fn instructions(kernel: &Kernel, analysis: &Analysis, form: Form) -> Vec<f64> {
    let (shares, lanes) = (active_shares(analysis), analysis.plan.lanes);
    let of_block = |(block, frequency): (usize, f64)| {
        let (share, is_vector) = (shares[block], form == Form::Vectorised);
        let diverges = is_vector && analysis.is_in_divergent_loop(block);
        // A uniform value outside loops is computed once for the group.
        let counts = |&value: &Value| frequency > 1.0 || analysis.divergence.shape(value) != Shape::Uniform;
        // With all lanes active, a gather's loads make up for their instructions by overlapping.
        let of = |value| match diverges && analysis.is_gather(value)
            || is_vector && share < 1.0 && is_far(kernel, analysis, value)
        {
            true => cost::MASKED_LANE_ACCESS,
            false if diverges && value.is(Opcode::LLVMAtomicCmpXchg) => cost::RETRIED_EXCHANGE,
            false => instruction(kernel, value, lanes, form),
        };
        let total: f64 = analysis.cfg.blocks[block].instructions().into_iter().filter(counts).map(of).sum();
        match form {
            Form::Scalar => frequency * (total + if parts_lanes(analysis, block) { cost::DATA_BRANCH } else { 0.0 }),
            // Vector code runs a block if any lane needs it.
            Form::Vectorised => {
                let waste = (1.0 - (1.0 - share).powf(number(lanes))) / share;
                frequency * total * waste * if diverges { cost::DIVERGENT_LOOP } else { 1.0 }
            }
        }
    };
    frequencies(&analysis.cfg).into_iter().enumerate().map(of_block).collect()
}

/// Whether a block ends in an `if` on the work-items' data. The exits of loops are weighed apart.
fn parts_lanes(Analysis { cfg, divergence, .. }: &Analysis, block: usize) -> bool {
    let is_exit = || {
        cfg.loops
            .iter()
            .any(|it| (it.header..it.latch).contains(&block) && cfg.successors[block].iter().any(|&to| to > it.latch))
    };
    branches_on_data(cfg, divergence, block) && !is_exit()
}

/// A guess at the share of the lanes that are active in each block, where each such `if` halves them.
fn active_shares(analysis: &Analysis) -> Vec<f64> {
    let mut shares = vec![0.0_f64; analysis.cfg.blocks.len()];
    shares[0] = 1.0;
    for (block, successors) in analysis.cfg.successors.iter().enumerate() {
        let share = (shares[block] / if parts_lanes(analysis, block) { 2.0 } else { 1.0 }).max(f64::from(f32::EPSILON));
        successors
            .iter()
            .filter(|&&next| next > block)
            .for_each(|&next| shares[next] = (shares[next] + share).min(1.0));
    }
    shares
}

/// Whether this is an access that is usually made lane by lane.
pub fn is_far(kernel: &Kernel, analysis: &Analysis, value: Value) -> bool {
    let layout = kernel.module.layout();
    value.accessed_address().is_some_and(|address| {
        let stride = usual_stride(layout, &analysis.divergence, address);
        !stride.is_some_and(|stride| is_near(value, layout.size(value.accessed_type()), stride))
    })
}

fn instruction(kernel: &Kernel, value: Value, lanes: usize, form: Form) -> f64 {
    let (ty, callee) = (value.accessed_type(), value.callee());
    let (components, filled) = (number(ty.lanes()), register_share(kernel, value));
    let vectorised = if ty.is_vector() { filled } else { 1.0 / number(lanes) };
    // Only the vectoriser has vector forms of these, so a work-item's own vector takes one for each component.
    let by_component = |each: f64| each * if form == Form::Scalar { components } else { vectorised };
    match value.opcode() {
        // These fold into the operands of other instructions.
        Opcode::LLVMPHI | Opcode::LLVMGetElementPtr if !ty.is_vector() => 0.0,
        _ if value.is_cast() && !ty.is_vector() => 0.0,
        Opcode::LLVMExtractElement | Opcode::LLVMInsertElement | Opcode::LLVMShuffleVector => {
            f64::from(form == Form::Scalar)
        }
        Opcode::LLVMSDiv | Opcode::LLVMUDiv | Opcode::LLVMSRem | Opcode::LLVMURem => {
            by_component(cost::INTEGER_DIVISION)
        }
        _ if callee.and_then(Function::intrinsic_name).is_some_and(|name| name.starts_with("fpto")) => {
            by_component(cost::SATURATING_CONVERSION)
        }
        _ => match callee.filter(|callee| !callee.is_declaration()) {
            Some(callee) => by_component(number(callee.instructions().len())),
            None if form == Form::Scalar => filled.ceil(),
            None => vectorised,
        },
    }
}

/// The cost of the loads and stores alone, in vector accesses. This is what depends on the axis.
pub fn accesses(kernel: &Kernel, analysis: &Analysis) -> f64 {
    let of = |access: Value| match is_far(kernel, analysis, access) {
        true => Some(cost::GATHER),
        // The loads of the arguments are the same along any axis.
        false => access.accessed_address().filter(|_| access.metadata("invariant.load").is_none()).map(|_| 1.0),
    };
    let blocks = analysis.cfg.blocks.iter().zip(frequencies(&analysis.cfg));
    blocks.map(|(block, frequency)| frequency * block.instructions().into_iter().filter_map(of).sum::<f64>()).sum()
}

/// The share of the accesses that differ between work-items which are usually made lane by lane.
pub fn far_share(kernel: &Kernel, analysis: &Analysis) -> f64 {
    let (mut far, mut all) = (0.0, f64::MIN_POSITIVE);
    for (block, frequency) in analysis.cfg.blocks.iter().zip(frequencies(&analysis.cfg)) {
        let differs =
            |value: &Value| value.accessed_address().is_some_and(|it| analysis.divergence.shape(it) != Shape::Uniform);
        for access in block.instructions().into_iter().filter(differs) {
            all += frequency;
            far += if is_far(kernel, analysis, access) { frequency } else { 0.0 };
        }
    }
    far / all
}

/// How much of a vector register one work-item's value fills. A component takes a 32-bit lane at least.
pub fn register_share(kernel: &Kernel, value: Value) -> f64 {
    let ty = value.accessed_type();
    let bytes = if ty.is_void() { 0 } else { kernel.module.layout().size(ty) };
    number(bytes.max(4 * ty.lanes() as u64)) / number(kernel.costs.register_bytes())
}

fn number(count: impl TryInto<u32>) -> f64 {
    f64::from(count.try_into().unwrap_or(u32::MAX))
}
