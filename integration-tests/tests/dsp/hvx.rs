//! Integer kernels use Hexagon's vector unit.

use crate::{Workshop, dsp, output};
use ferricl_integration_tests::{Arg, Cl};

/// Each body, over the buffers `a`, `b` and `c` of its type, with an instruction that it should become.
const KERNELS: &[(&str, &str, &str)] = &[
    ("uchar", "c[i] = add_sat(a[i], b[i + 1]);", ".ub = vadd("),
    ("uchar", "if (i < n) c[i] = abs_diff(a[i], b[i]) > 40 ? 255 : hadd(a[i], b[i]);", "vmux("),
    ("short", "if (i < n && get_global_id(1) < n) c[i] = a[i + 3] * b[i] >> 7;", ".w = vmpy("),
    ("short", "if (i >= n || get_global_id(1) > 5) return; c[i] = max(sub_sat(a[i], b[i]), (short)n);", ".h = vmax("),
    (
        "short",
        "int sum = 0; for (int k = 0; k < n % 500; k++) sum += a[i % 64 + k] * b[k]; c[i] = sum >> 9;",
        ".w = vadd(",
    ),
    ("int", "c[i] = (a[i] ^ i) + (b[i] >> 3);", "vasr("),
];

fn source(ty: &str, body: &str) -> String {
    format!(
        "kernel void k(global {ty} *a, global {ty} *b, global {ty} *c, int n) {{ int i = get_global_id(0); {body} }}"
    )
}

#[test]
fn integer_kernels_use_hvx_and_float_kernels_do_not() {
    let workshop = Workshop::new();
    let assembly = |ty, body| {
        output(workshop.compiler().args(["--target", "hexagon", "-S"]).arg(workshop.write("k.cl", source(ty, body))))
    };
    for (ty, body, instruction) in KERNELS {
        let assembly = assembly(ty, body);
        assert!(assembly.contains("vmem") && assembly.contains(instruction), "{body}\n{assembly}");
    }
    assert!(!assembly("float", "c[i] = a[i] + b[i];").contains("vmem"));
}

#[test]
fn integer_kernels_give_the_same_bits_as_on_the_cpu() {
    let mut rng = fastrand::Rng::with_seed(3);
    let [a, b, c]: [Vec<u32>; 3] = std::array::from_fn(|_| (0..4096).map(|_| rng.u32(..)).collect());
    let devices = [Cl::new(), dsp()];
    for (ty, body, _) in KERNELS {
        let [cpu, dsp] = devices.each_ref().map(|cl| {
            let kernel = cl.kernel(&source(ty, body), "k");
            // Rows of whole vectors, rows that start between vectors and end in a remainder, and short rows.
            [(4000, 1000, 3333), (3072, 1024, 2900), (2331, 777, 1201), (300, 3, 299)].map(|(global, local, n)| {
                let [a, b, c] = [&a, &b, &c].map(|words| cl.buffer(words));
                cl.run(&kernel, &[a.arg(), b.arg(), c.arg(), Arg::value::<i32>(n)], &[global], &[local]);
                cl.read(&c)
            })
        });
        assert!(cpu == dsp && dsp[0] != c, "{body}");
    }
}
