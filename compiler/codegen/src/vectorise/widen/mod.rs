//! Replaces the function of one work-item with one that runs a whole iteration's work-items in vectors.
//!
//! The new function is written block by block. Anything that passes from one block to another does so in a
//! variable, and LLVM builds the phis afterwards.

mod arithmetic;
mod atomics;
mod caching;
mod calls;
mod gather;
mod linearise;
mod mask;
mod masked;
mod memory;
mod saturate;
mod scalarise;
mod transpose;
mod untransposed;
mod widener;

use crate::analysis::{self, Analysis, Schedule, Shape};
use crate::error::Result;
use crate::ir::symbols::is_cold;
use crate::kernel::Kernel;
use ferricl_llvm::{AttributeIndex, Function, Linkage, Opcode};
use widener::{Context, Widener};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let (module, item, mut context) = (kernel.module, kernel.entry(), Context::default());
    // Callers come first, since they decide the shapes of their callees' parameters.
    let callers_first = analysis::callees_first(item)?.into_iter().rev();
    let functions: Vec<Analysis> = callers_first.map(|function| analyse(kernel, &mut context, function)).collect();
    let (entry, callees) = functions.split_first().expect("the entry is among them");
    let schedule = Schedule::of(&entry.cfg, &entry.divergence);
    (context.streamed, context.prefetched) = caching::choose(&kernel.costs, entry);
    context.untransposed = untransposed::find(kernel, entry, &schedule);

    for callee in callees.iter().rev().filter(|callee| deserves_version(callee.function)) {
        let signature = calls::signature(&context, callee.function, callee.plan.lanes);
        let version = module.add_function(&format!("{}.vector", callee.function.name()), signature);
        version.set_linkage(Linkage::LLVMInternalLinkage);
        // Registers are then saved around its calls, and not on the usual path.
        if is_cold(callee.function) {
            version.add_attribute(AttributeIndex::Function, "cold", 0);
        }
        widen(kernel, &context, callee, &Schedule::of(&callee.cfg, &callee.divergence), version);
        context.versions.insert(callee.function, version);
    }
    let wide = module.add_function("", item.value_type());
    wide.copy_attributes(item);
    widen(kernel, &context, entry, &schedule, wide);
    let name = item.name();
    item.erase();
    wide.set_name(&name);
    kernel.run_llvm("globaldce,function(mem2reg,sccp,early-cse,adce,simplifycfg)")
}

/// A cold function with a table runs once for each lane. Its gathers would be slow to compile, and little faster.
fn deserves_version(function: Function) -> bool {
    !is_cold(function) || !function.instructions().into_iter().any(|instruction| instruction.is(Opcode::LLVMLoad))
}

/// It also notes the callees' parameters for which this function's lanes pass different values.
fn analyse(kernel: &Kernel, context: &mut Context, function: Function) -> Analysis {
    let plan = if function == kernel.entry() { kernel.plan } else { kernel.plan.one_part() };
    let analysis = Analysis::of(kernel.module, function, plan, kernel.assumed.small_buffers, &context.varying);
    for call in function.instructions() {
        let Some(callee) = call.callee().filter(|callee| !callee.is_declaration()) else { continue };
        let passed = call.arguments().into_iter().zip(callee.parameters());
        let varying = passed.filter(|&(argument, _)| analysis.divergence.shape(argument) != Shape::Uniform);
        context.varying.extend(varying.map(|(_, parameter)| parameter));
    }
    analysis
}

fn widen(kernel: &Kernel, context: &Context, analysis: &Analysis, schedule: &Schedule, wide: Function) {
    let narrow = analysis.function;
    wide.take_debug_info(narrow);
    wide.add_attribute(AttributeIndex::Function, "nounwind", 0);
    // Some processors prefer to split their widest vectors, which pays only in code that has few.
    wide.set_string_attribute("prefer-vector-width", "512");
    let mut widener = Widener::new(kernel, context, analysis, wide);
    let mask = if narrow == kernel.entry() { widener.enter_kernel(narrow) } else { Some(widener.receive_call(narrow)) };
    linearise::linearise(&mut widener, &analysis.cfg, schedule, mask);
}
