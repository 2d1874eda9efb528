//! Address arithmetic, in bytes.

use ferricl_llvm::{Layout, Value};

/// What a `getelementptr` adds to its base: a constant, and each index times its scale.
pub struct Offset {
    pub constant: i64,
    pub scaled: Vec<(Value, i64)>,
}

pub fn offset_of(layout: Layout, address: Value) -> Offset {
    let mut offset = Offset { constant: 0, scaled: Vec::new() };
    let mut ty = address.indexed_type();
    for (position, index) in address.operands().into_iter().skip(1).enumerate() {
        if position > 0 && ty.is_struct() {
            let field = index.as_index().expect("a field's index is a constant");
            offset.constant = offset.constant.wrapping_add(layout.field_offset(ty, field).cast_signed());
            ty = ty.members()[field];
            continue;
        }
        if position > 0 {
            ty = ty.element();
        }
        let scale = layout.size(ty).cast_signed();
        match index.as_int() {
            Some(index) => offset.constant = offset.constant.wrapping_add(index.wrapping_mul(scale)),
            None => offset.scaled.push((index, scale)),
        }
    }
    offset
}
