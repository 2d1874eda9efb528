//! How a kernel calls `printf`.
//!
//! Its arguments after the format lie one after another, without padding. Each is a byte that gives
//! the size of an element, a byte that gives their number, and the elements.

/// The symbol of the worker's [`Printf`].
pub const PRINTF_SYMBOL: &str = "__ferricl_printf";

/// Returns 0, or -1 if it could not print. `size` counts the bytes of `arguments`.
pub type Printf = unsafe extern "C" fn(format: *const std::ffi::c_char, arguments: *const u8, size: u32) -> i32;

/// The bytes that come before an argument's elements.
pub fn header(element_bytes: u8, elements: u8) -> [u8; 2] {
    [element_bytes, elements]
}

/// The elements of each argument, as little-endian bytes.
pub fn arguments(mut bytes: &[u8]) -> impl Iterator<Item = std::slice::Chunks<'_, u8>> {
    std::iter::from_fn(move || {
        let (&[element_bytes, elements], rest) = bytes.split_first_chunk()?;
        let element_bytes = usize::from(element_bytes.max(1));
        let argument;
        (argument, bytes) = rest.split_at_checked(element_bytes * usize::from(elements))?;
        Some(argument.chunks(element_bytes))
    })
}
