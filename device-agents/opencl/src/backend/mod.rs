//! The backend that passes commands on to a vendor's driver.
//!
//! Each of the client's queues (`client_queue`) has in-order queues of the driver's (`queue`). A command goes to one as
//! soon as all that it waits for has gone, so the device always has work, and the driver never sees a user event. The session reads
//! on meanwhile, and is told of each command as the driver ends it (`in_flight`).

mod allocator;
mod client_queue;
mod fetch;
mod in_flight;
mod memory;
mod program;
mod queue;
mod staging;
mod svm;
mod transfer;

use std::cell::Cell;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use ferricl_core::{
    Backend, Error, Failure, Fatal, Image, ImageBytes, KernelLaunch, Operation, Payload, Progress, Reports,
    Reservation, Transfer, Wait, daemon, require, saturate,
};
use ferricl_ipc::ring::{CAPACITY, Ring};
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{CreateBuffer, CreateQueue, Device, KernelInfo, ProgramInfo, QuerySubGroups};
use opencl_sys as cl;

use self::allocator::Allocator;
use self::client_queue::{ClientQueue, Command};
use self::fetch::{Fetch, Fetcher};
use self::in_flight::InFlight;
use self::memory::Buffer;
use self::program::{Kernel, Samplers};
use self::queue::{Action, DriverQueue, Running, enqueue};
use self::transfer::Transfers;
use crate::build::loader::Loader;
use crate::driver::{self, Context, Direction};
use crate::process::Printed;

pub struct PassThrough {
    context: Context,
    compute_units: u32,
    allocator: Allocator,
    transfers: Transfers,
    samplers: Samplers,
    loader: Loader,
    /// How many bytes of the client's files are pinned, on a device that gains by that.
    pinned_bytes: Option<Rc<Cell<usize>>>,
    in_flight: InFlight,
}

impl PassThrough {
    /// It is slow, so it is called before the worker has a client.
    pub fn new(
        context: Context,
        device: &Device,
        mut printed: Printed,
        home: &Path,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let setup = DriverQueue::new(context, false)?;
        let transfers = Transfers::new(context, &setup.handle)?;
        // What the driver printed as it started is not for a client.
        printed.take(|said| std::io::Write::write_all(&mut std::io::stderr(), said))?;
        Ok(Self {
            context,
            compute_units: device.compute_units,
            allocator: Allocator::new(context, device, Rc::clone(&setup)),
            transfers,
            samplers: Samplers::new(context),
            loader: Loader::new(context, device, home),
            pinned_bytes: device.is_discrete().then(Rc::default),
            in_flight: InFlight::new(printed, setup, Fetcher::new(context)?, device.is_discrete())?,
        })
    }

    fn launch(&mut self, command: &Command, launch: KernelLaunch<Kernel, Buffer>) -> Result<(), Failure> {
        let KernelLaunch { kernel, arguments, buffers, size, .. } = launch;
        let reachable = self.allocator.shared.reachable();
        reachable.iter().try_for_each(|reachable| kernel.handle.set_reachable(reachable))?;
        let buffers = kernel.handle.set_arguments(&kernel.info.name, &arguments, buffers, &mut self.samplers)?;
        let running = Running { event: command.event, queue: command.queue_id(), kernel: Rc::clone(&kernel) };
        self.in_flight.expect(&running);
        // A limit on each kernel's time needs the end of each to be seen.
        let launched =
            enqueue(command, Some(Action::Launch { running, _held: (buffers, reachable) }), |queue, watched| {
                queue.launch(&kernel.handle.handle, &size, watched || daemon::times_kernels())
            });
        launched.map_err(|failure| Failure::new(failure.status, format!("`{}`: {failure}", kernel.info.name)))
    }
}

impl Backend for PassThrough {
    type Queue = ClientQueue;
    type Buffer = Buffer;
    type Program = driver::Program;
    type Kernel = Kernel;

    const LAUNCH_BATCH: usize = 32;

    fn attach(&mut self, ring: &'static Ring, device: &Device) {
        // SAFETY: the ring is never unmapped. Making it a buffer that nothing uses has the driver pin it.
        let pin = |half| unsafe { self.context.buffer_at(half, CAPACITY) }.map(std::mem::forget).is_ok();
        let is_pinned = device.is_discrete() && pin(ring.outgoing()) && pin(ring.incoming());
        self.transfers.pinned_ring = is_pinned.then_some(ring);
        // The device is the next to read what a client writes, so the processor need not cache it.
        ring.set_streaming(device.is_discrete());
        ring.poll_for_device(device.is_discrete());
    }

