//! Programs, kernels and their arguments. A client names a program by its bundle, and the rest comes from the daemon.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::rc::{Rc, Weak};
use std::sync::{self, Arc};

use bytes::Bytes;
use ferricl_core::{Argument, Failure, daemon, require};
use ferricl_proto::agent::v1::CodeRequest;
use ferricl_proto::v1::{BinaryType, KernelInfo, ProgramInfo, Sampler};
use foldhash::HashMap;
use opencl_sys as cl;
use prost::Message;

use super::memory::{Buffer, Identity};
use super::svm::Reachable;
use crate::build::format::{Executable, SourceBundle};
use crate::build::loader::Loader;
use crate::driver::{self, Context, KernelArgument, SvmAllocation};

/// A longer value is given to the driver at every launch.
const SHORT_BYTES: usize = 16;

pub fn load(loader: &Loader, binary: Bytes) -> Result<(driver::Program, ProgramInfo), Failure> {
    let invalid = |reason| Failure::new(cl::CL_INVALID_BINARY, reason);
    let sources = SourceBundle::read(&binary).map_err(invalid)?;
    let linked = sources.info.binary_type() == BinaryType::Executable;
    require!(linked, cl::CL_INVALID_PROGRAM_EXECUTABLE, "the program has not been linked");
    let code = daemon::fetch_code(CodeRequest { binary, ..CodeRequest::default() })?.into_code();
    let mut executable = Executable::decode(code.object).map_err(|error| invalid(error.to_string()))?;
    require!(!executable.info.kernels.is_empty(), cl::CL_INVALID_KERNEL_NAME, "the program has no kernels");
    for kernel in &mut executable.info.kernels {
        kernel.max_work_group_size = kernel.max_work_group_size.max(kernel.tolerated_group_size);
    }
    Ok((loader.load(&sources, &executable)?, executable.info))
}

/// The driver's samplers, each made at its first use.
pub struct Samplers(Context, HashMap<Sampler, driver::Sampler>);

impl Samplers {
    pub fn new(context: Context) -> Self {
        Self(context, HashMap::default())
    }

    fn get(&mut self, settings: Sampler) -> Result<&driver::Sampler, Failure> {
        Ok(match self.1.entry(settings) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.0.sampler(settings)?),
        })
    }
}

pub struct Kernel {
    pub handle: driver::Kernel,
    /// What the driver has for each parameter. Setting an argument can cost it a tenth of a launch.
    current: RefCell<Vec<Current>>,
    /// The arguments that those came from, all of them.
    source: RefCell<sync::Weak<Vec<Argument>>>,
    /// The last launch's buffers, while that is in flight.
    held: RefCell<Weak<Vec<Buffer>>>,
    /// The shared virtual memory that the driver has last been told it may reach.
    reachable: RefCell<Option<Weak<[Rc<SvmAllocation>]>>>,
}

enum Current {
    Unknown,
    /// A short value, and its length.
    Value([u8; SHORT_BYTES], usize),
    /// With the offset that it points to.
    Memory(Identity, usize),
}

impl Kernel {
    pub fn new(program: &driver::Program, info: &KernelInfo) -> Result<Self, Failure> {
        let current = RefCell::new(info.parameters.iter().map(|_| Current::Unknown).collect());
        Ok(Self {
            handle: program.kernel(&info.name)?,
            current,
            source: RefCell::default(),
            held: RefCell::default(),
            reachable: RefCell::default(),
        })
    }

    pub fn set_reachable(&self, reachable: &Reachable) -> Result<(), Failure> {
        let (known, new) = (&mut *self.reachable.borrow_mut(), Rc::downgrade(reachable));
        if !known.as_ref().is_some_and(|known| known.ptr_eq(&new)) {
            self.handle.set_reachable(reachable.iter().map(Rc::as_ref))?;
            *known = Some(new);
        }
        Ok(())
    }

    /// Sets the arguments that have changed, and returns what keeps their buffers alive. Consecutive launches with the
    /// same buffers share that.
    pub fn set_arguments(
        &self,
        name: &str,
        arguments: &Arc<Vec<Argument>>,
        buffers: Vec<Buffer>,
        samplers: &mut Samplers,
    ) -> Result<Rc<Vec<Buffer>>, Failure> {
        if self.source.borrow().as_ptr() != Arc::as_ptr(arguments) {
            self.source.take();
            self.set_changed(name, arguments, &buffers, samplers)?;
            self.source.replace(Arc::downgrade(arguments));
        }
        let mut held = self.held.borrow_mut();
        Ok(held.upgrade().filter(|last| **last == buffers).unwrap_or_else(|| {
            let buffers = Rc::new(buffers);
            *held = Rc::downgrade(&buffers);
            buffers
        }))
    }

    fn set_changed(
        &self,
        name: &str,
        arguments: &[Argument],
        buffers: &[Buffer],
        samplers: &mut Samplers,
    ) -> Result<(), Failure> {
        let mut unused = buffers.iter();
        for (index, (argument, current)) in (0..).zip(arguments.iter().zip(&mut *self.current.borrow_mut())) {
            let has_buffer = matches!(argument, Argument::Buffer { size: 1.., .. } | Argument::Image(_));
            let buffer = has_buffer.then(|| unused.next()).flatten();
            if current.is(argument, buffer) {
                continue;
            }
            *current = Current::Unknown;
            let setting = match argument {
                Argument::Value(bytes) => KernelArgument::Value(bytes),
                Argument::Buffer { .. } | Argument::Image(_) => {
                    match (buffer.and_then(Buffer::pointer), offset_of(argument)) {
                        (Some((allocation, start)), offset) => KernelArgument::Pointer(allocation, start + offset),
                        (None, 0) => KernelArgument::Memory(buffer.map(Buffer::handle)),
                        (None, _) => {
                            let reason = format!(
                                "argument {index} of `{name}` points into a buffer that is not shared virtual memory"
                            );
                            return Err(Failure::new(cl::CL_INVALID_ARG_VALUE, reason));
                        }
                    }
                }
                Argument::Local(bytes) => KernelArgument::Local(*bytes),
                Argument::Sampler(settings) => KernelArgument::Sampler(samplers.get(*settings)?),
            };
            let named =
                |failure: Failure| Failure::new(failure.status, format!("argument {index} of `{name}`: {failure}"));
            self.handle.set(index, setting).map_err(named)?;
            *current = Current::of(argument, buffer);
        }
        Ok(())
    }
}

fn offset_of(argument: &Argument) -> usize {
    if let Argument::Buffer { offset, .. } = argument { *offset } else { 0 }
}

impl Current {
    fn of(argument: &Argument, buffer: Option<&Buffer>) -> Self {
        match (argument, buffer) {
            (Argument::Value(bytes), _) if bytes.len() <= SHORT_BYTES => {
                Self::Value(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)), bytes.len())
            }
            (_, Some(buffer)) => Self::Memory(buffer.identity(), offset_of(argument)),
            _ => Self::Unknown,
        }
    }

    fn is(&self, argument: &Argument, buffer: Option<&Buffer>) -> bool {
        match (self, argument, buffer) {
            (Self::Value(value, length), Argument::Value(bytes), _) => value[..*length] == **bytes,
            (Self::Memory(identity, offset), _, Some(buffer)) => buffer.has(identity) && *offset == offset_of(argument),
            _ => false,
        }
    }
}
