//! A client's numbers as sizes, and the size of a page.

use ferricl_proto::v1::Triple;

/// A client's number as a size. If only saturating arithmetic follows, any overflow gives `usize::MAX`, which is
/// outside every object.
pub fn saturate(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}

pub fn components(triple: Option<Triple>) -> [u64; 3] {
    triple.map_or([0; 3], |Triple { x, y, z }| [x, y, z])
}

/// The C library noted this at start-up. `rustix` would ask the kernel, which the sandbox forbids.
pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).expect("Linux has a page size")
}
