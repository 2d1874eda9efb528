//! A kernel object: a function of a built program, and the arguments that it has been given.

use std::sync::{Arc, MutexGuard, Weak};

use bytes::Bytes;
use ferricl_proto::v1::{KernelInfo, ParameterInfo, Sampler};

use super::handle::{Identity, object};
use super::heap::Indirect;
use super::program::Executables;
use super::{Binary, Device, Memory, Program};
use crate::error::Result;
use crate::lock::Lock;

pub struct Kernel {
    identity: Identity,
    /// For each of the program's devices that has the function, its binary and its index there. At least one does.
    functions: Vec<Option<(Arc<Binary>, usize)>>,
    /// The function as the first such device describes it.
    first: (Arc<Binary>, usize),
    settings: Lock<Settings>,
    pub executables: Arc<Executables>,
    pub program: Arc<Program>,
}

object!(Kernel, "kernel", CL_INVALID_KERNEL);

#[derive(Clone, Default)]
pub struct Settings {
    pub arguments: Vec<Option<Value>>,
    /// Shared virtual memory that the kernel reaches through pointers stored elsewhere.
    pub reachable: Vec<Weak<Memory>>,
    /// The same for unified shared memory, which has a list of its own.
    pub reachable_usm: Vec<Weak<Memory>>,
    pub indirect: Indirect,
    /// It applies on a queue that has timeouts. Zero is no limit.
    pub timeout_ms: u32,
    pub last_suggestion: Option<Suggestion>,
}

/// A local size that a device has suggested.
#[derive(Clone)]
pub struct Suggestion {
    /// The queue's id and the global size.
    pub question: (u64, [usize; 3]),
    pub answer: Vec<usize>,
}

/// An argument. It keeps no memory object alive, as the specification requires.
#[derive(Clone)]
pub enum Value {
    Bytes(Bytes),
    Null,
    Memory(Weak<Memory>),
    /// Shared virtual memory or unified shared memory, and an offset into it.
    Pointer(Weak<Memory>, usize),
    Local(usize),
    Sampler(Sampler),
}

impl Kernel {
    pub fn new(program: &Arc<Program>, executables: &Arc<Executables>, name: &str) -> Result<Arc<Self>> {
        let find = |binary: &Option<Arc<Binary>>| {
            let binary = binary.as_ref()?;
            Some((binary.clone(), binary.kernels().iter().position(|kernel| kernel.name == name)?))
        };
        let functions: Vec<_> = executables.binaries.iter().map(find).collect();
        let first = functions.iter().flatten().next().cloned();
        let first = first.ok_or_else(|| error!(CL_INVALID_KERNEL_NAME, "the program has no kernel named `{name}`"))?;
        let parameters = &first.0.kernels()[first.1].parameters;
        let signature = |parameter: &ParameterInfo| (parameter.kind, parameter.size);
        ensure!(
            functions.iter().flatten().all(|(binary, index)| {
                binary.kernels()[*index].parameters.iter().map(signature).eq(parameters.iter().map(signature))
            }),
            CL_INVALID_KERNEL_DEFINITION,
            "`{name}` does not have the same parameters on every device"
        );
        let settings = Lock::new(Settings { arguments: vec![None; parameters.len()], ..Settings::default() });
        let (identity, executables, program) = (Identity::default(), executables.clone(), program.clone());
        Ok(Arc::new(Self { identity, functions, first, settings, executables, program }))
    }

    /// A new kernel object with the same arguments.
    pub fn duplicate(&self) -> Result<Arc<Self>> {
        Self::new(&self.program, &self.executables, &self.info().name)
            .inspect(|it| *it.settings() = self.settings().clone())
    }

    /// What is the same on every device: the name and the parameters.
    pub fn info(&self) -> &KernelInfo {
        &self.first.0.kernels()[self.first.1]
    }

    /// The function's binary and index on `device`. A sub-device may use its parent's.
    pub fn function_on(&self, device: &Device) -> Option<(&Arc<Binary>, usize)> {
        let (binary, index) = self.program.slots_of(device).find_map(|slot| self.functions[slot].as_ref())?;
        Some((binary, *index))
    }

    pub fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock()
    }

    /// The local memory that a group needs, with that of the arguments set so far.
    pub fn local_bytes(&self, info: &KernelInfo) -> u64 {
        self.settings().arguments.iter().fold(info.local_memory_bytes, |total, argument| match argument {
            Some(Value::Local(bytes)) => total.saturating_add(*bytes as u64),
            _ => total,
        })
    }
}
