//! Lists of property names and values.

use crate::error::{Error, Result};

/// The pairs of a list that [`crate::ffi::pointer::In::properties`] has read. A name given twice is the error `code`.
pub fn pairs<T: Copy + PartialEq + std::fmt::LowerHex>(list: &[T], code: i32) -> Result<&[[T; 2]]> {
    let (pairs, _) = list.as_chunks::<2>();
    for (index, [name, _]) in pairs.iter().enumerate() {
        if pairs[..index].iter().any(|[earlier, _]| earlier == name) {
            return Err(Error::new(code, format!("the property {name:#x} is given twice")));
        }
    }
    Ok(pairs)
}
