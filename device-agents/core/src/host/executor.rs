//! What the host-memory backend needs from a device: a way to run kernels.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferricl_ipc::file::BUFFER_ALIGNMENT;
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::CodeRequest;
use ferricl_proto::v1::{KernelInfo, ProgramInfo};

use super::pages::DeviceBlock;
use super::parallel::ForEach;
use super::running;
use crate::backend::{Progress, Wait};
use crate::daemon;
use crate::failure::{Error, Failure};
use crate::launch::{Argument, KernelLaunch, WorkSize};
use crate::reports::Reports;
use crate::submission::Submission;

/// Runs kernels on buffers that the worker can address.
pub trait Executor {
    /// It is dropped after the last kernel and launch that use it.
    type Program;

    /// It [`defer`](Host::defer)s every launch, so a kernel's time does not start in [`launch`](Self::launch).
    const DEFERS: bool = false;

    /// Threads of its own, which long fills and copies can use.
    const FOR_EACH: Option<ForEach> = None;

    /// Loads a binary that the client sent, which may be damaged or hostile.
    fn load_program(&mut self, binary: Bytes) -> Result<(Self::Program, ProgramInfo), Failure>;

    /// Asks `host` for the machine code that a launch needs and lacks, as [`launch`](Self::launch) would. It is called
    /// ahead of the launch, with a host that only notes the request and refuses it.
    fn prepare(&mut self, _program: &mut Self::Program, _launch: &Launch<'_>, _host: &mut dyn Host) {}

    /// With `answers_local_size_queries`: the local size that a launch would get. It is one that the launch could ask for.
    fn local_size(&mut self, _: &mut Self::Program, _: &Launch<'_>, _: &mut dyn Host) -> Result<[u64; 3], Failure> {
        Err(Failure::unsupported())
    }

    /// Runs a kernel to its end, or leaves it [`Progress::Running`], on the device or with [`Host::defer`]. If it
    /// faults in this process, call [`report_fault`](crate::report_fault).
    fn launch(
        &mut self,
        program: &mut Self::Program,
        launch: &Launch<'_>,
        host: &mut dyn Host,
    ) -> Result<Progress, Failure>;

    /// Returns what running launches have printed, and those that have ended. It may return early with neither.
    fn poll(&mut self, _wait: Wait) -> (Vec<u8>, Vec<Ended>) {
        Default::default()
    }

    /// Gives at least `size` zeros of the device's memory, aligned to 128 bytes. With `None` the worker uses its own.
    fn allocate(&mut self, _size: usize, _on_chip: bool) -> Result<Option<Box<dyn DeviceBlock>>, Failure> {
        Ok(None)
    }
}

pub struct Ended {
    /// Its [`Launch::id`].
    pub launch: u64,
    pub outcome: Result<(), Failure>,
}

/// What the worker does for an executor during a launch.
pub trait Host {
    /// Fetches machine code from the daemon's cache or its compiler. The wait is left out of the launch's times.
    fn code(&mut self, request: CodeRequest) -> Result<Compiled, Failure>;

    /// Sends `printf` output, which reaches the client before the launch completes.
    fn print(&mut self, text: &[u8]);

