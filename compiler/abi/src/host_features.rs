//! This machine's optional instructions for dot products and halves, on which the worker and the compiler must agree.

/// In LLVM's words. On Arm, LLVM itself infers these only from the name of a processor that it knows.
pub fn detect() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    let known =
        [("+avxvnni", is_x86_feature_detected!("avxvnni")), ("+avx512vnni", is_x86_feature_detected!("avx512vnni"))];
    #[cfg(target_arch = "aarch64")]
    let known = [
        ("+dotprod", std::arch::is_aarch64_feature_detected!("dotprod")),
        ("+i8mm", std::arch::is_aarch64_feature_detected!("i8mm")),
        ("+fullfp16", std::arch::is_aarch64_feature_detected!("fp16")),
    ];
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let known: [(&str, bool); 0] = [];
    known.into_iter().filter_map(|(name, present)| present.then_some(name)).collect()
}

/// Whether one instruction sums the products of four bytes.
pub fn has_dot_products() -> bool {
    detect().iter().any(|feature| ["+avxvnni", "+avx512vnni", "+dotprod"].contains(feature))
}
