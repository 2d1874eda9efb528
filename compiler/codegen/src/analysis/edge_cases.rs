//! Finds the values that break their stride only near an edge of the range, and that follow from the ids and the arguments
//! alone: tests of bounds, clamps, and splits of an id into a row and a column.

use super::lanes::Analysis;
use super::shape::Shape;
use super::usual_stride::usual_stride;
use crate::ir::entry;
use crate::ir::primitive::Primitive;
use ferricl_llvm::{Function, Layout, Opcode, Type, Value};
use std::collections::{HashMap, HashSet};

/// Each has its usual stride. Of a chain, such as the two halves of a clamp, only the last is given.
pub fn edge_cases(layout: Layout, Analysis { cfg, divergence, plan, .. }: &Analysis) -> Vec<(Value, i64)> {
    let all: Vec<Value> = cfg.blocks.iter().flat_map(|block| block.instructions()).collect();
    let (mut early, mut by_row, mut strides) = (HashSet::new(), HashSet::new(), HashMap::new());
    for &value in &all {
        let operands = value.operands();
        if !can_run_early(value) || operands.iter().any(|it| it.is_instruction() && !early.contains(it)) {
            continue;
        }
        early.insert(value);
        let is_row = Primitive::called_by(value) == Some(Primitive::LocalId(plan.row_axis()));
        if is_row || operands.iter().any(|operand| by_row.contains(operand)) {
            by_row.insert(value);
        }
        // An iteration may hold several rows, which agree on a test but not on an index.
        let is_edge_case = match divergence.shape(value) {
            Shape::Uniform => false,
            _ if value.ty() == Type::int(1) => true,
            shape => shape == Shape::Varying && breaks_stride(value) && !by_row.contains(&value),
        };
        strides.extend(is_edge_case.then(|| Some((value, usual_stride(layout, divergence, value)?))).flatten());
    }
    let is_last = |value: &Value| !value.users().iter().all(|user| strides.contains_key(user));
    all.into_iter().filter_map(|value| Some((value, *strides.get(&value).filter(|_| is_last(&value))?))).collect()
}

fn breaks_stride(value: Value) -> bool {
    let cuts = [Opcode::LLVMSelect, Opcode::LLVMCall, Opcode::LLVMAnd, Opcode::LLVMLShr, Opcode::LLVMAShr];
    value.is_division() || cuts.contains(&value.opcode())
}

/// Whether an instruction only computes an integer, or reads an id or what the launch has fixed.
pub fn can_run_early(value: Value) -> bool {
    match value.opcode() {
        Opcode::LLVMGetElementPtr | Opcode::LLVMAddrSpaceCast => entry::is_launch_data(value),
        Opcode::LLVMLoad => value.metadata("invariant.load").is_some() && entry::is_launch_data(value.operand(0)),
        Opcode::LLVMCall => match value.callee().and_then(Function::intrinsic_name) {
            Some(name) => value.ty().is_int() && ["smin", "smax", "umin", "umax", "abs", "usub.sat"].contains(&&*name),
            None => matches!(Primitive::called_by(value), Some(Primitive::LocalId(_))),
        },
        Opcode::LLVMExtractElement | Opcode::LLVMICmp | Opcode::LLVMSelect | Opcode::LLVMFreeze => value.ty().is_int(),
        _ => value.ty().is_int() && (value.is_binary() || value.is_cast()),
    }
}
