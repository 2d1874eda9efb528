//! One of the driver's queues, and what must be done as each thing in it ends.
//!
//! An event costs a driver about as much as a small launch, so most work has none. The queue is in order, and so the
//! end of one event tells of all the work before it.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use ferricl_core::Failure;
use ferricl_core::failed::Inheritance;
use ferricl_proto::v1::Times;
use ferricl_proto::v1::report::Report;
use opencl_sys as cl;

use super::memory::Memory;
use super::program::Kernel;
use super::staging::Piece;
use crate::driver::{Bell, Context, Event, Queue};

/// After this many steps with no event, the next work has one, so that what has ended can be let go.
const MOST_UNWATCHED: u64 = 512;

/// How far into a lane its next launch is looked for.
const NEAR_STEPS: usize = 64;

/// What a command's completion is made from.
pub struct Ticket {
    pub lane: Rc<Lane>,
    pub event: u64,
    pub queue: u64,
    pub report: bool,
    pub report_start: bool,
    pub inheritance: Inheritance,
    /// On a profiling queue, the events of its first and last work.
    pub timed: Option<[Rc<Event>; 2]>,
}

#[derive(Clone)]
pub struct Running {
    pub event: u64,
    pub queue: u64,
    pub kernel: Rc<Kernel>,
}

pub enum Duty {
    /// Only to keep this until the work that uses it has ended.
    Hold {
        _held: Box<dyn Any>,
    },
    Launch {
        running: Running,
        _memories: Rc<Vec<Memory>>,
    },
    /// To send the next bytes of a read, or to add them to its parcel.
    Deliver {
        event: u64,
        piece: Piece,
        to_parcel: bool,
    },
    /// To ask for the bytes of a write, answer a query, or say that a launch has started.
    Report(Report),
    /// To let another lane's steps go first, so that the client hears of ends in their order.
    Follow(Position),
    Complete(Box<Ending>),
}

pub struct Ending {
    pub ticket: Ticket,
    pub outcome: Result<(), Failure>,
    pub parcel: Option<Bytes>,
}

struct Step {
    /// The driver has work for it.
    works: bool,
    duty: Option<Duty>,
}

/// A point in a lane. Its steps are numbered from 1.
#[derive(Clone)]
pub struct Position {
    pub lane: Rc<Lane>,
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

pub struct Lane {
    pub queue: Queue,
    pub profiling: bool,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// Those after the first `retired`.
    steps: VecDeque<Step>,
    retired: u64,
    last_work: u64,
    /// Of the commands that are not yet complete.
    ends: VecDeque<End>,
    /// Their events do not rise, since one has passed another.
    shuffled: bool,
    /// The work of every step up to this one has ended.
    ended: u64,
    /// Each event, after the last step whose work it ends.
    watched: VecDeque<(u64, Rc<Event>)>,
    /// The step whose event will ring the bell.
    ringing: u64,
    unflushed: bool,
    /// The last step of the lane that clears new objects which this one has waited for.
    seen_setup: u64,
    latest_time: u64,
}

impl Duty {
    pub fn hold(held: impl Any) -> Option<Self> {
        Some(Self::Hold { _held: Box::new(held) })
    }
}

impl Ticket {
    pub fn wants_times(&self) -> bool {
        self.report && self.lane.profiling
    }

    /// Whether its next work should have an event.
    pub fn is_watched(&self) -> bool {
        let state = self.lane.state.borrow();
        self.report || state.newest() - state.covered() > MOST_UNWATCHED
    }

    pub fn push_work(&mut self, event: Option<Event>, duty: Option<Duty>) {
        if let Some(event) = self.lane.push_work(event, duty).filter(|_| self.wants_times()) {
            let first = self.timed.take().map_or_else(|| Rc::clone(&event), |[first, _]| first);
            self.timed = Some([first, event]);
        }
    }

    /// Some drivers leave out some times, of markers above all, and a client must still see them rise.
    pub fn times(&self) -> Option<Times> {
        let ([first, last], latest) = (self.timed.as_ref()?, &mut self.lane.state.borrow_mut().latest_time);
        let ended = last.time(cl::CL_PROFILING_COMMAND_END).filter(|&time| time > 0).unwrap_or(*latest);
        let before = |name, next: u64| first.time(name).filter(|&time| time > 0).map_or(next, |time| time.min(next));
        let started = before(cl::CL_PROFILING_COMMAND_START, ended);
        let submitted = before(cl::CL_PROFILING_COMMAND_SUBMIT, started);
        *latest = ended;
        Some(Times { queued: before(cl::CL_PROFILING_COMMAND_QUEUED, submitted), submitted, started, ended })
    }
}

impl State {
    fn newest(&self) -> u64 {
        self.retired + self.steps.len() as u64
    }

    /// The last step whose work has ended, or will be seen to.
    fn covered(&self) -> u64 {
        self.watched.back().map_or(self.ended, |(step, _)| *step)
    }
}

impl Lane {
    pub fn new(context: Context, profiling: bool) -> Result<Rc<Self>, Failure> {
        Ok(Rc::new(Self { queue: context.queue(profiling)?, profiling, state: RefCell::default() }))
    }

