//! What a device must provide to be served.

use std::ops::Range;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use ferricl_ipc::ring::Ring;
use ferricl_proto::agent::v1::CodeRequest;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{CreateBuffer, CreateQueue, Device, KernelInfo, ProgramInfo, QuerySubGroups};

use crate::failure::{Error, Failure, Fatal};
use crate::image::Image;
use crate::inbox::Payload;
use crate::launch::KernelLaunch;
use crate::memory::{Reservation, Storage};
use crate::region::Region;
use crate::reports::Reports;
use crate::submission::Submission;

/// One device, for one client. The session calls it from one thread at a time, and only with arguments that it has
/// validated.
///
/// A command reaches the backend in three steps, once its dependencies allow: [`begin`](Self::begin), its operation,
/// and [`submit`](Self::submit). A marker or an invalid command has no operation, and a long transfer has one for each
/// piece, with other commands between the pieces. With `records_commands`, a replay has an operation and a `submit` for each
/// recorded command, all with its own event, and then a last `submit`.
///
/// The defaults suit a device that finishes each operation before it returns, and has no optional features.
#[allow(unused_variables, reason = "the defaults name their parameters for the reader")]
pub trait Backend: Sized {
    /// Each command holds a clone of its queue.
    type Queue: Clone;
    /// The bytes of a buffer, a sub-buffer or an image. Work in flight must hold a clone.
    type Buffer: Storage;
    type Program;
    /// It must keep whatever it needs of its program, which the client may release first.
    type Kernel;