    fn create_queue(&mut self, create: &CreateQueue) -> Result<Self::Queue, Failure> {
        let is_whole = [0, self.compute_units].contains(&create.compute_units);
        require!(is_whole, cl::CL_INVALID_VALUE, "the device cannot be divided");
        ClientQueue::new(self.context, create)
    }

    fn create_buffer(&mut self, create: &CreateBuffer, reservation: Reservation) -> Result<Buffer, Failure> {
        self.allocator.buffer(create, reservation)
    }

    fn create_sub_buffer(&mut self, parent: &Buffer, bytes: Range<usize>) -> Result<Buffer, Failure> {
        parent.sub_buffer(bytes)
    }

    fn create_image(&mut self, image: &Image, bytes: ImageBytes<'_, Buffer>) -> Result<Buffer, Failure> {
        self.allocator.image(image, bytes)
    }

    fn create_program(&mut self, binary: Bytes) -> Result<(driver::Program, ProgramInfo), Failure> {
        // A kernel may end during the build, and must not be timed until after it.
        self.in_flight.show(None);
        program::load(&self.loader, binary)
    }

    fn create_kernel(&mut self, program: &driver::Program, info: &KernelInfo) -> Result<Kernel, Failure> {
        Kernel::new(program, info)
    }

    fn begin(&mut self, command: &Command, wait_for: &[u64]) {
        self.in_flight.begin(command, wait_for);
    }

    fn write(&mut self, to: Transfer<'_, Self>, payload: &mut Payload<'_>) -> Result<(), Error> {
        self.transfers.write((to.command, to.region, to.part), payload, &mut self.in_flight, to.reports)
    }

    fn read(&mut self, from: Transfer<'_, Self>) -> Result<usize, Error> {
        // This is how the client gets the part of a device allocation that its program has touched.
        let may_be_touched = from.command.queue_id() == 0 && from.part.len() <= ferricl_proto::CHUNK_BYTES;
        let is_whole = from.part.start == 0;
        if let Some(fetch) = Fetch::new(from.command.event, from.region, false).filter(|_| may_be_touched && is_whole) {
            self.in_flight.fetch(from.command, fetch);
            return Ok(from.part.len());
        }
        self.in_flight.track(&from.command.queue);
        self.transfers.read((from.command, from.region, from.part), from.reports)
    }

    fn execute(&mut self, command: &mut Command, what: Operation<Self>, _: &mut Reports) -> Result<(), Error> {
        Ok(match what {
            Operation::Launch(launch) => self.launch(command, launch),
            Operation::Copy(regions) => transfer::copy(command, *regions, &self.allocator),
            Operation::Fill(target, pattern) => transfer::fill(command, target, &pattern),
            Operation::FromFile(region) => transfer::file_transfer(command, region, Direction::ToDevice),
            Operation::ToFile(region) => transfer::file_transfer(command, region, Direction::ToHost),
            Operation::ReadChanges(region) => {
                let fetch = Fetch::new(command.event, &region, true).ok_or_else(Failure::unsupported);
                fetch.map(|fetch| self.in_flight.fetch(command, fetch))
            }
        }?)
    }

    fn submit(&mut self, command: &Command) -> Progress {
        self.in_flight.submit(command)
    }

    fn poll(&mut self, wait: Wait, reports: &mut Reports) -> Result<(), Fatal> {
        match wait {
            Wait::No => self.in_flight.poll_in_passing(reports),
            Wait::ForWork => self.in_flight.wait(None, reports),
            Wait::ForWorkOrCommand(ring) => self.in_flight.wait(Some(ring), reports),
        }
    }

    fn queued(&self) -> u64 {
        self.in_flight.commands()
    }

    fn report_in_order(&mut self, command: &Command, report: Report, _: &mut Reports) {
        self.in_flight.when_drained(&command.queue, Action::Report(report));
    }

    fn share(&mut self, buffer: &Buffer, size: usize, file: &OwnedFd) -> Result<(), Failure> {
        buffer.mirror(size, file, self.pinned_bytes.as_ref().map(|total| (self.context, total)))
    }

    fn query_sub_groups(&self, kernel: &Kernel, query: &QuerySubGroups) -> Result<Vec<usize>, Failure> {
        let input = Vec::from_iter(query.input.iter().copied().map(saturate));
        let mut output = vec![0; query.outputs as usize];
        kernel.handle.sub_group_info(self.context.device, query.name, &input, &mut output).map(|()| output)
    }
}
