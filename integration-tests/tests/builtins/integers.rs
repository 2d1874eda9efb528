//! Integer functions, for every type, against 128-bit arithmetic.

use crate::{Scalar, evaluate};

/// An integer type's range.
#[derive(Clone, Copy)]
pub struct Range {
    pub low: i128,
    pub high: i128,
    pub bits: u32,
}

impl Range {
    pub fn of<T: Scalar>() -> Self {
        let bits = u32::try_from(8 * size_of::<T>()).unwrap();
        let low = if T::NAME.starts_with('u') { 0 } else { -1 << (bits - 1) };
        Self { low, high: low + (1 << bits) - 1, bits }
    }

    pub fn wrap(self, x: i128) -> i128 {
        self.low + (x.wrapping_sub(self.low) & ((1 << self.bits) - 1))
    }

    pub fn saturate(self, x: i128) -> i128 {
        x.clamp(self.low, self.high)
    }

    fn unsigned(self, x: i128) -> i128 {
        x & ((1 << self.bits) - 1)
    }

    /// The ends of the range, small numbers, and some of every size.
    pub fn samples<T: TryFrom<i128>>(self) -> Vec<T> {
        let mut random = fastrand::Rng::with_seed(2);
        let any = (0..10).map(|_| random.i128(self.low..=self.high) >> random.u32(..self.bits));
        let samples = [self.low, self.low + 1, -1, 0, 1, 2, self.high - 1, self.high].into_iter().chain(any);
        samples.filter_map(|x| x.try_into().ok()).collect()
    }
}

type Case = (&'static str, fn(Range, [i128; 3]) -> i128);

const CASES: &[Case] = &[
    ("abs(x)", |_, [x, ..]| x.abs()),
    ("abs_diff(x, y)", |_, [x, y, _]| (x - y).abs()),
    ("add_sat(x, y)", |range, [x, y, _]| range.saturate(x + y)),
    ("sub_sat(x, y)", |range, [x, y, _]| range.saturate(x - y)),
    ("hadd(x, y)", |_, [x, y, _]| (x + y) >> 1),
    ("rhadd(x, y)", |_, [x, y, _]| (x + y + 1) >> 1),
    ("clamp(x, min(y, z), max(y, z))", |_, [x, y, z]| x.clamp(y.min(z), y.max(z))),
    ("mad_hi(x, y, z)", |range, [x, y, z]| (x.wrapping_mul(y) >> range.bits) + z),
    ("mad_sat(x, y, z)", |range, [x, y, z]| range.saturate(x.saturating_mul(y).saturating_add(z))),
    ("clz(x)", |range, [x, ..]| (range.unsigned(x).leading_zeros() + range.bits - 128).into()),
    ("ctz(x)", |range, [x, ..]| x.trailing_zeros().min(range.bits).into()),
    ("popcount(x)", |range, [x, ..]| range.unsigned(x).count_ones().into()),
    ("bitselect(x, y, z)", |_, [x, y, z]| x & !z | y & z),
    ("rotate(x, y)", |range, [x, y, _]| {
        let (x, bits) = (range.unsigned(x), i128::from(range.bits));
        x << y.rem_euclid(bits) | x >> (bits - y.rem_euclid(bits))
    }),
];

fn check<T: Scalar + TryFrom<i128> + Into<i128>>() {
    let range = Range::of::<T>();
    let samples = &range.samples::<T>();
    let pairs = samples.iter().flat_map(|&x| samples.iter().map(move |&y| (x, y)));
    let rows: Vec<_> = pairs.flat_map(|(x, y)| samples.iter().map(move |&z| [x, y, z])).collect();
    let expressions: Vec<_> = CASES.iter().map(|case| case.0).collect();
    for ((expression, reference), results) in CASES.iter().zip(evaluate::<T, T>(&expressions, &rows)) {
        for (row, got) in rows.iter().map(|row| row.map(T::into)).zip(results) {
            assert_eq!(got.into(), range.wrap(reference(range, row)), "{expression} for {} {row:?}", T::NAME);
        }
    }
}

#[test]
fn signed_integers() {
    check::<i8>();
    check::<i16>();
    check::<i32>();
    check::<i64>();
}

#[test]
fn unsigned_integers() {
    check::<u8>();
    check::<u16>();
    check::<u32>();
    check::<u64>();
}
