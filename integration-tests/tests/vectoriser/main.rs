//! Kernels give the same results in SIMD lanes as they would one item at a time.

mod addresses;
mod barriers;
mod coalesced;
mod control_flow;
mod edges;
mod explain;
mod generated;
mod interchanged;
mod memory;
mod qualifiers;
mod random;
mod waiting;
mod wide_vectors;

use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::kernel::Kernel;

/// The vector path, the scalar path, and the scalar path with no optimisation.
const BUILDS: [&str; 3] = ["", "-ferricl-scalar", "-cl-opt-disable"];

/// Local sizes that are a multiple of any vector width, smaller than one, and neither.
const LOCAL_SIZES: [usize; 5] = [64, 1, 3, 24, 37];

/// Runs `kernel void run(global uint *out)` in three groups of each size, and checks each item's word against
/// `expected(global id, local size)`.
#[track_caller]
fn check_each_item(source: &str, expected: impl Fn(u32, u32) -> u32) {
    let cl = Cl::new();
    for options in BUILDS {
        let kernel = Kernel::create(&cl.build(source, options), "run").unwrap();
        for local in LOCAL_SIZES {
            let out = cl.buffer(&vec![0_u32; 3 * local]);
            cl.run(&kernel, &[out.arg()], &[out.length], &[local]);
            let want: Vec<u32> = (0..).take(out.length).map(|id| expected(id, local.try_into().unwrap())).collect();
            assert_eq!(cl.read(&out), want, "with options {options:?} and local size {local}");
        }
    }
}
