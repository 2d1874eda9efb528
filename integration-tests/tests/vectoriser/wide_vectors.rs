//! Code on vector types, which may be interleaved without being split, or split without being transposed.

use crate::{BUILDS, LOCAL_SIZES};
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::{Arg, Cl};

/// `BODY` goes in a loop, after enough mixing to outweigh it.
const FRAME: &str = "
    #define STEP(a, b, c) a += (b ^ c) + (a >> 7);
    #define ROUND STEP(a, b, c) STEP(b, c, d) STEP(c, d, e) STEP(d, e, a) STEP(e, a, b)
    #define ROUNDS ROUND ROUND ROUND ROUND
    kernel void run(global TYPE *out, global uint *total, uint turns) {
        uint id = get_global_id(0);
        if (id % 11 == 5) return;
        TYPE a = out[id], b = a * 3, c = a + id, d = ~a, e = a >> 3, kept[3] = {a, b, c};
        for (uint turn = 0; turn < turns; turn++) {
            ROUNDS ROUNDS ROUNDS ROUNDS
            BODY
        }
        out[id] = a + b + c + d + e + kept[id % 3];
    }";

const BODIES: [&str; 6] = [
    "",
    "if (a.s0 & 1) { b = c + turn; } else if (a.s1 & 1) continue; ROUND",
    "if (a.s2 % 5 == 0) break;",
    "kept[a.s0 % 3] ^= b; c += kept[turn % 3];",
    "if (a.s3 & 1) { out[id] = b; atomic_add(total, c.s1); } d += out[id];",
    "for (uint i = a.s0 & 3; i > 0; i--) { STEP(a, b, c) } if (b.s0 % 7 == 0) { out[id] = a / (c | 1); return; }",
];

#[test]
fn it_gives_the_same_bits_on_every_path() {
    let (cl, mut rng) = (Cl::new(), fastrand::Rng::with_seed(1));
    for (number, body) in BODIES.into_iter().enumerate() {
        // One of these fills a register, whatever the processor.
        for width in [4, 8, 16] {
            let source = FRAME.replace("BODY", body).replace("TYPE", &format!("uint{width}"));
            let local = LOCAL_SIZES[(number + width) % LOCAL_SIZES.len()];
            let input: Vec<u32> = (0..3 * local * width).map(|_| rng.u32(..)).collect();
            let [vector, scalar] = [BUILDS[0], BUILDS[1]].map(|options| {
                let kernel = Kernel::create(&cl.build(&source, options), "run").unwrap();
                let (out, total) = (cl.buffer(&input), cl.buffer(&[0_u32]));
                cl.run(&kernel, &[out.arg(), total.arg(), Arg::value(9_u32)], &[3 * local], &[local]);
                [cl.read(&out), cl.read(&total)]
            });
            assert!(vector == scalar && vector[0] != input, "uint{width} in groups of {local}, with `{body}`");
        }
    }
}

#[test]
fn components_that_are_treated_alike_and_those_that_nearly_are() {
    let bodies = [
        "for (uint i = 0; i < turns; i++) v = v * w + (ELEMENT)i; out[id] = v;",
        "out[id] = max(v, w) - abs_diff(v, w) / (v | (ELEMENT)1); in[id] = v;",
        "if (id % 5 != 2) out[id] = v + w;",
        "if (id % 5 != 2) v += w; out[id] = v;",
        "out[id] = v + (ELEMENT)id;",
        "out[id] = v + w; totals[id] = v.s1;",
        "v.s01 = v.s10; out[id] = v + w;",
        "v.s1 += 1; out[id] = v * w;",
        "v *= w; ((global ELEMENT2 *)totals)[id] = v.s01; out[id] = v;",
        "uint c = totals[id];
        if (c & 4) {
            if (turns > 30) { v *= w; if (totals[id + get_global_size(0)] & 8) goto other; } else v = w + (ELEMENT)turns;
            out[id] = v;
            return;
        }
        other: totals[id] = ~c;",
        "out[id] = v * w; in[id ^ 1 ^ turns / 9] = v;",
    ];
    let (cl, mut rng) = (Cl::new(), fastrand::Rng::with_seed(2));
    for (number, body) in bodies.into_iter().enumerate() {
        for (element, width) in [("uint", 4), ("uchar", 8), ("ulong", 2)] {
            let source = format!(
                "kernel void run(global TYPE *in, global TYPE *out, global uint *totals, uint turns) {{
                    uint id = get_global_id(0);
                    TYPE v = in[id], w = out[id];
                    {body}
                }}"
            );
            let source = source.replace("ELEMENT", element).replace("TYPE", &format!("{element}{width}"));
            let local = [64, 64, 24][(number + width / 2) % 3];
            let inputs = [(); 3].map(|()| Vec::from_iter((0..12 * local).map(|_| rng.u32(..))));
            let [vector, scalar] = [BUILDS[0], BUILDS[1]].map(|options| {
                let kernel = Kernel::create(&cl.build(&source, options), "run").unwrap();
                let [a, b, c] = inputs.each_ref().map(|input| cl.buffer(input));
                cl.run(&kernel, &[a.arg(), b.arg(), c.arg(), Arg::value(9_u32)], &[3 * local], &[local]);
                [a, b, c].map(|buffer| cl.read(&buffer))
            });
            assert!(vector == scalar && vector != inputs, "{element}{width} in groups of {local}, with `{body}`");
        }
    }
}
