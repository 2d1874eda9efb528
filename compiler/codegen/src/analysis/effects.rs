//! The one summary of what a kernel does besides computing. The planner and the passes both go by it.

use super::calls::callees_first;
use super::waiting;
use crate::error::Result;
use crate::ir::primitive::Primitive;
use ferricl_llvm::{Function, Opcode, Value};
use std::collections::HashSet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// It asks for a local id, a group's id or size, or the like.
    pub reads_group_ids: bool,
    pub has_barriers: bool,
    /// It has sub-group functions that need each sub-group to be one vector.
    pub uses_sub_groups: bool,
    pub has_atomics: bool,
    /// It has atomics or fences, or volatile accesses to memory that other work-items can reach.
    pub signals: bool,
    /// A work-item may wait for one of another group. Only [`Self::with_waits`] finds this.
    pub may_wait: bool,
    /// The places in loops at which a work-item may wait with no barrier, and so for one of its own group too. Only
    /// [`Self::with_waits`] finds these.
    pub spins: Vec<Value>,
}

impl Effects {
    /// Those of a function's own instructions, whatever state they are in.
    pub fn of_body(function: Function) -> Self {
        let mut effects = Self::default();
        for instruction in function.instructions() {
            if let Some(primitive) = Primitive::called_by(instruction) {
                effects.reads_group_ids |= primitive.reads_group();
                effects.has_barriers |= primitive == Primitive::Barrier;
                effects.uses_sub_groups |= primitive.uses_sub_groups();
            } else if waiting::signals(instruction) {
                effects.signals = true;
                effects.has_atomics |= instruction.is_atomic() && !instruction.is(Opcode::LLVMFence);
            }
        }
        effects
    }

    /// Those of a function and all that it calls.
    pub fn of(root: Function) -> Result<Self> {
        Ok(callees_first(root)?.into_iter().map(Self::of_body).fold(Self::default(), |all, own| all.and(&own)))
    }

    /// The same, with its loops examined. The simpler the code has been made, the fewer loops pass for waits.
    pub fn with_waits(root: Function) -> Result<Self> {
        let (mut all, mut signalling) = (Self::default(), HashSet::new());
        for function in callees_first(root)? {
            let mut own = Self::of_body(function);
            let mut callees = function.instructions().into_iter().filter_map(|call| call.callee());
            if own.signals || !signalling.is_empty() && callees.any(|callee| signalling.contains(&callee)) {
                let waits = waiting::find(function, &signalling);
                (own.may_wait, own.spins) = (waits.for_groups, waits.spins);
                signalling.insert(function);
            }
            all = all.and(&own);
        }
        Ok(all)
    }

    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        self.reads_group_ids |= other.reads_group_ids;
        self.has_barriers |= other.has_barriers;
        self.uses_sub_groups |= other.uses_sub_groups;
        self.has_atomics |= other.has_atomics;
        self.signals |= other.signals;
        self.may_wait |= other.may_wait;
        self.spins.extend(&other.spins);
        self
    }

    /// Whether work-items meet at barriers or sub-group functions, or yield to each other.
    pub fn synchronises(&self) -> bool {
        self.has_barriers || self.uses_sub_groups || self.may_spin()
    }

    /// Whether one work-item may rightly see what another has stored.
    pub fn communicates(&self) -> bool {
        self.synchronises() || self.signals
    }

    pub fn may_spin(&self) -> bool {
        !self.spins.is_empty()
    }

    /// Whether the code could tell how its work-items are grouped, local memory aside.
    pub fn observes_groups(&self) -> bool {
        self.reads_group_ids || self.synchronises() || self.has_atomics
    }
}
