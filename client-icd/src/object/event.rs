//! An event. A device knows only its own, so any other that it must wait for gets a stand-in there: a user event,
//! which is set when the real one ends.

use std::future::poll_fn;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use ferricl_proto::v1::Times;
use ferricl_proto::v1::release::Object;
use opencl_sys::{CL_COMMAND_USER, CL_COMPLETE, CL_RUNNING, CL_SUBMITTED, cl_command_type};

use super::handle::{Identity, object};
use super::{Context, Queue, callbacks, coherence};
use crate::error::{Error, Result};
use crate::link::{Listener, Session, Submission, Work};
use crate::lock::Lock;

/// The command type of an event that stands for no command, and that the library itself ends.
const INTERNAL: cl_command_type = 0;

type Reaction = Box<dyn FnOnce(i32) + Send>;

pub struct Event {
    identity: Identity,
    pub command_type: cl_command_type,
    /// Rises with each event that is made. A command can follow only those with a lower one.
    pub(super) sequence: u64,
    status: AtomicI32,
    with_results: OnceLock<Arc<Event>>,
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
    start_reactions: Vec<Reaction>,
    reactions: Vec<Reaction>,
    waiters: Vec<Waker>,
    /// It has ended, but the stand-ins are not to be set yet.
    held: bool,
}

object!(Event, "event", CL_INVALID_EVENT);

impl Event {
    pub fn new(context: &Arc<Context>, queue: Option<&Arc<Queue>>, command_type: cl_command_type) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            identity: Identity::default(),
            command_type,
            sequence: NEXT.fetch_add(1, Ordering::Relaxed),
            with_results: OnceLock::new(),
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

    pub(super) fn internal(context: &Arc<Context>) -> Arc<Self> {
        Self::new(context, None, INTERNAL)
    }

    /// Has `session` do `work` outside any queue, once the events `after` have ended.
    pub fn run(context: &Arc<Context>, session: &Arc<Session>, work: Work, after: &[Arc<Self>]) -> Result<Arc<Self>> {
        let wait_for = after.iter().map(|earlier| earlier.id_on(session)).collect();
        Self::submit(context, session, Submission { queue: 0, wait_for, work, listener: None })
    }

    /// Gives a command of the library's own an event, and submits it.
    pub(super) fn submit(context: &Arc<Context>, session: &Arc<Session>, command: Submission) -> Result<Arc<Self>> {
        let event = Self::new(context, None, opencl_sys::CL_COMMAND_MIGRATE_MEM_OBJECTS);
        let id = session.submit(Submission { listener: Some(event.clone()), ..command })?;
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

    /// The status, for a program that polls. Calls fail on a lost session before all its events have been told.
    pub fn observe(self: &Arc<Self>) -> i32 {
        if !self.has_ended() {
            self.want_starts();
            self.with_results();
            self.context.driver().poll();
            if let Some(Err(loss)) = self.home.get().map(|(session, _)| session.check()) {
                self.end(Err(loss));
            }
        }
        // Once the program may know of a later command's end, this one must not seem to run on.
        let is_due = || self.sequence <= self.context.stale.newest_published.load(Ordering::Acquire);
        match self.status() {
            ..=CL_COMPLETE if !self.with_results().has_ended() && !is_due() => {
                self.context.driver().poll();
                CL_RUNNING
            }
            ..=CL_COMPLETE => self.wait().map_or_else(|error| error.code, |()| CL_COMPLETE),
            status => status,
        }
    }

    /// Notes that the program tells running commands from waiting ones.
    pub fn want_starts(&self) {
        self.home.get().inspect(|(session, _)| session.want_starts());
    }

    /// The event as the program may see it: this one, or one that ends only when host pointers have its results.
    pub fn with_results(self: &Arc<Self>) -> &Arc<Self> {
        match &self.queue {
            Some(queue) if !self.context.stale.is_empty() => {
                self.with_results.get_or_init(|| coherence::with_results(self, queue))
            }
            _ => self.with_results.get().unwrap_or(self),
        }
    }

    /// Why it has failed, if it has.
    pub fn result(&self) -> Result {
        self.state.lock().failure().cloned().map_or(Ok(()), Err)
    }

    pub fn times(&self) -> Option<Times> {
        *self.state.lock().outcome.as_ref()?.as_ref().ok()?
    }

    /// Whether this command cannot start until `earlier`, which was enqueued before it, has ended.
    pub(super) fn follows(&self, earlier: &Self) -> bool {
        self.queue.as_ref().zip(earlier.queue.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b) && a.is_in_order())
    }

