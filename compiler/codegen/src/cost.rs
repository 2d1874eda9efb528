//! The cost model: what each kind of processor can do, and every number that the compiler is tuned by.
//!
//! `policy::estimate` adds these costs up over a kernel.

/// What one kind of processor's vector unit can do.
#[derive(Clone, Copy)]
pub struct CostModel {
    /// The 32-bit elements in a vector register.
    pub lanes: usize,
    pub registers: usize,
    /// Masks have registers of their own, and every access can take one at no cost.
    pub mask_registers: bool,
    /// There are masked loads and stores of 32-bit and 64-bit elements, though the stores may be slow.
    pub masked_words: bool,
    /// Gathers and scatters are faster than one access for each lane.
    pub fast_gathers: bool,
    /// There are stores that bypass the caches.
    pub nontemporal_stores: bool,
    /// Conversions from floating point to integers saturate by themselves.
    pub saturating_conversions: bool,
    /// A kernel with more blocks is called from the loop over the group, and not written into it.
    pub max_blocks_in_loop: usize,
}

pub const SSE2: CostModel = CostModel {
    lanes: 4,
    registers: 16,
    mask_registers: false,
    masked_words: false,
    fast_gathers: false,
    nontemporal_stores: true,
    saturating_conversions: false,
    max_blocks_in_loop: 300,
};
pub const AVX2: CostModel = CostModel { lanes: 8, masked_words: true, ..SSE2 };
/// AMD's gathers are slow. So are Intel's before Sapphire Rapids, whose microcode guards against a leak.
pub const AVX512: CostModel = CostModel { lanes: 16, registers: 32, mask_registers: true, ..AVX2 };
pub const SAPPHIRE_RAPIDS: CostModel = CostModel { fast_gathers: true, ..AVX512 };
pub const NEON: CostModel =
    CostModel { registers: 32, nontemporal_stores: false, saturating_conversions: true, ..SSE2 };
/// A DSP's work-items run one at a time.
pub const DSP: CostModel = CostModel { lanes: 1, ..NEON };

impl CostModel {
    pub fn register_bytes(&self) -> u64 {
        4 * self.lanes as u64
    }

    /// Whether loads and stores of such elements can take a mask.
    pub fn can_mask(&self, element_bytes: u64) -> bool {
        self.mask_registers || self.masked_words && element_bytes >= 4
    }
}

pub const CACHE_LINE_BYTES: u64 = 64;

// Estimates, in instructions.

/// How many iterations a loop is taken to have.
pub const TRIP_COUNT: f64 = 8.0;
/// One lane's own access under a mask, without gather instructions.
pub const MASKED_LANE_ACCESS: f64 = 4.5;
/// An access for each lane, where one vector access counts 1.
pub const GATHER: f64 = 6.0;
/// A scalar branch on data, which is often mispredicted.
pub const DATA_BRANCH: f64 = 8.0;
/// One lane's compare-and-exchange in a loop, which goes round again for each other lane that has the same address.
pub const RETRIED_EXCHANGE: f64 = 12.0;
pub const INTEGER_DIVISION: f64 = 8.0;
pub const SATURATING_CONVERSION: f64 = 4.0;
/// The factor on a divergent loop, which goes on until its last lane has left.
pub const DIVERGENT_LOOP: f64 = 1.75;
/// A block this short takes less time to run with an empty mask than a mispredicted jump over it.
pub const UNSKIPPED_BLOCK: usize = 8;

// Choosing the axis and the form.

/// Dimensions are interchanged if that leaves less than this share of the accesses' cost.
pub const INTERCHANGE_GAIN: f64 = 0.5;
/// A group must be this long in a dimension for that to be vectorised in preference to a later one.
pub const MIN_LANES: u64 = 4;
/// The most lanes in a vector of bytes or shorts.
pub const MAX_LANES: usize = 32;
/// Spilling costs little until the live values need this many times the registers.
pub const TOLERATED_PRESSURE: usize = 2;
/// The factor by which keeping a kernel's own vectors whole may raise its count of instructions.
pub const TOLERATED_WORK: f64 = 1.5;
/// A kernel with a smaller share of scattered accesses is vectorised however much it branches.
pub const COHERENT_FAR_SHARE: f64 = 0.3;
/// A kernel whose gathers come to more accesses than this runs scalar, unless it has this many instructions for each.
pub const MAX_LANE_ACCESSES: usize = 1_600;
pub const WORK_FOR_EACH_GATHER: usize = 12;
/// With more private memory than this, one copy for each lane would only evict the others from the caches.
pub const MAX_VECTORISED_PRIVATE_BYTES: u64 = 1 << 20;