    /// Leaves the rest of the launch to one of the worker's threads. Other launches may run beside it. It is only for an
    /// executor that [`DEFERS`](Executor::DEFERS).
    fn defer(&mut self, task: Task);
}

/// Runs a kernel to its end, and returns what it has printed and its outcome.
pub type Task = Box<dyn FnOnce(&Launch<'_>) -> (Vec<u8>, Result<(), Failure>) + Send>;

/// A [`KernelLaunch`], as an executor sees it.
#[derive(Debug)]
pub struct Launch<'a> {
    /// Its event.
    pub id: u64,
    pub queue: u64,
    /// The kernel's index in the program's `ProgramInfo::kernels`.
    pub kernel_index: usize,
    pub kernel: &'a KernelInfo,
    pub arguments: &'a [Argument],
    /// No shared allocation that the kernel might reach, through a pointer in memory, is larger than this.
    pub largest_shared_bytes: usize,
    pub size: WorkSize,
    pub compute_units: u32,
    pub timeout: Option<Duration>,
}

impl Launch<'_> {
    /// Writes each argument at its offset in `block`, as ferricl's compiler expects it, and returns how much local
    /// memory a group needs. Local arguments follow the kernel's own `local_bytes`. `word` gives what stands for a
    /// buffer, an image or a sampler on this device.
    pub fn pack_arguments(
        &self,
        block: &mut [u8],
        offsets: &[usize],
        mut local_bytes: usize,
        mut word: impl FnMut(&Argument) -> Result<u64, Failure>,
    ) -> Result<usize, Failure> {
        for (argument, &offset) in self.arguments.iter().zip(offsets) {
            let mut put = |bytes: &[u8]| block[offset..][..bytes.len()].copy_from_slice(bytes);
            match argument {
                Argument::Value(value) => put(value),
                Argument::Local(size) => {
                    let start = local_bytes.next_multiple_of(BUFFER_ALIGNMENT);
                    local_bytes = start + size;
                    put(&(start as u64).to_le_bytes());
                }
                _ => put(&word(argument)?.to_le_bytes()),
            }
        }
        Ok(local_bytes)
    }
}

/// A [`KernelLaunch`] without the objects that it keeps alive, so that any thread may have it.
pub(super) struct Request {
    pub event: u64,
    queue: u64,
    kernel_index: usize,
    kernel: Arc<KernelInfo>,
    arguments: Arc<Vec<Argument>>,
    largest_shared_bytes: usize,
    size: WorkSize,
    compute_units: u32,
    timeout: Option<Duration>,
}

impl Request {
    pub fn new<K, S, Q>(command: &Submission<Q>, launch: &KernelLaunch<K, S>, largest_shared_bytes: usize) -> Self {
        Self {
            event: command.event,
            queue: command.queue_id(),
            kernel_index: launch.kernel.index,
            kernel: Arc::clone(&launch.kernel.info),
            arguments: Arc::clone(&launch.arguments),
            largest_shared_bytes,
            size: launch.size,
            compute_units: launch.compute_units,
            timeout: launch.timeout,
        }
    }

    /// Gives it to an executor. If that leaves it running on its device, [`running::end`] must follow.
    pub fn start<E: Executor, Q>(
        &self,
        (executor, program): (&mut E, &mut E::Program),
        command: &mut Submission<Q>,
        reports: &mut Reports,
    ) -> Result<(Progress, Option<Task>), Error> {
        let shown = (!E::DEFERS).then_some(self).inspect(|request| request.begin());
        let mut host = LaunchHost { command, shown, reports, printed: Ok(()), task: None };
        let outcome = executor.launch(program, &self.launch(), &mut host);
        if !E::DEFERS && !matches!(outcome, Ok(Progress::Running)) {
            running::end(self.event);
        }
        host.printed?;
        Ok((outcome?, host.task))
    }

    pub fn run(&self, task: Task) -> (Vec<u8>, Result<(), Failure>) {
        self.begin();
        let ended = task(&self.launch());
        running::end(self.event);
        ended
    }

    /// The same, on the thread that serves the session.
    pub fn run_here(&self, task: Task, reports: &mut Reports) -> Result<(), Error> {
        let (printed, outcome) = self.run(task);
        reports.print(&printed)?;
        Ok(outcome?)
    }

    fn begin(&self) {
        running::begin(self.event, self.queue, &self.kernel);
    }

    fn launch(&self) -> Launch<'_> {
        let Self { event: id, queue, kernel_index, largest_shared_bytes, size, compute_units, timeout, .. } = *self;
        let (kernel, arguments) = (&*self.kernel, &*self.arguments);
        Launch { id, queue, kernel_index, kernel, arguments, largest_shared_bytes, size, compute_units, timeout }
    }
}

