//! The work that the driver has: waits for it, and reports each end.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ferricl_core::outbox::Outbox;
use ferricl_core::{Failure, Fatal, daemon};
use ferricl_ipc::ring::{DISCRETE_SPIN_TIME, Ring, Spin};
use ferricl_proto::v1::Completion;
use ferricl_proto::v1::report::Report;
use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::lane::{Duty, Ending, Lane, Running, Ticket};
use crate::driver::{Bell, Block, Mem};
use crate::process::{self, Printed};

/// A driver may call back late, so a sleeper also wakes after this part of the time that it has waited.
const NAP_DIVISOR: u32 = 64;
const SHORTEST_NAP: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(50);

pub struct Flight<'a> {
    ring: &'a Ring,
    outbox: Outbox<&'a Ring>,
    printed: Printed,
    /// A kernel has ended since `printed` was read.
    may_have_printed: bool,
    bell: &'static Bell,
    spin: Spin,
    patience: Duration,
    /// Every lane that has steps. The first clears new objects, and is always there.
    lanes: Vec<Rc<Lane>>,
    /// The bytes so far of the reads that make parcels.
    parcels: HashMap<u64, Vec<u8>>,
    /// The launch that the daemon has been shown.
    shown: u64,
}

impl<'a> Flight<'a> {
    pub fn new(ring: &'a Ring, printed: Printed, bell: &'static Bell, setup: Rc<Lane>, polls_long: bool) -> Self {
        let (spin, parcels) = Default::default();
        let patience = if polls_long { DISCRETE_SPIN_TIME } else { Duration::ZERO };
        let (outbox, lanes) = (Outbox::new(ring), vec![setup]);
        Self { ring, outbox, printed, may_have_printed: false, bell, spin, patience, lanes, parcels, shown: 0 }
    }

