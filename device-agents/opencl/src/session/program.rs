//! Programs and kernels. A client names a program by its recipe, and all else about it comes from the daemon.

use std::cell::RefCell;
use std::ffi::CString;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use ferricl_core::memory::saturate;
use ferricl_core::{Argument, Failure, daemon, require};
use ferricl_proto::agent::v1::CodeRequest;
use ferricl_proto::v1::{BinaryType, KernelInfo, QuerySubGroups};
use opencl_sys as cl;
use prost::Message;

use super::memory::{Identity, Memory, Storage};
use crate::build::format::{Executable, Recipe};
use crate::driver::{self, Attempt, Context};

/// A longer value is given to the driver every time.
const SHORT_BYTES: usize = 16;

pub struct Program {
    handle: driver::Program,
    kernels: Vec<KernelInfo>,
}

pub struct Kernel {
    pub handle: driver::Kernel,
    pub info: KernelInfo,
    /// For each parameter.
    pub given: RefCell<Vec<Given>>,
    /// The memory objects among those, while some launch holds them.
    held: RefCell<Weak<Vec<Memory>>>,
}

impl Kernel {
    /// Asks the driver, and gives its answer as the protocol sends it.
    pub fn answer(&self, context: Context, query: &QuerySubGroups) -> Result<Bytes, Failure> {
        require!(self.info.sub_group_size > 0, cl::CL_INVALID_OPERATION, "the device has no sub-groups");
        let (inputs, outputs) = match query.name {
            cl::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE | cl::CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE => (1..=3, 1..=1),
            cl::CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT => (1..=1, 1..=3),
            cl::CL_KERNEL_MAX_NUM_SUB_GROUPS | cl::CL_KERNEL_COMPILE_NUM_SUB_GROUPS => (0..=0, 1..=1),
            name => return Err(Failure::new(cl::CL_INVALID_VALUE, format!("{name:#x} is not a query of sub-groups"))),
        };
        require!(
            inputs.contains(&query.input.len()) && outputs.contains(&query.outputs),
            cl::CL_INVALID_VALUE,
            "the query takes {inputs:?} sizes, and gives {outputs:?}"
        );
        let (input, mut output) =
            (Vec::from_iter(query.input.iter().copied().map(saturate)), vec![0; query.outputs as usize]);
        self.handle.sub_group_info(context.device, query.name, &input, &mut output)?;
        Ok(output.into_iter().flat_map(|size| (size as u64).to_le_bytes()).collect())
    }

    /// What keeps a launch's memory objects. A run of launches with the same ones shares it.
    pub fn hold(&self, memories: Vec<Memory>) -> Rc<Vec<Memory>> {
        let mut held = self.held.borrow_mut();
        let are_same = |last: &Rc<Vec<Memory>>| last.iter().map(|it| &it.pages).eq(memories.iter().map(|it| &it.pages));
        held.upgrade().filter(are_same).unwrap_or_else(|| {
            let memories = Rc::new(memories);
            *held = Rc::downgrade(&memories);
            memories
        })
    }
}

/// What the driver has been given as an argument.
pub enum Given {
    Unknown,
    /// A short one, and its length.
    Value([u8; SHORT_BYTES], usize),
    Memory(Identity),
}

impl Given {
    /// `storage` is the argument's, if it has any.
    pub fn of(argument: &Argument, storage: Option<&Storage>) -> Self {
        match (argument, storage) {
            (Argument::Value(bytes), _) if bytes.len() <= SHORT_BYTES => {
                Self::Value(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)), bytes.len())
            }
            (_, Some(storage)) => Self::Memory(storage.identity()),
            _ => Self::Unknown,
        }
    }

    pub fn is(&self, argument: &Argument, storage: Option<&Storage>) -> bool {
        match (self, argument, storage) {
            (Self::Value(given, length), Argument::Value(bytes), _) => given[..*length] == **bytes,
            (Self::Memory(given), _, Some(storage)) => storage.has(given),
            _ => false,
        }
    }
}

impl Program {
    pub fn load(context: Context, binary: Bytes) -> Result<Self, Failure> {
        let invalid = |reason| Failure::new(cl::CL_INVALID_BINARY, reason);
        let linked = Recipe::read(&binary).map_err(invalid)?.info.binary_type() == BinaryType::Executable;
        require!(linked, cl::CL_INVALID_PROGRAM_EXECUTABLE, "the program has not been linked");
        let code = daemon::fetch_code(CodeRequest { binary, ..CodeRequest::default() })?.into_code();
        let Executable { binary, options, info } =
            Executable::decode(code.object).map_err(|error| invalid(error.to_string()))?;
        require!(!info.kernels.is_empty(), cl::CL_INVALID_KERNEL_NAME, "the program has no kernels");
        let Attempt { program, log } = context.build_binary(&binary, &CString::new(options).unwrap_or_default());
        let handle =
            program.map_err(|failure| Failure::new(failure.status, format!("{failure}: {:.2000}", log.trim())))?;
        Ok(Self { handle, kernels: info.kernels })
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel, Failure> {
        let missing = || Failure::new(cl::CL_INVALID_KERNEL_NAME, format!("the program has no kernel `{name:.200}`"));
        let mut info = self.kernels.iter().find(|kernel| kernel.name == name).ok_or_else(missing)?.clone();
        info.max_work_group_size = info.max_work_group_size.max(info.tolerated_group_size);
        let given = RefCell::new(info.parameters.iter().map(|_| Given::Unknown).collect());
        Ok(Kernel { handle: self.handle.kernel(name)?, info, given, held: RefCell::default() })
    }
}
