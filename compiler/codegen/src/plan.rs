//! How work-items are laid out in vectors.

/// The most work-items in one iteration, so that their masks fit one word.
pub const MAX_ITEMS: usize = 64;

/// The work-items that one iteration of the loop over a work-group runs.
///
/// They fill one or more vectors, which LLVM's loop vectoriser calls *parts*. The parts' instructions are interleaved,
/// so that one's latency hides behind the others' work. With 8 lanes, 2 columns and 2 rows, an iteration runs a block
/// of 16 by 2 work-items in four parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VectorPlan {
    /// The dimension along which a vector's work-items lie.
    pub axis: usize,
    /// The vectorisation factor: a power of two.
    pub lanes: usize,
    /// The vectors side by side along `axis`.
    pub columns: usize,
    /// The rows of such vectors, along the next dimension.
    pub rows: usize,
    /// A row's last iteration may reach past the group's edge, so it needs a mask.
    pub masks_tail: bool,
}

impl VectorPlan {
    pub const SCALAR: Self = Self { axis: 0, lanes: 1, columns: 1, rows: 1, masks_tail: false };

    /// The number of parts.
    pub fn interleave(self) -> usize {
        self.columns * self.rows
    }

    /// The plan of a function that was not inlined, which is called once for each part.
    pub fn one_part(self) -> Self {
        Self { columns: 1, rows: 1, ..self }
    }

    pub fn items(self) -> usize {
        self.interleave() * self.lanes
    }

    pub fn row_axis(self) -> usize {
        (self.axis + 1) % 3
    }

    /// The block's size in each dimension.
    pub fn extent(self) -> [u64; 3] {
        let mut extent = [1; 3];
        extent[self.axis] = (self.lanes * self.columns) as u64;
        extent[self.row_axis()] = self.rows as u64;
        extent
    }

    /// How far a part's first work-item is from the iteration's, along a dimension.
    pub fn part_offset(self, part: usize, axis: usize) -> u64 {
        match axis {
            _ if axis == self.axis => (part % self.columns * self.lanes) as u64,
            _ if axis == self.row_axis() => (part / self.columns) as u64,
            _ => 0,
        }
    }
}
