//! Fetches a device's changes into host pointers, before the program can learn that the command which made them has ended.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::shadow::Shadow;
use super::{Event, Queue};
use crate::error::Result;
use crate::link::event_loop;
use crate::lock::Lock;

/// The event as the program may see it: `event` itself, or one that ends only once host pointers have its results.
pub fn with_results(event: &Arc<Event>) -> &Arc<Event> {
    match &event.queue {
        Some(queue) if !event.context.stale.is_empty() => event.with_results.get_or_init(|| fetch_after(event, queue)),
        _ => event.with_results.get().unwrap_or(event),
    }
}

/// An event that ends as `event` does, but only once the program's memory has the results of all before it.
fn fetch_after(event: &Arc<Event>, queue: &Queue) -> Arc<Event> {
    let (session, stale) = (&queue.session, Shadow::stale_within(&event.context, &(0..usize::MAX)));
    if !event.has_ended() && !session.awaits_client() {
        stale.iter().filter(|shadow| Arc::ptr_eq(&shadow.session, session)).for_each(|it| it.fetch_behind(event));
    }
    let (visible, command) = (Event::internal(&event.context), event.clone());
    let ending = visible.clone();
    event.when_ended(move |_| {
        let sequence = command.sequence;
        settle(
            stale,
            sequence,
            true,
            Box::new(move |fetched| {
                command.context.stale.newest_published.fetch_max(sequence, Ordering::Release);
                ending.end(command.result().and(fetched).map(|()| None));
            }),
        );
    });
    visible
}

/// Keeps `kept` until the program's memory has every result of `shadows`, whose memory object is being deleted.
pub fn keep_until_fetched(mut shadows: Vec<Arc<Shadow>>, kept: impl Send + 'static) {
    // The program may free the memory as soon as it has released an object that no command is using.
    let mut fetches = Vec::new();
    shadows.iter().for_each(|shadow| drop(shadow.fetch_ended(u64::MAX, &mut fetches)));
    if !event_loop::is_current_thread() {
        fetches.iter().for_each(|fetch| drop(fetch.wait_for_command()));
    }
    shadows.retain(|shadow| shadow.is_stale());
    let writers = shadows.iter().flat_map(|shadow| shadow.writers()).collect();
    when_all(writers, move |_| settle(shadows, u64::MAX, true, Box::new(move |_| drop(kept))));
}

/// Fetches the results of the commands that have ended and are no newer than `sequence`, and then calls `then`.
pub fn settle(shadows: Vec<Arc<Shadow>>, sequence: u64, may_retry: bool, then: Box<dyn FnOnce(Result) + Send>) {
    let mut fetches = Vec::new();
    let started = shadows.iter().map(|shadow| shadow.fetch_ended(sequence, &mut fetches)).fold(Ok(()), Result::and);
    when_all(fetches, move |fetched| {
        let shadows = shadows.into_iter().filter(|shadow| shadow.is_stale()).collect();
        match started {
            // A fetch that was sent ahead fails with the command that it waits for.
            Ok(()) if fetched.is_err() && may_retry => settle(shadows, sequence, false, then),
            _ => then(started.and(fetched)),
        }
    });
}

/// Calls `then` once all of `events` have ended, with the first one's failure if there is any.
pub fn when_all(events: Vec<Arc<Event>>, then: impl FnOnce(Result) + Send + 'static) {
    struct Join<F: FnOnce(Result)>(Vec<Arc<Event>>, Lock<Option<F>>);
    impl<F: FnOnce(Result)> Drop for Join<F> {
        fn drop(&mut self) {
            let outcome = self.0.iter().try_for_each(|event| event.result());
            self.1.get_mut().take().into_iter().for_each(|then| then(outcome.clone()));
        }
    }
    let join = Arc::new(Join(events, Lock::new(Some(then))));
    for event in &join.0 {
        let share = join.clone();
        event.when_ended(move |_| drop(share));
    }
}
