//! One of the driver's queues, and what to do as each piece of work in it ends.
//!
//! An event costs a driver about as much as a small launch, so most work has none. The queue is in order, so the end of
//! one event shows that all the work before it has ended too.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::{Deref, Range};
use std::rc::Rc;

use ferricl_core::{Failure, Submission};
use ferricl_proto::v1::Times;
use ferricl_proto::v1::report::Report;
use foldhash::HashMap;
use opencl_sys as cl;

use super::fetch::Fetch;
use super::memory::Buffer;
use super::program::Kernel;
use super::staging::Piece;
use super::svm::Reachable;
use crate::driver::{Context, Event, EventFd, Queue};

/// After this many steps with no event, the next work gets one, so that what has ended can be freed.
const MOST_UNWATCHED: u64 = 512;

/// How many steps are searched for the launch that is running.
const NEAR_STEPS: usize = 64;

#[derive(Clone)]
pub struct Running {
    pub event: u64,
    pub queue: u64,
    pub kernel: Rc<ferricl_core::Kernel<Kernel>>,
}

/// A completion action: what to do once the work before it has ended.
pub enum Action {
    /// Drop something that the work used.
    Release {
        _held: Box<dyn Any>,
    },
    Launch {
        running: Running,
        _held: (Rc<Vec<Buffer>>, Option<Reachable>),
    },
    /// Send the next bytes of the read with this event.
    Send(u64, Piece),
    Fetch(Box<Fetch>),
    /// Note that the client's copy of a tracked buffer has the piece at this range. If the range is longer, the piece
    /// is scattered within it.
    NoteWrite(Box<(Buffer, Range<usize>, Piece)>),
    Report(Report),
    /// Let another queue's actions go first, so that the client hears of dependent commands in their order.
    Follow(Position),
    /// Tell the session that the command with this event has ended.
    Finish(u64),
}

struct Step {
    /// The driver has work for it.
    works: bool,
    action: Option<Action>,
}

/// A point in a queue, whose steps are numbered from 1.
#[derive(Clone)]
pub struct Position {
    queue: Rc<DriverQueue>,
    step: u64,
    /// The last step so far that has work.
    work: u64,
}

/// Where a command will be complete, as in [`Position`].
struct End {
    event: u64,
    step: u64,
    work: u64,
}

pub struct DriverQueue {
    pub handle: Queue,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The steps after the first `retired`.
    steps: VecDeque<Step>,
    retired: u64,
    last_work: u64,
    /// One for each command that is not yet complete.
    ends: VecDeque<End>,
    /// Their events are out of order, because one command has passed another.
    shuffled: bool,
    /// The work of every step up to this one has ended.
    ended: u64,
    /// The driver's events, each with the last step that its end implies.
    watched: VecDeque<(u64, Rc<Event>)>,
    /// The step whose event has a callback.
    signalling: u64,
    unflushed: bool,
    /// How many steps of the set-up queue this one has waited for.
    seen_setup: u64,
    /// The first and last events of each command that is being profiled.
    timed: HashMap<u64, [Rc<Event>; 2]>,
    latest_time: u64,
    /// The last step whose action the client may be waiting for.
    last_awaited: u64,
}

/// Puts some of a command's work in its queue. `call` is told whether to ask the driver for an event.
pub fn enqueue(
    command: &Submission<impl Deref<Target = Rc<DriverQueue>>>,
    action: Option<Action>,
    call: impl FnOnce(&Queue, bool) -> Result<Option<Event>, Failure>,
) -> Result<(), Failure> {
    let queue = &command.queue;
    let watched = command.wants_end() || queue.state.borrow().unwatched() > MOST_UNWATCHED;
    let event = queue.push_work(call(&queue.handle, watched)?, action);
    if let Some(event) = event.filter(|_| command.wants_times()) {
        let timed = &mut queue.state.borrow_mut().timed;
        let [_, last] = timed.entry(command.event).or_insert_with(|| [Rc::clone(&event), Rc::clone(&event)]);
        *last = event;
    }
    Ok(())
}

