//! The file that `ShareMemory` gives a buffer.

/// The alignment of every buffer: that of the largest OpenCL C type.
pub const BUFFER_ALIGNMENT: usize = 128;

pub struct Layout {
    pub length: usize,
    /// How many bytes come before the buffer's, whose end is then next to a guard page.
    pub lead: usize,
}

impl Layout {
    pub fn of(size: usize, page_size: usize) -> Self {
        let length = size.next_multiple_of(page_size);
        Self { length, lead: length - size.next_multiple_of(BUFFER_ALIGNMENT) }
    }
}
