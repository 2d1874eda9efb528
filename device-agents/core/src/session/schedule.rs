//! Decides when a command may run. One that must wait is parked, and never holds up the stream.
//!
//! Event ids rise, so an id that has been passed and is neither pending nor failed has succeeded.
//! That is why a successful event needs no memory and no release.
//!
//! Starting a command and completing it are separate steps. Here, "complete" means that its dependents may start.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use ferricl_proto::v1::SetUserEvent;
use foldhash::HashMap;
use opencl_sys::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;

use crate::daemon;
use crate::failure::{Failure, Fatal};
use crate::inheritance::{Inheritance, QueueFailures};

/// What a queue makes its next command wait for.
#[derive(Default)]
pub struct QueueOrder {
    out_of_order: bool,
    /// Every later command waits for this one.
    barrier: u64,
    /// Commands since then that a marker must wait for. Some may have finished.
    unordered: Vec<u64>,
    failures: Rc<QueueFailures>,
}

impl QueueOrder {
    pub fn new(out_of_order: bool) -> Self {
        Self { out_of_order, ..Self::default() }
    }

    fn note(&mut self, event: u64, before_all: bool) {
        if before_all || !self.out_of_order {
            self.barrier = event;
        } else {
            self.unordered.push(event);
        }
    }
}

/// What a command waits for, and what waits for it.
pub struct Dependencies<'a> {
    pub order: Option<&'a mut QueueOrder>,
    pub wait_for: &'a [u64],
    /// It waits for every earlier command of its queue.
    pub after_all: bool,
    /// Every later command of its queue waits for it.
    pub before_all: bool,
}

impl Dependencies<'_> {
    /// `acknowledged` is as in `Enqueue`.
    pub fn inheritance(&self, acknowledged: Option<u64>) -> Inheritance {
        self.order.as_ref().zip(acknowledged).map_or(Inheritance::None, |(order, acknowledged)| {
            let (failures, before_all) = (Rc::clone(&order.failures), self.before_all || !order.out_of_order);
            Inheritance::Linked { failures, acknowledged, after_all: self.after_all, before_all }
        })
    }
}

/// An event of a wait list that failed. An error sorts above a cancellation, so it is the one that is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FailedWait {
    cause: Cause,
    event: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// The program failed a user event, and so expects this.
    Cancelled,
    Error,
}

impl FailedWait {
    /// The failure of the command that waited, whose queue is spared if the program expects it.
    pub fn into_failure(self, inheritance: &mut Inheritance) -> Failure {
        if self.cause == Cause::Cancelled {
            *inheritance = Inheritance::Cancelled;
        }
        let reason = format!("it waited for event {}, which failed", self.event);
        Failure::new(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, reason)
    }
}

struct Pending<T> {
    state: State<T>,
    blockers: usize,
    failed_wait: Option<FailedWait>,
    /// Each with whether this is in its wait list.
    dependents: Vec<(u64, bool)>,
}

impl<T> Pending<T> {
    fn unblocked(state: State<T>) -> Box<Self> {
        Box::new(Self { state, blockers: 0, failed_wait: None, dependents: Vec::new() })
    }
}

enum State<T> {
    Parked(T),
    Started,
    UserEvent,
}

pub struct Scheduler<T> {
    newest: u64,
    /// Commands come and go in about the order of their ids, so a tree stays in the cache where a hash table would not.
    pending: BTreeMap<u64, Box<Pending<T>>>,
    failed: HashMap<u64, Cause>,
    ready: VecDeque<u64>,
    /// A command that started at once. It joins `pending` only if another comes before it ends.
    alone: Option<u64>,
}

impl<T> Default for Scheduler<T> {
    fn default() -> Self {
        let (pending, failed, ready) = Default::default();
        Self { newest: 0, pending, failed, ready, alone: None }
    }
}

impl<T> Scheduler<T> {
    pub fn has_passed(&self, event: u64) -> bool {
        (1..=self.newest).contains(&event)
    }

    pub fn unfinished(&self) -> u64 {
        self.pending.len() as u64 + u64::from(self.alone.is_some())
    }

    pub fn set_user_event(&mut self, SetUserEvent { event, status, cancels }: SetUserEvent) -> Result<(), Fatal> {
        if status > 0 || !self.pending.get(&event).is_some_and(|it| matches!(it.state, State::UserEvent)) {
            return Err(Fatal::Malformed(format!("event {event} is not a user event that can be set to {status}")));
        }
        self.finish(event, (status < 0).then_some(if cancels { Cause::Cancelled } else { Cause::Error }));
        Ok(())
    }