    /// Called when the worker is given a client. The ring carries that client's commands and reports.
    fn attach(&mut self, ring: &'static Ring, device: &Device) {}

    /// The session also makes one queue for commands that name none.
    fn create_queue(&mut self, create: &CreateQueue) -> Result<Self::Queue, Failure>;

    /// Gives as many zeros as have been reserved. They must hold the reservation until they are freed.
    fn create_buffer(&mut self, create: &CreateBuffer, reservation: Reservation) -> Result<Self::Buffer, Failure>;

    fn create_sub_buffer(&mut self, parent: &Self::Buffer, bytes: Range<usize>) -> Result<Self::Buffer, Failure>;

    /// By default an image is a buffer that holds its rows of pixels.
    fn create_image(&mut self, image: &Image, bytes: ImageBytes<'_, Self::Buffer>) -> Result<Self::Buffer, Failure> {
        match bytes {
            ImageBytes::Own(reservation) => self.create_buffer(&CreateBuffer::default(), reservation),
            ImageBytes::Of(buffer) => Ok(buffer.clone()),
        }
    }

    /// Loads a binary that the client sent, which may be damaged or hostile.
    fn create_program(&mut self, binary: Bytes) -> Result<(Self::Program, ProgramInfo), Failure>;

    fn create_kernel(&mut self, program: &Self::Program, info: &KernelInfo) -> Result<Self::Kernel, Failure>;

    /// Is shown a kernel's first launch as it arrives, and says what machine code that will ask the daemon for. The
    /// daemon starts on it at once, and the launch is begun when it is ready.
    fn missing_code(&mut self, launch: &KernelLaunch<Self::Kernel, Self::Buffer>) -> Option<CodeRequest> {
        None
    }

    /// Opens a command. If some events of its wait list are still [`Progress::Queued`], it must run after them.
    fn begin(&mut self, command: &Command<Self>, wait_for: &[u64]) {}

    /// Takes a part of a write from `payload`. Parts come in order, and hold whole pixels.
    fn write(&mut self, to: Transfer<'_, Self>, payload: &mut Payload<'_>) -> Result<(), Error>;

    /// Sends the start of a part with [`Reports::send`], or arranges to send it later, and returns how many bytes that
    /// is. The session calls again for the rest. Zero means that work in flight must end first.
    fn read(&mut self, from: Transfer<'_, Self>) -> Result<usize, Error>;

    /// Does or enqueues any other operation.
    fn execute(
        &mut self,
        command: &mut Command<Self>,
        what: Operation<Self>,
        reports: &mut Reports,
    ) -> Result<(), Error>;

    /// Closes a command, whether or not its operation succeeded.
    fn submit(&mut self, command: &Command<Self>) -> Progress {
        Progress::Done
    }

    // The next four are for a device that works while the session reads more commands.

    /// How many launches that have already arrived are validated before the first of them is begun. Alternating between
    /// the checks and a large driver pushes each out of the processor's caches.
    const LAUNCH_BATCH: usize = 1;

    /// Calls [`Reports::finish`] for the commands that have ended. It may return early with none.
    fn poll(&mut self, wait: Wait, reports: &mut Reports) -> Result<(), Fatal> {
        Ok(())
    }

    /// How many commands are [`Progress::Queued`]. It is at least one while any queue has work.
    fn queued(&self) -> u64 {
        0
    }

    /// Sends a report once the work that precedes it in the command's queue has ended.
    fn report_in_order(&mut self, command: &Command<Self>, report: Report, reports: &mut Reports) {
        reports.push(report);
    }

    // The next three are for a device whose kernels run on the worker's own threads.

    /// Work for a command that is [`Progress::Running`], which the session runs while another thread may serve it. A
    /// backend that ever gives some must not depend on which thread calls it, or share an `Rc` with anything outside the
    /// session. [`poll`](Self::poll) must itself run a job that has not been taken, if it is asked to wait.
    fn take_job(&mut self) -> Option<Job> {
        None
    }

    /// Whether a job is waiting to be taken.
    fn has_waiting_jobs(&self) -> bool {
        false
    }

    /// Whether [`poll`](Self::poll) has yet to see the end of some job that was taken.
    fn has_lent_jobs(&self) -> bool {
        false
    }

    /// Whether running work uses a buffer, so that it cannot yet be [`share`](Self::share)d.
    fn is_in_use(&self, buffer: &Self::Buffer) -> bool {
        false
    }

    // Each of the last three is for a device whose description has the flag that it names.

    /// `shares_memory` or `mirrors_memory`: gives a buffer a file that the client has mapped.
    fn share(&mut self, buffer: &Self::Buffer, size: usize, file: &OwnedFd) -> Result<(), Failure> {
        Err(Failure::unsupported())
    }

    /// `answers_sub_group_queries`: `clGetKernelSubGroupInfo`.
    fn query_sub_groups(&self, kernel: &Self::Kernel, query: &QuerySubGroups) -> Result<Vec<usize>, Failure> {
        Err(Failure::unsupported())
    }

    /// `answers_local_size_queries`: the local size that a launch would get. It is one that the launch could ask for.
    fn query_local_size(&mut self, launch: &KernelLaunch<Self::Kernel, Self::Buffer>) -> Result<[u64; 3], Failure> {
        Err(Failure::unsupported())
    }
}

pub type Job = Box<dyn FnOnce() + Send>;

pub type Command<B> = Submission<<B as Backend>::Queue>;

/// A validated operation that takes no bytes from the client.
pub enum Operation<B: Backend> {
    Launch(KernelLaunch<B::Kernel, B::Buffer>),
    /// From the first region to the second. They have the same number of bytes, and may be in the same buffer.
    Copy(Box<[Region<B::Buffer>; 2]>),
    /// Each row of the region holds a whole number of patterns.
    Fill(Region<B::Buffer>, Bytes),
    /// Only with `mirrors_memory`: copies a region from its buffer's file to the device.
    FromFile(Region<B::Buffer>),
    /// The reverse.
    ToFile(Region<B::Buffer>),
    /// Only with `tracks_changes`: a read that sends just the blocks that differ from the client's copy.
    ReadChanges(Region<B::Buffer>),
}

impl<B: Backend> Clone for Operation<B> {
    fn clone(&self) -> Self {
        match self {
            Self::Launch(launch) => Self::Launch(launch.clone()),
            Self::Copy(regions) => Self::Copy(regions.clone()),
            Self::Fill(target, pattern) => Self::Fill(target.clone(), pattern.clone()),
            Self::FromFile(region) => Self::FromFile(region.clone()),
            Self::ToFile(region) => Self::ToFile(region.clone()),
            Self::ReadChanges(region) => Self::ReadChanges(region.clone()),
        }
    }
}

/// A part of a read or a write.
pub struct Transfer<'a, B: Backend> {
    pub command: &'a Command<B>,
    pub region: &'a Region<B::Buffer>,
    pub part: Range<usize>,
    pub reports: &'a mut Reports,
}

/// Where a new image keeps its pixels.
pub enum ImageBytes<'a, B> {
    Own(Reservation),
    Of(&'a B),
}

/// The state of a command that has been submitted.
pub enum Progress {
    /// It has ended.
    Done,
    /// It is in one of the device's in-order queues, so its dependents are begun at once. If it
    /// [`wants_end`](Submission::wants_end), the backend must call [`Reports::finish`] when it ends.
    Queued,
    /// The session holds its dependents back until the backend calls [`Reports::finish`].
    Running,
}

/// How long [`Backend::poll`] may sleep.
#[derive(Clone, Copy)]
pub enum Wait {
    No,
    ForWork,
    /// Until some work ends, or this ring has a command. The ring's doorbell is armed.
    ForWorkOrCommand(&'static Ring),
}
