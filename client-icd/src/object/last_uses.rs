//! The commands that may still be using a store, most of which have no event.
//!
//! They matter when the program sets a destructor callback, which must not run before they have ended, and
//! when it frees unified memory.

use std::sync::{Arc, Weak};

use super::{Context, Event, Queue};
use crate::link::{Session, Submission, Work};

/// Past this many, as on an out-of-order queue, they are replaced by one marker that waits for them.
const MAX_COMMANDS: usize = 64;

#[derive(Clone, Default)]
pub struct LastUses(Vec<Command>);

#[derive(Clone)]
struct Command {
    queue: Weak<Queue>,
    session: Arc<Session>,
    event: u64,
}

impl Command {
    fn has_ended(&self) -> bool {
        self.queue.upgrade().is_some_and(|queue| queue.has_finished(self.event))
    }
}

impl LastUses {
    pub fn note(&mut self, queue: &Arc<Queue>, event: u64) {
        let same = self.0.iter_mut().find(|known| queue.is_in_order() && known.queue.as_ptr() == Arc::as_ptr(queue));
        if let Some(earlier) = same {
            earlier.event = earlier.event.max(event);
            return;
        }
        if self.0.len() >= MAX_COMMANDS {
            let marked = |(session, marker): (Arc<Session>, _)| {
                Some(Command { queue: Weak::new(), event: session.submit(marker).ok()?, session })
            };
            self.0 = self.markers(&queue.context).filter_map(marked).collect();
        }
        self.0.push(Command { queue: Arc::downgrade(queue), session: queue.session.clone(), event });
    }

    /// Leaves out some that have ended.
    pub fn forget(&mut self, ended: &Self) {
        self.0.retain(|own| !ended.0.iter().any(|it| it.event == own.event && it.session == own.session));
    }

    /// Whether the program is known to have waited for them all.
    pub fn have_ended(&self) -> bool {
        self.0.iter().all(Command::has_ended)
    }

    /// Events that have all ended once the commands have.
    pub fn events(&self, context: &Arc<Context>) -> Vec<Arc<Event>> {
        self.markers(context).filter_map(|(session, marker)| Event::submit(context, &session, marker).ok()).collect()
    }

    /// For each session, a command that waits for those of its commands which are not known to have ended.
    fn markers(&self, context: &Context) -> impl Iterator<Item = (Arc<Session>, Submission)> {
        context.sessions.iter().filter_map(|session| {
            let here = self.0.iter().filter(|command| Arc::ptr_eq(&command.session, session));
            let wait_for: Vec<_> = here.filter(|command| !command.has_ended()).map(|command| command.event).collect();
            let marker = Submission { queue: 0, wait_for, work: Work::Nothing, listener: None };
            (!marker.wait_for.is_empty()).then(|| (session.clone(), marker))
        })
    }
}
