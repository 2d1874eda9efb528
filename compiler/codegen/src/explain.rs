//! Shows a user what becomes of a kernel: how it is vectorised, its IR after any pass, or its assembly.

use crate::error::Result;
use crate::kernel::Kernel;
use crate::pipeline::Pipeline;
use crate::remarks::Remarks;
use crate::target::{Output, Target};
use ferricl_llvm::Module;
use ferricl_proto::agent::v1::{Advice, Variant, variant::Groups};
use ferricl_proto::v1::{BuildJob, KernelInfo, Triple};

/// Compiles a copy of `module`, and returns the text that `job` asks for.
pub fn inspect(
    module: &Module,
    info: &KernelInfo,
    variant: &Variant,
    target: &Target,
    job: &BuildJob,
) -> Result<String> {
    let (copy, mut text) = (module.clone(), String::new());
    let mut kernel = Kernel::new(&copy, info, variant, target);
    kernel.remarks = Remarks::wanted();
    let mut print = |pass: &str, module: &Module| {
        if job.print_after.iter().any(|wanted| wanted == pass) {
            text += &format!("; kernel {} after {pass}\n{module}\n", info.name);
        }
    };
    let mut pipeline = Pipeline { kernel, observer: &mut print };
    if let Some(advice) = pipeline.compile()? {
        return inspect(module, info, &follow(advice, variant), target, job);
    }
    let (debug, kernel) = (pipeline.kernel.debug, pipeline.kernel);
    if job.explain {
        text += &explain(kernel, variant);
    }
    if job.assembly {
        let assembly = target.emit(&copy, Output::Assembly, debug)?;
        text += &format!("/* kernel {} */\n{}", info.name, String::from_utf8_lossy(&assembly));
    }
    Ok(text)
}

/// The variant that a worker would ask for next.
fn follow(advice: Advice, variant: &Variant) -> Variant {
    let interchange = |Triple { x, y, z }| match advice.better_axis {
        1 => Triple { x: y, y: x, z },
        _ => Triple { x: z, y, z: x },
    };
    let groups = match variant.groups {
        Some(Groups::Fixed(size)) => Some(Groups::Fixed(interchange(size))),
        other => other,
    };
    Variant { groups, interchanged_axis: advice.better_axis, may_interchange: false, ..*variant }
}

fn explain(kernel: Kernel, variant: &Variant) -> String {
    let (plan, interchanged) = (kernel.plan, variant.interchanged_axis as usize);
    let axis = if [0, interchanged].contains(&plan.axis) { interchanged - plan.axis } else { plan.axis };
    let vectorised = format!("vectorised along dimension {axis}, with {} lanes", plan.lanes);
    let mut lines = vec![match (plan.lanes, plan.interleave(), &kernel.remarks.scalar_reason) {
        (_, _, Some(reason)) => format!("not vectorised: {reason}"),
        (1, 1, None) => "runs one work-item at a time, with its own vectors and loops in SIMD lanes".into(),
        (1, items, None) => format!("keeps its own vectors whole, with {items} work-items interleaved"),
        (_, 1, None) => vectorised,
        (_, vectors, None) => format!("{vectorised} and {vectors} vectors interleaved"),
    }];
    if interchanged != 0 {
        lines.push(format!("dimensions 0 and {interchanged} are interchanged, to make its accesses consecutive"));
    }
    if plan.masks_tail {
        lines.push("a group's rows may not fill whole vectors, so all of its code runs under a mask".into());
    }
    lines.extend(kernel.remarks.into_lines());
    format!("kernel `{}`: {}\n", kernel.info.name, lines.join("\n  "))
}
