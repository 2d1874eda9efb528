//! Command buffers: operations that are validated once, and then run in order each time that the client asks.

use std::cell::Cell;
use std::rc::Rc;

use opencl_sys::{CL_INVALID_OPERATION, CL_OUT_OF_RESOURCES};

use crate::backend::{Backend, Operation};
use crate::daemon::{self, budget};
use crate::failure::{Failure, require};

/// Each operation holds its kernel and its memory, so the client may release those first.
pub struct Recording<B: Backend> {
    operations: Vec<Operation<B>>,
    /// How many operations the session's recordings have in all.
    total: Rc<Cell<usize>>,
}

impl<B: Backend> Recording<B> {
    pub fn new(total: &Rc<Cell<usize>>) -> Rc<Self> {
        Rc::new(Self { operations: Vec::new(), total: Rc::clone(total) })
    }

    pub fn push(self: &mut Rc<Self>, operation: Operation<B>) -> Result<(), Failure> {
        let is_replayed = || Failure::new(CL_INVALID_OPERATION, "a command was recorded while its buffer was enqueued");
        let (this, limit) = (Rc::get_mut(self).ok_or_else(is_replayed)?, daemon::most_queued_commands());
        require!(
            this.total.get() < limit,
            CL_OUT_OF_RESOURCES,
            "the session is at its limit of {limit} recorded commands"
        );
        this.total.update(|total| total + 1);
        this.operations.push(operation);
        budget::charge_heap()
    }
}

impl<B: Backend> Drop for Recording<B> {
    fn drop(&mut self) {
        self.total.update(|total| total - self.operations.len());
    }
}

/// The operations that one replay has yet to run.
pub struct Replay<B: Backend> {
    recording: Rc<Recording<B>>,
    next: usize,
    /// Those of its queue.
    compute_units: u32,
}

impl<B: Backend> Replay<B> {
    pub fn new(recording: &Rc<Recording<B>>, compute_units: u32) -> Self {
        Self { recording: Rc::clone(recording), next: 0, compute_units }
    }
}

impl<B: Backend> Iterator for Replay<B> {
    type Item = Operation<B>;

    fn next(&mut self) -> Option<Operation<B>> {
        let mut operation = self.recording.operations.get(self.next)?.clone();
        self.next += 1;
        if let Operation::Launch(launch) = &mut operation {
            launch.compute_units = self.compute_units;
        }
        Some(operation)
    }
}