    pub fn add_user_event(&mut self, event: u64) -> Result<(), Fatal> {
        self.admit(event)?;
        self.pending.insert(event, Pending::unblocked(State::UserEvent));
        Ok(())
    }

    /// Starts a command at once if no other is pending, which is the usual case. Otherwise [`Self::add`] must follow.
    pub fn start_alone(&mut self, event: u64, dependencies: &mut Dependencies<'_>) -> Result<bool, Fatal> {
        if self.unfinished() > 0 || dependencies.wait_for.iter().any(|earlier| self.failed.contains_key(earlier)) {
            return Ok(false);
        }
        self.admit(event)?;
        self.alone = Some(event);
        if let Some(order) = &mut dependencies.order {
            order.unordered.clear();
            order.note(event, dependencies.before_all);
        }
        Ok(true)
    }

    pub fn add(&mut self, event: u64, dependencies: Dependencies<'_>, work: T) -> Result<(), Fatal> {
        self.admit(event)?;
        let failed_wait = dependencies
            .wait_for
            .iter()
            .filter_map(|&event| Some(FailedWait { cause: *self.failed.get(&event)?, event }))
            .max();
        let mut blockers = 0;
        let mut wait = |earlier: u64, inherits: bool| {
            if let Some(earlier) = self.pending.get_mut(&earlier) {
                earlier.dependents.push((event, inherits));
                blockers += 1;
            }
        };
        dependencies.wait_for.iter().for_each(|&earlier| wait(earlier, true));
        if let Some(order) = dependencies.order {
            wait(order.barrier, false);
            if dependencies.after_all {
                order.unordered.drain(..).for_each(|earlier| wait(earlier, false));
            }
            if order.unordered.len() > 2 * self.pending.len() {
                order.unordered.retain(|earlier| self.pending.contains_key(earlier));
            }
            order.note(event, dependencies.before_all);
        }
        if blockers == 0 {
            self.ready.push_back(event);
        }
        let state = State::Parked(work);
        self.pending.insert(event, Box::new(Pending { state, blockers, failed_wait, dependents: Vec::new() }));
        Ok(())
    }

    /// Takes a command whose dependencies have all finished. It is pending until `complete`.
    pub fn start_next(&mut self) -> Option<(T, Option<FailedWait>)> {
        let pending = self.pending.get_mut(&self.ready.pop_front()?)?;
        match std::mem::replace(&mut pending.state, State::Started) {
            State::Parked(work) => Some((work, pending.failed_wait)),
            _ => unreachable!("only a parked command becomes ready, and only once"),
        }
    }

    pub fn complete(&mut self, event: u64, succeeded: bool) {
        let inherited = || self.pending.get(&event).and_then(|pending| pending.failed_wait);
        self.finish(event, (!succeeded).then(|| inherited().map_or(Cause::Error, |wait| wait.cause)));
    }

    fn finish(&mut self, event: u64, failure: Option<Cause>) {
        if let Some(cause) = failure {
            self.failed.insert(event, cause);
        }
        if self.alone.take_if(|alone| *alone == event).is_some() {
            return;
        }
        let Some(finished) = self.pending.remove(&event) else { return };
        for (id, inherits) in finished.dependents {
            let Some(dependent) = self.pending.get_mut(&id) else { continue };
            if inherits {
                dependent.failed_wait = dependent.failed_wait.max(failure.map(|cause| FailedWait { cause, event }));
            }
            dependent.blockers -= 1;
            if dependent.blockers == 0 {
                self.ready.push_back(id);
            }
        }
    }

    pub fn release(&mut self, event: u64) {
        self.failed.remove(&event);
    }

    fn admit(&mut self, event: u64) -> Result<(), Fatal> {
        if event <= self.newest {
            let newest = self.newest;
            return Err(Fatal::Malformed(format!("event ids must rise: {event} follows {newest}")));
        }
        if let Some(started) = self.alone.take() {
            self.pending.insert(started, Pending::unblocked(State::Started));
        }
        let limit = daemon::most_queued_commands();
        if self.pending.len() + self.failed.len() >= limit {
            return Err(Fatal::Exhausted { what: "queued commands and failed events", limit });
        }
        self.newest = event;
        Ok(())
    }
}