/// A longer kernel gets no second copy for the interior of its range. Nor does one with more vector instructions than
/// this for each access, which would gain too little for the longer compilation.
pub const MAX_VERSIONED_INSTRUCTIONS: usize = 600;
pub const VERSIONED_WORK_FOR_EACH_ACCESS: f64 = 8.0;

// Choosing the interleave count.

/// Enough independent vectors to fill two pipelines of four cycles, where a loop carries a single chain.
pub const MAX_INTERLEAVE: usize = 8;
/// Without a loop, the processor itself overlaps one iteration over the group with the next.
pub const MAX_INTERLEAVE_WITHOUT_LOOPS: usize = 4;
/// For work-items whose own vectors are kept whole.
pub const MAX_INTERLEAVED_ITEMS: usize = 4;
/// Code with this many independent operations at each step gains nothing from more.
pub const OPERATIONS_IN_FLIGHT: usize = 12;
/// Interleaving stops at this many vector instructions, which bounds the time to compile them.
pub const INTERLEAVED_INSTRUCTIONS: usize = 4_000;
/// It also stops at this much private memory, which should fit the first-level cache.
pub const INTERLEAVED_PRIVATE_BYTES: u64 = 16 << 10;
/// The most lanes in a divergent loop that gathers, where a lane that has left costs as much as the others.
pub const MAX_IDLE_LANES: usize = 16;

// Memory.

/// Lanes this many elements apart, or fewer, are loaded as whole vectors, with the gaps between them.
pub const MAX_LOADED_STRIDE: usize = 4;
/// An index that wraps at less than this is not taken to be consecutive in most vectors.
pub const MIN_WRAPPING_ROW: i64 = 32;
/// The size of one work-item's merged access, in elements and in bytes.
pub const MAX_MERGED_ELEMENTS: usize = 8;
pub const MAX_MERGED_BYTES: u64 = 32;
/// A longer loop is not unrolled for merging: it has enough other work to hide its accesses behind.
pub const MAX_UNROLLED_INSTRUCTIONS: usize = 400;
/// A private `memset` or `memcpy` of more words than this becomes a loop.
pub const MAX_UNROLLED_WORDS: u64 = 8;
/// The steps from an index to its address that each lane of a gather repeats.
pub const MAX_ADDRESS_STEPS: usize = 4;
pub const PREFETCH_DISTANCE_BYTES: usize = 1024;
/// Much else is read before a grid-stride loop comes back to the same stream, so this is only just ahead.
pub const GRID_STRIDE_PREFETCH_BYTES: usize = 256;
/// Shuffles are cheapest within blocks of this size, or of whole blocks.
pub const SHUFFLE_BLOCK_BYTES: usize = 16;

// Inlining, in instructions.

/// A function this small is inlined however often it is called.
pub const ALWAYS_INLINED: usize = 100;
/// What further copies of a function may add.
pub const INLINING_GROWTH: usize = 1_500;
/// The same, for a function that computes addresses. A call hides their strides, and so turns accesses into gathers.
pub const INLINING_GROWTH_WITH_ADDRESSES: usize = 20_000;
/// A function with more private memory is inlined, since only the entry can move variables off the stack.
pub const CALLEE_STACK_BYTES: u64 = 4096;

// Barriers.

/// The most instructions that are repeated after a barrier, in place of saving their value.
pub const MAX_REMATERIALISED: usize = 8;
/// Uniform values stay in registers across this many barriers. With more, the code would grow as their square.
pub const MAX_BARRIERS_WITH_SHARED_VALUES: usize = 32;
/// Copying the regions between barriers may grow a function to this many times its size.
pub const REGION_GROWTH: usize = 3;
/// A private variable up to this size may stay on the stack.
pub const STACK_VARIABLE_BYTES: u64 = 16 << 10;

// Bounds that keep compile time linear.

/// How many values, branches or accesses an analysis follows before it gives its safe answer.
pub const SEARCH_LIMIT: usize = 64;
/// In longer scalar code, operations on a vector's components are not joined again.
pub const MAX_REJOINED_INSTRUCTIONS: usize = 3_000;
/// An address is taken apart into at most this many terms.
pub const MAX_ADDRESS_TERMS: usize = 48;
/// The most buffers that get an alias scope. Each one's accesses list all the others.
pub const MAX_ALIAS_SCOPES: usize = 64;
/// A loop this short, with no plain access or call, is taken to be there only to poll.
pub const POLLING_LOOP_INSTRUCTIONS: usize = 16;

/// In a group of this many work-items, a loop with a barrier is not unrolled.
pub const ITEMS_FOR_ROLLED_BARRIERS: u64 = 1024;
