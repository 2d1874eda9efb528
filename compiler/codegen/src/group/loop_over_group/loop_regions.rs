//! Wraps each region in a loop over the work-group.
//!
//! Regions overlap where a barrier is conditional. Each gets a copy of its blocks while that stays small; otherwise
//! all share one loop, which jumps to the right place for each iteration.

use super::carry_values::Shared;
use super::cuts::Cut;
use super::private::{PrivateBytes, PrivateMemory};
use crate::assumptions::Assumptions;
use crate::cost;
use crate::ir::edit;
use crate::ir::primitive::Primitive;
use crate::plan::VectorPlan;
use ferricl_llvm::{Block, Builder, IntPredicate, Opcode, Type, Value, reach};
use std::collections::{BTreeSet, HashMap};

pub struct Regions<'a> {
    pub setup: Block,
    pub start: Block,
    pub cuts: &'a [Cut],
    pub shared: &'a Shared,
    /// This many of the cuts, the first ones, are where a work-item yields.
    pub yields: usize,
    /// All iterations are sure to reach the same barriers. Otherwise each remembers where it stopped, so that
    /// work-items which return before a barrier, as they may on GPUs, do no harm.
    pub converged: bool,
    pub may_copy: bool,
}

/// Regions are numbered from 0 at the start, and the number after the last means that the kernel has ended.
struct Looper<'a> {
    regions: &'a Regions<'a>,
    plan: VectorPlan,
    assumed: &'a Assumptions,
    memory: PrivateMemory,
    /// The region that follows a block that ends at a barrier.
    stops: HashMap<Block, usize>,
    /// By region: where the group goes to run it.
    launches: Vec<Block>,
    /// Variables: the iteration's first local id, and the region to run next.
    ids: [Value; 3],
    next: Value,
    /// The slot of the region that an iteration is waiting to run, unless they are converged.
    position: Option<u64>,
    /// Goes to any region, as `next` says. Iterations that have diverged may be waiting anywhere.
    dispatch: Option<Block>,
}

pub fn loop_regions(
    regions: &Regions,
    plan: VectorPlan,
    assumed: &Assumptions,
    mut memory: PrivateMemory,
) -> PrivateBytes {
    let function = regions.setup.function();
    let body: Vec<Block> = function.blocks().into_iter().skip(1).collect();
    let entries: Vec<Block> = [regions.start].into_iter().chain(regions.cuts.iter().map(|cut| cut.resume)).collect();
    let looper = Looper {
        stops: regions.cuts.iter().enumerate().map(|(index, cut)| (cut.stop, index + 1)).collect(),
        launches: (0..=entries.len()).map(|_| function.add_block()).collect(),
        ids: [(); 3].map(|()| memory.variable(Type::int(64))),
        next: memory.variable(Type::int(32)),
        position: (!regions.converged).then(|| memory.reserve(Type::int(32), 1)),
        dispatch: (!regions.converged).then(|| function.add_block()),
        regions,
        plan,
        assumed,
        memory,
    };
    looper.read_ids(&body);
    regions.setup.terminator().erase();
    let builder = Builder::at_end(regions.setup);
    builder.store(Value::i32(0), looper.next);
    builder.jump(looper.launches[0]);
    Builder::at_end(looper.launches[entries.len()]).ret(None);
    if let Some(dispatch) = looper.dispatch {
        looper.go_to_next(&Builder::at_end(dispatch), (1..=looper.ended()).collect());
    }

    if let Some(extents) = looper.extents(&entries, &body) {
        for (region, blocks) in extents.iter().enumerate() {
            let twins = edit::copy_blocks(blocks);
            let copies = Vec::from_iter(blocks.iter().filter_map(|block| twins[&block.value()].as_block()));
            looper.wrap(&[(region, copies[0])], blocks, &copies);
        }
        erase(&body);
    } else {
        looper.wrap(&entries.into_iter().enumerate().collect::<Vec<_>>(), &body, &body);
    }
    looper.memory.bytes()
}