    /// Whether this is `later`, or is known to end before that can start.
    pub(super) fn is_or_precedes(&self, later: &Self) -> bool {
        let ids = self.home.get().zip(later.home.get());
        std::ptr::eq(self, later) || (later.follows(self) && ids.is_some_and(|((_, own), (_, other))| own < other))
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
        let id = session.create_user_event(self.command_type != INTERNAL);
        if state.outcome.is_some() && !state.held {
            session.set_user_event(id, state.failure());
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

    /// The same, once the command has started. One whose start is not reported counts as starting when it ends.
    pub fn when_started(&self, reaction: impl FnOnce(i32) + Send + 'static) {
        let mut state = self.state.lock();
        match self.status() {
            CL_SUBMITTED => state.start_reactions.push(Box::new(reaction)),
            status => {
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
        // Whoever sees what the stand-ins let run must also see this status.
        self.status.store(status, Ordering::Release);
        if !state.held {
            state.set_stand_ins();
        }
        let starting = std::mem::take(&mut state.start_reactions);
        let (reactions, waiters) = (std::mem::take(&mut state.reactions), std::mem::take(&mut state.waiters));
        drop(state);
        starting.into_iter().chain(reactions).for_each(|reaction| reaction(status));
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
            state.held = !(state.reactions.is_empty() && state.start_reactions.is_empty());
            state.held
        };
        let (ended, event) = (self.end(outcome), self.clone());
        if ended && held {
            callbacks::post(move || {
                let mut state = event.state.lock();
                state.held = false;
                state.set_stand_ins();
                drop(state);
                event.context.driver().poll();
            });
        }
        ended
    }

    /// Waits for the event to end, and returns the reason if it failed.
    pub fn wait(self: &Arc<Self>) -> Result {
        self.wait_unacknowledged().inspect_err(|_| self.acknowledge())
    }

    /// The same, but its queue still has a failure to report.
    pub(super) fn wait_unacknowledged(self: &Arc<Self>) -> Result {
        let awaited = self.with_results();
        let outcome = match awaited.poll(None) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => self.context.driver().wait_on(&self.context.sessions, |waker| awaited.poll(waker)),
        };
        if let Some((queue, (_, id))) = self.queue.as_ref().filter(|queue| queue.is_in_order()).zip(self.home.get()) {
            queue.note_finished(*id);
        }
        outcome
    }

    /// Waits for the command itself, in a task.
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
            let was_cancelled = self.result().is_err_and(|error| error.is_cancelled);
            session.acknowledge(queue.id, *id, queue.is_in_order() && !was_cancelled);
        }
    }
}

impl State {
    fn failure(&self) -> Option<&Error> {
        self.outcome.as_ref()?.as_ref().err()
    }

    fn set_stand_ins(&self) {
        self.stand_ins.iter().for_each(|(session, id)| session.set_user_event(*id, self.failure()));
    }
}

fn status_of(outcome: &Result<Option<Times>>) -> i32 {
    outcome.as_ref().map_or_else(|error| error.code, |_| CL_COMPLETE)
}

impl Listener for Event {
    fn start(&self) {
        let mut state = self.state.lock();
        if state.outcome.is_none() {
            self.status.store(CL_RUNNING, Ordering::Release);
            let reactions = std::mem::take(&mut state.start_reactions);
            drop(state);
            reactions.into_iter().for_each(|reaction| reaction(CL_RUNNING));
        }
    }

    fn complete(&self, outcome: Result<Option<Times>>) {
        self.end(outcome);
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // Nobody can set this user event now. Fail what waits for it, which would otherwise hang.
        if !self.has_ended() && !self.state.get_mut().stand_ins.is_empty() {
            let released = error!(CL_INVALID_EVENT, "the user event was released before it was set");
            self.end(Err(Error { is_cancelled: true, ..released }));
        }
        if self.status() < CL_COMPLETE {
            for (session, id) in self.home.get().into_iter().chain(&self.state.get_mut().stand_ins) {
                session.release(Object::Event(*id));
            }
        }
    }
}
