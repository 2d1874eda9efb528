//! A thin OpenCL wrapper that panics on any error. Its fields are `opencl3`'s, for everything else.

use std::sync::{Mutex, Once, mpsc};
use std::{env, ptr, thread};

use bytemuck::Pod;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device};
use opencl3::error_codes::ClError;
use opencl3::event::Event;
use opencl3::kernel::Kernel;
use opencl3::memory::{self, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::platform::{Platform, get_platforms};
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, cl_mem};

use crate::daemon::{Daemon, Transport};
use crate::process::{EVERY_DEVICE, PATIENT, Running, rerun_as, role, vendors_dir};

static SHARED_DAEMON: Mutex<Option<Daemon>> = Mutex::new(None);

/// Points this process's ICD loader at the built library and a shared daemon. It must come before
/// any OpenCL call, and everything else here calls it. A child from `rerun_as` is left as it is.
pub fn connect() {
    extern "C" fn stop_daemon() {
        drop(SHARED_DAEMON.lock().map(|mut daemon| daemon.take()));
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if role().is_some() {
            return;
        }
        let address = env::var("FERRICL_TEST_SERVER").unwrap_or_else(|_| start_shared_daemon());
        // SAFETY: Rust's own uses of the environment take a lock, and the C code that reads it is
        // the loader, which every thread calls only after this. The handler is a plain function.
        unsafe {
            env::set_var("FERRICL_SERVERS", address);
            env::set_var(PATIENT.0, PATIENT.1);
            env::set_var("OCL_ICD_VENDORS", vendors_dir());
            env::remove_var("OCL_ICD_FILENAMES");
            env::set_var(EVERY_DEVICE.0, EVERY_DEVICE.1);
            libc::atexit(stop_daemon);
        }
    });
}

fn start_shared_daemon() -> String {
    // The daemon dies with the thread that starts it, so that thread must outlive the tests.
    let (sender, started) = mpsc::channel();
    thread::spawn(move || {
        sender.send(Daemon::start(Transport::chosen())).unwrap();
        loop {
            thread::park();
        }
    });
    let daemon = started.recv().expect("the daemon did not start");
    SHARED_DAEMON.lock().unwrap().insert(daemon).address.clone()
}

/// Runs the calling test again as another client of the shared daemon. See [`rerun_as`].
pub fn another_client(role: &str) -> Running {
    connect();
    Running::start(&mut rerun_as(role, &env::var("FERRICL_SERVERS").unwrap()))
}

pub fn platform() -> Platform {
    connect();
    let platforms = get_platforms().expect("the loader found no platform");
    assert_eq!(platforms.len(), 1, "ferricl should be the only platform");
    platforms[0]
}

/// The first device, which is the CPU.
pub fn device() -> Device {
    Device::new(platform().get_devices(CL_DEVICE_TYPE_ALL).unwrap()[0])
}

/// A context with one in-order queue.
pub struct Cl {
    pub queue: CommandQueue,
    pub context: Context,
    pub device: Device,
}

pub struct Buffer<T> {
    pub memory: memory::Buffer<T>,
    /// In elements.
    pub length: usize,
}

/// A kernel's argument.
pub enum Arg {
    Memory(cl_mem),
    Value(Vec<u8>),
    /// This many bytes of local memory.
    Local(usize),
}

impl Arg {
    pub fn value<T: Pod>(value: T) -> Self {
        Self::Value(bytemuck::bytes_of(&value).to_vec())
    }
}

impl<T> Buffer<T> {
    pub fn arg(&self) -> Arg {
        Arg::Memory(self.memory.get())
    }
}

impl Default for Cl {
    fn default() -> Self {
        Self::new()
    }
}

impl Cl {
    pub fn new() -> Self {
        Self::on(device())
    }

    pub fn on(device: Device) -> Self {
        let context = Context::from_device(&device).unwrap();
        let queue = CommandQueue::create_default_with_properties(&context, 0, 0).unwrap();
        Self { queue, context, device }
    }

