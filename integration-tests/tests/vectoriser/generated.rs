use crate::BUILDS;
use crate::generator::{self, INPUT_WORDS, OUTPUT_WORDS};
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::{Arg, Cl};

const LOCAL_SIZES: [[usize; 2]; 10] =
    [[64, 1], [16, 8], [8, 4], [1, 32], [13, 3], [2, 2], [48, 2], [4, 6], [100, 1], [1, 1]];

#[test]
fn generated_kernels_give_the_same_bits_on_every_path() {
    let cl = Cl::new();
    for seed in generator::seeds(0..40) {
        let (source, mut rng) = (generator::kernel(seed), fastrand::Rng::with_seed(seed));
        let input = cl.buffer(&(0..INPUT_WORDS).map(|_| rng.u32(..)).collect::<Vec<_>>());
        let (local, n) = (LOCAL_SIZES[rng.usize(..LOCAL_SIZES.len())], rng.u32(1..8));
        let global = local.map(|size| 2 * size);
        let [vector, scalar, unoptimised] = BUILDS.map(|options| {
            let kernel = Kernel::create(&cl.build(&source, options), "run").unwrap();
            let (out, totals) = (cl.buffer(&vec![0_u32; OUTPUT_WORDS * global[0] * global[1]]), cl.buffer(&[0_u32; 8]));
            let ran = cl.try_launch(&kernel, &[input.arg(), out.arg(), totals.arg(), Arg::value(n)], &global, &local);
            assert!(ran.unwrap().wait().is_ok(), "seed {seed} fails with options {options:?} in {local:?}:\n{source}");
            [cl.read(&out), cl.read(&totals)]
        });
        assert!(scalar == unoptimised, "seed {seed}: optimising changes the result in {local:?}:\n{source}");
        assert!(vector == scalar, "seed {seed}: vectorising changes the result in {local:?}:\n{source}");
    }
}
