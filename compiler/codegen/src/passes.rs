//! The pipelines of LLVM's own passes that run between ours.

use crate::{Error, Target, analysis};
use ferricl_llvm::{Machine, Module};

const COMBINE: &str = "instcombine<no-verify-fixpoint>";

pub struct Passes<'a> {
    module: &'a Module,
    machine: &'a Machine,
    /// Variables stay in memory and statements in order, for a debugger.
    pub debug: bool,
    as_assembly: bool,
}

impl<'a> Passes<'a> {
    pub fn new(module: &'a Module, target: &'a Target, debug: bool) -> Self {
        Self {
            module,
            machine: if debug { &target.debugging } else { &target.optimising },
            debug,
            as_assembly: target.emits_assembly,
        }
    }

    fn verify(&self, step: &'static str) -> Result<(), Error> {
        if cfg!(debug_assertions) {
            self.module.verify().map_err(|reason| Error::Llvm { step, reason })
        } else {
            Ok(())
        }
    }

    fn run(&self, step: &'static str, pipeline: &str) -> Result<(), Error> {
        self.verify(step)?;
        self.machine.run_passes(self.module, pipeline).map_err(|reason| Error::Llvm { step, reason })
    }

    /// Drops what the kernel does not use, and leaves functions at about their true size.
    pub fn tidy(&self) -> Result<(), Error> {
        self.run("tidying", if self.debug { "globaldce" } else { "globaldce,function(sroa,early-cse,simplifycfg)" })
    }

    pub fn inline(&self) -> Result<(), Error> {
        self.run("inlining", "always-inline,globaldce")
    }

    /// Optimises the code of one item.
    pub fn simplify_item(&self) -> Result<(), Error> {
        if self.debug {
            return self.run("simplifying", "globaldce");
        }
        // A function that was not inlined may be given the same constant, such as a sampler, by every call.
        let defined = self.module.functions().into_iter().filter(|function| !function.is_declaration());
        let arguments = if defined.count() > 1 { "ipsccp<no-func-spec>," } else { "" };
        let loops = "loop-mssa(loop-rotate,licm),loop(indvars,loop-deletion,loop-unroll-full)";
        let speculate = "simplifycfg<switch-range-to-icmp;hoist-common-insts>";
        self.run(
            "simplifying",
            &format!(
                "{arguments}function(sroa,early-cse<memssa>,{COMBINE},simplifycfg,{loops},sroa,gvn,{COMBINE},{speculate},dse,adce)"
            ),
        )
    }

    /// Splits vector arithmetic into its components, each of which then gets a vector across items.
    pub fn split_vectors(&self) -> Result<(), Error> {
        self.run("splitting vectors", "function(scalarizer,early-cse,adce,loop-mssa(licm))")
    }

    /// The opposite, for code that keeps its vectors: it joins what is written component by component.
    pub fn join_components(&self) -> Result<(), Error> {
        self.run(
            "joining components",
            &format!("function(reassociate,early-cse,slp-vectorizer,vector-combine,{COMBINE})"),
        )
    }

    /// Unrolls the loops that ask for it.
    pub fn unroll_marked(&self) -> Result<(), Error> {
        let unroll = "loop-unroll<no-partial;no-peeling;no-runtime;no-upperbound>";
        self.run("unrolling", &format!("function(simplifycfg,{unroll},early-cse<memssa>,{COMBINE},simplifycfg)"))
    }

    pub fn drop_unused(&self) -> Result<(), Error> {
        self.run("dropping unused code", "function(dce)")
    }

    /// For items that run one at a time: LLVM's own vectoriser, which works along a loop.
    pub fn vectorise_loops(&self) -> Result<(), Error> {
        self.run("vectorising loops", &format!("function(simplifycfg,loop-vectorize,{COMBINE},simplifycfg)"))
    }

    /// Leaves two-way branches, one return, and natural loops whose values leave through phis.
    pub fn shape_control(&self) -> Result<(), Error> {
        let mut defined = self.module.functions().into_iter().filter(|function| !function.is_declaration());
        // `fix-irreducible` loses a phi's value where one branch leads to two entries of a loop. So it is shown no phi.
        let reduce = if defined.any(analysis::is_irreducible) { "reg2mem,fix-irreducible,mem2reg,dce," } else { "" };
        self.run(
            "shaping control flow",
            &format!("function(lower-switch,unreachableblockelim,mergereturn,{reduce}loop-simplify,lcssa)"),
        )
    }

    /// Turns the vectoriser's variables into values.
    pub fn simplify_pack(&self) -> Result<(), Error> {
        self.run("simplifying vector code", "globaldce,function(mem2reg,sccp,early-cse,adce,simplifycfg)")
    }

    pub fn finish(&self) -> Result<(), Error> {
        if self.debug {
            return Ok(());
        }
        self.run(
            "optimising",
            &format!("function(mem2reg,early-cse<memssa>,{COMBINE},simplifycfg,loop-mssa(licm),adce,sink)"),
        )
    }

    /// For a processor without vector registers.
    pub fn remove_vectors(&self) -> Result<(), Error> {
        self.run("removing vectors", "function(scalarizer<load-store>,dce)")
    }

    /// For code that is not a kernel.
    pub fn optimise_plainly(&self) -> Result<(), Error> {
        self.run("optimising", "default<O2>")
    }

    pub fn emit(&self) -> Result<Vec<u8>, Error> {
        let step = "emitting code";
        self.verify(step)?;
        self.machine.emit(self.module, self.as_assembly).map_err(|reason| Error::Llvm { step, reason })
    }
}
