//! The optional instructions that a processor has for halves and for dot products.

#[derive(Clone, Copy)]
pub struct Instructions {
    pub halves: Halves,
    pub dots: Dots,
    /// The 32-bit elements in the widest vector that `dots` can take.
    pub dot_lanes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Halves {
    /// SSE2 has none.
    Absent,
    /// F16C and the first NEON convert to and from `float`.
    Conversions,
    /// AVX512-FP16 and later NEON compute in `half`.
    Arithmetic,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dots {
    Absent,
    /// `pmaddwd` sums the products of two shorts.
    Shorts,
    /// `vpdpbusd` sums four products of an unsigned and a signed byte.
    Vnni,
    /// `sdot` and `udot` sum four products of bytes that have the same sign, and `usdot` of those that have not.
    Neon {
        mixed_signs: bool,
    },
}

impl Instructions {
    /// `has` tells whether one of LLVM's features is present, such as "+avx2".
    pub fn of(triple: &str, has: impl Fn(&str) -> bool) -> Self {
        if !triple.starts_with("x86_64") {
            let halves = if has("+fullfp16") { Halves::Arithmetic } else { Halves::Conversions };
            let dots = if has("+dotprod") { Dots::Neon { mixed_signs: has("+i8mm") } } else { Dots::Absent };
            return Self { halves, dots, dot_lanes: 4 };
        }
        let halves = match has("+f16c") {
            true if has("+avx512fp16") => Halves::Arithmetic,
            true => Halves::Conversions,
            false => Halves::Absent,
        };
        let (dots, dot_lanes) = match has("+avx2") {
            true if has("+avx512vnni") && has("+avx512vl") => (Dots::Vnni, 16),
            true if has("+avxvnni") => (Dots::Vnni, 8),
            true if has("+avx512bw") => (Dots::Shorts, 16),
            true => (Dots::Shorts, 8),
            false => (Dots::Shorts, 4),
        };
        Self { halves, dots, dot_lanes }
    }
}