    pub fn is_busy(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.is_empty())
    }

    pub fn commands(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.commands()).sum()
    }

    /// Must follow any push onto a lane, before the next wait.
    pub fn track(&mut self, lane: &Rc<Lane>) {
        if !self.lanes.iter().any(|known| Rc::ptr_eq(known, lane)) {
            self.lanes.push(Rc::clone(lane));
        }
    }

    /// Makes a command's lane wait for the other lanes that it depends on.
    pub fn begin(&mut self, lane: &Rc<Lane>, wait_for: &[u64]) {
        let mut earlier = wait_for.iter().filter_map(|&event| self.lanes.iter().find_map(|other| other.find(event)));
        let followed = lane.follow_setup(&self.lanes[0]).and_then(|()| earlier.try_for_each(|at| lane.follow(at)));
        self.insist(followed);
        self.track(lane);
    }

    /// The command has no more work. Its completion is reported when its lane gets here.
    pub fn end(&mut self, mut ticket: Ticket, outcome: Result<(), Failure>, parcel: Option<bytes::Bytes>) {
        let (lane, event) = (Rc::clone(&ticket.lane), ticket.event);
        if ticket.wants_times() && ticket.timed.is_none() {
            ticket.push_work(self.insist(lane.queue.marker()), None);
        }
        if ticket.report || outcome.is_err() || parcel.is_some() {
            self.insist(lane.watch_all());
            lane.push_duty(Duty::Complete(Box::new(Ending { ticket, outcome, parcel })));
        }
        lane.note_end(event);
        self.track(&lane);
    }

    /// Sends `report` once all that comes before the command has ended, and has been reported.
    pub fn report_in_turn(&mut self, ticket: &Ticket, report: Report) {
        self.insist(ticket.lane.watch_all());
        ticket.lane.push_duty(Duty::Report(report));
        self.track(&ticket.lane);
    }

    /// Sends the next bytes of a read, whose lane is idle, by having the device put them into the ring.
    pub fn read_in_place(
        &mut self,
        ticket: &Ticket,
        buffer: &Mem,
        mut offset: usize,
        length: usize,
    ) -> Result<(), Fatal> {
        let ring = self.ring;
        let mut fetch = |place, count| {
            // SAFETY: the ring has room for these bytes, and does nothing with them until this has returned.
            let read = unsafe { ticket.lane.queue.read(buffer, Block::packed(offset, [count, 1, 1]), place, true) };
            if let Err(failure) = read.and_then(|event| event.map_or(Ok(()), |event| event.wait())) {
                process::report_fault(format_args!("the device faulted: {failure}"));
            }
            offset += count;
        };
        Ok(self.outbox.send_pieces(ticket.event, length, |_, count| ring.write_in_place(count, &mut fetch))?)
    }

    /// Waits until a lane has no steps.
    pub fn drain(&mut self, lane: &Rc<Lane>) -> Result<(), Fatal> {
        self.track(lane);
        while !lane.is_empty() {
            self.wait(None)?;
        }
        Ok(())
    }

    /// Does something slow. A kernel may end meanwhile, so none is shown as running.
    pub fn away<T>(&mut self, slow: impl FnOnce() -> T) -> Result<T, Fatal> {
        self.poll()?;
        self.show(None);
        Ok(slow())
    }

    /// Has the driver start all that it has been given, and does the duties that are due. True if there were any.
    pub fn poll(&mut self) -> Result<bool, Fatal> {
        let mut progressed = false;
        self.insist_on_each(|lane| lane.flush().and_then(|()| lane.poll()));
        loop {
            let mut retired = false;
            for index in 0..self.lanes.len() {
                while let Some(duty) = self.lanes[index].retire() {
                    retired = true;
                    duty.map_or(Ok(()), |duty| self.perform(duty))?;
                }
            }
            if !retired {
                break;
            }
            progressed = true;
        }
        if progressed {
            self.send_printed()?;
            self.outbox.flush()?;
            let mut is_first = true;
            self.lanes.retain(|lane| std::mem::take(&mut is_first) || !lane.is_empty());
        }
        self.show_launch();
        Ok(progressed)
    }

    /// Waits until some step has been retired, or `commands` has more.
    pub fn wait(&mut self, commands: Option<&Ring>) -> Result<(), Fatal> {
        let started = Instant::now();
        self.spin.restart();
        // The next command may be a moment away, and bring an event of its own.
        let mut expects_more = commands.is_some();
        loop {
            if !expects_more {
                self.insist_on_each(Lane::watch_all);
            }
            if self.poll()? || commands.map_or(Ok(0), Ring::readable)? > 0 {
                return Ok(());
            }
            if self.spin.turn() || std::mem::take(&mut expects_more) {
                continue;
            }
            if started.elapsed() < self.patience {
                std::thread::yield_now();
            } else if !self.sleep(commands, (started.elapsed() / NAP_DIVISOR).clamp(SHORTEST_NAP, LONGEST_NAP))? {
                return Ok(());
            }
        }
    }

    /// False if there is something to read.
    fn sleep(&mut self, commands: Option<&Ring>, nap: Duration) -> Result<bool, Fatal> {
        let bell = self.bell;
        self.insist_on_each(|lane| lane.ring_at_next_end(bell));
        let doorbell = commands.map(Ring::doorbell_if_empty).transpose()?;
        if let Some(None) = doorbell {
            return Ok(false);
        }
        let files = doorbell.flatten().map(AsFd::as_fd).into_iter().chain([bell.as_fd()]);
        let mut files: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
        // Whatever ends the sleep, the caller looks again.
        let _ = poll(&mut files, Timespec::try_from(nap).ok().as_ref());
        bell.silence();
        Ok(true)
    }

    fn perform(&mut self, duty: Duty) -> Result<(), Fatal> {
        match duty {
            Duty::Hold { .. } | Duty::Follow(_) => {}
            Duty::Launch { .. } => self.may_have_printed = true,
            Duty::Deliver { event, mut piece, to_parcel: true } => {
                self.parcels.entry(event).or_default().extend(&*piece.bytes())
            }
            Duty::Deliver { event, mut piece, .. } => self.outbox.send_bytes(event, piece.bytes())?,
            Duty::Report(report) => self.outbox.push(report),
            Duty::Complete(ending) => {
                let Ending { ticket, mut outcome, parcel } = *ending;
                if let Some(name) = parcel {
                    let contents = self.parcels.remove(&ticket.event).unwrap_or_default();
                    outcome = outcome.and_then(|()| daemon::deposit_parcel(name, contents.into()));
                }
                let (event, queue, cancelled) = (ticket.event, ticket.queue, ticket.inheritance.is_cancelled());
                let completion = Completion { event, queue, cancelled, ..Completion::default() };
                let completion = match outcome {
                    Ok(()) if !ticket.report => return Ok(()),
                    Ok(()) => Completion { times: ticket.times(), ..completion },
                    Err(Failure { status, reason }) => Completion { status, reason, ..completion },
                };
                self.send_printed()?;
                self.outbox.push(Report::Completion(completion));
            }
        }
        Ok(())
    }

    fn send_printed(&mut self) -> Result<(), Fatal> {
        if std::mem::take(&mut self.may_have_printed) {
            self.printed.take(|text| self.outbox.print(text))?;
        }
        Ok(())
    }

    /// A kernel may crash before the call that launches it has returned.
    pub fn expect(&mut self, launch: &Running) {
        if self.shown == 0 {
            self.show(Some(launch));
        }
    }

    fn show_launch(&mut self) {
        let oldest = self.lanes.iter().filter_map(|lane| lane.next_launch()).min_by_key(|launch| launch.event);
        self.show(oldest.as_ref());
    }

    /// Shows the daemon the oldest launch that may be running, which is also the one that a fault fails.
    fn show(&mut self, launch: Option<&Running>) {
        let (event, queue, name) = launch.map_or((0, 0, ""), |it| (it.event, it.queue, &it.kernel.info.name));
        if std::mem::replace(&mut self.shown, event) != event {
            ferricl_core::set_running(event, queue);
            process::suspect(name);
            daemon::show_launch(launch.map(|_| (event, name)));
        }
    }

    fn insist_on_each(&mut self, act: impl Fn(&Lane) -> Result<(), Failure>) {
        let outcome = self.lanes.iter().try_for_each(|lane| act(lane));
        self.insist(outcome);
    }

    /// Once a driver has failed work that it had accepted, OpenCL promises nothing of its context. So the session ends.
    fn insist<T>(&mut self, outcome: Result<T, Failure>) -> T {
        outcome.unwrap_or_else(|failure| {
            self.show_launch();
            drop(self.printed.take(|text| self.outbox.print(text)).and_then(|()| self.outbox.flush()));
            process::report_fault(format_args!("the device faulted: {failure}"))
        })
    }
}
