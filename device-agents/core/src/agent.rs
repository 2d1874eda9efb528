//! What a device must provide. Everything that an [`Agent`] is given has been validated.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use bytes::Bytes;
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::CodeRequest;
use ferricl_proto::v1::{Device, ImageFormat, KernelInfo, ProgramInfo, Sampler};

use crate::Failure;

/// One device, for one session. [`run_worker`](crate::run_worker) calls it from a single thread.
///
/// The agent is made before the sandbox closes. It may read files then, but it must start no
/// thread until [`start`](Self::start).
pub trait Agent {
    /// A loaded program. It is dropped after the last kernel and launch that use it.
    type Program;

    /// The device's limits, which commands are checked against. The daemon sets `id`, and `uuid`
    /// if it is empty.
    fn describe(&self) -> Device;

    /// Called once the sandbox has closed, before any command. Threads, signal handlers and
    /// executable mappings are allowed from here on; files are not.
    fn start(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// Loads a binary that the client sent, which may be damaged.
    fn load_program(&mut self, binary: Bytes) -> Result<(Self::Program, ProgramInfo), Failure>;

    /// Runs a kernel to its end, or starts it. If it faults in this process, call
    /// [`report_fault`](crate::report_fault).
    fn launch(
        &mut self,
        program: &mut Self::Program,
        launch: &Launch<'_>,
        host: &mut dyn Host,
    ) -> Result<Progress, Failure>;

    /// Gives the launches that have ended since they were left running. It is called only while
    /// there are some, and may return early with none.
    fn collect(&mut self, _wait: Wait<'_>, _host: &mut dyn Host) -> Vec<Ended> {
        Vec::new()
    }

    /// Where buffers come from, unless that is the worker's own memory.
    fn memory(&self) -> Option<Box<dyn DeviceMemory>> {
        None
    }
}

pub enum Progress {
    Ended,
    /// Its end will come from [`Agent::collect`]. Its arguments' addresses stay valid until then.
    Running,
}

#[derive(Clone, Copy)]
pub enum Wait<'a> {
    No,
    ForAnEnd,
    OrUntilReadable(BorrowedFd<'a>),
}

pub struct Ended {
    /// Its [`Launch::id`].
    pub launch: u64,
    pub outcome: Result<(), Failure>,
}

/// A device's own memory, mapped into the worker.
pub trait DeviceMemory {
    /// At least `size` zeros, aligned to 128 bytes.
    fn allocate(&self, size: usize, on_chip: bool) -> Result<Box<dyn Lent>, Failure>;
}

/// Bytes of [`DeviceMemory`], which go back when this is dropped.
///
/// # Safety
///
/// They must stay valid for reading and writing until then, and be lent to no one else.
pub unsafe trait Lent {
    fn start(&self) -> *mut u8;
}

/// What the worker does for an agent during a launch.
pub trait Host {
    /// Fetches machine code from the daemon's cache or its compiler, and waits for it. The time
    /// that this takes is left out of the launch's profiling times.
    fn code(&mut self, request: CodeRequest) -> Result<Compiled, Failure>;

    /// Sends `printf` output, which reaches the client before the launch completes.
    fn print(&mut self, text: &[u8]);
}

/// A launch of at least one work-item.
#[derive(Debug)]
pub struct Launch<'a> {
    /// Never zero, and never the same twice.
    pub id: u64,
    /// The kernel's place in the program's `ProgramInfo::kernels`.
    pub kernel_index: usize,
    pub kernel: &'a KernelInfo,
    /// One for each parameter, of the parameter's kind and size. Local arguments and the kernel's
    /// own local variables fit the device's local memory, before any padding for alignment.
    pub arguments: &'a [Argument],
    /// No shared allocation that the kernel might reach, through a pointer in memory, is larger than this.
    pub largest_shared_bytes: usize,
    pub size: WorkSize,
    /// How many compute units it may use: from 1 to all of the device's.
    pub compute_units: u32,
    /// How long one compute unit may spend on it, on a device that has timeouts.
    pub timeout: Option<Duration>,
}

/// In unused dimensions, sizes are 1 and offsets 0. No size is zero, and neither the product of
/// the global sizes nor any `global_offset + global_size` overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkSize {
    /// From 1 to 3.
    pub dimensions: u32,
    pub global_offset: [u64; 3],
    pub global_size: [u64; 3],
    /// `None` leaves the choice to the agent; a kernel with a required size always has `Some`. It
    /// is within the kernel's and the device's limits, and divides the global size unless the
    /// kernel allows non-uniform groups.
    pub local_size: Option<[u64; 3]>,
}

/// Addresses are the worker's own, with exposed provenance, and valid until the launch returns.
#[derive(Clone, Debug)]
pub enum Argument {
    Value(Bytes),
    /// A buffer's start, aligned to 128 bytes, or a shared pointer into it; and the size of the
    /// whole buffer. Both numbers are zero for the null pointer.
    Buffer {
        address: usize,
        size: usize,
    },
    /// The size of a local argument: never zero.
    Local(usize),
    Image(Image),
    Sampler(Sampler),
}

/// Pixel `(x, y, z)` lies at `address + x * pixel_bytes + y * row_pitch + z * slice_pitch`.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    pub address: usize,
    /// A `cl_mem_object_type`.
    pub image_type: u32,
    /// One of the device's formats.
    pub format: ImageFormat,
    /// In pixels. An array's layers take the first dimension that it does not use.
    pub size: [usize; 3],
    pub pixel_bytes: usize,
    pub row_pitch: usize,
    pub slice_pitch: usize,
}
