use crate::Error;
use ferricl_llvm::Machine;

/// A processor, and what the vectoriser needs to know about it.
pub struct Target {
    pub(crate) optimising: Machine,
    pub(crate) debugging: Machine,
    /// The 32-bit elements in a vector register.
    pub(crate) lanes: usize,
    pub(crate) registers: usize,
    /// Masks have registers of their own, and every access can take one at no cost.
    pub(crate) mask_registers: bool,
    /// There are masked loads and stores of 32-bit and 64-bit elements, though the stores may be slow.
    pub(crate) masked_words: bool,
    /// Gathers and scatters beat an access for each lane. On AMD's processors they do not, nor on Intel's before Sapphire
    /// Rapids, whose microcode slows them down against a leak.
    pub(crate) quick_gathers: bool,
    /// There are stores that bypass the caches.
    pub(crate) streams: bool,
    /// Conversions to integers saturate by themselves.
    pub(crate) saturating_conversions: bool,
    /// Code comes out as assembly text, in place of an object.
    pub emits_assembly: bool,
}

impl Target {
    pub fn host() -> Result<Self, Error> {
        let [triple, cpu, features] = Machine::describe_host();
        Self::new(&triple, &cpu, &features)
    }

    /// The DSP, which is given scalar code only.
    pub fn hexagon() -> Result<Self, Error> {
        Ok(Self { lanes: 1, ..Self::new("hexagon-unknown-linux-musl", "hexagonv67", "-small-data")? })
    }

    /// `features` is in LLVM's form, such as "+avx2,-avx512f".
    pub fn new(triple: &str, cpu: &str, features: &str) -> Result<Self, Error> {
        // Kernels come from GPUs, whose compilers unroll freely to keep private arrays in registers.
        // Induction variables stay narrow, since wide ones take twice the registers.
        // Code that has lost its source line must not pass for the line before, which a fault would then name.
        // Processors reorder instructions themselves, and scheduling a second time is quadratic in a block's stores.
        // The DSP has no global pointer, and its loops take far longer to pipeline than that would save.
        // Its data-flow passes take time that grows as the square of the number of calls.
        ferricl_llvm::set_options(&[
            c"-unroll-threshold=400",
            c"-indvars-widen-indvars=false",
            c"-use-unknown-locations=Enable",
            c"-post-RA-scheduler=false",
            c"-hexagon-small-data-threshold=0",
            c"-enable-pipeliner=false",
            c"-rdf-opt=false",
            c"-disable-hexagon-amodeopt",
        ]);
        let has = |feature| features.split(',').any(|listed| listed == feature);
        let (avx512, x86) = (has("+avx512bw"), triple.starts_with("x86_64"));
        let machine = |optimise| {
            Machine::new(triple, cpu, features, optimise).map_err(|reason| Error::Llvm { step: "starting", reason })
        };
        Ok(Self {
            optimising: machine(true)?,
            debugging: machine(false)?,
            lanes: if avx512 {
                16
            } else if has("+avx") {
                8
            } else {
                4
            },
            registers: if x86 && !avx512 { 16 } else { 32 },
            mask_registers: avx512,
            masked_words: has("+avx"),
            quick_gathers: avx512 && cpu.ends_with("rapids"),
            streams: x86,
            saturating_conversions: !x86,
            emits_assembly: false,
        })
    }

    /// Whether loads and stores of such elements can take a mask.
    pub(crate) fn can_mask(&self, element_bytes: u64) -> bool {
        self.mask_registers || self.masked_words && element_bytes >= 4
    }

    /// The size of a sub-group in a vectorised kernel.
    pub fn sub_group_size(&self) -> usize {
        self.lanes
    }
}
