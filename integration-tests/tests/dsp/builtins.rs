use crate::{Workshop, dsp, in_both_languages, output};
use std::time::{Duration, Instant};

#[test]
fn clock_counts_cycles_at_the_stated_frequency() {
    let cl = dsp();
    let body = "uint64_t start = __clock64(); uint32_t low = __clock();
        __cycle_delay(50000ul * __dsp_frequency());
        __mfence();
        out[0] = __dsp_frequency(); out[1] = __clock() - low; out[2] = (__clock64() - start) / out[0]; out[3] = __core_num();";
    let began = Instant::now();
    for out in in_both_languages(&cl, body, 4) {
        assert_eq!(out[0], cl.device.max_clock_frequency().unwrap());
        assert!(out[1] >= 50_000 * out[0] && out[2] >= out[1] / out[0], "{out:?}");
        assert!(Duration::from_micros(out[2].into()) < began.elapsed(), "{out:?}");
        assert!(out[3] < cl.device.max_compute_units().unwrap());
    }
}

#[test]
fn dot_products_heed_each_operands_sign() {
    let body =
        "uchar4 big = {200, 255, 1, out[0] + 2}; char4 mixed = {-100, 127, -1, 3}; short2 wide = {-30000, out[0] + 7};
        out[0] = dot(big, big); out[1] = dot(mixed, big); out[2] = dot(wide, wide.yx);";
    let want =
        [200 * 200 + 255 * 255 + 1 + 4, -100 * 200 + 127 * 255 - 1 + 6, -2 * 30000 * 7_i32].map(i32::cast_unsigned);
    assert_eq!(in_both_languages(&dsp(), body, 3), [want; 2]);
}

#[test]
fn each_dot_product_is_one_instruction_of_hexagons() {
    let workshop = Workshop::new();
    for (left, right, instruction) in
        [("uchar4", "uchar4", "vrmpybu("), ("char4", "uchar4", "vrmpybsu("), ("short2", "short2", "vrmpyh(")]
    {
        let opencl = format!("kernel void k(global int *out, {left} a, {right} b) {{ *out = dot(a, b); }}");
        let c = format!("#include <dsp_c.h>\nint k({left} a, {right} b) {{ return dot(a, b); }}");
        for source in [workshop.write("dot.cl", opencl), workshop.write("dot.c", c)] {
            let assembly = output(workshop.compiler().args(["--target", "hexagon", "-S"]).arg(source));
            assert!(assembly.matches("mpy").count() == 1 && assembly.contains(instruction), "{assembly}");
            assert!(!assembly.contains("call "), "{assembly}");
        }
    }
}

#[test]
fn standard_dot_is_still_there() {
    let cl = dsp();
    let out = cl.buffer(&[2_f32]);
    cl.run(
        &cl.kernel("kernel void k(global float *p) { *p = dot((float3)(*p), (float3)(1, 2, 3)); }", "k"),
        &[out.arg()],
        &[1],
        &[],
    );
    assert_eq!(cl.read(&out), [12.0]);
}

#[test]
fn groups_run_on_every_core() {
    let cl = dsp();
    let cores = cl.device.max_compute_units().unwrap();
    let out = cl.blank::<u32>(cores as usize);
    cl.run(
        &cl.kernel("kernel void k(global uint *p) { p[get_group_id(0)] = __core_num(); }", "k"),
        &[out.arg()],
        &[out.length],
        &[1],
    );
    assert_eq!(cl.read(&out), Vec::from_iter(0..cores));
}

#[test]
fn caches_trade_space_with_scratch_memory() {
    let body = "out[0] = __cache_l1d_8k(); out[1] = __cache_l1d_size(); out[2] = __scratch_l1d_size();
        out[3] = __cache_l2_256k(); out[4] = __cache_l2_size() + __scratch_l2_size();
        volatile uint32_t *scratch = __scratch_l1d_start(); scratch[out[2] / 4 - 1] = 77;
        __cache_l1d_flush(); __cache_l2_flush(); out[5] = scratch[out[2] / 4 - 1];";
    assert_eq!(in_both_languages(&dsp(), body, 6), [[1, 8 << 10, 24 << 10, 1, 512 << 10, 77]; 2]);
}
