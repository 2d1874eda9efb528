//! The choices that bear on a launch's speed: its local size, its code's variant, and the order of its groups.

use ferricl_core::{Argument, Launch, WorkSize};
use ferricl_proto::agent::v1::{Variant, variant::Groups};
use ferricl_proto::v1::{ParameterInfo, ParameterKind, Triple};

use crate::device::SHARED_ADDRESSES;

/// A kernel gets code of its own for this many local sizes. Each costs a compilation.
const FIXED_SIZES: usize = 4;

/// A launch of fewer items is over long before a compilation for its size would be.
const MANY_ITEMS: u64 = 1 << 14;
/// Rows shorter than this are better vectorised along another dimension, which takes code for that size.
const NARROWEST_VECTOR: u64 = 4;

/// The size aimed for where the program leaves the choice, for a kernel that asks about its group.
const OBSERVED_GROUP_ITEMS: u64 = 256;
/// The same, for a kernel that does not.
const UNOBSERVED_GROUP_ITEMS: u64 = 1024;
/// Rows shorter than this leave SIMD lanes idle.
const SHORTEST_ROW: u64 = 64;
/// Rows of this many items are long enough for the processor to prefetch along.
const PREFETCHED_ROW: u64 = 256;
/// Enough groups for each thread to even out their speeds.
const GROUPS_PER_THREAD: u64 = 8;

/// A little under 2 GiB, so that even a vector that overhangs a small buffer starts within 2 GiB of all its bytes.
const LARGE_BYTES: usize = (1 << 31) - (1 << 16);

/// All of a launch that its plan depends on, apart from its kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Basis {
    global_size: [u64; 3],
    local_size: Option<[u64; 3]>,
    compute_units: u32,
    large: bool,
    noalias: bool,
}

impl Basis {
    pub fn of(launch: &Launch<'_>) -> Self {
        let WorkSize { global_size, local_size, .. } = launch.size;
        Self {
            global_size,
            local_size,
            compute_units: launch.compute_units,
            large: is_large(launch),
            noalias: is_noalias(launch),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub local_size: [u64; 3],
    /// The last group in a dimension may be smaller.
    pub group_count: [u64; 3],
    pub variant: Variant,
}

impl Plan {
    /// `loaded` are the variants that the kernel already has code for.
    pub fn of<'a>(launch: &Launch<'_>, loaded: impl Iterator<Item = &'a Variant>) -> Self {
        let asked = launch.size.local_size.filter(|&size| !is_worth_regrouping(launch, size));
        Self::with_size(
            launch,
            asked.unwrap_or_else(|| choose_local_size(launch, least_items(launch))),
            asked.is_some(),
            loaded,
        )
    }

    /// For a kernel whose items may wait for each other. It keeps the groups that the program asked for, or else has
    /// parts of rows, so that groups start in the order of their items' ids.
    pub fn in_order<'a>(launch: &Launch<'_>, loaded: impl Iterator<Item = &'a Variant>) -> Self {
        let asked = launch.size.local_size;
        Self::with_size(
            launch,
            asked.unwrap_or_else(|| [choose_local_size(launch, SHORTEST_ROW)[0], 1, 1]),
            asked.is_some(),
            loaded,
        )
    }

