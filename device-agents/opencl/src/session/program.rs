//! Programs and kernels. A client names a program by its recipe, and all else about it comes from the daemon.

use std::ffi::CString;

use bytes::Bytes;
use ferricl_core::{Failure, daemon, require};
use ferricl_proto::agent::v1::CodeRequest;
use ferricl_proto::v1::{BinaryType, KernelInfo};
use opencl_sys as cl;
use prost::Message;

use crate::build::format::{Executable, Recipe};
use crate::driver::{self, Attempt, Context};

pub struct Program {
    handle: driver::Program,
    kernels: Vec<KernelInfo>,
}

pub struct Kernel {
    pub handle: driver::Kernel,
    pub info: KernelInfo,
}

impl Program {
    pub fn load(context: Context, binary: Bytes) -> Result<Self, Failure> {
        let invalid = |reason| Failure::new(cl::CL_INVALID_BINARY, reason);
        let linked = Recipe::read(&binary).map_err(invalid)?.info.binary_type() == BinaryType::Executable;
        require!(linked, cl::CL_INVALID_PROGRAM_EXECUTABLE, "the program has not been linked");
        let code = daemon::fetch_code(CodeRequest { binary, ..CodeRequest::default() })?;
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
        Ok(Kernel { handle: self.handle.kernel(name)?, info })
    }
}
