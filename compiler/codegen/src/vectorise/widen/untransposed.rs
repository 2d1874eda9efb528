//! Finds the vectors that need no transposing.
//!
//! Where every component goes through the same operations, from loads to stores, it does not matter which register
//! holds which. Each component then stands for a stretch of memory as it lies.

use crate::analysis::{Analysis, Divergence, Schedule};
use crate::ir::intrinsics;
use crate::ir::memory::{self, Change};
use crate::kernel::Kernel;
use ferricl_llvm::{Block, Opcode, Value};
use std::collections::{HashMap, HashSet};

/// The loads and stores that may leave their elements in memory's order. The vectors must have been split.
pub fn find(kernel: &Kernel, analysis: &Analysis, schedule: &Schedule) -> HashSet<Value> {
    let Analysis { function: item, plan, cfg, divergence } = analysis;
    let waits = |(from, to): (usize, &Vec<usize>)| {
        Vec::from_iter(to.iter().filter(|to| schedule.steps[from].waiting.contains(to)).map(|&to| cfg.blocks[to]))
    };
    let blended = cfg.successors.iter().enumerate().flat_map(waits).collect();
    let has_masks = plan.masks_tail || divergence.branches.contains(&true);
    let mut search = Search {
        kernel,
        divergence,
        has_masks,
        blended,
        places: HashMap::new(),
        others: HashSet::new(),
        unvisited: Vec::new(),
    };
    let mut stores = item
        .instructions()
        .into_iter()
        .filter(|value| value.is(Opcode::LLVMStore) && value.accessed_type().is_vector());
    let found = plan.lanes > 1
        && stores.all(|store| search.start(store).is_some())
        && search.follow().is_some()
        && search.is_closed();
    search.others.into_iter().filter(|value| found && value.accessed_address().is_some()).collect()
}

struct Search<'a> {
    kernel: &'a Kernel<'a>,
    divergence: &'a Divergence,
    has_masks: bool,
    /// The blocks whose phis take their values work-item by work-item, under a mask.
    blended: HashSet<Block>,
    /// For each component's value, the first component's, its own number, and how many there are.
    places: HashMap<Value, (Value, usize, usize)>,
    /// The accesses, and the steps that put a vector together to store it.
    others: HashSet<Value>,
    /// One value for each component.
    unvisited: Vec<Vec<Value>>,
}

impl Search<'_> {
    fn start(&mut self, store: Value) -> Option<()> {
        self.admit(store)?;
        let (mut vector, mut components) = (store.operand(0), vec![None; store.accessed_type().lanes()]);
        if vector.is(Opcode::LLVMLoad) {
            return self.admit(vector);
        }
        while vector.is(Opcode::LLVMInsertElement) {
            components.get_mut(vector.operand(2).as_index()?)?.get_or_insert(vector.operand(1));
            self.others.insert(vector);
            vector = vector.operand(0);
        }
        self.unvisited.push(components.into_iter().collect::<Option<_>>()?);
        Some(())
    }

    /// An access must be of whole spans, which only a mask for each element can cut short.
    fn admit(&mut self, access: Value) -> Option<()> {
        let (ty, layout) = (access.accessed_type(), self.kernel.module.layout());
        let (bytes, element) = (layout.stored_size(ty), layout.size(ty.scalar()));
        let suits = self.divergence.shape(access.accessed_address()?).stride() == Some(bytes.cast_signed())
            && (ty.scalar().is_floating_point()
                || ty.scalar().is_int() && u64::from(ty.scalar().bits()) == 8 * element)
            && bytes > 4
            && element <= 8
            && memory::allows(Change::Merge, access)
            && (!self.has_masks || self.kernel.costs.can_mask(element));
        suits.then(|| _ = self.others.insert(access))
    }

    fn follow(&mut self) -> Option<()> {
        while let Some(values) = self.unvisited.pop() {
            let first = values[0];
            if values.iter().all(|&value| value == first) && self.divergence.shape(first).is_vector_uniform() {
                continue;
            }
            let is_new = !self.places.contains_key(&first);
            for (number, &value) in values.iter().enumerate() {
                let is_fresh = !self.places.contains_key(&value);
                let is_in_place =
                    *self.places.entry(value).or_insert((first, number, values.len())) == (first, number, values.len());
                (is_fresh == is_new && is_in_place && self.is_like(value, first)).then_some(())?;
            }
            let operands = |index| values.iter().map(|value| value.operand(index)).collect::<Vec<_>>();
            if first.is(Opcode::LLVMExtractElement) {
                let load = first.operand(0);
                let is_own = |(number, value): (usize, &Value)| {
                    value.operand(0) == load && value.operand(1).as_index() == Some(number)
                };
                (load.is(Opcode::LLVMLoad)
                    && load.ty().lanes() == values.len()
                    && values.iter().enumerate().all(is_own))
                .then_some(())?;
                self.admit(load)?;
            } else if is_new {
                self.unvisited.extend((0..first.operands().len()).map(operands));
            }
        }
        Some(())
    }

    /// Whether two instructions do the same, lane by lane, whichever lanes are active.
    fn is_like(&self, value: Value, first: Value) -> bool {
        let sources = |phi: Value| Vec::from_iter(phi.incoming().into_iter().map(|(_, block)| block));
        first.is_instruction()
            && value.is(first.opcode())
            && (value.block(), value.ty(), value.fast_math()) == (first.block(), first.ty(), first.fast_math())
            && !value.ty().is_vector()
            && self.divergence.shape(value).stride().is_none()
            && match value.opcode() {
                Opcode::LLVMExtractElement | Opcode::LLVMSelect | Opcode::LLVMFNeg | Opcode::LLVMFreeze => true,
                Opcode::LLVMICmp => value.int_predicate() == first.int_predicate(),
                Opcode::LLVMFCmp => value.real_predicate() == first.real_predicate(),
                Opcode::LLVMPHI => {
                    !self.blended.contains(&value.block())
                        && !self.divergence.is_join(value.block())
                        && sources(value) == sources(first)
                }
                Opcode::LLVMCall => value.callee() == first.callee() && intrinsics::is_element_wise(value),
                Opcode::LLVMSDiv | Opcode::LLVMUDiv | Opcode::LLVMSRem | Opcode::LLVMURem => !self.has_masks,
                _ => value.is_binary() || value.is_cast() && !value.operand(0).ty().is_vector(),
            }
    }

    /// Nothing else may see the components out of their order.
    fn is_closed(&self) -> bool {
        let is_known = |value: &Value| self.places.contains_key(value) || self.others.contains(value);
        self.places.keys().chain(&self.others).all(|value| value.users().iter().all(is_known))
    }
}
