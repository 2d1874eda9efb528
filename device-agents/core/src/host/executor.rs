//! What the host-memory backend needs from a device: a way to run kernels.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ferricl_ipc::file::BUFFER_ALIGNMENT;
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::CodeRequest;
use ferricl_proto::v1::{KernelInfo, ProgramInfo};

use super::pages::DeviceBlock;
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

    /// Loads a binary that the client sent, which may be damaged or hostile.
    fn load_program(&mut self, binary: Bytes) -> Result<(Self::Program, ProgramInfo), Failure>;

    /// Asks `host` for the machine code that a launch needs and lacks, as [`launch`](Self::launch) would. It is called
    /// ahead of the launch, with a host that only notes the request and refuses it.
    fn prepare(&mut self, _program: &mut Self::Program, _launch: &Launch<'_>, _host: &mut dyn Host) {}

    /// Runs a kernel to its end, or leaves it [`Progress::Running`]. If it faults in this process, call
    /// [`report_fault`](crate::report_fault).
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
}

/// A [`KernelLaunch`], as an executor sees it.
#[derive(Debug)]
pub struct Launch<'a> {
    /// Its event.
    pub id: u64,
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

impl<'a> Launch<'a> {
    fn of<K, S>(launch: &'a KernelLaunch<K, S>, id: u64, largest_shared_bytes: usize) -> Self {
        let KernelLaunch { kernel, arguments, size, compute_units, timeout, .. } = launch;
        Self {
            id,
            kernel_index: kernel.index,
            kernel: &kernel.info,
            arguments,
            largest_shared_bytes,
            size: *size,
            compute_units: *compute_units,
            timeout: *timeout,
        }
    }
}

/// Gives a launch to an executor.
pub fn run_launch<E: Executor, Q, S>(
    executor: &mut E,
    command: &mut Submission<Q>,
    launch: &KernelLaunch<Rc<RefCell<E::Program>>, S>,
    largest_shared_bytes: usize,
    reports: &mut Reports,
) -> Result<Progress, Error> {
    let (kernel, launch) = (&launch.kernel, Launch::of(launch, command.event, largest_shared_bytes));
    let mut host = LaunchHost { command, kernel: &kernel.info.name, reports, printed: Ok(()) };
    let outcome = executor.launch(&mut kernel.handle.borrow_mut(), &launch, &mut host);
    host.printed?;
    Ok(outcome?)
}

/// The first thing that an executor would ask the daemon for, if it were given this launch now.
pub(super) fn missing_code<E: Executor, S>(
    executor: &mut E,
    launch: &KernelLaunch<Rc<RefCell<E::Program>>, S>,
    largest_shared_bytes: usize,
) -> Option<CodeRequest> {
    let (mut program, mut host) = (launch.kernel.handle.try_borrow_mut().ok()?, NotingHost(None));
    executor.prepare(&mut program, &Launch::of(launch, 0, largest_shared_bytes), &mut host);
    host.0
}

struct NotingHost(Option<CodeRequest>);

impl Host for NotingHost {
    fn code(&mut self, request: CodeRequest) -> Result<Compiled, Failure> {
        self.0.get_or_insert(request);
        Err(Failure::unsupported())
    }

    fn print(&mut self, _: &[u8]) {}
}

struct LaunchHost<'a, Q> {
    command: &'a mut Submission<Q>,
    kernel: &'a str,
    reports: &'a mut Reports,
    printed: io::Result<()>,
}

impl<Q> Host for LaunchHost<'_, Q> {
    fn code(&mut self, request: CodeRequest) -> Result<Compiled, Failure> {
        // The daemon's limit on a kernel's time must not count compiling.
        daemon::show_launch(None);
        let code = daemon::fetch_code(request);
        daemon::show_launch(Some((self.command.event, self.command.queue_id(), self.kernel)));
        self.command.restart_clock();
        code
    }

    fn print(&mut self, text: &[u8]) {
        if self.printed.is_ok() {
            self.printed = self.reports.print(text);
        }
    }
}