    fn with_size<'a>(
        launch: &Launch<'_>,
        local_size: [u64; 3],
        asked: bool,
        loaded: impl Iterator<Item = &'a Variant>,
    ) -> Self {
        // The build has settled this, since the host program can ask for a sub-group's size.
        let scalar = launch.kernel.sub_group_size == 1;
        let global = launch.size.global_size;
        let groups = if scalar { None } else { describe_groups(launch, local_size, asked, loaded) };
        Self {
            local_size,
            group_count: [0, 1, 2].map(|axis| global[axis].div_ceil(local_size[axis])),
            variant: Variant {
                groups,
                large: is_large(launch),
                scalar,
                noalias: !scalar && is_noalias(launch),
                ..Variant::default()
            },
        }
    }

    /// The plan with `axis` and x interchanged, if that leaves enough items to fill the lanes.
    pub fn interchanged<'a>(launch: &Launch<'_>, axis: u32, loaded: impl Iterator<Item = &'a Variant>) -> Option<Self> {
        let size = interchange(launch.size, axis);
        let plan = Self::of(&Launch { size, ..*launch }, loaded);
        (plan.local_size[0] >= NARROWEST_VECTOR)
            .then_some(Self { variant: Variant { interchanged_axis: axis, ..plan.variant }, ..plan })
    }

    /// Whether a launch could be interchanged, and is long enough to repay asking.
    pub fn may_interchange(launch: &Launch<'_>) -> bool {
        let [columns, rows, slices] = launch.size.global_size;
        rows.max(slices) >= NARROWEST_VECTOR
            && columns * rows * slices >= MANY_ITEMS
            && launch.kernel.sub_group_size > 1
    }

    /// Programs written for CPUs often ask for groups of one work-item. This plan runs neighbouring groups in one vector,
    /// with code that still gives each its own ids.
    pub fn coalesced(launch: &Launch<'_>) -> Option<Self> {
        let (kernel, [columns, rows, slices]) = (launch.kernel, launch.size.global_size);
        let suits = launch.size.local_size == Some([1; 3]) && kernel.observes_groups && kernel.sub_group_size > 1;
        let shares_memory = || launch.arguments.iter().any(|argument| matches!(argument, Argument::Local(_)));
        let groups = Some(Groups::RowMultiple(SHORTEST_ROW));
        (suits && columns.is_multiple_of(SHORTEST_ROW) && has_plenty(launch) && !shares_memory()).then(|| Self {
            local_size: [SHORTEST_ROW, 1, 1],
            group_count: [columns / SHORTEST_ROW, rows, slices],
            variant: Variant {
                groups,
                large: is_large(launch),
                coalesced: true,
                noalias: is_noalias(launch),
                ..Variant::default()
            },
        })
    }

    /// For code whose accesses stray from its rows: blocks as tall as the program asked for, if the same code runs them.
    pub fn in_blocks(self, launch: &Launch<'_>) -> Self {
        let WorkSize { global_size, local_size, .. } = interchange(launch.size, self.variant.interchanged_axis);
        let takes_any_rows = matches!(self.variant.groups, Some(Groups::RowMultiple(_) | Groups::UsualRow(_)));
        let Some([_, rows @ (2..), _]) = local_size.filter(|_| takes_any_rows && !launch.kernel.observes_groups) else {
            return self;
        };
        let local_size = [SHORTEST_ROW, rows.min(UNOBSERVED_GROUP_ITEMS / SHORTEST_ROW), 1];
        Self { local_size, group_count: [0, 1, 2].map(|axis| global_size[axis].div_ceil(local_size[axis])), ..self }
    }

    /// The id of the group that is run `index`th. Threads take runs of consecutive indices.
    pub fn group_at(&self, index: u64) -> [u64; 3] {
        let [columns, rows, _] = self.group_count;
        if index < columns { [index, 0, 0] } else { [index % columns, index / columns % rows, index / columns / rows] }
    }
}

/// Interchanges a dimension with x.
pub fn interchange(mut size: WorkSize, axis: u32) -> WorkSize {
    let triples = [&mut size.global_offset, &mut size.global_size].into_iter().chain(&mut size.local_size);
    triples.for_each(|triple| triple.swap(0, axis as usize));
    size
}

/// Groups are joined into long rows if the kernel never asks about them, and every core keeps work. That pays where their
/// rows would leave lanes idle, and where a brief kernel would read memory in pieces too short to be prefetched.
fn is_worth_regrouping(launch: &Launch<'_>, [row, ..]: [u64; 3]) -> bool {
    let (kernel, columns) = (launch.kernel, launch.size.global_size[0]);
    let idles = !row.is_multiple_of(kernel.preferred_size_multiple) && columns >= SHORTEST_ROW;
    let streams = kernel.is_brief && row < PREFETCHED_ROW && columns >= PREFETCHED_ROW;
    !kernel.observes_groups && (idles || streams) && has_plenty(launch)
}

fn has_plenty(launch: &Launch<'_>) -> bool {
    launch.size.global_size.iter().product::<u64>()
        >= u64::from(launch.compute_units) * GROUPS_PER_THREAD * SHORTEST_ROW
}

