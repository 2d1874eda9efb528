//! Bit fields, and dot products of bytes.

use crate::{assert_in_kernel, evaluate_with};

/// OpenCL C 1.2 has these too, as extensions.
const OPTIONS: [&str; 2] = ["-cl-std=CL1.2", "-ferricl-scalar"];

#[test]
fn dot_products_of_every_mix_of_signs() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = || u32::from_le_bytes([(); 4].map(|()| [0, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..5)]));
    let rows = Vec::from_iter((0..2000).map(|_| [word(), word(), word()]));
    let uniform = "dot_4x8packed_su_int(in[0], in[1]) + x";
    for (a, b, result) in
        [("uchar", "uchar", "uint"), ("char", "char", "int"), ("uchar", "char", "int"), ("char", "uchar", "int")]
    {
        let signs = [a, b].map(|ty| if ty == "char" { "s" } else { "u" }).concat();
        let expressions = [
            &format!("dot(as_{a}4(x), as_{b}4(y))"),
            &format!("dot_4x8packed_{signs}_{result}(x, y)"),
            &format!("dot_acc_sat(as_{a}4(x), as_{b}4(y), ({result})z)"),
            &format!("dot_acc_sat_4x8packed_{signs}_{result}(x, y, z)"),
            uniform,
        ];
        let dot = |[a, b]: [&str; 2], [x, y, _]: [u32; 3]| -> i64 {
            let value = |ty, byte: u8| if ty == "char" { i64::from(byte.cast_signed()) } else { byte.into() };
            x.to_le_bytes().into_iter().zip(y.to_le_bytes()).map(|(x, y)| value(a, x) * value(b, y)).sum()
        };
        for options in OPTIONS {
            let results = evaluate_with::<u32, u32>(options, &expressions, &rows);
            for (index, &row) in rows.iter().enumerate() {
                let product = dot([a, b], row);
                let sum = match result {
                    "int" => (product + i64::from(row[2].cast_signed())).clamp(i32::MIN.into(), i32::MAX.into()),
                    _ => (product + i64::from(row[2])).min(u32::MAX.into()),
                };
                let want = [product, product, sum, sum, dot(["char", "uchar"], rows[0]) + i64::from(row[0])];
                let got = Vec::from_iter(results.iter().map(|column| i64::from(column[index])));
                assert_eq!(got, want.map(|number| number & 0xffff_ffff), "{signs} {options} for {row:x?}");
            }
        }
    }
}

#[test]
fn every_field_of_every_type() {
    for (ty, bits) in [("char", 8), ("ushort", 16), ("int", 32), ("ulong", 64)] {
        let mut random = fastrand::Rng::with_seed(2);
        let fields = (0..=bits).flat_map(|offset| (0..=bits - offset).map(move |count| (offset, count)));
        let rows = Vec::from_iter(fields.map(|(offset, count)| [random.u64(..), offset, count]));
        let expressions = [
            format!("bitfield_insert(({ty})x, ({ty})(x * 77), y, z)"),
            format!("bitfield_extract_unsigned(({ty}3)x, y, z).z"),
            format!("bitfield_extract_signed(({ty})x, y, z)"),
            format!("bit_reverse(({ty})x)"),
        ];
        let results = evaluate_with::<u64, u64>(OPTIONS[0], &expressions.each_ref().map(String::as_str), &rows);
        for (index, &[x, offset, count]) in rows.iter().enumerate() {
            let (base, mask) = (i128::from(x), (1_i128 << count) - 1);
            let field = base >> offset & mask;
            let want = [
                base & !(mask << offset) | ((base * 77) & mask) << offset,
                field,
                if field > mask >> 1 { field | !mask } else { field },
                (x.reverse_bits() >> (64 - bits)).into(),
            ];
            let got = [0, 1, 2, 3].map(|column| i128::from(results[column][index]));
            let [got, want] = [got, want].map(|all| all.map(|number| number & ((1 << bits) - 1)));
            assert_eq!(got, want, "{ty} {x:x}, {count} bits from {offset}");
        }
    }
}

#[test]
fn a_signed_field_has_a_signed_type() {
    assert_in_kernel("", &["bitfield_extract_signed((uchar)(0xe0 * one), 4, 4) == -2"]);
}
