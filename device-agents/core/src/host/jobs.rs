//! The launches that an executor has deferred to the worker's own threads.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};

use ferricl_proto::v1::Times;

use super::executor::{Ended, Request, Task};
use crate::backend::Job;
use crate::submission::clock;

pub struct Finished {
    pub ended: Ended,
    pub printed: Vec<u8>,
    pub times: Option<Times>,
}

pub struct Jobs {
    waiting: VecDeque<Job>,
    /// How many have been taken, and not yet collected.
    lent: usize,
    finished: (Sender<Finished>, Receiver<Finished>),
}

impl Jobs {
    pub fn new() -> Self {
        Self { waiting: VecDeque::new(), lent: 0, finished: channel() }
    }

    /// A launch that is profiled has the time when it was `queued`.
    pub fn add(&mut self, request: Request, task: Task, queued: Option<u64>) {
        let finished = self.finished.0.clone();
        self.waiting.push_back(Box::new(move || {
            let start = queued.map(|queued| (queued, clock()));
            let (printed, outcome) = request.run(task);
            let times = start.map(|(queued, started)| Times { queued, submitted: queued, started, ended: clock() });
            drop(finished.send(Finished { ended: Ended { launch: request.event, outcome }, printed, times }));
        }));
    }

    pub fn take(&mut self) -> Option<Job> {
        self.waiting.pop_front().inspect(|_| self.lent += 1)
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn has_lent(&self) -> bool {
        self.lent > 0
    }

    /// One that has ended. If it `may_wait`, it runs or waits for one, unless there are none at all.
    pub fn collect(&mut self, may_wait: bool) -> Option<Finished> {
        let mut finished = self.has_lent().then(|| self.finished.1.try_recv().ok()).flatten();
        if finished.is_none() && may_wait {
            self.take().into_iter().for_each(|job| job());
            finished = self.has_lent().then(|| self.finished.1.recv().ok()).flatten();
        }
        finished.inspect(|_| self.lent -= 1)
    }
}
