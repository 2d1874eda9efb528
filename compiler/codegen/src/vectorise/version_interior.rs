//! Gives the interior of a range a copy of the kernel without its edge cases.
//!
//! Each iteration first computes those. If all have their usual strides, it runs a copy in which that is known: one with no
//! masks, and with vector accesses in place of gathers.

use super::normalise_control_flow;
use crate::analysis::can_run_early;
use crate::error::Result;
use crate::ir::{edit, primitive};
use crate::kernel::Kernel;
use crate::policy;
use ferricl_llvm::{Block, Builder, Function, IntPredicate, Opcode, Type, Value};
use std::collections::HashMap;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let edge_cases = policy::edge_cases_to_check(kernel, kernel.plan);
    if edge_cases.is_empty() {
        return Ok(());
    }
    let blocks = kernel.entry().blocks();
    let mut prologue = Prologue::before(kernel, blocks[0]);
    let usual_forms =
        Vec::from_iter(edge_cases.into_iter().map(|(value, stride)| (value, prologue.check(value, stride))));
    let twins = edit::copy_blocks(&blocks);
    usual_forms.into_iter().for_each(|(value, usual)| twins[&value].replace_uses(usual));
    prologue.choose(twins[&blocks[0].value()].as_block().expect("a block's twin is a block"), blocks[0]);
    kernel.run_llvm("function(instsimplify,early-cse,adce)")?;
    normalise_control_flow::run(kernel)
}

/// The new entry block, which both copies follow.
struct Prologue<'a> {
    kernel: &'a Kernel<'a>,
    builder: Builder,
    copies: HashMap<Value, Value>,
    /// Whether the work-item is in the interior.
    holds: Value,
}

impl<'a> Prologue<'a> {
    /// It takes over the old entry's variables, and its loads of the arguments.
    fn before(kernel: &'a Kernel<'a>, entry: Block) -> Self {
        let builder = Builder::at_end(entry.function().add_block());
        builder.block().move_before(entry);
        let is_moved = |value: &Value| value.is(Opcode::LLVMAlloca) || value.ty().is_pointer() && can_run_early(*value);
        let moved =
            entry.instructions().into_iter().filter(is_moved).map(|value| (value, builder.insert(value.detach())));
        Self { kernel, copies: moved.collect(), builder, holds: Value::bool(true) }
    }

    /// Requires a value to have this stride, and gives it in a form that shows that.
    fn check(&mut self, value: Value, stride: i64) -> Value {
        let actual = self.compute(value);
        let (module, builder, ty) = (self.kernel.module, &self.builder, value.ty());
        let actual = builder.freeze(actual);
        if ty == Type::int(1) {
            let [all, none] = [actual, builder.not(actual)].map(|test| primitive::all_items(module, builder, test));
            self.holds = builder.and(builder.or(all, none), self.holds);
            return all;
        }
        let id = builder.call(primitive::local_id_function(module, self.kernel.plan.axis), &[]);
        let ramp = builder.mul(builder.resize(id, ty, false), ty.constant(stride));
        let usual = builder.add(primitive::first_item(module, builder, builder.sub(actual, ramp)), ramp);
        self.holds = builder.and(builder.compare(IntPredicate::LLVMIntEQ, actual, usual), self.holds);
        usual
    }

    fn compute(&mut self, value: Value) -> Value {
        if let Some(known) = if value.is_instruction() { self.copies.get(&value).copied() } else { Some(value) } {
            return known;
        }
        let mut operands: Vec<Value> = value.operands().into_iter().map(|operand| self.compute(operand)).collect();
        let (builder, ty) = (&self.builder, value.ty());
        // The tests that made a division safe come later.
        if value.may_trap() {
            let divisor = builder.freeze(operands[1]);
            operands[1] = builder.intrinsic("smax", &[ty], &[divisor, ty.constant(1)]);
            self.holds = builder.and(builder.compare(IntPredicate::LLVMIntEQ, divisor, operands[1]), self.holds);
        }
        let copy = match value.callee().and_then(Function::intrinsic_name) {
            // A new call does not promise, as the old one may, that its result is never poison.
            Some(name) => builder.intrinsic(&name, &[ty], &operands[..operands.len() - 1]),
            None => {
                let copy = value.duplicate();
                operands.into_iter().enumerate().for_each(|(index, operand)| copy.set_operand(index, operand));
                builder.insert(copy)
            }
        };
        *self.copies.entry(value).or_insert(copy)
    }

    fn choose(self, interior: Block, edge: Block) {
        self.builder.branch(primitive::all_items(self.kernel.module, &self.builder, self.holds), interior, edge);
    }
}
