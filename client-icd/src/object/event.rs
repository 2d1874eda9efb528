//! An event. A device knows only its own, so any other that it must wait for gets a stand-in there: a user event,
//! which is set when the real one ends.

use std::future::poll_fn;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use ferricl_proto::v1::Times;
use ferricl_proto::v1::release::Object;
use opencl_sys::{CL_COMMAND_USER, CL_COMPLETE, CL_SUBMITTED, cl_command_type};

use super::handle::{Identity, object};
use super::{Context, Queue, callbacks};
use crate::error::Result;
use crate::link::{Listener, Session, Submission, Work};
use crate::lock::Lock;

pub struct Event {
    identity: Identity,
    pub command_type: cl_command_type,
    status: AtomicI32,
    /// The session that runs the command, and the event's id there.
    home: OnceLock<(Arc<Session>, u64)>,
    state: Lock<State>,
    pub queue: Option<Arc<Queue>>,
    pub context: Arc<Context>,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<Option<Times>>>,
    stand_ins: Vec<(Arc<Session>, u64)>,
    reactions: Vec<Box<dyn FnOnce(i32) + Send>>,
    waiters: Vec<Waker>,
    /// It has ended, but the stand-ins are not to be set yet.
    held: bool,
}

object!(Event, "event", CL_INVALID_EVENT);

impl Event {
    pub fn new(context: &Arc<Context>, queue: Option<&Arc<Queue>>, command_type: cl_command_type) -> Arc<Self> {
        Arc::new(Self {
            identity: Identity::default(),
            command_type,
            status: AtomicI32::new(CL_SUBMITTED),
            home: OnceLock::new(),
            state: Lock::default(),
            queue: queue.cloned(),
            context: context.clone(),
        })
    }

    pub fn user(context: &Arc<Context>) -> Arc<Self> {
        Self::new(context, None, CL_COMMAND_USER)
    }

    /// Has `session` do `work` outside any queue, once the events `after` have ended.
    pub(super) fn run(
        context: &Arc<Context>,
        session: &Arc<Session>,
        work: Work,
        after: &[Arc<Self>],
    ) -> Result<Arc<Self>> {
        let event = Self::new(context, None, opencl_sys::CL_COMMAND_MIGRATE_MEM_OBJECTS);
        let wait_for = after.iter().map(|earlier| earlier.id_on(session)).collect();
        let id = session.submit(Submission { queue: 0, wait_for, work, listener: Some(event.clone()) })?;
        event.set_home(session, id);
        Ok(event)
    }

    pub(super) fn set_home(&self, session: &Arc<Session>, id: u64) {
        self.home.get_or_init(|| (session.clone(), id));
    }

    pub fn status(&self) -> i32 {
        self.status.load(Ordering::Acquire)
    }

    pub fn has_ended(&self) -> bool {
        self.status() <= CL_COMPLETE
    }

    /// Learns what it can without waiting. Calls fail on a lost session before all its events have been told.
    pub fn refresh(&self) {
        if !self.has_ended() {
            self.context.driver().poll();
            if let Some(Err(loss)) = self.home.get().map(|(session, _)| session.check()) {
                self.end(Err(loss));
            }
        }
    }

    pub fn times(&self) -> Option<Times> {
        *self.state.lock().outcome.as_ref()?.as_ref().ok()?
    }

