//! A kernel's interior has a copy of its own, and a small stride has code of its own. Neither may show in the results.

use crate::random::seeds;
use fastrand::Rng;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::{Arg, Cl};

/// Every index below stays within this many words of the input's middle.
const REACH: u32 = 1 << 17;

/// An integer made of ids and arguments, with edge cases.
fn index(rng: &mut Rng, depth: u32) -> String {
    if depth == 0 {
        return rng.choice(["x", "x", "x", "(x + 1)", "(x - r)", "(w - x)", "(x * step)", "y"]).unwrap().into();
    }
    let (inner, bound) = (index(rng, depth - 1), rng.choice(["0", "w", "r", "(w - 1)", "40", "-3"]).unwrap());
    match rng.u8(..10) {
        0 => format!("max({inner}, {bound})"),
        1 => format!("min({inner}, {bound})"),
        2 => format!("min(max({inner}, 0), w - 1)"),
        3 => format!("({} ? {inner} : {bound})", test(rng, depth - 1)),
        4 => format!("(w != 0 ? {inner} {} w : 7)", rng.choice(["/", "%"]).unwrap()),
        5 => format!("({inner} {})", rng.choice(["& 63", ">> 5", "% 48", "/ 33", "| 64"]).unwrap()),
        6 => format!("(int)abs({inner})"),
        7 => format!("({inner} + {})", index(rng, depth - 1)),
        8 => format!("(int)((long){inner} * 2 - {bound})"),
        _ => inner,
    }
}

fn test(rng: &mut Rng, depth: u32) -> String {
    let (relation, bound) = (rng.choice(["<", ">=", "!="]).unwrap(), rng.choice(["0", "w", "r", "2u"]).unwrap());
    let one = format!("{} {relation} {bound}", index(rng, depth));
    if rng.u8(..3) == 0 { format!("{one} {} {}", rng.choice(["&&", "||"]).unwrap(), test(rng, 0)) } else { one }
}

fn statement(rng: &mut Rng) -> String {
    let load = format!("in[{} + w * {}]", index(rng, 2), rng.choice(["y", "max(y - 1, 0)", "0"]).unwrap());
    match rng.u8(..6) {
        0 => format!("if ({}) return;", test(rng, 0)),
        1 => format!("if ({}) sum += {load}; else sum ^= 5;", test(rng, 1)),
        2 => "for (int i = max(x - r, 0); i <= min(x + r, w - 1); i++) sum += in[i + y * w];".into(),
        3 => "for (int i = max(r - x, 0); i < min(w - x, 6); i++) sum += in[x + i] * weights[i];".into(),
        _ => format!("sum = 3 * sum + {load};"),
    }
}

#[test]
fn random_stencils_give_the_same_as_one_item_at_a_time() {
    let cl = Cl::new();
    let input = cl.buffer(&Vec::from_iter((0..2 * REACH).map(|word| word.wrapping_mul(2_654_435_761))));
    let weights = cl.buffer(&[2_u32, 3, 5, 7, 11, 13]);
    for seed in seeds(0..30) {
        let rng = &mut Rng::with_seed(seed);
        let body: String = (0..rng.u8(1..5)).map(|_| statement(rng) + "\n").collect();
        let source = format!(
            "kernel void run(global uint *out, global const uint *in, constant uint *weights, int w, int r, int step) {{
                int x = get_global_id(0), y = get_global_id(1);
                uint sum = 1;
                in += {REACH};
                {body} out[y * (int)get_global_size(0) + x] = sum;
            }}"
        );
        let kernels =
            ["-w", "-w -ferricl-scalar"].map(|options| Kernel::create(&cl.build(&source, options), "run").unwrap());
        let local = rng.choice([[64, 1], [16, 4], [8, 8], [24, 2]]).unwrap();
        for (w, r, step) in
            [(150, 2, 1), (rng.i32(-2..3), rng.i32(-1..9), 1), (rng.i32(..200) % 200, 1, rng.i32(-2..6))]
        {
            let [found, expected] = kernels.each_ref().map(|kernel| {
                let out = cl.buffer(&[0_u32; 192 * 8]);
                let arguments = [out.arg(), input.arg(), weights.arg(), Arg::value(w), Arg::value(r), Arg::value(step)];
                cl.run(kernel, &arguments, &[192, 8], &local);
                cl.read(&out)
            });
            assert!(found == expected, "seed {seed}, with {w}, {r} and {step} in groups of {local:?}:\n{source}");
        }
    }
}

#[test]
fn a_stride_may_change_between_launches() {
    let cl = Cl::new();
    let source = "kernel void run(global long *out, long stride, char parts) {
        long id = get_global_id(0);
        out[id] = id * stride + id / parts;
    }";
    for first in [1, 4, 5] {
        let (kernel, out) = (cl.kernel(source, "run"), cl.buffer(&[0_i64; 256]));
        for (stride, parts) in [(first, 3_i8), (first, 2), (2, 3), (1 << 32 | first, 3), (-first, -3), (first, 3)] {
            cl.run(&kernel, &[out.arg(), Arg::value::<i64>(stride), Arg::value(parts)], &[256], &[64]);
            assert_eq!(cl.read(&out), Vec::from_iter((0..256).map(|id| id * stride + id / i64::from(parts))));
        }
    }
}
