//! Address arithmetic, in bytes.

use crate::cost;
use ferricl_llvm::{Layout, Opcode, Value};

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

/// An address as a pointer, plus values times their scales, plus a constant, all modulo 2³². Where buffers are small,
/// two valid addresses with the same pointer and terms differ by just what their constants do.
pub struct Sum {
    pub base: Value,
    pub terms: Vec<(Value, i32)>,
    pub constant: i32,
}

impl Sum {
    pub fn of(layout: Layout, address: Value) -> Self {
        let (mut sum, mut steps) = (Self { base: address, terms: Vec::new(), constant: 0 }, cost::MAX_ADDRESS_TERMS);
        while sum.base.is(Opcode::LLVMGetElementPtr) && steps > 0 {
            steps -= 1;
            let Offset { constant, scaled } = offset_of(layout, sum.base);
            sum.constant = sum.constant.wrapping_add(low_bits(constant));
            scaled.into_iter().for_each(|(index, scale)| sum.add(index, low_bits(scale), &mut steps));
            sum.base = sum.base.operand(0);
        }
        sum.terms.retain(|&(_, scale)| scale != 0);
        sum
    }

    /// How far `other` lies after this, if that is constant.
    pub fn distance_to(&self, other: &Self) -> Option<i32> {
        let alike = self.base == other.base
            && self.terms.len() == other.terms.len()
            && self.terms.iter().all(|term| other.terms.contains(term));
        alike.then(|| other.constant.wrapping_sub(self.constant))
    }

    fn add(&mut self, value: Value, scale: i32, steps: &mut usize) {
        if let Some(constant) = value.as_int() {
            self.constant = self.constant.wrapping_add(low_bits(constant).wrapping_mul(scale));
        } else if let Some(parts) = addends(value).filter(|_| *steps > 0) {
            *steps -= 1;
            parts.into_iter().for_each(|(part, factor)| self.add(part, scale.wrapping_mul(factor), steps));
        } else if let Some((_, total)) = self.terms.iter_mut().find(|(term, _)| *term == value) {
            *total = total.wrapping_add(scale);
        } else {
            self.terms.push((value, scale));
        }
    }
}

#[allow(clippy::cast_possible_truncation, reason = "a sum is modulo 2³²")]
fn low_bits(number: i64) -> i32 {
    number as i32
}

/// The values, with their factors, whose sum has the same low 32 bits.
fn addends(value: Value) -> Option<Vec<(Value, i32)>> {
    let is_wide = |value: Value| value.ty().is_int() && value.ty().bits() >= 32;
    if !value.is_instruction() || !is_wide(value) {
        return None;
    }
    let constant = || value.operand(1).as_int();
    let times = |factor| Some(vec![(value.operand(0), factor)]);
    match value.opcode() {
        Opcode::LLVMAdd => Some(vec![(value.operand(0), 1), (value.operand(1), 1)]),
        Opcode::LLVMOr if value.is_disjoint() => Some(vec![(value.operand(0), 1), (value.operand(1), 1)]),
        Opcode::LLVMSub => Some(vec![(value.operand(0), 1), (value.operand(1), -1)]),
        Opcode::LLVMMul => times(low_bits(constant()?)),
        Opcode::LLVMShl => times(1_i32.checked_shl(constant()?.try_into().ok()?)?),
        Opcode::LLVMSExt | Opcode::LLVMZExt | Opcode::LLVMTrunc if is_wide(value.operand(0)) => times(1),
        _ => None,
    }
}