/// Runs a launch to its end on this thread, for a backend that borrows the CPU's executor.
pub fn run_launch<E: Executor, Q, S>(
    executor: &mut E,
    command: &mut Submission<Q>,
    launch: KernelLaunch<Rc<RefCell<E::Program>>, S>,
    reports: &mut Reports,
) -> Result<(), Error> {
    let request = Request::new(command, &launch, 0);
    let (_, task) = request.start((executor, &mut launch.kernel.handle.borrow_mut()), command, reports)?;
    task.map_or(Ok(()), |task| request.run_here(task, reports))
}

/// The first thing that an executor would ask the daemon for, if it were given this launch now.
pub(super) fn missing_code<E: Executor, S>(
    executor: &mut E,
    launch: &KernelLaunch<Rc<RefCell<E::Program>>, S>,
    largest_shared_bytes: usize,
) -> Option<CodeRequest> {
    let (mut program, mut wanted) = (launch.kernel.handle.try_borrow_mut().ok()?, None);
    let mut refuse = PlanningHost(|request| {
        wanted.get_or_insert(request);
        Err(Failure::unsupported())
    });
    executor.prepare(&mut program, &Launch::ahead(launch, largest_shared_bytes), &mut refuse);
    wanted
}

/// This may fetch the launch's code, because what the compiler finds bears on the choice.
pub(super) fn local_size<E: Executor, S>(
    executor: &mut E,
    launch: &KernelLaunch<Rc<RefCell<E::Program>>, S>,
    largest_shared_bytes: usize,
) -> Result<[u64; 3], Failure> {
    let (mut program, mut host) = (launch.kernel.handle.borrow_mut(), PlanningHost(daemon::fetch_code));
    executor.local_size(&mut program, &Launch::ahead(launch, largest_shared_bytes), &mut host)
}

impl<'a> Launch<'a> {
    /// A launch that is only being planned, and so has no event and no queue.
    fn ahead<K, S>(launch: &'a KernelLaunch<K, S>, largest_shared_bytes: usize) -> Self {
        let KernelLaunch { ref kernel, ref arguments, size, compute_units, timeout, .. } = *launch;
        let (kernel_index, kernel) = (kernel.index, &*kernel.info);
        Self { id: 0, queue: 0, kernel_index, kernel, arguments, largest_shared_bytes, size, compute_units, timeout }
    }
}

/// For such a launch. Its function answers the requests for code.
struct PlanningHost<F: FnMut(CodeRequest) -> Result<Compiled, Failure>>(F);

impl<F: FnMut(CodeRequest) -> Result<Compiled, Failure>> Host for PlanningHost<F> {
    fn code(&mut self, request: CodeRequest) -> Result<Compiled, Failure> {
        (self.0)(request)
    }

    fn print(&mut self, _: &[u8]) {}

    fn defer(&mut self, _: Task) {}
}

struct LaunchHost<'a, Q> {
    command: &'a mut Submission<Q>,
    /// The launch, if the daemon is already timing it.
    shown: Option<&'a Request>,
    reports: &'a mut Reports,
    printed: io::Result<()>,
    task: Option<Task>,
}

impl<Q> Host for LaunchHost<'_, Q> {
    fn code(&mut self, request: CodeRequest) -> Result<Compiled, Failure> {
        // The daemon's limit on a kernel's time must not count compiling.
        self.shown.inspect(|shown| running::end(shown.event));
        let code = daemon::fetch_code(request);
        self.shown.inspect(|shown| shown.begin());
        self.command.restart_clock();
        code
    }

    fn defer(&mut self, task: Task) {
        self.task = Some(task);
    }

    fn print(&mut self, text: &[u8]) {
        if self.printed.is_ok() {
            self.printed = self.reports.print(text);
        }
    }
}