    /// Whether this command cannot start until `earlier`, which was enqueued before it, has ended.
    pub(super) fn follows(&self, earlier: &Self) -> bool {
        self.queue.as_ref().zip(earlier.queue.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b) && a.is_in_order())
    }

    /// The id by which a command of `session` waits for this event.
    pub(super) fn id_on(&self, session: &Arc<Session>) -> u64 {
        if let Some((_, id)) = self.home.get().filter(|(home, _)| Arc::ptr_eq(home, session)) {
            return *id;
        }
        let mut state = self.state.lock();
        if let Some((_, id)) = state.stand_ins.iter().find(|(known, _)| Arc::ptr_eq(known, session)) {
            return *id;
        }
        let id = session.create_user_event();
        if let Some(outcome) = state.outcome.as_ref().filter(|_| !state.held) {
            session.set_user_event(id, status_of(outcome));
        }
        state.stand_ins.push((session.clone(), id));
        id
    }

    /// Runs `reaction` with the final status, on whichever thread learns it. It must be brief, and ours.
    pub fn when_ended(&self, reaction: impl FnOnce(i32) + Send + 'static) {
        let mut state = self.state.lock();
        match state.outcome.as_ref().map(status_of) {
            None => state.reactions.push(Box::new(reaction)),
            Some(status) => {
                drop(state);
                reaction(status);
            }
        }
    }

    /// Ends the event, unless it has ended already.
    pub fn end(&self, outcome: Result<Option<Times>>) -> bool {
        let status = status_of(&outcome);
        let mut state = self.state.lock();
        if state.outcome.is_some() {
            return false;
        }
        state.outcome = Some(outcome);
        if status < CL_COMPLETE && self.command_type == CL_COMMAND_USER {
            self.context.cancelling.store(true, Ordering::Relaxed);
        }
        // Whoever sees what the stand-ins let run must also see this status.
        self.status.store(status, Ordering::Release);
        for (session, id) in state.stand_ins.iter().filter(|_| !state.held) {
            session.set_user_event(*id, status);
        }
        let (reactions, waiters) = (std::mem::take(&mut state.reactions), std::mem::take(&mut state.waiters));
        drop(state);
        reactions.into_iter().for_each(|reaction| reaction(status));
        waiters.into_iter().for_each(Waker::wake);
        true
    }

    /// Ends a user event. What waits for it starts only after its callbacks, which may prepare that work's input.
    pub fn set(self: &Arc<Self>, outcome: Result<Option<Times>>) -> bool {
        let held = {
            let mut state = self.state.lock();
            if state.outcome.is_some() {
                return false;
            }
            state.held = !state.reactions.is_empty();
            state.held
        };
        let (ended, event) = (self.end(outcome), self.clone());
        if ended && held {
            callbacks::post(move || {
                let mut state = event.state.lock();
                state.held = false;
                state.stand_ins.iter().for_each(|(session, id)| session.set_user_event(*id, event.status()));
                drop(state);
                event.context.driver().poll();
            });
        }
        ended
    }

    /// An event that ends as this command does, but only once `later` has.
    pub fn deferred_to(self: &Arc<Self>, later: &Self) -> Arc<Self> {
        let (this, deferred) = (self.clone(), Self::new(&self.context, self.queue.as_ref(), self.command_type));
        let ending = deferred.clone();
        later.when_ended(move |status| {
            let own = this.state.lock().outcome.clone().filter(|own| own.is_err() || status == CL_COMPLETE);
            this.acknowledge();
            ending.end(own.unwrap_or_else(|| Err(error!(CL_OUT_OF_RESOURCES, "its results could not be fetched"))));
        });
        deferred
    }

    /// Waits for the event to end, and returns the reason if it failed.
    pub fn wait(&self) -> Result {
        let outcome = match self.poll(None) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => self.context.driver().wait_on(&self.context.sessions, |waker| self.poll(waker)),
        };
        outcome.inspect_err(|_| self.acknowledge())
    }

    /// The same, for a task.
    pub async fn ended(&self) -> Result {
        poll_fn(|cx| self.poll(Some(cx.waker()))).await
    }

    fn poll(&self, waker: Option<&Waker>) -> Poll<Result> {
        let mut state = self.state.lock();
        if state.outcome.is_none() {
            state.waiters.extend(waker.cloned());
        }
        state.outcome.clone().map_or(Poll::Pending, |outcome| Poll::Ready(outcome.map(drop)))
    }

    /// Notes that the program has seen this event fail, so that its queue need not report that again.
    pub fn acknowledge(&self) {
        if let (Some(queue), Some((session, id))) = (&self.queue, self.home.get()) {
            session.acknowledge(queue.id, *id);
        }
    }
}

fn status_of(outcome: &Result<Option<Times>>) -> i32 {
    outcome.as_ref().map_or_else(|error| error.code, |_| CL_COMPLETE)
}

impl Listener for Event {
    fn complete(&self, outcome: Result<Option<Times>>) {
        self.end(outcome);
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // Nobody can set this user event now. Fail what waits for it, which would otherwise hang.
        if !self.has_ended() && !self.state.get_mut().stand_ins.is_empty() {
            self.end(Err(error!(CL_INVALID_EVENT, "the user event was released before it was set")));
        }
        if self.status() < CL_COMPLETE {
            for (session, id) in self.home.get().into_iter().chain(&self.state.get_mut().stand_ins) {
                session.release(Object::Event(*id));
            }
        }
    }
}
