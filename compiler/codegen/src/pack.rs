//! The items that run together.

/// A pack is several *chunks*, each one vector of neighbouring items. Their instructions are interleaved, so that
/// one chunk's latency hides behind the others' work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pack {
    /// The dimension along which a chunk's items lie.
    pub axis: usize,
    /// The items in a chunk: a power of two.
    pub lanes: usize,
    /// The chunks side by side along `axis`.
    pub columns: usize,
    /// The rows of such chunks, along the next dimension.
    pub rows: usize,
    /// The last pack of a row may reach past the group's edge.
    pub ragged: bool,
}

impl Pack {
    pub const SINGLE: Self = Self { axis: 0, lanes: 1, columns: 1, rows: 1, ragged: false };

    pub fn chunks(self) -> usize {
        self.columns * self.rows
    }

    pub fn items(self) -> usize {
        self.chunks() * self.lanes
    }

    pub fn row_axis(self) -> usize {
        (self.axis + 1) % 3
    }

    /// Its size in each dimension.
    pub fn extent(self) -> [u64; 3] {
        let mut extent = [1; 3];
        extent[self.axis] = (self.lanes * self.columns) as u64;
        extent[self.row_axis()] = self.rows as u64;
        extent
    }

    /// How far a chunk's first item is from the pack's, along a dimension.
    pub fn chunk_offset(self, chunk: usize, axis: usize) -> u64 {
        match axis {
            _ if axis == self.axis => (chunk % self.columns * self.lanes) as u64,
            _ if axis == self.row_axis() => (chunk / self.columns) as u64,
            _ => 0,
        }
    }
}
