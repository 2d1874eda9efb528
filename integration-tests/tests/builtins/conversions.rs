//! `convert_` in each rounding mode, with and without saturation, and halves.

use crate::integers::Range;
use crate::{Scalar, assert_in_kernel, evaluate};

fn check_saturation<I: Scalar + TryFrom<i128> + Into<i128>, O: Scalar + Into<i128>>() {
    let rows: Vec<_> = Range::of::<I>().samples::<I>().into_iter().map(|x| [x; 3]).collect();
    let results = evaluate::<I, O>(&[&format!("convert_{}_sat(x)", O::NAME)], &rows).remove(0);
    for ([x, ..], got) in rows.into_iter().zip(results) {
        assert_eq!(got.into(), Range::of::<O>().saturate(x.into()), "{} to {}", I::NAME, O::NAME);
    }
}

#[test]
fn integers_saturate() {
    check_saturation::<i8, u64>();
    check_saturation::<u32, i32>();
    check_saturation::<i32, u8>();
    check_saturation::<i64, i16>();
    check_saturation::<u64, i64>();
    check_saturation::<i64, u32>();
}

fn check_rounding<O: Scalar + Into<i128>>() {
    let sizes = [0.0, 0.5, 1.5, 2.5, 127.5, 255.5, 2_147_483_520.0, 2_147_483_648.0, 1e19, 2e19, f32::INFINITY];
    let rows: Vec<_> = sizes.into_iter().chain([f32::NAN]).flat_map(|x| [[x; 3], [-x; 3]]).collect();
    let modes = ["rte", "rtz", "rtp", "rtn"].map(|mode| format!("convert_{}_sat_{mode}(x)", O::NAME));
    let results = evaluate::<f32, O>(&modes.each_ref().map(String::as_str), &rows);
    for (round, results) in [f32::round_ties_even, f32::trunc, f32::ceil, f32::floor].into_iter().zip(results) {
        for (&[x, ..], got) in rows.iter().zip(results) {
            #[expect(clippy::cast_possible_truncation)]
            let want = Range::of::<O>().saturate(round(x) as i128);
            assert_eq!(got.into(), want, "{x} to {}", O::NAME);
        }
    }
}

#[test]
fn floats_round_and_saturate() {
    check_rounding::<i8>();
    check_rounding::<u8>();
    check_rounding::<i16>();
    check_rounding::<u16>();
    check_rounding::<i32>();
    check_rounding::<u64>();
}

#[test]
fn doubles_round_to_even_and_saturate() {
    assert_in_kernel(
        "double u = one;",
        &[
            "convert_int_sat_rte(2147483647.5 * u) == INT_MAX && convert_int_sat_rte(-1e300 * u) == INT_MIN",
            "convert_int_rte(-2.5 * u) == -2 && convert_uint_rte(4294967293.5 * u) == 4294967294",
            "convert_uint_sat_rte(NAN * u) == 0 && convert_short_sat_rte(NAN * u) == 0 && convert_uint_sat_rte(-u) == 0",
            "convert_long_sat_rte(0x1p63 * u) == LONG_MAX && convert_uchar_sat(255.9 * u) == 255",
        ],
    );
}

#[test]
fn conversions_to_floats_round_in_the_direction_asked_for() {
    assert_in_kernel(
        "",
        &[
            "convert_float_rtp(0x1000001 * one) == 0x1000002 && convert_float_rtn(0x1000003 * one) == 0x1000002",
            "convert_float_rtz(-0x1000003 * one) == -0x1000002 && convert_float_rtn(-0x1000001 * one) == -0x1000002",
            "convert_float_rtz(ULONG_MAX * one) == 0x1.fffffep63f && convert_float(ULONG_MAX * one) == 0x1p64f",
            "convert_double_rtn(LONG_MAX * one) == 0x1.fffffffffffffp62",
            "convert_float_rtz(1e300 * one) == FLT_MAX && convert_float_rtp(1e-300 * one) == 0x1p-149f",
            "all(convert_uchar3_sat_rtp((float3)(-1, 0.1f, 300) * one) == (uchar3)(0, 1, 255))",
        ],
    );
}

#[test]
fn every_half_survives_a_load_and_a_store() {
    let rows: Vec<_> = (0..=u16::MAX).filter(|bits| bits & 0x7fff <= 0x7c00).map(|bits| [bits, 0, 0]).collect();
    let results = evaluate::<u16, u16>(&["(vstore_half_rtz(vload_half(0, (half *)&x), 0, (half *)&y), y)"], &rows);
    assert!(rows.iter().map(|row| row[0]).eq(results.concat()));
}

#[test]
fn halves_round_in_the_direction_asked_for() {
    assert_in_kernel(
        "ushort bits;
        #define STORED(mode, x) (vstore_half##mode((x) * one, 0, (half *)&bits), bits)",
        &[
            "STORED(, 1 + 0x1p-11f) == 0x3c00 && STORED(_rtp, 1 + 0x1p-20f) == 0x3c01",
            "STORED(_rte, 1 + 0x1p-11 + 0x1p-40) == 0x3c01",
            "STORED(_rtz, 1e9f) == 0x7bff && STORED(_rtn, -1e9) == 0xfc00 && STORED(_rtp, -1e300) == 0xfbff",
            "STORED(_rtp, 1e-300) == 1 && STORED(_rtn, -1e-30f) == 0x8001",
        ],
    );
}
