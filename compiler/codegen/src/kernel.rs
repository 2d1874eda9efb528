//! One kernel on its way through the passes.

use crate::analysis::{self, Analysis, Effects};
use crate::assumptions::Assumptions;
use crate::cost::CostModel;
use crate::error::Result;
use crate::plan::VectorPlan;
use crate::remarks::Remarks;
use crate::target::Target;
use ferricl_abi::call::ENTRY_SYMBOL;
use ferricl_llvm::{AttributeIndex, Function, Module};
use ferricl_proto::agent::v1::{KernelCode, Variant};
use ferricl_proto::v1::KernelInfo;
use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

/// LLVM's `instcombine`, which need not reach a fixed point.
pub const COMBINE: &str = "instcombine<no-verify-fixpoint>";

pub struct Kernel<'a> {
    /// The kernel and all that it calls, built-in functions included.
    pub module: &'a Module,
    pub info: &'a KernelInfo,
    pub target: &'a Target,
    pub costs: CostModel,
    pub assumed: Assumptions,
    /// Variables stay in memory and statements in order, for a debugger.
    pub debug: bool,
    pub effects: Effects,
    pub plan: VectorPlan,
    /// `unroll_row_loops` has found loops in which each work-item reads along a row of its own.
    pub has_row_loops: bool,
    /// What the passes have found that the worker needs to know.
    pub code: KernelCode,
    pub remarks: Remarks,
    /// The last answer of [`Self::analyse`]. A pass that changes the code before `widen` ends with LLVM's passes,
    /// which drop it.
    analysis: RefCell<Option<Rc<Analysis>>>,
}

impl<'a> Kernel<'a> {
    pub fn new(module: &'a Module, info: &'a KernelInfo, variant: &Variant, target: &'a Target) -> Self {
        let functions = module.function(&info.name).and_then(|kernel| analysis::callees_first(kernel).ok());
        let is_unoptimised =
            |function: Function| function.attribute_value(AttributeIndex::Function, "optnone").is_some();
        let settled = usize::try_from(info.sub_group_size).ok().filter(|&size| size > 1);
        Self {
            module,
            info,
            target,
            costs: target.costs,
            assumed: Assumptions::of(variant, settled.unwrap_or(target.sub_group_size())),
            debug: variant.scalar && functions.into_iter().flatten().any(is_unoptimised),
            effects: Effects::default(),
            plan: VectorPlan::SCALAR,
            has_row_loops: false,
            code: KernelCode { coalesced: variant.coalesced, ..KernelCode::default() },
            remarks: Remarks::default(),
            analysis: RefCell::default(),
        }
    }

    /// The function that the worker calls, once `unpack_arguments` has made it.
    pub fn entry(&self) -> Function {
        self.module.function(ENTRY_SYMBOL).expect("the arguments have been unpacked")
    }

    pub fn definitions(&self) -> impl Iterator<Item = Function> + use<> {
        self.module.functions().into_iter().filter(|function| !function.is_declaration())
    }

    /// Runs LLVM's own passes, written as for `opt -passes`.
    pub fn run_llvm(&self, passes: &str) -> Result<()> {
        self.analysis.take();
        self.target.run_llvm(self.module, passes)
    }

    /// How the entry's values and branches would differ between the lanes of a plan. Its control flow must be normal.
    pub fn analyse(&self, plan: VectorPlan) -> Rc<Analysis> {
        let known = self.analysis.take().filter(|known| known.plan == plan);
        let analyse = || Analysis::of(self.module, self.entry(), plan, self.assumed.small_buffers, &HashSet::new());
        self.analysis.borrow_mut().insert(known.unwrap_or_else(|| Rc::new(analyse()))).clone()
    }
}
