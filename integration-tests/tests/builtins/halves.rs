//! `cl_khr_fp16`. Halves travel as their bits, which kernels know as `x`, `y` and `z`, and as halves `a`, `b` and `c`.

use ferricl_integration_tests::{Arg, Cl};
use half::f16;

use crate::math::CASES;
use crate::{assert_in_kernel, evaluate_with, kernel};

fn value(bits: u16) -> f64 {
    f16::from_bits(bits).to_f64()
}

/// Rounds once, which `half` does not on every processor.
fn rounded(x: f64, round: fn(f64) -> f64) -> f64 {
    let unit = unit(x);
    match round(x / unit) * unit {
        near if near.abs() <= 65504.0 || !x.is_finite() => near,
        _ if round(0.75_f64.copysign(x)) == 0.0 => 65504.0_f64.copysign(x),
        _ => f64::INFINITY.copysign(x),
    }
}

fn unit(x: f64) -> f64 {
    f64::from_bits(x.abs().clamp(value(0x400), 65504.0).to_bits() & 0x7ff << 52) / 1024.0
}

fn is_same(got: f64, want: f64) -> bool {
    got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan()
}

/// Every half, with two others at random, and then all pairs of some special ones.
fn rows() -> Vec<[u16; 3]> {
    let mut random = fastrand::Rng::with_seed(1);
    let specials =
        [0, 1, 0x3ff, 0x400, 0x3c00, 0x4000, 0x7bff, 0x7c00, 0x7e00].map(|bits| [bits, bits | 0x8000]).concat();
    let pairs = specials.iter().flat_map(|&x| specials.iter().map(move |&y| [x, y, x]));
    (0..=u16::MAX).map(|x| [x, random.u16(..), random.u16(..)]).chain(pairs).collect()
}

fn evaluate(options: &str, expressions: &[impl AsRef<str>], rows: &[[u16; 3]]) -> Vec<Vec<u16>> {
    let wrap = |expression: &str| {
        format!("({{ half a = as_half(x), b = as_half(y), c = as_half(z); as_ushort((half)({expression})); }})")
    };
    let wrapped = Vec::from_iter(expressions.iter().map(|expression| wrap(expression.as_ref())));
    evaluate_with(options, &Vec::from_iter(wrapped.iter().map(String::as_str)), rows)
}