impl Action {
    pub fn release(held: impl Any) -> Self {
        Self::Release { _held: Box::new(held) }
    }
}

impl State {
    fn newest(&self) -> u64 {
        self.retired + self.steps.len() as u64
    }

    /// The last step whose work has ended, or has an event at or after it.
    fn covered(&self) -> u64 {
        self.watched.back().map_or(self.ended, |(step, _)| *step)
    }

    fn unwatched(&self) -> u64 {
        self.newest() - self.covered()
    }
}

impl DriverQueue {
    pub fn new(context: Context, profiling: bool) -> Result<Rc<Self>, Failure> {
        Ok(Rc::new(Self { handle: context.queue(profiling)?, state: RefCell::default() }))
    }

    pub fn is_empty(&self) -> bool {
        self.state.borrow().steps.is_empty()
    }

    /// Notes that a command is complete when the queue's last step is.
    pub fn note_end(&self, event: u64) {
        let state = &mut *self.state.borrow_mut();
        // The steps of a replay share an event, which stands for the last.
        state.ends.pop_back_if(|last| last.event == event);
        if !state.steps.is_empty() {
            state.shuffled = state.ends.back().is_some_and(|last| state.shuffled || last.event > event);
            state.ends.push_back(End { event, step: state.newest(), work: state.last_work });
        }
    }

    /// How many commands are not yet complete: at least one if there are any steps.
    pub fn commands(&self) -> u64 {
        let state = self.state.borrow();
        state.ends.len().max(state.steps.len().min(1)) as u64
    }

    /// The event of the newest command that is not yet complete.
    pub fn last_command(&self) -> Option<u64> {
        self.state.borrow().ends.back().map(|end| end.event)
    }

    /// The point after all that it has been given.
    pub fn end(self: &Rc<Self>) -> Position {
        let state = self.state.borrow();
        Position { queue: Rc::clone(self), step: state.newest(), work: state.last_work }
    }

    /// How many steps have yet to be retired.
    pub fn steps(&self) -> usize {
        self.state.borrow().steps.len()
    }

    /// Where a command will be complete, if it is in this queue.
    pub fn find(self: &Rc<Self>, event: u64) -> Option<Position> {
        let state = self.state.borrow();
        let index = match state.shuffled {
            true => state.ends.iter().rposition(|end| end.event == event)?,
            false => state.ends.binary_search_by_key(&event, |end| end.event).ok()?,
        };
        let End { step, work, .. } = state.ends[index];
        Some(Position { queue: Rc::clone(self), step, work })
    }

    /// Records work that has just been given to the driver.
    pub fn push_work(&self, event: Option<Event>, action: Option<Action>) -> Option<Rc<Event>> {
        let (state, event) = (&mut *self.state.borrow_mut(), event.map(Rc::new));
        state.steps.push_back(Step { works: true, action });
        (state.last_work, state.unflushed) = (state.newest(), true);
        state.watched.extend(event.clone().map(|event| (state.last_work, event)));
        event
    }

    /// Adds an action for when all the work so far has ended.
    pub fn push_action(&self, action: Action) {
        let state = &mut *self.state.borrow_mut();
        let is_awaited = matches!(action, Action::Send(..) | Action::Fetch(_) | Action::Report(_) | Action::Finish(_));
        state.steps.push_back(Step { works: false, action: Some(action) });
        if is_awaited {
            state.last_awaited = state.newest();
        }
    }

    /// Whether the client may be waiting for one of its actions.
    pub fn is_awaited(&self) -> bool {
        let state = self.state.borrow();
        state.retired < state.last_awaited
    }

    /// Adds a marker with an event, unless the last work already has one.
    pub fn watch_all(&self) -> Result<(), Failure> {
        let state = &mut *self.state.borrow_mut();
        if state.covered() < state.last_work {
            state.watched.extend(self.handle.marker()?.map(|event| (state.last_work, Rc::new(event))));
            state.unflushed = true;
        }
        Ok(())
    }

