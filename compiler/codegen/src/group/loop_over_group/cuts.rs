//! Splits blocks at barriers and yields.

use crate::ir::edit;
use crate::ir::primitive::Primitive;
use ferricl_llvm::{Block, Function, Value};

/// Where a barrier or a yield was: `stop` ends in a jump to `resume`, which has no other predecessor.
#[derive(Clone, Copy)]
pub struct Cut {
    pub stop: Block,
    pub resume: Block,
}

/// Removes the calls of a primitive.
pub fn cut_at(function: Function, primitive: Primitive) -> Vec<Cut> {
    let mut calls = function.instructions();
    calls.retain(|&call| Primitive::called_by(call) == Some(primitive));
    let stops: Vec<Block> = calls.iter().map(|&call| edit::split_before(call)).collect();
    calls.into_iter().for_each(Value::erase);
    stops.into_iter().map(|stop| Cut { stop, resume: stop.successors()[0] }).collect()
}
