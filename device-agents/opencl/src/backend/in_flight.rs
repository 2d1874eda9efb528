//! The commands in flight in all of the driver's queues: waits for them, and performs their completion actions.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ferricl_core::{Failure, Fatal, Progress, Reports, daemon};
use ferricl_ipc::ring::{DISCRETE_SPIN_TIME, Ring, Spin};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::client_queue::{self, Command};
use super::fetch::{Fetch, Fetcher};
use super::queue::{Action, DriverQueue, Running, enqueue};
use crate::driver::EventFd;
use crate::process::{self, Printed};

/// A driver may call back late, so a sleep also ends after this fraction of the time that has been waited so far.
const SLEEP_DIVISOR: u32 = 64;
const SHORTEST_SLEEP: Duration = Duration::from_micros(500);
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// While commands keep coming and nothing is awaited, the driver is asked what has ended only past this many steps.
const MOST_UNPOLLED_STEPS: usize = 256;

pub struct InFlight {
    /// Every queue that has steps. The first is the set-up queue, which clears new objects and is always here.
    queues: Vec<Rc<DriverQueue>>,
    fetcher: Fetcher,
    /// The event of the command that has last been given a fetch.
    fetching: u64,
    printed: Printed,
    /// A kernel has ended since `printed` was read.
    may_have_printed: bool,
    signal: &'static EventFd,
    spin: Spin,
    /// How long a wait polls before it sleeps, on top of `spin`.
    spin_time: Duration,
    /// The launch that the daemon has been shown.
    shown: u64,
    /// Once a driver has failed work that it had accepted, OpenCL promises nothing of its context. So the next poll
    /// ends the session, before anything more is reported.
    fault: Option<Failure>,
}

impl InFlight {
    pub fn new(printed: Printed, setup: Rc<DriverQueue>, fetcher: Fetcher, is_discrete: bool) -> io::Result<Self> {
        Ok(Self {
            queues: vec![setup],
            fetcher,
            fetching: 0,
            printed,
            may_have_printed: false,
            signal: EventFd::new()?,
            spin: Spin::default(),
            spin_time: if is_discrete { DISCRETE_SPIN_TIME } else { Duration::ZERO },
            shown: 0,
            fault: None,
        })
    }

    pub fn commands(&self) -> u64 {
        self.queues.iter().map(|queue| queue.commands()).sum::<u64>() + u64::from(self.fault.is_some())
    }

    /// A queue that is given steps must be tracked before the next poll.
    pub fn track(&mut self, queue: &Rc<DriverQueue>) {
        if !self.queues.iter().any(|known| Rc::ptr_eq(known, queue)) {
            self.queues.push(Rc::clone(queue));
        }
    }

    /// Chooses a command's queue, and makes that wait for the other queues that the command depends on.
    pub fn begin(&mut self, command: &Command, wait_for: &[u64]) {
        // Nothing can wait for such a command, so the client counts on its place in the stream.
        if command.queue_id() == 0 && wait_for.is_empty() && !command.wants_end() {
            command.queue.divert(&self.queues[0]);
        }
        let (implied, queue) = (client_queue::place(command, wait_for), &*command.queue);
        let named = wait_for.iter().filter_map(|&event| self.queues.iter().find_map(|other| other.find(event)));
        let mut earlier = named.chain(implied);
        let followed = queue.follow_setup(&self.queues[0]).and_then(|()| earlier.try_for_each(|at| queue.follow(at)));
        drop(earlier);
        self.note_fault(followed);
        self.track(queue);
    }

    pub fn fetch(&mut self, command: &Command, fetch: Fetch) {
        self.fetching = command.event;
        self.when_drained(&command.queue, Action::Fetch(Box::new(fetch)));
    }

    pub fn submit(&mut self, command: &Command) -> Progress {
        if command.wants_times() && !command.queue.is_timed(command.event) {
            self.note_fault(enqueue(command, None, |queue, _| queue.marker()));
        }
        // The driver knows nothing of a fetch until its turn, so the session must hold its dependents back.
        let is_fetch = self.fetching == command.event;
        if command.wants_end() || is_fetch {
            self.when_drained(&command.queue, Action::Finish(command.event));
        }
        command.queue.note_end(command.event);
        self.track(&command.queue);
        if is_fetch { Progress::Running } else { Progress::Queued }
    }

    /// Performs `action` as soon as the work that is now in the queue has ended.
    pub fn when_drained(&mut self, queue: &Rc<DriverQueue>, action: Action) {
        self.note_fault(queue.watch_all());
        queue.push_action(action);
        self.track(queue);
    }

    /// Has the driver start all that it has been given, and performs the actions that are due. Returns whether any step
    /// was retired.
    pub fn poll(&mut self, reports: &mut Reports) -> Result<bool, Fatal> {
        self.for_each_queue(|queue| queue.flush().and_then(|()| queue.poll()));
        if let Some(failure) = self.fault.take() {
            self.show_oldest_launch();
            drop(self.printed.take(|text| reports.print(text)).and_then(|()| reports.flush()));
            process::report_fault(format_args!("the device faulted: {failure}"));
        }
        let mut progressed = false;
        while self.retire(reports)? {
            progressed = true;
        }
        if progressed {
            self.send_printed(reports)?;
            reports.flush()?;
            let mut is_setup = true;
            self.queues.retain(|queue| std::mem::take(&mut is_setup) || !queue.is_empty());
        }
        self.show_oldest_launch();
        Ok(progressed)
    }

