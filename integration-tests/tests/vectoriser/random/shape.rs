//! What a seed decides before any statement: what its kernel may contain, and how it is launched.

use fastrand::Rng;

pub const MOST_GROUP_ITEMS: usize = 256;
/// Enough for every launch plan, on a machine of up to 64 cores.
pub const MOST_ITEMS: usize = 1 << 15;

const LOCAL_SIZES: [[usize; 2]; 12] =
    [[64, 1], [16, 8], [8, 4], [1, 32], [13, 3], [2, 2], [48, 2], [4, 6], [100, 1], [256, 1], [1, 1], [1, 1]];

/// What the compiler has been wrong about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// Pointers inside structures and arrays.
    Aggregates,
    /// One buffer as several arguments, one of them `constant`.
    Aliases,
    ConstantAddresses,
    /// Loads that only some items make, of words that those items then change.
    GuardedLoads,
    Inline,
    /// Functions with names from the C library.
    LibraryNames,
    /// Loops with several entries.
    ManyEntries,
    Restrict,
    Volatile,
    /// Locks, and flags within a group and between groups.
    Waits,
}

const FEATURES: [Feature; 10] = [
    Feature::Aggregates,
    Feature::Aliases,
    Feature::ConstantAddresses,
    Feature::GuardedLoads,
    Feature::Inline,
    Feature::LibraryNames,
    Feature::ManyEntries,
    Feature::Restrict,
    Feature::Volatile,
    Feature::Waits,
];

/// How much a kernel knows of its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// Nothing, so the device may group its items as it likes.
    Unaware,
    Ids,
    SubGroups,
    Barriers,
}

#[derive(Debug)]
pub struct Shape {
    pub features: Vec<Feature>,
    pub grouping: Grouping,
    pub global: [usize; 2],
    pub local: Option<[usize; 2]>,
    /// In x. Past 2³¹, the code cannot assume that ids are small.
    pub offset: usize,
    /// Neighbours in memory are neighbours in y.
    pub transposed: bool,
    pub n: u32,
}

impl Shape {
    /// A `modest` one suits an emulated device of OpenCL 1.2.
    pub fn new(rng: &mut Rng, modest: bool) -> Self {
        use Grouping::{Barriers, Ids, SubGroups, Unaware};
        // The variable narrows a failure down to one feature, or to none.
        let features: Vec<Feature> = match std::env::var("FERRICL_TEST_FEATURE") {
            Ok(name) => FEATURES.into_iter().filter(|feature| format!("{feature:?}") == name).collect(),
            Err(_) => {
                let is_chosen = |&feature: &Feature| rng.u8(..if feature == Feature::Waits { 8 } else { 4 }) == 0;
                FEATURES.into_iter().filter(is_chosen).collect()
            }
        };
        let grouping = [Unaware, Unaware, Ids, Ids, SubGroups, Barriers, Barriers, Barriers][rng.usize(..8)];
        let local = LOCAL_SIZES[rng.usize(..LOCAL_SIZES.len())];
        let is_large = !modest && rng.u8(..if grouping == Unaware || local == [1, 1] { 2 } else { 12 }) == 0;
        let mut global = match is_large {
            true => [[128, 256], [MOST_ITEMS, 1], [200, 150]][rng.usize(..3)],
            false => local.map(|size| 2 * size),
        };
        if is_large && rng.u8(..4) != 0 {
            global = [0, 1].map(|axis| (global[axis] - global[axis] % local[axis]).max(1));
        } else if !modest && rng.u8(..6) == 0 {
            global[0] = global[0].saturating_sub(rng.usize(..local[0])).max(1);
        }
        Self {
            transposed: !features.contains(&Feature::Waits) && rng.u8(..if is_large { 2 } else { 8 }) == 0,
            local: (grouping != Unaware || rng.u8(..3) != 0).then_some(local),
            offset: if !modest && rng.u8(..10) == 0 { (1 << 31) - 5 } else { 3 * rng.usize(..2) },
            n: rng.u32(1..8),
            features,
            grouping,
            global,
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn items(&self) -> usize {
        self.global[0] * self.global[1]
    }

    pub fn is_large(&self) -> bool {
        self.items() > 4 * MOST_GROUP_ITEMS
    }

    /// Whether all of a group's items must reach the same barriers.
    pub fn meets(&self) -> bool {
        matches!(self.grouping, Grouping::SubGroups | Grouping::Barriers)
    }

    /// Whether the kernel takes local memory as its last argument.
    pub fn has_scratch(&self) -> bool {
        self.grouping == Grouping::SubGroups || self.meets() && self.has(Feature::Restrict)
    }
}
