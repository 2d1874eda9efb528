//! Turns an `Enqueue` into work that cannot go astray, with the checks that every worker makes.

use std::rc::Rc;

use ferricl_core::schedule;
use ferricl_core::{Argument, Failure, Fatal, daemon, launch, require};
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{self, Enqueue, Region};
use opencl_sys as cl;

use super::Session;
use super::lane::Ticket;
use super::place::Place;
use super::run::{Launch, Task, Work};
use super::transfer::Exchange;

impl Session<'_> {
    /// An invalid command is scheduled too, so that it fails in its queue's order.
    pub(super) fn enqueue(&mut self, enqueue: Enqueue) -> Result<(), Fatal> {
        let Enqueue { queue, event, wait_for, report, operation, acknowledged, report_start } = enqueue;
        let marker = match operation {
            Some(Operation::Marker(marker)) => Some(marker),
            _ => None,
        };
        let work = self.check(queue, event, &wait_for, operation).unwrap_or_else(Work::Fail);
        let state = self.queues.get_mut(queue).ok();
        let lane = Rc::clone(state.as_ref().map_or(&self.unqueued, |state| &state.lane));
        let mut place = schedule::Place {
            order: state.map(|state| &mut state.order),
            wait_for: &wait_for,
            after_all: marker.is_some() && wait_for.is_empty(),
            before_all: marker.is_some_and(|marker| marker.barrier),
        };
        let inheritance = place.inheritance(acknowledged);
        let ticket = Ticket { lane, event, queue, report, report_start, inheritance, timed: None };
        if wait_for.is_empty()
            && matches!(work, Work::Launch(_))
            && self.runner.scheduler.start_alone(event, &mut place)?
        {
            self.runner.gather(ticket, work)?;
        } else {
            self.runner.run_gathered()?;
            self.runner.scheduler.add(event, place, Box::new(Task { ticket, wait_for: wait_for.clone(), work }))?;
        }
        self.runner.hold_back()
    }

    fn check(
        &mut self,
        queue: u64,
        event: u64,
        wait_for: &[u64],
        operation: Option<Operation>,
    ) -> Result<Work, Failure> {
        if queue != 0 {
            self.queues.get(queue)?;
        }
        if let Some(unknown) = wait_for.iter().find(|&&id| !self.runner.scheduler.has_passed(id)) {
            return Err(Failure::new(
                cl::CL_INVALID_EVENT_WAIT_LIST,
                format!("there is no event {unknown} to wait for"),
            ));
        }
        match operation {
            Some(Operation::Launch(launch)) => self.check_launch(launch),
            Some(Operation::Write(v1::Write { runs, .. })) if !runs.is_empty() => {
                Err(Failure::new(cl::CL_INVALID_OPERATION, "the device writes only whole regions"))
            }
            Some(Operation::Write(write)) if write.in_file => self.check_exchange(write.target, true),
            Some(Operation::Read(read)) if read.in_file => self.check_exchange(read.source, false),
            Some(Operation::Write(mut write)) => {
                let target = self.place(write.target)?;
                daemon::unpack_parcel(&mut write, target.extent.bytes())?;
                self.runner.expect_write(event, target, write.data, write.on_request).map(|()| Work::Write)
            }
            Some(Operation::Read(read)) => {
                let source = self.place(read.source)?;
                let parcel = Some(read.parcel).filter(|ticket| !ticket.is_empty());
                parcel.iter().try_for_each(|_| daemon::check_parcel(source.extent.bytes()))?;
                Ok(Work::Read { source: Box::new(source), parcel })
            }
            Some(Operation::Copy(copy)) => {
                let (source, target) = (self.place(copy.source)?, self.place(copy.target)?);
                source.extent.check_copy_to(&target.extent)?;
                Ok(Work::Copy(Box::new([source, target])))
            }
            Some(Operation::Fill(fill)) => {
                let target = self.place(fill.target)?;
                target.extent.check_pattern(fill.pattern.len())?;
                Ok(Work::Fill { target: Box::new(target), pattern: fill.pattern })
            }
            Some(Operation::QuerySubGroups(query)) => {
                self.kernels.get(query.kernel)?.answer(self.context, &query).map(Work::Answer)
            }
            Some(Operation::Marker(_)) => Ok(Work::Nothing),
            Some(Operation::AcquireHostAccess(_)) | None => {
                Err(Failure::new(cl::CL_INVALID_OPERATION, "the device has no such operation"))
            }
        }
    }

    fn check_launch(&self, launch: v1::Launch) -> Result<Work, Failure> {
        let kernel = self.kernels.get(launch.kernel)?;
        let size = launch::work_size(&launch, &kernel.info, &self.device)?;
        let (arguments, memories) = launch::arguments(launch.arguments, &kernel.info, &self.device, &self.memories)?;
        require!(
            !arguments.iter().any(|argument| matches!(argument, Argument::Buffer { address: 1.., .. })),
            cl::CL_INVALID_ARG_VALUE,
            "the device has no shared virtual memory, so an argument cannot point into a buffer"
        );
        Ok(size.map_or(Work::Nothing, |size| {
            Work::Launch(Launch { kernel: Rc::clone(kernel), arguments, memories: kernel.hold(memories), size })
        }))
    }

    fn check_exchange(&self, region: Option<Region>, to_device: bool) -> Result<Work, Failure> {
        let place = self.place(region)?;
        match (place.storage.in_file(), place.run(), place.extent.bytes()) {
            (Some(_), _, 0) => Ok(Work::Nothing),
            (Some(start), Some(offset), count) => {
                Ok(Work::Exchange(Exchange { storage: place.storage, start, range: offset..offset + count, to_device }))
            }
            _ => {
                Err(Failure::new(cl::CL_INVALID_OPERATION, "the bytes do not lie together in a buffer that has a file"))
            }
        }
    }

    fn place(&self, region: Option<Region>) -> Result<Place, Failure> {
        let region = region.unwrap_or_default();
        Place::new(&region, self.memories.get(region.memory)?)
    }
}
