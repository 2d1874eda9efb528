//! Passes a failure on to the commands behind it in its queue, until the client says that its program has been told.
//!
//! Otherwise a read behind a failed launch would deliver stale bytes, and report success.

use std::cell::Cell;
use std::rc::Rc;

use opencl_sys::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;

use crate::failure::{Failure, require};

/// The events of the newest commands of one queue that have failed.
#[derive(Default)]
pub struct QueueFailures {
    any: Cell<u64>,
    /// The newest among those that every later command waits for.
    barrier: Cell<u64>,
}

/// One command's link to the failures of its queue.
#[derive(Clone)]
pub enum Inheritance {
    /// It neither inherits a failure nor passes one on.
    None,
    /// It fails because the program has failed a user event, and so expects that.
    Cancelled,
    Linked {
        failures: Rc<QueueFailures>,
        acknowledged: u64,
        after_all: bool,
        before_all: bool,
    },
}

impl Inheritance {
    /// Fails if the command, whose turn has come, follows a failure that was not known when it was enqueued.
    pub fn check(&self) -> Result<(), Failure> {
        let Self::Linked { failures, acknowledged, after_all, .. } = self else { return Ok(()) };
        let failed = if *after_all { &failures.any } else { &failures.barrier }.get();
        require!(
            failed <= *acknowledged,
            CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST,
            "an earlier command of its queue, event {failed}, has failed"
        );
        Ok(())
    }

    /// Notes that the command, which has this event, has failed.
    pub fn pass_on(&self, event: u64) {
        if let Self::Linked { failures, before_all, .. } = self {
            failures.any.update(|newest| newest.max(event));
            failures.barrier.update(|newest| if *before_all { newest.max(event) } else { newest });
        }
    }

    pub fn is_cancelled(&self) -> bool {
        matches!(self, Self::Cancelled)
    }
}