type Exact = (&'static str, fn(f64, f64, f64) -> f64);

#[test]
fn arithmetic_and_exact_functions_round_to_nearest() {
    let cases: &[Exact] = &[
        ("a + b", |a, b, _| a + b),
        ("a - b", |a, b, _| a - b),
        ("a * b", |a, b, _| a * b),
        ("a / b", |a, b, _| a / b),
        ("-a", |a, _, _| -a),
        ("a < b ? c : a", |a, b, c| if a < b { c } else { a }),
        ("sqrt(a)", |a, _, _| a.sqrt()),
        ("fma(a, b, c)", f64::mul_add),
        ("floor(a)", |a, _, _| a.floor()),
        ("round(a)", |a, _, _| a.round()),
        ("rint(a)", |a, _, _| a.round_ties_even()),
        ("copysign(a, b)", |a, b, _| a.copysign(b)),
        ("ldexp(a, -20)", |a, _, _| a / 1_048_576.0),
        ("(double)a * b + c", f64::mul_add),
        ("fma((half8)a, (half8)b, (half8)c).s5", f64::mul_add),
    ];
    // The product of the first two is a tie, which only a sum that is rounded once can break.
    let rows = [rows(), vec![[0x5c01, 0x3e00, 0x8001], [0x5c03, 0x3e00, 0x0001]]].concat();
    for options in ["", "-ferricl-scalar"] {
        let results = evaluate(options, &Vec::from_iter(cases.iter().map(|case| case.0)), &rows);
        for (&(expression, reference), results) in cases.iter().zip(results) {
            for ([a, b, c], got) in rows.iter().map(|row| row.map(value)).zip(results.into_iter().map(value)) {
                let want = rounded(reference(a, b, c), f64::round_ties_even);
                assert!(is_same(got, want), "{expression} {options} for {a}, {b} and {c} is {got}, not {want}");
            }
        }
    }
}

#[test]
fn mathematics_is_within_a_unit_for_every_half() {
    let cases = Vec::from_iter(CASES.iter().filter(|case| !case.0.contains("0.375f")));
    let of_halves =
        |call: &str| call.replace("(x", "(a").replace(", y", ", b").replace("&z", "&c").replace(" z)", " c)");
    let rows = rows();
    let results = evaluate("", &Vec::from_iter(cases.iter().map(|case| of_halves(case.0))), &rows);
    for (&&(expression, _, reference), results) in cases.iter().zip(results) {
        for ([a, b, _], got) in rows.iter().map(|row| row.map(value)).zip(results.into_iter().map(value)) {
            let want = reference(a, b);
            let is_close = want != 0.0 && (got - want).abs() <= 0.55 * unit(want);
            assert!(
                is_close || is_same(got, rounded(want, f64::round_ties_even)),
                "{expression} for {a} and {b} is {got}, not {want}"
            );
        }
    }
}

/// Text for the kernel, and what it means.
type Meaning<T> = (&'static str, fn(T) -> f64);

const MODES: [Meaning<f64>; 4] =
    [("rte", f64::round_ties_even), ("rtz", f64::trunc), ("rtp", f64::ceil), ("rtn", f64::floor)];

#[test]
fn conversions_round_in_each_direction() {
    let rows = rows();
    let sources: [Meaning<[u16; 3]>; 4] = [
        ("(float)a * b", |[a, b, _]| value(a) * value(b)),
        // Just past a tie, by less than a float can hold.
        ("a * (1 + 0x1p-11 + 0x1p-40)", |[a, ..]| value(a) * (1.0 + 0.5_f64.powi(11) + 0.5_f64.powi(40))),
        ("x * 3 - 100000", |[x, ..]| f64::from(x) * 3.0 - 100_000.0),
        ("(ulong)x << (y & 31)", |[x, y, _]| f64::from(x) * f64::from(1_u32 << (y & 31))),
    ];
    for (mode, round) in MODES {
        let to_halves = sources.map(|(source, _)| format!("convert_half_{mode}({source})"));
        let to_integers = ["char", "ushort", "long"].map(|ty| format!("as_half((short)convert_{ty}_sat_{mode}(a))"));
        let results = evaluate("", &[&to_halves[..], &to_integers].concat(), &rows);
        for (index, &row) in rows.iter().enumerate() {
            for ((source, reference), results) in sources.iter().zip(&results) {
                let (got, want) = (value(results[index]), rounded(reference(row), round));
                assert!(is_same(got, want), "{source} {mode} for {row:x?} is {got}, not {want}");
            }
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
            let want = [round(value(row[0]))].map(|x| [x as i8 as u16, x as u16, x as i64 as u16])[0];
            assert_eq!([4, 5, 6].map(|column| results[column][index]), want, "{mode} for {:x}", row[0]);
        }
    }
}

#[test]
fn the_rest_of_the_library() {
    assert_in_kernel(
        "half u = one, whole; half3 v = (half3)(1.5h, -2.25h, 8) * u; local half3 wholes; int power; int3 powers;
        half packed[7] = {1, 2, 3, 4, 5, 6, 7}; half2 cosines;",
        &[
            "all(modf(v, &wholes) == (half3)(0.5h, -0.25h, 0)) && all(wholes == (half3)(1, -2, 8))",
            "all(frexp(v, &powers) == (half3)(0.75h, -0.5625h, 0.5h)) && all(powers == (int3)(1, 2, 4))",
            "fract(-0x1p-24h * u, &whole) == 0x1.ffcp-1h && whole == -1 && ilogb(0x1p-24h * u) == -24",
            "nextafter(u - 1, -u) == -0x1p-24h && nextafter(HALF_MAX * u, (half)INFINITY) == INFINITY",
            "ldexp(0x1p-24h * u, 39) == 32768 && ldexp(u, INT_MAX) == INFINITY && ldexp(u - 1, 999) == 0",
            "remquo(-1001 * u, 2.0h, &power) == -1 && power == -(500 & 127) && isnan(nan((ushort)one))",
            "sincos((half2)(1, 0) * u, &cosines).y == 0 && cosines.y == 1 && sinpi(0.5h * u) == 1",
            "all(isless(v, (half3)0) == (short3)(0, -1, 0)) && isless(v.y, 0.0h) == 1 && signbit(-u)",
            "isnormal(HALF_MIN * u) && !isnormal(HALF_MIN / 2 * u) && isinf(HALF_MAX * u + 16)",
            "all(select(v, -v, (short3)(1, -1, 0)) == fabs(v)) && bitselect(u, -2 * u, -0.0h) == -1",
            "all(clamp(v, 0.0h, 2.0h) == (half3)(1.5h, 0, 2)) && fmin((half)NAN, u) == 1 && sign(v.y) == -1",
            "mix(u, 3 * u, 0.25h) == 1.5h && smoothstep(0.0h, 2.0h, u) == 0.5h && step(u, 0.5h) == 0",
            "all(cross(v, (half3)(0, 0, 1)) == (half3)(-2.25h, -1.5h, 0)) && dot(v, (half3)2) == 14.5h",
            "length((half2)(3000, 4000) * u) == 5000 && all(normalize((half2)(0, -0x1p-24h) * u) == (half2)(0, -1))",
            "all(shuffle2(v.xy, v.zz, (ushort4)(3, 0, 5, 6) * (ushort)one) == (half4)(8, 1.5h, -2.25h, 8))",
            "all(vload3(one, packed) == (half3)(4, 5, 6)) && (vstore2(v.xy, 0, packed + one), packed[2] == -2.25h)",
        ],
    );
}

#[test]
fn arguments_copies_and_work_groups() {
    const ITEMS: usize = 3000;
    let source = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable
        kernel void run(global half *data, half scale, half3 offsets) {
            local half copy[3000];
            event_t done = async_work_group_copy(copy, data, 3000, 0);
            wait_group_events(1, &done);
            size_t i = get_local_id(0);
            half own = copy[2999 - i] * scale;
            half results[] = {work_group_reduce_add(own), work_group_scan_exclusive_min(own + offsets.z),
                              work_group_broadcast(own, 2999), sub_group_reduce_max(own)};
            data[i] = results[i % 4];
        }";
    let (cl, bits) = (Cl::new(), |x| f16::from_f32(x).to_bits());
    let data = cl.buffer(&[bits(2.0); ITEMS]);
    let arguments = [data.arg(), Arg::value(bits(0.5)), Arg::value([0.0, 0.0, 4.0, 0.0].map(bits))];
    cl.run(&kernel(&cl, source), &arguments, &[ITEMS], &[ITEMS]);
    assert_eq!(cl.read(&data), [3000.0, 5.0, 1.0, 1.0].map(bits).repeat(ITEMS / 4));
}
