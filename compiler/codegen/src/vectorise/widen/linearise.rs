//! Writes a function's control flow, as its [`Schedule`] orders it.
//!
//! Following an edge adds the work-items to the target's mask, and blends their values into its phis' variables.

use super::mask::{self, Mask};
use super::widener::Widener;
use crate::analysis::{Cfg, Schedule, Shape};
use ferricl_llvm::{Block, Opcode, Type, Value};
use std::collections::HashMap;

struct Lineariser<'a, 'w> {
    widener: &'a mut Widener<'w>,
    cfg: &'a Cfg,
    schedule: &'a Schedule,
    blocks: Vec<Block>,
    /// By block: the variables of the mask of the work-items that wait there. None where all of them always arrive.
    arrivals: Vec<Vec<Value>>,
    /// The variables that carry each phi's parts.
    incoming: HashMap<Value, Vec<Value>>,
}

/// `entered` holds the lanes that run the function, unless all do.
pub fn linearise(widener: &mut Widener, cfg: &Cfg, schedule: &Schedule, entered: Option<Mask>) {
    let function = widener.builder.block().function();
    let none = widener.wide(Type::int(1)).zero();
    let empty_mask = |_| {
        let variable = widener.variable(none.ty());
        widener.builder.store(none, variable);
        variable
    };
    let arrivals =
        schedule.steps.iter().map(|step| widener.parts().filter(|_| !step.has_all()).map(empty_mask).collect());
    let variables = |phi| widener.part_types(phi).into_iter().map(|ty| widener.variable(ty)).collect();
    let mut lineariser = Lineariser {
        blocks: cfg.blocks.iter().map(|_| function.add_block()).collect(),
        arrivals: arrivals.collect(),
        incoming: cfg.blocks.iter().flat_map(|block| block.phis()).map(|phi| (phi, variables(phi))).collect(),
        widener,
        cfg,
        schedule,
    };
    lineariser.widener.builder.jump(lineariser.blocks[0]);
    for block in 0..cfg.blocks.len() {
        lineariser.begin(block, entered.as_ref());
        let mut instructions = cfg.blocks[block].instructions();
        let end = instructions.pop().expect("a block ends in a terminator");
        for instruction in instructions.into_iter().filter(|instruction| !instruction.is(Opcode::LLVMPHI)) {
            lineariser.widener.widen(instruction);
        }
        lineariser.end(block, end);
    }
}

impl Lineariser<'_, '_> {
    /// Empties variables, so that a loop around this block does not carry their old values.
    fn take(&self, variables: &[Value], empty: fn(Type) -> Value) -> Vec<Value> {
        let builder = &self.widener.builder;
        let take = |&variable: &Value| {
            let value = builder.load(variable.allocated_type(), variable);
            builder.store(empty(value.ty()), variable);
            value
        };
        variables.iter().map(take).collect()
    }

    fn begin(&mut self, block: usize, entered: Option<&Mask>) {
        let (step, old) = (&self.schedule.steps[block], self.cfg.blocks[block]);
        self.widener.builder.move_to(self.blocks[block]);
        self.widener.enter(old);
        let mask =
            if step.has_all() { entered.cloned() } else { Some(Mask(self.take(&self.arrivals[block], Type::zero))) };
        let phis: Vec<_> =
            old.phis().into_iter().map(|phi| (phi, self.take(&self.incoming[&phi], Type::poison))).collect();
        if let (Some(skip), Some(mask)) = (step.skip, &mask) {
            let builder = &self.widener.builder;
            let body = builder.add_block();
            builder.branch(mask.any(builder), body, self.blocks[skip]);
            builder.move_to(body);
        }
        (self.widener.mask, self.widener.is_often_partial, self.widener.is_edge) =
            (mask, step.is_often_partial, step.is_edge);
        phis.into_iter().for_each(|(phi, parts)| self.widener.define(phi, parts));
    }

    fn end(&mut self, block: usize, end: Value) {
        let builder = &self.widener.builder;
        builder.locate_like(end);
        let (successors, next) = (&self.cfg.successors[block], &self.schedule.steps[block].next);
        let active = Mask(self.widener.parts().map(|part| self.widener.active(part)).collect());
        let go = |side: usize| {
            self.follow(block, successors[side], &active);
            builder.jump(self.blocks[next[side]]);
        };
        match end.condition() {
            _ if successors.is_empty() => self.widener.give_result(end),
            None => go(0),
            Some(condition) if self.widener.shape(condition) == Shape::Uniform => {
                let [otherwise, then] = [(); 2].map(|()| builder.add_block());
                builder.branch(self.widener.uniform(condition), then, otherwise);
                for (side, edge) in [then, otherwise].into_iter().enumerate() {
                    builder.move_to(edge);
                    go(side);
                }
            }
            Some(_) if successors[0] == successors[1] => go(0),
            Some(condition) => {
                let truths = self.widener.vectors(condition);
                let falsehoods = truths.iter().map(|&truth| builder.not(truth)).collect();
                for (&successor, conditions) in successors.iter().zip([truths, falsehoods]) {
                    let taking =
                        active.0.iter().zip(conditions).map(|(&lanes, holds)| mask::narrow(builder, lanes, holds));
                    self.follow(block, successor, &Mask(taking.collect()));
                }
                builder.jump(self.blocks[next[0]]);
            }
        }
    }

    /// Moves the work-items in `taking` along an edge.
    fn follow(&self, from: usize, to: usize, taking: &Mask) {
        let builder = &self.widener.builder;
        let others_wait = self.schedule.steps[from].waiting.contains(&to);
        let old = |variable: Value| builder.load(variable.allocated_type(), variable);
        for (&variable, &lanes) in self.arrivals[to].iter().zip(&taking.0) {
            builder.store(if others_wait { builder.or(old(variable), lanes) } else { lanes }, variable);
        }
        for phi in self.cfg.blocks[to].phis() {
            let from_here = phi.incoming().into_iter().find(|&(_, block)| block == self.cfg.blocks[from]);
            let (value, _) = from_here.expect("a phi has a value for each predecessor");
            if value.is_undefined() {
                continue;
            }
            let shape = self.widener.shape(phi);
            let parts = self.widener.parts_as(value, shape).into_iter().zip(&self.incoming[&phi]);
            for ((part, &variable), &lanes) in parts.zip(taking.0.iter().cycle()) {
                let part = match shape {
                    Shape::Varying if others_wait => builder.select(lanes, part, old(variable)),
                    Shape::PER_VECTOR if others_wait && self.widener.plan.lanes == 1 => {
                        builder.select(mask::any(builder, lanes), part, old(variable))
                    }
                    _ => part,
                };
                builder.store(part, variable);
            }
        }
    }
}