impl Looper<'_> {
    fn ended(&self) -> usize {
        self.launches.len() - 1
    }

    fn read_ids(&self, body: &[Block]) {
        for call in body.iter().flat_map(|block| block.instructions()) {
            if let Some(Primitive::LocalId(axis)) = Primitive::called_by(call) {
                call.replace(Builder::before(call).load(call.ty(), self.ids[axis]));
            }
        }
    }

    /// Each region's blocks, its entry first, if it is worth copying them.
    fn extents(&self, entries: &[Block], body: &[Block]) -> Option<Vec<Vec<Block>>> {
        if entries.len() == 1 || !self.regions.may_copy {
            return None;
        }
        let sizes: HashMap<Block, usize> = body.iter().map(|&block| (block, block.instructions().len())).collect();
        let mut budget = cost::REGION_GROWTH * sizes.values().sum::<usize>();
        let extent = |&entry: &Block| {
            let blocks =
                reach([entry], |block| if self.stops.contains_key(&block) { Vec::new() } else { block.successors() });
            blocks
                .map(|block| budget.checked_sub(sizes[&block]).inspect(|&left| budget = left).map(|_| block))
                .collect()
        };
        entries.iter().map(extent).collect()
    }

    /// Builds one loop over the group, for the regions that start at `entries`. `blocks` are the ones that it runs,
    /// and `originals` those that they stand for.
    fn wrap(&self, entries: &[(usize, Block)], originals: &[Block], blocks: &[Block]) {
        let (word, ended) = (Type::int(32), Value::i32(self.ended()));
        let builder = Builder::at_end(self.launches[entries[0].0]);
        for &(region, _) in &entries[1..] {
            Builder::at_end(self.launches[region]).jump(builder.block());
        }
        let region = if let [(only, _)] = entries { Value::i32(*only) } else { builder.load(word, self.next) };
        builder.store(ended, self.next);
        // Every iteration must see the shared values as they were when the region began.
        let set_here = originals.iter().filter_map(|block| self.regions.shared.get(block)).flatten();
        let at_start: Vec<_> =
            set_here.map(|&variable| (builder.load(variable.allocated_type(), variable), variable)).collect();
        self.memory.rewind(&builder);

        let heads = self.open_loops(&builder);
        for (value, variable) in at_start {
            builder.store(value, variable);
        }
        self.memory.swap_in(&builder);
        let latch = builder.add_block();
        self.enter(&builder, region, entries, latch);
        let followers = self.leave(originals, blocks, latch);
        builder.move_to(latch);
        if let Some(slot) = self.position {
            // The earliest region that any iteration waits for runs next, so the group ends only when all have.
            let candidates = [builder.load(word, self.next), self.memory.load(&builder, word, slot)];
            builder.store(builder.intrinsic("umin", &[word], &candidates), self.next);
        }
        self.memory.advance(&builder);
        self.close_loops(&builder, heads);
        match self.dispatch {
            Some(dispatch) => _ = builder.jump(dispatch),
            None => self.go_to_next(&builder, followers),
        }
    }

    /// Goes to the region that `next` names, which is one of `followers`.
    fn go_to_next(&self, builder: &Builder, mut followers: BTreeSet<usize>) {
        let last = self.launches[followers.pop_last().unwrap_or(self.ended())];
        if followers.is_empty() {
            builder.jump(last);
            return;
        }
        let choice = builder.switch(builder.load(Type::int(32), self.next), last);
        for follower in followers {
            choice.add_case(Value::i32(follower), self.launches[follower]);
        }
    }

    /// Sends an iteration to the start of the region, if it is waiting to run it.
    fn enter(&self, builder: &Builder, mut region: Value, entries: &[(usize, Block)], latch: Block) {
        if let Some(slot) = self.position {
            let equal = |one, other| builder.compare(IntPredicate::LLVMIntEQ, one, other);
            let (word, yields) = (region.ty(), self.regions.yields);
            let own = builder.select(equal(region, Value::i32(0)), region, self.memory.load(builder, word, slot));
            // The regions after yields count as one, so that an iteration that spins in one starves none in another.
            let rank = |region| builder.intrinsic("umax", &[word], &[region, Value::i32(yields)]);
            let run = builder.add_block();
            builder.branch(equal(rank(region), rank(own)), run, latch);
            builder.move_to(run);
            if yields > 0 {
                region = own;
            }
        }
        let choice = builder.switch(region, entries[0].1);
        entries[1..].iter().for_each(|&(region, entry)| choice.add_case(Value::i32(region), entry));
    }

    /// Makes barriers and returns jump to the loop's latch. Returns the regions that may follow.
    fn leave(&self, originals: &[Block], blocks: &[Block], latch: Block) -> BTreeSet<usize> {
        let mut followers = BTreeSet::new();
        for (original, &block) in originals.iter().zip(blocks) {
            let returns = block.terminator().is(Opcode::LLVMRet);
            let Some(follower) = self.stops.get(original).copied().or(returns.then_some(self.ended())) else {
                continue;
            };
            followers.insert(follower);
            let end = block.terminator();
            let builder = Builder::before(end);
            if let Some(slot) = self.position {
                self.memory.store(&builder, Value::i32(follower), slot);
            } else if !returns {
                builder.store(Value::i32(follower), self.next);
            }
            builder.jump(latch);
            end.erase();
        }
        followers
    }

    /// Returns the head of the loop along each dimension, where one iteration does not cover it.
    fn open_loops(&self, builder: &Builder) -> [Option<Block>; 3] {
        let mut heads = [None; 3];
        for axis in (0..3).rev() {
            builder.store(Value::i64(0), self.ids[axis]);
            if self.assumed.local_size.is_none_or(|size| size[axis] > self.plan.extent()[axis]) {
                let head = builder.add_block();
                builder.jump(head);
                builder.move_to(head);
                heads[axis] = Some(head);
            }
        }
        heads
    }

    fn close_loops(&self, builder: &Builder, heads: [Option<Block>; 3]) {
        for (axis, head) in heads.into_iter().enumerate() {
            let Some(head) = head else { continue };
            let step = Value::i64(self.plan.extent()[axis]);
            let id = builder.add_without_wrap(builder.load(step.ty(), self.ids[axis]), step);
            builder.store(id, self.ids[axis]);
            let more = builder.compare(IntPredicate::LLVMIntULT, id, self.assumed.group_size(builder, axis));
            let done = builder.add_block();
            builder.branch(more, head, done);
            builder.move_to(done);
        }
    }
}

fn erase(blocks: &[Block]) {
    for instruction in blocks.iter().flat_map(|block| block.instructions()) {
        if instruction.is_used() {
            instruction.replace_uses(instruction.ty().poison());
        }
        instruction.erase();
    }
    blocks.iter().for_each(|block| block.erase());
}