/// The most that the code can be told about its groups, without a compilation for every new size.
fn describe_groups<'a>(
    launch: &Launch<'_>,
    size: [u64; 3],
    asked: bool,
    loaded: impl Iterator<Item = &'a Variant>,
) -> Option<Groups> {
    let (global, [x, y, z]) = (launch.size.global_size, size);
    let fixed = Groups::Fixed(Triple { x, y, z });
    let sizes: Vec<_> =
        loaded.filter_map(|variant| variant.groups).filter(|groups| matches!(groups, Groups::Fixed(_))).collect();
    let uniform = (0..3).all(|axis| global[axis].is_multiple_of(size[axis]));
    let whole_rows = x.is_multiple_of(SHORTEST_ROW) && global[0].is_multiple_of(SHORTEST_ROW);
    // A size of the device's own choosing changes with the range, so it is less likely to come again.
    let needs_own_code = x < NARROWEST_VECTOR || x < SHORTEST_ROW && global.iter().product::<u64>() >= MANY_ITEMS;
    let worth_fixing = asked || launch.kernel.observes_groups || needs_own_code;
    if whole_rows && !launch.kernel.observes_groups {
        Some(Groups::RowMultiple(SHORTEST_ROW))
    } else if uniform && (sizes.contains(&fixed) || worth_fixing && sizes.len() < FIXED_SIZES) {
        Some(fixed)
    } else if whole_rows {
        Some(Groups::RowMultiple(SHORTEST_ROW))
    } else {
        (x >= SHORTEST_ROW).then_some(Groups::UsualRow(SHORTEST_ROW))
    }
}

fn is_large(launch: &Launch<'_>) -> bool {
    let size = &launch.size;
    (0..3).any(|axis| size.global_offset[axis] + size.global_size[axis] >= 1 << 31)
        || launch.largest_shared_bytes >= LARGE_BYTES
        || launch
            .arguments
            .iter()
            .any(|argument| matches!(argument, Argument::Buffer { size, .. } if *size >= LARGE_BYTES))
}

/// Whether no buffer that may be written overlaps another.
fn is_noalias(launch: &Launch<'_>) -> bool {
    let shared = SHARED_ADDRESSES.start..SHARED_ADDRESSES.start + SHARED_ADDRESSES.size;
    let reach = |(argument, parameter): (&Argument, &ParameterInfo)| {
        let is_constant = parameter.kind() == ParameterKind::Constant;
        match *argument {
            Argument::Buffer { address, offset, size } => {
                Some((address - offset..address - offset + size, parameter.only_read || is_constant))
            }
            Argument::Image(ref image) => {
                let [columns, rows, slices] = image.size.map(|count| count.saturating_sub(1));
                let last = columns * image.pixel_bytes + rows * image.row_pitch + slices * image.slice_pitch;
                let only_read = parameter.access_qualifier == opencl_sys::CL_KERNEL_ARG_ACCESS_READ_ONLY;
                Some((image.address..image.address + last + image.pixel_bytes, only_read))
            }
            _ => None,
        }
    };
    // A kernel can write shared memory through a pointer that is none of its arguments.
    let is_exposed = |(argument, parameter): (&Argument, &ParameterInfo)| {
        parameter.kind() == ParameterKind::Constant
            && matches!(argument, Argument::Buffer { address, .. } if shared.contains(&(*address as u64)))
    };
    if launch.arguments.iter().zip(&launch.kernel.parameters).any(is_exposed) {
        return false;
    }
    let buffers = launch.arguments.iter().zip(&launch.kernel.parameters).filter_map(reach);
    buffers.clone().enumerate().all(|(index, (one, only_read))| {
        let mut earlier = buffers.clone().take(index);
        earlier.all(|(other, too)| only_read && too || one.end <= other.start || other.end <= one.start)
    })
}

/// The smallest group that is worth choosing. A few work-items may each be long, so they are spread over the cores even
/// if that leaves lanes idle. A kernel that asks about its group keeps them together, as some rely on that.
fn least_items(launch: &Launch<'_>) -> u64 {
    let per_core = launch.size.global_size.iter().product::<u64>().div_ceil(launch.compute_units.into());
    if launch.kernel.observes_groups { SHORTEST_ROW } else { per_core.min(SHORTEST_ROW).next_power_of_two() }
}

fn choose_local_size(launch: &Launch<'_>, least: u64) -> [u64; 3] {
    let global = launch.size.global_size;
    let observed = launch.kernel.observes_groups;
    let share = global.iter().product::<u64>() / (u64::from(launch.compute_units) * GROUPS_PER_THREAD);
    let most = if observed { OBSERVED_GROUP_ITEMS } else { UNOBSERVED_GROUP_ITEMS };
    let mut items = 1 << share.clamp(least, most).min(launch.kernel.max_work_group_size).max(1).ilog2();
    let mut is_row = true;
    global.map(|extent| {
        let divisor = (1..=items.min(extent)).rev().find(|&size| extent.is_multiple_of(size)).unwrap_or(1);
        // A kernel that never asks about its group need not have groups of one size.
        let ragged = is_row && !observed && !divisor.is_multiple_of(SHORTEST_ROW) && extent > items;
        let size = if ragged { items } else { divisor };
        (items, is_row) = (items / size, false);
        size
    })
}
