//! The processor that code is made for.

use crate::cost::{self, CostModel};
use crate::error::{Error, Result};
use crate::instructions::Instructions;
use ferricl_abi::dsp::Processor;
use ferricl_llvm::{Description, Machine, Module};

/// A board may map its shared memory as a device's, where every access must be aligned.
const ARM_FEATURES: &str = "+strict-align";

pub struct Target {
    optimising: Machine,
    debugging: Machine,
    pub(crate) costs: CostModel,
    pub(crate) instructions: Instructions,
    pub(crate) dsp: Option<Processor>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Object,
    Assembly,
}

impl Target {
    pub fn host() -> Result<Self> {
        let [triple, cpu, features] = Machine::describe_host();
        let features = [vec![features.as_str()], ferricl_abi::host_features::detect()].concat();
        Self::new(&triple, &cpu, &features.join(","))
    }

    /// For OpenCL C. Arm's usual ABI aligns a vector of 16 bytes to 8, which would move the members of a structure.
    /// The variant `aapcs16` aligns it as OpenCL C does, and passes scalars and pointers as the usual one does.
    pub fn dsp(processor: Processor) -> Result<Self> {
        if processor.is_arm() {
            Self::for_core(processor, ARM_FEATURES, "aapcs16")
        } else {
            Self::for_core(processor, "-small-data,+hvxv67,+hvx-length128b", "")
        }
    }

    pub(crate) fn dsp_for_c(processor: Processor) -> Result<Self> {
        Self::for_core(processor, if processor.is_arm() { ARM_FEATURES } else { "-small-data" }, "")
    }

    /// LLVM's triple and processor.
    pub fn names_of(processor: Processor) -> [&'static str; 2] {
        match processor {
            Processor::Hexagon => ["hexagon-unknown-linux-musl", "hexagonv67"],
            Processor::CortexR5 => ["thumbv7r-unknown-none-eabihf", "cortex-r5"],
            Processor::CortexM4 => ["thumbv7em-unknown-none-eabihf", "cortex-m4"],
            Processor::CortexM7 => ["thumbv7em-unknown-none-eabihf", "cortex-m7"],
            Processor::Other => ["", ""],
        }
    }

    fn for_core(processor: Processor, features: &str, abi: &str) -> Result<Self> {
        let [triple, cpu] = Self::names_of(processor);
        Self::with(Description { triple, cpu, features, abi, is_static: true }, Some(processor))
    }

    /// `features` is in LLVM's form, such as "+avx2,-avx512f".
    pub fn new(triple: &str, cpu: &str, features: &str) -> Result<Self> {
        Self::with(Description { triple, cpu, features, abi: "", is_static: false }, None)
    }

    fn with(description: Description<'_>, dsp: Option<Processor>) -> Result<Self> {
        let Description { triple, cpu, features, .. } = description;
        ferricl_llvm::set_options(&[
            // Kernels come from GPUs, whose compilers unroll freely to keep private arrays in registers.
            c"-unroll-threshold=400",
            // Wide induction variables take twice the vector registers.
            c"-indvars-widen-indvars=false",
            // Code that has lost its source line must not pass for the line before, which a fault would then name.
            c"-use-unknown-locations=Enable",
            // The newer way of tracking variables walks every instruction, even in code that has only line tables.
            c"-experimental-debug-variable-locations=false",
            // Processors reorder instructions themselves, and scheduling twice is quadratic in a block's stores.
            c"-post-RA-scheduler=false",
            // The DSP has no global pointer.
            c"-hexagon-small-data-threshold=0",
            // Its loops take far longer to pipeline than that would save.
            c"-enable-pipeliner=false",
            // Its data-flow passes are quadratic in the number of calls.
            c"-rdf-opt=false",
            c"-disable-hexagon-amodeopt",
            // Its loops may use HVX, but not masked loads, which read every lane.
            c"-hexagon-autohvx",
            c"-hexagon-masked-vmem=false",
        ]);
        let has = |feature: &str| features.split(',').any(|listed| listed == feature);
        let costs = match triple.starts_with("x86_64") {
            true if has("+avx512bw") && cpu.ends_with("rapids") => cost::SAPPHIRE_RAPIDS,
            true if has("+avx512bw") => cost::AVX512,
            true if has("+avx") => cost::AVX2,
            true => cost::SSE2,
            false if dsp.is_some() => cost::DSP,
            false => cost::NEON,
        };
        let machine = |optimise| Machine::new(description, optimise).map_err(failed_in("target"));
        let instructions = Instructions::of(triple, has);
        Ok(Self { optimising: machine(true)?, debugging: machine(false)?, costs, instructions, dsp })
    }

    pub(crate) fn is_hexagon(&self) -> bool {
        self.dsp == Some(Processor::Hexagon)
    }

    /// The size of a sub-group in a vectorised kernel.
    pub fn sub_group_size(&self) -> usize {
        self.costs.lanes
    }

    /// Gives a module this processor's triple and data layout.
    pub(crate) fn adopt(&self, module: &Module) {
        self.optimising.adopt(module);
    }

    /// Runs LLVM's own passes, written as for `opt -passes`.
    pub(crate) fn run_llvm(&self, module: &Module, passes: &str) -> Result<()> {
        self.optimising.run_passes(module, passes).map_err(failed_in("opt"))
    }

    pub(crate) fn emit(&self, module: &Module, output: Output, for_debugger: bool) -> Result<Vec<u8>> {
        let machine = if for_debugger { &self.debugging } else { &self.optimising };
        machine.emit(module, output == Output::Assembly).map_err(failed_in("emit"))
    }
}

pub(crate) fn failed_in(pass: &'static str) -> impl Fn(String) -> Error {
    move |reason| Error::Llvm { pass, reason }
}
