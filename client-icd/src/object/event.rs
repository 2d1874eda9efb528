//! An event. A device knows only the events of its own commands. To make it wait for any other event, the client creates
//! a proxy there: a user event that it sets when the real event ends.

use std::future::poll_fn;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{Marker, Times};
use opencl_sys::{CL_COMMAND_USER, CL_COMPLETE, CL_RUNNING, CL_SUBMITTED, cl_command_type};

use super::handle::{Identity, object};
use super::{Context, Queue, callbacks};
use crate::error::{Error, Result};
use crate::link::{Listener, Session, Submission, Work};
use crate::lock::Lock;

/// The command type of an event that stands for no command, and that the library itself ends.
const INTERNAL: cl_command_type = 0;

type Handler = Box<dyn FnOnce(i32) + Send>;

pub struct Event {
    identity: Identity,
    pub command_type: cl_command_type,
    /// Rises with each event that is made. A command can follow only those with a lower one.
    pub(super) sequence: u64,
    status: AtomicI32,
    /// See `results::with_results`.
    pub(super) with_results: OnceLock<Arc<Event>>,
    /// The session that runs the command, and the event's id there.
    pub(super) home: OnceLock<(Arc<Session>, u64)>,
    state: Lock<State>,
    pub queue: Option<Arc<Queue>>,
    pub context: Arc<Context>,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<Option<Times>>>,
    proxies: Vec<(Arc<Session>, u64)>,
    start_handlers: Vec<Handler>,
    handlers: Vec<Handler>,
    waiters: Vec<Waker>,
    /// The event has ended, but its proxies must wait until its callbacks have run.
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

    /// Enqueues a marker that waits for every earlier command of `queue`.
    pub fn marker(queue: &Arc<Queue>) -> Result<Arc<Self>> {
        let marker = Self::new(&queue.context, Some(queue), opencl_sys::CL_COMMAND_MARKER);
        let work = Work::Device(Operation::Marker(Marker { barrier: false }));
        let submission = Submission { queue: queue.id, wait_for: Vec::new(), work, listener: Some(marker.clone()) };
        marker.set_home(&queue.session, queue.session.submit(submission)?);
        Ok(marker)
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

    /// Notes that the program wants to know when commands start to run.
    pub fn want_starts(&self) {
        self.home.get().inspect(|(session, _)| session.want_starts());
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
        if let Some((_, id)) = state.proxies.iter().find(|(known, _)| Arc::ptr_eq(known, session)) {
            return *id;
        }
        let id = session.create_user_event(self.command_type != INTERNAL);
        if state.outcome.is_some() && !state.held {
            session.set_user_event(id, state.failure());
        }
        state.proxies.push((session.clone(), id));
        id
    }

    /// Runs `handler` with the final status, on whichever thread learns it. It must be brief, and must not call the program.
    pub fn when_ended(&self, handler: impl FnOnce(i32) + Send + 'static) {
        let mut state = self.state.lock();
        match state.outcome.as_ref().map(status_of) {
            None => state.handlers.push(Box::new(handler)),
            Some(status) => {
                drop(state);
                handler(status);
            }
        }
    }

    /// The same, once the command has started. One whose start is not reported counts as starting when it ends.
    pub fn when_started(&self, handler: impl FnOnce(i32) + Send + 'static) {
        let mut state = self.state.lock();
        match self.status() {
            CL_SUBMITTED => state.start_handlers.push(Box::new(handler)),
            status => {
                drop(state);
                handler(status);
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
        // The status comes first: a thread that sees a dependent command end must also see this event ended.
        self.status.store(status, Ordering::Release);
        if !state.held {
            state.set_proxies();
        }
        let starting = std::mem::take(&mut state.start_handlers);
        let (handlers, waiters) = (std::mem::take(&mut state.handlers), std::mem::take(&mut state.waiters));
        drop(state);
        starting.into_iter().chain(handlers).for_each(|handler| handler(status));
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
            state.held = !(state.handlers.is_empty() && state.start_handlers.is_empty());
            state.held
        };
        self.context.host_cache.empty();
        let (ended, event) = (self.end(outcome), self.clone());
        if ended && held {
            callbacks::post(move || {
                event.context.host_cache.empty();
                let mut state = event.state.lock();
                state.held = false;
                state.set_proxies();
                drop(state);
                event.context.event_loop().poll();
            });
        }
        ended
    }

    /// Waits for the command itself, and returns the reason if it failed. The program's waits use `wait::for_event`.
    pub fn wait_for_command(&self) -> Result {
        match self.poll(None) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Session::wait(&self.context.sessions, |waker| self.poll(waker)),
        }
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
            let was_cancelled = self.result().is_err_and(|error| error.is_cancelled);
            session.acknowledge(queue.id, *id, queue.is_in_order() && !was_cancelled);
        }
    }
}

impl State {
    fn failure(&self) -> Option<&Error> {
        self.outcome.as_ref()?.as_ref().err()
    }

    fn set_proxies(&self) {
        self.proxies.iter().for_each(|(session, id)| session.set_user_event(*id, self.failure()));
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
            let handlers = std::mem::take(&mut state.start_handlers);
            drop(state);
            handlers.into_iter().for_each(|handler| handler(CL_RUNNING));
        }
    }

    fn complete(&self, outcome: Result<Option<Times>>) {
        self.context.host_cache.empty();
        self.end(outcome);
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // Nobody can set this user event now. Fail what waits for it, which would otherwise hang.
        if !self.has_ended() && !self.state.get_mut().proxies.is_empty() {
            let released = error!(CL_INVALID_EVENT, "the user event was released before it was set");
            self.end(Err(Error { is_cancelled: true, ..released }));
        }
        if self.status() < CL_COMPLETE {
            for (session, id) in self.home.get().into_iter().chain(&self.state.get_mut().proxies) {
                session.release(Object::Event(*id));
            }
        }
    }
}
