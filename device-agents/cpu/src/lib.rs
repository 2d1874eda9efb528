//! The CPU device. It links no LLVM: the compiler hands it an object file for each kernel.

mod arguments;
mod device;
mod estimate;
mod fault;
mod guarded;
mod launch;
mod load;
mod machine;
mod numbers;
mod plan;
mod pool;
mod printf;
mod program;
mod shares;
mod subnormals;
mod workspace;

use bytes::Bytes;
use ferricl_abi::binary::Binary;
use ferricl_core::host::{Executor, ForEach, HostMemory};
use ferricl_core::{Failure, Host, Launch, Progress, Started};
use ferricl_proto::v1::{BinaryType, Device, ProgramInfo};
use opencl_sys::{CL_INVALID_BINARY, CL_INVALID_PROGRAM_EXECUTABLE};

pub use fault::catch_faults;
pub use program::Program;

pub struct Cpu {
    pub device: Device,
    streamed_bytes: u64,
}

impl Cpu {
    /// Reads what this machine has.
    pub fn detect() -> Self {
        let machine = machine::Machine::detect();
        Self { device: device::describe(&machine), streamed_bytes: machine.streamed_bytes() }
    }

    /// Closes the sandbox, and starts to catch kernels' faults.
    pub fn start(self) -> Started<HostMemory<Self>> {
        let device = Device {
            shares_memory: true,
            tracks_changes: true,
            has_unified_memory: true,
            records_commands: true,
            answers_local_size_queries: true,
            ..self.device.clone()
        };
        let ready = ferricl_core::confine(device)?;
        catch_faults().map_err(|error| format!("cannot catch kernels' faults: {error}"))?;
        Ok((HostMemory::new(self), ready))
    }
}

impl Executor for Cpu {
    type Program = Program;

    const DEFERS: bool = true;
    const FOR_EACH: Option<ForEach> = Some(launch::for_each);

    fn load_program(&mut self, bytes: Bytes) -> Result<(Program, ProgramInfo), Failure> {
        let binary = Binary::read(&bytes).map_err(|error| Failure::new(CL_INVALID_BINARY, error.to_string()))?;
        if binary.dsp.is_some() {
            return Err(Failure::new(CL_INVALID_BINARY, "the program was built for the DSP"));
        }
        if binary.info.binary_type() != BinaryType::Executable {
            return Err(Failure::new(CL_INVALID_PROGRAM_EXECUTABLE, "the program has not been linked"));
        }
        Ok((Program::new(bytes, &binary), binary.info))
    }

    fn prepare(&mut self, program: &mut Program, launch: &Launch<'_>, host: &mut dyn Host) {
        drop(program.prepare(launch, host));
    }

    fn local_size(
        &mut self,
        program: &mut Program,
        launch: &Launch<'_>,
        host: &mut dyn Host,
    ) -> Result<[u64; 3], Failure> {
        let (plan, _) = program.prepare(launch, host)?;
        let mut size = plan.local_size;
        size.swap(0, plan.variant.interchanged_axis as usize);
        // A kernel that cannot tell gets groups of any size, but its program may ask only for those that its build allows.
        let allows = |global: u64, size: u64| launch.kernel.non_uniform_groups || global.is_multiple_of(size);
        let nearest = |axis: usize| (1..=size[axis]).rfind(|&size| allows(launch.size.global_size[axis], size));
        Ok(launch.size.local_size.unwrap_or([0, 1, 2].map(|axis| nearest(axis).unwrap_or(1))))
    }

    fn launch(&mut self, program: &mut Program, launch: &Launch<'_>, host: &mut dyn Host) -> Result<Progress, Failure> {
        let task = launch::prepare(self.streamed_bytes, program, launch, host)?;
        host.defer(task);
        Ok(Progress::Running)
    }
}