    pub fn is_empty(&self) -> bool {
        self.state.borrow().steps.is_empty()
    }

    pub fn end(self: &Rc<Self>) -> Position {
        let state = self.state.borrow();
        Position { lane: Rc::clone(self), step: state.newest(), work: state.last_work }
    }

    /// Notes that a command is complete when the lane's last step is.
    pub fn note_end(&self, event: u64) {
        let state = &mut *self.state.borrow_mut();
        if !state.steps.is_empty() {
            state.shuffled = state.ends.back().is_some_and(|last| state.shuffled || last.event > event);
            state.ends.push_back(End { event, step: state.newest(), work: state.last_work });
        }
    }

    pub fn commands(&self) -> u64 {
        self.state.borrow().ends.len() as u64
    }

    /// Where a command will be complete, if it is in this lane.
    pub fn find(self: &Rc<Self>, event: u64) -> Option<Position> {
        let state = self.state.borrow();
        let index = match state.shuffled {
            true => state.ends.iter().rposition(|end| end.event == event)?,
            false => state.ends.binary_search_by_key(&event, |end| end.event).ok()?,
        };
        let End { step, work, .. } = state.ends[index];
        Some(Position { lane: Rc::clone(self), step, work })
    }

    /// Notes what has just been put into the driver's queue.
    pub fn push_work(&self, event: Option<Event>, duty: Option<Duty>) -> Option<Rc<Event>> {
        let (state, event) = (&mut *self.state.borrow_mut(), event.map(Rc::new));
        state.steps.push_back(Step { works: true, duty });
        (state.last_work, state.unflushed) = (state.newest(), true);
        state.watched.extend(event.clone().map(|event| (state.last_work, event)));
        event
    }

    /// Adds a duty for when all that is in the lane has ended.
    pub fn push_duty(&self, duty: Duty) {
        self.state.borrow_mut().steps.push_back(Step { works: false, duty: Some(duty) });
    }

    /// Sees to it that the end of all its work will be seen.
    pub fn watch_all(&self) -> Result<(), Failure> {
        let state = &mut *self.state.borrow_mut();
        if state.covered() < state.last_work {
            state.watched.extend(self.queue.marker()?.map(|event| (state.last_work, Rc::new(event))));
            state.unflushed = true;
        }
        Ok(())
    }

    pub fn flush(&self) -> Result<(), Failure> {
        if std::mem::take(&mut self.state.borrow_mut().unflushed) { self.queue.flush() } else { Ok(()) }
    }

    /// Makes later work wait for all that another lane has up to `position`.
    pub fn follow(&self, position: Position) -> Result<(), Failure> {
        let other = &position.lane;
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
            self.queue.wait_for(event)?;
            // A third lane may follow a command here that has no other work.
            self.push_work(None, None);
        }
        drop(state);
        self.push_duty(Duty::Follow(position));
        Ok(())
    }

    pub fn follow_setup(&self, setup: &Rc<Self>) -> Result<(), Failure> {
        let newest = setup.state.borrow().newest();
        let seen = std::mem::replace(&mut self.state.borrow_mut().seen_setup, newest);
        if seen < newest { self.follow(setup.end()) } else { Ok(()) }
    }

    /// Asks the driver what has ended.
    pub fn poll(&self) -> Result<(), Failure> {
        let state = &mut *self.state.borrow_mut();
        while let Some((step, event)) = state.watched.front()
            && event.has_ended()?
        {
            // Some drivers write what a kernel has printed only when they are waited for.
            event.wait()?;
            state.ended = *step;
            state.watched.pop_front();
        }
        Ok(())
    }

    /// Takes the first step if its time has come, and gives its duty.
    pub fn retire(&self) -> Option<Option<Duty>> {
        let state = &mut *self.state.borrow_mut();
        let is_due = match state.steps.front()? {
            Step { duty: Some(Duty::Follow(other)), .. } => other.lane.state.borrow().retired >= other.step,
            step => !step.works || state.retired < state.ended,
        };
        let step = is_due.then(|| state.steps.pop_front())??;
        state.retired += 1;
        while state.ends.pop_front_if(|end| end.step <= state.retired).is_some() {}
        Some(step.duty)
    }

    /// The launch that is next to end, unless it is far back.
    pub fn next_launch(&self) -> Option<Running> {
        self.state.borrow().steps.iter().take(NEAR_STEPS).find_map(|step| match &step.duty {
            Some(Duty::Launch { running, .. }) => Some(running.clone()),
            _ => None,
        })
    }

    pub fn ring_at_next_end(&self, bell: &'static Bell) -> Result<(), Failure> {
        let state = &mut *self.state.borrow_mut();
        match state.watched.front() {
            Some((step, event)) if std::mem::replace(&mut state.ringing, *step) != *step => event.ring_at_end(bell),
            _ => Ok(()),
        }
    }
}
