//! Guesses at how a varying value usually differs from lane to lane.
//!
//! An index that is clamped to an edge, wrapped round, or split into a row and a column is linear in most vectors.
//! Nothing relies on the guess: the code checks it.

use super::address::offset_of;
use super::divergence::Divergence;
use crate::cost;
use ferricl_llvm::{Function, Layout, Opcode, Value};
use std::collections::HashMap;

pub fn usual_stride(layout: Layout, divergence: &Divergence, value: Value) -> Option<i64> {
    Guesser { layout, divergence, known: HashMap::new() }.stride(value)
}

struct Guesser<'a> {
    layout: Layout,
    divergence: &'a Divergence,
    known: HashMap<Value, Option<i64>>,
}

impl Guesser<'_> {
    fn stride(&mut self, value: Value) -> Option<i64> {
        if let Some(stride) = self.divergence.shape(value).stride() {
            return Some(stride);
        }
        if !self.known.contains_key(&value) && self.known.len() < cost::SEARCH_LIMIT && value.is_instruction() {
            // What comes round a loop adds nothing new.
            self.known.insert(value, Some(0));
            let stride = self.guess(value);
            self.known.insert(value, stride);
        }
        *self.known.get(&value)?
    }

    fn guess(&mut self, value: Value) -> Option<i64> {
        let operands = value.operands();
        let constant = || operands[1].as_int();
        let is_long = |length: Option<i64>| {
            length.is_none_or(|length| length.unsigned_abs() >= cost::MIN_WRAPPING_ROW.unsigned_abs())
        };
        let shifted = || constant().map(|amount| 1_i64.wrapping_shl(amount.try_into().unwrap_or(0)));
        match value.opcode() {
            Opcode::LLVMSExt
            | Opcode::LLVMZExt
            | Opcode::LLVMTrunc
            | Opcode::LLVMFreeze
            | Opcode::LLVMAddrSpaceCast => self.stride(operands[0]),
            Opcode::LLVMICmp => self.strides(&operands).map(|_| 0),
            Opcode::LLVMSelect => self.stride(operands[0]).and_then(|_| self.either(&operands[1..])),
            Opcode::LLVMPHI => self.either(&operands),
            Opcode::LLVMLoad => self.stride(operands[0]).filter(|&stride| stride == 0),
            Opcode::LLVMCall => match value.callee().and_then(Function::intrinsic_name)?.split('.').next()? {
                "smin" | "smax" | "umin" | "umax" | "abs" | "usub" => self.either(&value.arguments()),
                _ => None,
            },
            Opcode::LLVMGetElementPtr => {
                let mut scaled = offset_of(self.layout, value).scaled.into_iter();
                scaled.try_fold(self.stride(operands[0])?, |sum, (index, scale)| {
                    sum.checked_add(self.stride(index)?.checked_mul(scale)?)
                })
            }
            opcode if value.is_binary() => match (opcode, &self.strides(&operands)?[..]) {
                (_, [0, 0]) => Some(0),
                (Opcode::LLVMAdd | Opcode::LLVMOr, &[left, right]) => left.checked_add(right),
                (Opcode::LLVMSub, &[left, right]) => left.checked_sub(right),
                (Opcode::LLVMMul, &[left, 0]) => left.checked_mul(constant()?),
                (Opcode::LLVMShl, &[left, 0]) => left.checked_mul(shifted()?),
                (Opcode::LLVMURem | Opcode::LLVMSRem, &[left, 0]) if is_long(constant()) => Some(left),
                (Opcode::LLVMUDiv | Opcode::LLVMSDiv, &[left, 0])
                    if constant().and_then(|it| left.checked_rem(it)) == Some(0) =>
                {
                    left.checked_div(constant()?)
                }
                (Opcode::LLVMUDiv | Opcode::LLVMSDiv, [_, 0]) if is_long(constant()) => Some(0),
                (Opcode::LLVMLShr | Opcode::LLVMAShr, &[left, 0]) => match shifted() {
                    Some(divisor) if left.checked_rem(divisor)? == 0 => left.checked_div(divisor),
                    divisor => is_long(divisor).then_some(0),
                },
                (Opcode::LLVMAnd | Opcode::LLVMXor, &[stride, 0] | &[0, stride]) => match constant() {
                    Some(mask) if opcode == Opcode::LLVMAnd && mask % cost::MIN_WRAPPING_ROW == 0 => Some(0),
                    Some(mask) if opcode == Opcode::LLVMAnd => {
                        (mask.unsigned_abs() >= cost::MIN_WRAPPING_ROW.unsigned_abs() - 1 || mask < 0).then_some(stride)
                    }
                    Some(mask) => (mask % cost::MIN_WRAPPING_ROW == 0).then_some(stride),
                    None => Some(stride),
                },
                _ => None,
            },
            _ => None,
        }
    }

    fn strides(&mut self, values: &[Value]) -> Option<Vec<i64>> {
        values.iter().map(|&value| self.stride(value)).collect()
    }

    /// For a choice between values. Those that are the same in every lane are taken to be edges.
    fn either(&mut self, values: &[Value]) -> Option<i64> {
        Some(self.strides(values)?.into_iter().max().unwrap_or(0))
    }
}
