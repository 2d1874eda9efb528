//! Machine code made ahead of time, for a daemon that has no compiler.

use ferricl_proto::agent::v1::variant::Groups;
use ferricl_proto::agent::v1::{KernelCode, Variant};
use prost::Message;

/// Names a lesser processor than the machine's own, for the CPU device to act as.
pub const TARGET_VARIABLE: &str = "FERRICL_CPU_TARGET";

/// What `ferricl compile --target` can name.
pub struct Processor {
    pub name: &'static str,
    /// These three are in LLVM's words.
    pub triple: &'static str,
    pub cpu: &'static str,
    pub features: &'static str,
}

const X86_64: &str = "x86_64-unknown-linux-gnu";

pub const PROCESSORS: [Processor; 4] = [
    Processor { name: "aarch64", triple: "aarch64-unknown-linux-gnu", cpu: "generic", features: "+neon" },
    Processor { name: "x86-64", triple: X86_64, cpu: "x86-64", features: "" },
    Processor { name: "x86-64-v3", triple: X86_64, cpu: "x86-64-v3", features: "+avx,+avx2,+f16c" },
    Processor { name: "x86-64-v4", triple: X86_64, cpu: "x86-64-v4", features: "+avx,+avx2,+f16c,+avx512bw" },
];

impl Processor {
    /// The one that the environment chooses, if any.
    pub fn chosen() -> Result<Option<&'static Self>, String> {
        let Some(name) = std::env::var_os(TARGET_VARIABLE).filter(|name| !name.is_empty()) else { return Ok(None) };
        let present = present();
        let found = PROCESSORS.iter().find(|processor| name == processor.name && present.contains(&processor.name));
        found
            .map(Some)
            .ok_or_else(|| format!("{TARGET_VARIABLE} is {name:?}, but this machine runs {}", present.join(", ")))
    }
}

/// The names of the processors whose code this machine runs.
pub fn present() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! has {
            ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        let v3 = has!("avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe" "popcnt" "cmpxchg16b");
        let v4 = v3 && has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl");
        let levels = [("x86-64", true), ("x86-64-v3", v3), ("x86-64-v4", v4)];
        levels.into_iter().filter_map(|(name, has)| has.then_some(name)).collect()
    }
    #[cfg(not(target_arch = "x86_64"))]
    PROCESSORS.iter().map(|processor| processor.name).filter(|&name| name == std::env::consts::ARCH).collect()
}

#[derive(Clone, PartialEq, Message)]
pub struct Precompiled {
    #[prost(string, tag = "1")]
    pub processor: String,
    /// Of a kernel's, the fastest comes first.
    #[prost(message, repeated, tag = "2")]
    pub codes: Vec<Code>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Code {
    /// Empty for the object that defines the program-scope variables.
    #[prost(string, tag = "1")]
    pub kernel: String,
    #[prost(message, required, tag = "2")]
    pub variant: Variant,
    #[prost(message, required, tag = "3")]
    pub code: KernelCode,
}

/// The variants to make of a kernel: for the usual launches, and last one that assumes nothing.
pub fn variants(scalar: bool) -> Vec<Variant> {
    let any = Variant { large: true, scalar, ..Variant::default() };
    let small = Variant { large: false, ..any };
    if scalar { vec![any] } else { vec![Variant { groups: Some(Groups::RowMultiple(64)), ..small }, small, any] }
}

impl Precompiled {
    /// Code that is right for every launch that `wanted` describes.
    pub fn find(&self, kernel: &str, wanted: &Variant) -> Option<&KernelCode> {
        let found = self.codes.iter().find(|code| code.kernel == kernel && covers(&code.variant, wanted));
        found.map(|found| &found.code)
    }
}

fn covers(made: &Variant, wanted: &Variant) -> bool {
    let groups = match (made.groups, wanted.groups) {
        (None, _) => true,
        (Some(Groups::RowMultiple(step)), Some(Groups::RowMultiple(row))) => row.is_multiple_of(step),
        (Some(Groups::RowMultiple(step)), Some(Groups::Fixed(size))) => size.x.is_multiple_of(step),
        _ => false,
    };
    groups
        && made.interchanged_axis == wanted.interchanged_axis
        && (wanted.noalias || !made.noalias)
        && (made.large || !wanted.large)
        && made.scalar == wanted.scalar
}