    /// The same, between commands. Each question costs the driver half of a launch, so it is asked only if that may help.
    pub fn poll_in_passing(&mut self, reports: &mut Reports) -> Result<(), Fatal> {
        let is_due = |queue: &Rc<DriverQueue>| queue.is_awaited() || queue.steps() > MOST_UNPOLLED_STEPS;
        if self.fault.is_some() || daemon::times_kernels() || self.queues.iter().any(is_due) {
            return self.poll(reports).map(drop);
        }
        self.for_each_queue(DriverQueue::flush);
        Ok(())
    }

    /// Waits until some step has been retired, or `commands` has more.
    pub fn wait(&mut self, commands: Option<&Ring>, reports: &mut Reports) -> Result<(), Fatal> {
        let started = Instant::now();
        commands.inspect(|ring| ring.stay_awake());
        self.spin.restart();
        // The next command may come in a moment with an event of its own, which would make a marker needless.
        let mut expects_more = commands.is_some();
        loop {
            if !expects_more {
                self.for_each_queue(DriverQueue::watch_all);
            }
            if self.poll(reports)? || commands.map_or(Ok(0), Ring::readable)? > 0 {
                return Ok(());
            }
            if self.spin.turn() || std::mem::take(&mut expects_more) {
                continue;
            }
            let waited = started.elapsed();
            if waited < self.spin_time {
                std::thread::yield_now();
            } else if !self.sleep(commands, (waited / SLEEP_DIVISOR).clamp(SHORTEST_SLEEP, LONGEST_SLEEP))? {
                return Ok(());
            }
        }
    }

    /// Returns false, without sleeping, if there is something to read.
    fn sleep(&mut self, commands: Option<&Ring>, longest: Duration) -> Result<bool, Fatal> {
        let signal = self.signal;
        self.for_each_queue(|queue| queue.signal_at_next_end(signal));
        let doorbell = commands.map(Ring::doorbell_if_empty).transpose()?;
        if let Some(None) = doorbell {
            return Ok(false);
        }
        let files = doorbell.flatten().map(AsFd::as_fd).into_iter().chain([signal.0.as_fd()]);
        let mut files: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
        // Whatever ends the sleep, the caller polls again.
        let _ = poll(&mut files, Timespec::try_from(longest).ok().as_ref());
        signal.reset();
        Ok(true)
    }

    /// Makes one pass over the queues, and returns whether it retired any step.
    fn retire(&mut self, reports: &mut Reports) -> Result<bool, Fatal> {
        let mut retired = false;
        for index in 0..self.queues.len() {
            while let Some(action) = self.queues[index].retire() {
                retired = true;
                match action {
                    None | Some(Action::Release { .. } | Action::Follow(_)) => {}
                    Some(Action::Launch { .. }) => self.may_have_printed = true,
                    Some(Action::Send(event, mut piece)) => reports.send_bytes(event, piece.bytes())?,
                    Some(Action::Fetch(fetch)) => self.fetcher.send(&fetch, reports)?,
                    Some(Action::NoteWrite(written)) => {
                        let (buffer, range, mut piece) = *written;
                        match buffer.changes().map(|(changes, offset)| (changes.borrow_mut(), offset + range.start)) {
                            Some((mut changes, at)) if range.len() == piece.bytes().len() => {
                                changes.note_write(at, piece.bytes())
                            }
                            Some((mut changes, at)) => changes.forget(at..at + range.len()),
                            None => {}
                        }
                    }
                    Some(Action::Report(report)) => reports.push(report),
                    Some(Action::Finish(event)) => {
                        self.send_printed(reports)?;
                        reports.finish(event, Ok(()), self.queues[index].take_times(event));
                    }
                }
            }
        }
        Ok(retired)
    }

    fn send_printed(&mut self, reports: &mut Reports) -> io::Result<()> {
        if std::mem::take(&mut self.may_have_printed) { self.printed.take(|text| reports.print(text)) } else { Ok(()) }
    }

    /// Shows a launch before the driver has it, because a kernel may crash before the call has returned.
    pub fn expect(&mut self, launch: &Running) {
        if self.shown == 0 {
            self.show(Some(launch));
        }
    }

    fn show_oldest_launch(&mut self) {
        let oldest = self.queues.iter().filter_map(|queue| queue.next_launch()).min_by_key(|launch| launch.event);
        self.show(oldest.as_ref());
    }

    /// Names the launch that the daemon times, and that a fault fails.
    pub fn show(&mut self, launch: Option<&Running>) {
        let (event, queue, name) = launch.map_or((0, 0, ""), |it| (it.event, it.queue, &it.kernel.info.name));
        if std::mem::replace(&mut self.shown, event) != event {
            process::blame(name);
            daemon::show_launch(launch.map(|_| (event, queue, name)));
        }
    }

    fn for_each_queue(&mut self, act: impl Fn(&DriverQueue) -> Result<(), Failure>) {
        self.note_fault(self.queues.iter().try_for_each(|queue| act(queue)));
    }

    fn note_fault(&mut self, outcome: Result<(), Failure>) {
        if let Err(failure) = outcome {
            self.fault.get_or_insert(failure);
        }
    }
}