    /// In bytes. A sub-buffer's origin must be a multiple of it.
    pub fn sub_buffer_alignment(&self) -> usize {
        self.device.mem_base_addr_align().unwrap() as usize / 8
    }

    /// The program, or the build's error and log.
    pub fn try_build(&self, source: &str, options: &str) -> Result<Program, String> {
        Program::create_and_build_from_source(&self.context, source, options)
    }

    #[track_caller]
    pub fn build(&self, source: &str, options: &str) -> Program {
        self.try_build(source, options).unwrap_or_else(|log| panic!("{log}"))
    }

    /// Builds a source with no options, and makes its kernel `name`.
    #[track_caller]
    pub fn kernel(&self, source: &str, name: &str) -> Kernel {
        Kernel::create(&self.build(source, ""), name).unwrap()
    }

    #[track_caller]
    pub fn buffer<T: Pod>(&self, contents: &[T]) -> Buffer<T> {
        let (flags, length) = (CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, contents.len());
        // SAFETY: the call only reads `length` elements, and keeps no pointer.
        let memory =
            unsafe { memory::Buffer::create(&self.context, flags, length, contents.as_ptr().cast_mut().cast()) };
        Buffer { memory: memory.unwrap(), length }
    }

    /// A buffer that has been given no contents.
    #[track_caller]
    pub fn blank<T: Pod>(&self, length: usize) -> Buffer<T> {
        // SAFETY: there is no host pointer.
        let memory = unsafe { memory::Buffer::create(&self.context, CL_MEM_READ_WRITE, length, ptr::null_mut()) };
        Buffer { memory: memory.unwrap(), length }
    }

    /// Sets the arguments and enqueues the kernel. An empty `local` leaves the choice to the device.
    pub fn try_launch(
        &self,
        kernel: &Kernel,
        args: &[Arg],
        global: &[usize],
        local: &[usize],
    ) -> Result<Event, ClError> {
        assert!(local.is_empty() || local.len() == global.len());
        let local = if local.is_empty() { ptr::null() } else { local.as_ptr() };
        let dimensions = global.len().try_into().unwrap();
        // SAFETY: each pointer is valid for the size given with it. The kernel runs in another
        // process, so a mistake in it cannot touch this one.
        unsafe {
            for (index, arg) in (0..).zip(args) {
                let (size, value) = match arg {
                    Arg::Memory(memory) => (size_of::<cl_mem>(), ptr::from_ref(memory).cast()),
                    Arg::Value(bytes) => (bytes.len(), bytes.as_ptr().cast()),
                    Arg::Local(bytes) => (*bytes, ptr::null()),
                };
                opencl3::kernel::set_kernel_arg(kernel.get(), index, size, value)?;
            }
            self.queue.enqueue_nd_range_kernel(kernel.get(), dimensions, ptr::null(), global.as_ptr(), local, &[])
        }
    }

    /// Runs the kernel, and waits for it to succeed.
    #[track_caller]
    pub fn run(&self, kernel: &Kernel, args: &[Arg], global: &[usize], local: &[usize]) {
        self.try_launch(kernel, args, global, local).unwrap().wait().unwrap();
    }

    #[track_caller]
    pub fn write<T: Pod>(&self, buffer: &mut Buffer<T>, contents: &[T]) {
        // SAFETY: the call blocks until it has read the slice.
        unsafe { self.queue.enqueue_write_buffer(&mut buffer.memory, CL_BLOCKING, 0, contents, &[]) }.unwrap();
    }

    pub fn try_read<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>, ClError> {
        let mut contents = vec![T::zeroed(); buffer.length];
        // SAFETY: the call blocks until it has filled the slice, and any bytes are a valid `T`.
        unsafe { self.queue.enqueue_read_buffer(&buffer.memory, CL_BLOCKING, 0, &mut contents, &[]) }?;
        Ok(contents)
    }

    #[track_caller]
    pub fn read<T: Pod>(&self, buffer: &Buffer<T>) -> Vec<T> {
        self.try_read(buffer).unwrap()
    }
}
