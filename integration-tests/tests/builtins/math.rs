//! Mathematics, within the specification's limits in units in the last place.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, PI};

use crate::{assert_in_kernel, evaluate, evaluate_with};

#[link(name = "m")]
unsafe extern "C" {
    safe fn tgamma(x: f64) -> f64;
    safe fn lgamma(x: f64) -> f64;
    safe fn erf(x: f64) -> f64;
    safe fn erfc(x: f64) -> f64;
    safe fn asinh(x: f64) -> f64;
    safe fn acosh(x: f64) -> f64;
    safe fn atanh(x: f64) -> f64;
    safe fn exp10(x: f64) -> f64;
    safe fn remainder(x: f64, y: f64) -> f64;
}

pub type Case = (&'static str, f64, fn(f64, f64) -> f64);

pub const CASES: &[Case] = &[
    ("exp(x)", 3.0, |x, _| x.exp()),
    ("exp2(x)", 3.0, |x, _| x.exp2()),
    ("exp10(x)", 3.0, |x, _| exp10(x)),
    ("expm1(x)", 3.0, |x, _| x.exp_m1()),
    ("log(x)", 3.0, |x, _| x.ln()),
    ("log2(x)", 3.0, |x, _| x.log2()),
    ("log10(x)", 3.0, |x, _| x.log10()),
    ("log1p(x)", 2.0, |x, _| x.ln_1p()),
    ("sin(x)", 4.0, |x, _| x.sin()),
    ("cos(x)", 4.0, |x, _| x.cos()),
    ("sincos(x, &z)", 4.0, |x, _| x.sin()),
    ("(sincos(x, &z), z)", 4.0, |x, _| x.cos()),
    ("tan(x)", 5.0, |x, _| x.tan()),
    ("asin(x)", 4.0, |x, _| x.asin()),
    ("acos(x)", 4.0, |x, _| x.acos()),
    ("atan(x)", 5.0, |x, _| x.atan()),
    ("atanpi(x)", 5.0, |x, _| x.atan() / PI),
    ("atan2(x, y)", 6.0, f64::atan2),
    ("sinh(x)", 4.0, |x, _| x.sinh()),
    ("cosh(x)", 4.0, |x, _| x.cosh()),
    ("tanh(x)", 5.0, |x, _| x.tanh()),
    ("asinh(x)", 4.0, |x, _| asinh(x)),
    ("acosh(x)", 4.0, |x, _| acosh(x)),
    ("atanh(x)", 5.0, |x, _| atanh(x)),
    ("pow(x, y)", 16.0, f64::powf),
    ("powr(fabs(x), z = 0.375f)", 16.0, |x, _| x.abs().powf(0.375)),
    ("rootn(x, -4)", 16.0, |x, _| 1.0 / (x + 0.0).sqrt().sqrt()),
    ("pown(x, 7)", 16.0, |x, _| x.powf(7.0)),
    ("pown(x, 0x1000003)", 16.0, |x, _| x.powf(16_777_219.0)),
    ("pown(x, -7)", 16.0, |x, _| x.powf(-7.0)),
    ("cbrt(x)", 2.0, |x, _| x.cbrt()),
    ("hypot(x, y)", 4.0, f64::hypot),
    ("sqrt(x)", 0.5, |x, _| x.sqrt()),
    ("rsqrt(x)", 2.0, |x, _| 1.0 / x.sqrt()),
    ("fmod(x, y)", 0.0, |x, y| x % y),
    ("remainder(x, y)", 0.0, |x, y| remainder(x, y)),
    ("ldexp(x, -100)", 0.5, |x, _| x * 2_f64.powi(-100)),
    ("erf(x)", 16.0, |x, _| erf(x)),
    ("erfc(x)", 16.0, |x, _| erfc(x)),
    ("lgamma(fabs(x))", 16.0, |x, _| lgamma(x.abs())),
    ("tgamma(x)", 16.0, |x, _| tgamma(x)),
];

/// Where a function changes its method, or its result leaves the normal numbers.
const SEAMS: &[f64] =
    &[FRAC_1_SQRT_2, 4.0, 6.0, 7.0, 8.0, 87.4, 89.4, 103.9, 710.4, 745.1, 131_072.0, 2_097_152.0, 1_073_741_824.0];

/// Pairs of special values, then any bits, numbers of everyday sizes, and the hardest powers and angles.
fn arguments(specials: &[f64], any_bits: impl Fn(&mut fastrand::Rng) -> f64) -> Vec<[f64; 3]> {
    let common = [0.0, 0.5, 1.0, 2.0, 3.0, PI, 88.7, 709.7, f64::INFINITY, f64::NAN];
    let specials: Vec<_> = specials.iter().chain(&common).flat_map(|&x| [x, -x]).collect();
    let mut rows: Vec<_> = specials.iter().flat_map(|&x| specials.iter().map(move |&y| [x, y, 0.0])).collect();
    for seam in SEAMS.iter().flat_map(|&x| [x, -x]).flat_map(|x| [x * (1.0 - 2e-7), x, x * (1.0 + 2e-7)]) {
        rows.extend([[seam, 1.0, 0.0], [1.1, seam, 0.0], [-0.9, seam, 0.0]]);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let most = specials.iter().copied().fold(0.0, f64::max).ln();
    for _ in 0..500 {
        let base = 0.5 + 1.5 * random.f64();
        rows.push([base, (random.f64() * 2.2 - 1.1) * most / base.ln(), 0.0]);
        rows.push([f64::from(random.u32(..) >> random.u32(..32)) * FRAC_PI_2, FRAC_PI_2, 0.0]);
    }
    for _ in 0..4000 {
        rows.push([any_bits(&mut random), any_bits(&mut random), 0.0]);
        rows.push([(); 3].map(|()| (random.f64() * 2.0 - 1.0) * 2_f64.powi(random.i32(-3..11))));
    }
    rows
}

/// The format has this many fraction bits, and this least and greatest normal number.
fn check(rows: &[[f64; 3]], results: &[Vec<f64>], (bits, least, most): (i32, f64, f64), reference_error: f64) {
    let mut failures = Vec::new();
    for (&(expression, limit, reference), results) in CASES.iter().zip(results) {
        let is_wrong = |&(&[x, y, _], &got): &(&[f64; 3], &f64)| {
            let want = reference(x, y);
            let unit = want.abs().clamp(least, most).log2().floor().exp2() * 2_f64.powi(-bits);
            let overflowed = got.is_infinite() && want.abs() > most && got.signum() == want.signum();
            let close = (got - want).abs() <= unit * if limit < 1.0 { limit } else { limit + reference_error };
            let same_zero = want != 0.0 || got != 0.0 || got.signum() == want.signum();
            !(want.is_nan() && got.is_nan() || got == want && same_zero || overflowed || close && same_zero)
        };
        if let Some((&[x, y, _], got)) = rows.iter().zip(results).find(is_wrong) {
            failures.push(format!("{expression} for {x:e} and {y:e} is {got:e}, not {:e}", reference(x, y)));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

fn expressions() -> Vec<&'static str> {
    CASES.iter().map(|case| case.0).collect()
}

#[test]
fn floats_are_within_their_limits() {
    let specials = [f32::from_bits(1), f32::MIN_POSITIVE, f32::MAX].map(f64::from);
    let rows = arguments(&specials, |random| f32::from_bits(random.u32(..)).into());
    #[expect(clippy::cast_possible_truncation)]
    let floats: Vec<_> = rows.iter().map(|row| row.map(|x| x as f32)).collect();
    let rows: Vec<_> = floats.iter().map(|row| row.map(f64::from)).collect();
    check(&rows, &evaluate(&expressions(), &floats), (23, f32::MIN_POSITIVE.into(), f32::MAX.into()), 0.0);
}

#[test]
fn doubles_are_within_their_limits() {
    let specials = [f64::from_bits(1), f64::MIN_POSITIVE, f64::MAX];
    let rows = arguments(&specials, |random| f64::from_bits(random.u64(..)));
    check(&rows, &evaluate(&expressions(), &rows), (52, f64::MIN_POSITIVE, f64::MAX), 2.0);
}

#[test]
fn native_and_relaxed_functions_stay_within_a_few_parts_in_a_million() {
    let cases: &[Case] = &[
        ("exp(x)", 5e-7, |x, _| x.exp()),
        ("exp2(x)", 5e-7, |x, _| x.exp2()),
        ("log(fabs(x))", 5e-7, |x, _| x.abs().ln()),
        ("sin(x)", 5e-7, |x, _| x.sin()),
        ("cos(x)", 5e-7, |x, _| x.cos()),
        ("tan(x)", 1e-6, |x, _| x.tan()),
        ("powr(fabs(x), y)", 4e-6, |x, y| x.abs().powf(y)),
    ];
    let only_relaxed: &[Case] = &[
        ("(sincos(x, &z), z)", 5e-7, |x, _| x.cos()),
        ("pow(x, z = -3)", 4e-6, |x, _| x.powi(-3)),
        ("pow((float8)x, (float8)9).s5", 8e-6, |x, _| x.powi(9)),
        ("pown(x, -2)", 4e-6, |x, _| x.powi(-2)),
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let rows: Vec<_> = (0..4000).map(|_| [174.0, 8.0, 0.0].map(|range| (random.f32() - 0.5) * range)).collect();
    for (prefix, options, cases) in
        [("native_", "", cases), ("half_", "", cases), ("", "-cl-fast-relaxed-math", &[cases, only_relaxed].concat())]
    {
        let expressions: Vec<_> = cases.iter().map(|case| format!("{prefix}{}", case.0)).collect();
        let results =
            evaluate_with::<f32, f32>(options, &Vec::from_iter(expressions.iter().map(String::as_str)), &rows);
        for (&(expression, limit, reference), results) in cases.iter().zip(results) {
            for (&[x, y, _], got) in rows.iter().zip(results) {
                let error = f64::from(got) / reference(x.into(), y.into()) - 1.0;
                assert!(error.abs() <= limit, "{prefix}{expression} {options} for {x} and {y} is {got}");
            }
        }
    }
}

#[test]
fn wide_vectors_and_the_scalar_path_give_the_same_bits() {
    let rows = arguments(&[f64::from_bits(1), f64::MAX], |random| f64::from_bits(random.u64(..)));
    let bits = |options, width: &str, element| {
        let calls = ["sin(X)", "log(X)", "pow(X, Y)", "fmod(X, Y)"].map(|call| {
            call.replace('X', &format!("(double{width})x")).replace('Y', &format!("(double{width})y")) + element
        });
        let results = evaluate_with::<f64, f64>(options, &calls.each_ref().map(String::as_str), &rows);
        Vec::from_iter(results.concat().into_iter().map(|result| (!result.is_nan()).then(|| result.to_bits())))
    };
    let scalar = bits("-ferricl-scalar", "", "");
    assert!(bits("", "", "") == scalar && bits("", "8", ".s5") == scalar);
}

#[test]
fn edge_cases_have_their_prescribed_results() {
    assert_in_kernel(
        "float u = one, zero = u - 1, whole; int power, whole_sign;
        #define SAME(a, b) (as_uint(a) == as_uint(b))",
        &[
            "SAME(sinpi(3 * u), 0.0f) && SAME(sinpi(-3 * u), -0.0f) && SAME(cospi(1.5f * u), 0.0f)",
            "SAME(tanpi(u), -0.0f) && tanpi(0.5f * u) == INFINITY && tanpi(1.5f * u) == -INFINITY",
            "SAME(fract(-INFINITY * u, &whole), -0.0f) && whole == -INFINITY",
            "fract(-1e-20f * u, &whole) < 1 && whole == -1",
            "frexp(0x1p-140f * u, &power) == 0.5f && power == -139",
            "isnan(powr(u, INFINITY)) && isnan(powr(zero, zero)) && pown(NAN * u, 0) == 1",
            "rootn(-8 * u, 3) == -2 && isnan(rootn(-u, 2)) && rootn(-zero, -3) == -INFINITY",
            "fmin(NAN * u, 2) == 2 && fmax(2, NAN * u) == 2 && isnan(fdim(u, NAN))",
            "ilogb(zero) == FP_ILOGB0 && logb(0x1p-149f * u) == -149",
            "SAME(nextafter(zero, -u), -0x1p-149f) && SAME(round(-0.25f * u), -0.0f)",
            // No double is nearer to a multiple of a quarter turn.
            "fabs(cos(6381956970095103 * 0x1p797 * u) / -4.6871659242546276e-19 - 1) < 1e-15",
            "remquo(-1001 * u, 2.0f, &power) == -1 && power == -(500 & 127)",
            "lgamma_r(-0.5f * u, &whole_sign) > 0 && whole_sign == -1 && SAME(lgamma(u), 0.0f)",
            "atan2pi(INFINITY * u, -INFINITY) == 0.75f && atan2pi(-zero, -zero) == -1",
            "fabs(half_sin(1e20f * u)) <= 1 && fabs(native_cos(1e20f * u)) <= 1",
            "cbrt(27 * u) == 3 && cbrt(-1000.0 * u) == -10 && cbrt(0x1p-147f * u) == 0x1p-49f",
            "log10(1000 * u) == 3 && log10(1e15 * u) == 15 && log2(0x1p-140f * u) == -140 && exp2(9 * u) == 512",
            "pow(2 * u, 10) == 1024 && pow(10.0 * u, 9) == 1e9 && pow(9 * u, 0.5f) == 3 && pow(-3 * u, 5) == -243",
            "erf(5 * u) == 1 && erf(-7.0 * u) == -1 && erfc(zero) == 1 && erfc(-30.0 * u) == 2",
            "isnan(powr(-u, 2)) && SAME(powr(-zero, 3), 0.0f) && powr(u, zero) == 1 && isnan(rootn(u, 0))",
            "remquo(0x1.000002p25f * u, 1.0f, &power) == 0 && power == 4",
            "native_exp(zero) == 1 && native_exp2(-5 * u) == 0x1p-5f && native_powr(zero, 2.2f) == 0",
            "native_exp(-1e9f * u) == 0 && native_exp(88.73f * u) == INFINITY && isnan(native_exp(NAN * u))",
            "normalize((float2)(0x1p70f, 0x1.234p-50f) * u).y == 0x1.234p-120f",
            "length((float2)(3, 4) * 0x1p100f * u) == 5 * 0x1p100f",
            "all(normalize((float3)(INFINITY * u, 5, 0)) == (float3)(1, 0, 0))",
        ],
    );
}

#[test]
fn vector_overloads_work_on_each_element() {
    assert_in_kernel(
        "float3 v = (float3)(1.5f, -2.25f, 8) * one; local float3 whole; int3 power; double2 cosine;",
        &[
            "all(modf(v, &whole) == (float3)(0.5f, -0.25f, 0)) && all(whole == (float3)(1, -2, 8))",
            "all(frexp(v, &power) == (float3)(0.75f, -0.5625f, 0.5f)) && all(power == (int3)(1, 2, 4))",
            "sincos((double2)(1, 0) * one, &cosine).y == 0 && cosine.y == 1 && cosine.x == cos(1.0)",
            "all(clamp(v, 0.0f, 2.0f) == (float3)(1.5f, 0, 2)) && all(ldexp(v, 1) == v + v)",
            "all(isless(v, (float3)0) == (int3)(0, -1, 0)) && isless(v.y, 0) == 1",
            "all(select(v, -v, (int3)(1, -1, 0)) == fabs(v)) && select(1, 2, one) == 2",
            "all(cross(v, (float3)(0, 0, 1)) == (float3)(-2.25f, -1.5f, 0)) && dot(v, (float3)2) == 14.5f",
            "all(shuffle2(v.xy, v.zz, (uint4)(3, 0, 5, 6) * one) == (float4)(8, 1.5f, -2.25f, 8))",
        ],
    );
}