    pub fn flush(&self) -> Result<(), Failure> {
        if std::mem::take(&mut self.state.borrow_mut().unflushed) { self.handle.flush() } else { Ok(()) }
    }

    /// Makes later work wait for all that another queue has up to `position`.
    pub fn follow(&self, position: Position) -> Result<(), Failure> {
        let other = &position.queue;
        if std::ptr::eq(self, &**other) || other.state.borrow().retired >= position.step {
            return Ok(());
        }
        if other.state.borrow().covered() < position.work {
            other.watch_all()?;
        }
        other.flush()?;
        let state = other.state.borrow();
        let unended =
            state.watched.iter().find(|(step, _)| *step >= position.work).filter(|_| state.ended < position.work);
        if let Some((_, event)) = unended {
            self.handle.wait_for(event)?;
            // The barrier counts as work, because a third queue may follow a command here that has no other.
            self.push_work(None, None);
        }
        drop(state);
        self.push_action(Action::Follow(position));
        Ok(())
    }

    /// Makes later work wait for the queue that clears new objects.
    pub fn follow_setup(&self, setup: &Rc<Self>) -> Result<(), Failure> {
        let step = setup.state.borrow().newest();
        let seen = std::mem::replace(&mut self.state.borrow_mut().seen_setup, step);
        if seen < step { self.follow(setup.end()) } else { Ok(()) }
    }

    /// Asks the driver what has ended.
    pub fn poll(&self) -> Result<(), Failure> {
        let state = &mut *self.state.borrow_mut();
        let mut newest = None;
        while let Some((step, event)) = state.watched.front()
            && event.has_ended()?
        {
            state.ended = *step;
            newest = state.watched.pop_front();
        }
        // Some drivers write what a kernel has printed only when they are waited for.
        newest.map_or(Ok(()), |(_, event)| event.wait())
    }

    /// Removes the first step if its work has ended, and returns its action.
    pub fn retire(&self) -> Option<Option<Action>> {
        let state = &mut *self.state.borrow_mut();
        let is_due = match state.steps.front()? {
            Step { action: Some(Action::Follow(other)), .. } => other.queue.state.borrow().retired >= other.step,
            step => !step.works || state.retired < state.ended,
        };
        let step = is_due.then(|| state.steps.pop_front())??;
        state.retired += 1;
        while state.ends.pop_front_if(|end| end.step <= state.retired).is_some() {}
        Some(step.action)
    }

    pub fn is_timed(&self, event: u64) -> bool {
        self.state.borrow().timed.contains_key(&event)
    }

    /// Some drivers leave out some times, especially of markers, and a client must still see them rise.
    pub fn take_times(&self, event: u64) -> Option<Times> {
        let state = &mut *self.state.borrow_mut();
        let [first, last] = state.timed.remove(&event)?;
        let ended = last.time(cl::CL_PROFILING_COMMAND_END).unwrap_or(state.latest_time);
        let before = |name, next: u64| first.time(name).map_or(next, |time| time.min(next));
        let started = before(cl::CL_PROFILING_COMMAND_START, ended);
        let submitted = before(cl::CL_PROFILING_COMMAND_SUBMIT, started);
        state.latest_time = ended;
        Some(Times { queued: before(cl::CL_PROFILING_COMMAND_QUEUED, submitted), submitted, started, ended })
    }

    /// The launch that is next to end, unless it is far back.
    pub fn next_launch(&self) -> Option<Running> {
        self.state.borrow().steps.iter().take(NEAR_STEPS).find_map(|step| match &step.action {
            Some(Action::Launch { running, .. }) => Some(running.clone()),
            _ => None,
        })
    }

    pub fn signal_at_next_end(&self, signal: &'static EventFd) -> Result<(), Failure> {
        let state = &mut *self.state.borrow_mut();
        match state.watched.front() {
            Some((step, event)) if std::mem::replace(&mut state.signalling, *step) != *step => {
                event.signal_at_end(signal)
            }
            _ => Ok(()),
        }
    }
}
