use crate::random;
use ferricl_integration_tests::Cl;

#[test]
fn generated_kernels_give_the_same_bits_as_in_c() {
    let builds = [
        ("-cl-std=CL3.0 -cl-fast-relaxed-math -DHAS_SUB_GROUPS", 1),
        ("-cl-std=CL3.0 -ferricl-scalar", 5),
        ("-cl-std=CL3.0 -cl-opt-disable", 12),
    ];
    random::check(&Cl::new(), random::seeds(0..125), false, &builds);
}
