//! A toy agent, which `docs/agents.md` walks through: `ferricl serve --agents toy`.
//!
//! Its device has memory of its own, and finishes each command at once. In place of a real processor and its compiler,
//! it borrows the CPU agent's way of running kernels.

mod memory;

use std::cell::RefCell;
use std::io::Read;
use std::ops::Range;
use std::process::ExitCode;
use std::rc::Rc;

use bytes::Bytes;
use ferricl_core::daemon::budget::CountedHeap;
use ferricl_core::host::{self, Executor};
use ferricl_core::plugin::{self, OneDevice};
use ferricl_core::{Backend, Command, Error, Failure, Operation, Payload, Reports, Reservation, Started, Transfer};
use ferricl_cpu::Cpu;
use ferricl_proto::agent::v1::WorkerReady;
use ferricl_proto::v1::{CreateBuffer, CreateQueue, Device, DeviceKind, KernelInfo, ProgramInfo};

use crate::memory::Buffer;

#[global_allocator]
static HEAP: CountedHeap = CountedHeap;

fn main() -> ExitCode {
    plugin::main(OneDevice, || ferricl_core::run_worker(start))
}

fn start() -> Started<Toy> {
    let cpu = Cpu::detect();
    let device = Device {
        kind: DeviceKind::Accelerator.into(),
        name: "toy".into(),
        global_memory_bytes: 1 << 30,
        max_allocation_bytes: 512 << 20,
        shared_addresses: None,
        ..cpu.device.clone()
    };
    let ready = ferricl_core::confine(device)?;
    ferricl_cpu::catch_faults()?;
    Ok((Toy { cpu }, WorkerReady { is_discrete: true, ..ready }))
}

struct Toy {
    cpu: Cpu,
}

type Program = Rc<RefCell<ferricl_cpu::Program>>;

impl Backend for Toy {
    /// The session orders the commands, so a device that runs one at a time needs no queues.
    type Queue = ();
    type Buffer = Buffer;
    type Program = Program;
    type Kernel = Program;

    fn create_queue(&mut self, _: &CreateQueue) -> Result<(), Failure> {
        Ok(())
    }

    fn create_buffer(&mut self, _: &CreateBuffer, reservation: Reservation) -> Result<Buffer, Failure> {
        Ok(Buffer::zeroed(reservation))
    }

    fn create_sub_buffer(&mut self, parent: &Buffer, bytes: Range<usize>) -> Result<Buffer, Failure> {
        Ok(parent.at(bytes.start))
    }

    fn create_program(&mut self, binary: Bytes) -> Result<(Program, ProgramInfo), Failure> {
        self.cpu.load_program(binary).map(|(program, info)| (Rc::new(RefCell::new(program)), info))
    }

    fn create_kernel(&mut self, program: &Program, _: &KernelInfo) -> Result<Program, Failure> {
        Ok(Rc::clone(program))
    }

    fn write(&mut self, to: Transfer<'_, Self>, payload: &mut Payload<'_>) -> Result<(), Error> {
        for run in to.region.extent.runs(to.part) {
            to.region.storage.access(run, |bytes| payload.read_exact(bytes))?;
        }
        Ok(())
    }

    fn read(&mut self, from: Transfer<'_, Self>) -> Result<usize, Error> {
        for run in from.region.extent.runs(from.part.clone()) {
            from.region.storage.access(run, |bytes| from.reports.send_bytes(from.command.event, bytes))?;
        }
        Ok(from.part.len())
    }

    fn execute(
        &mut self,
        command: &mut Command<Self>,
        what: Operation<Self>,
        reports: &mut Reports,
    ) -> Result<(), Error> {
        match what {
            Operation::Launch(launch) => host::run_launch(&mut self.cpu, command, launch, reports)?,
            Operation::Copy(regions) => {
                let [source, target] = *regions;
                for (from, to, count) in source.extent.runs_to(&target.extent) {
                    let copied = source.storage.access(from..from + count, |bytes| bytes.to_vec());
                    target.storage.access(to..to + count, |bytes| bytes.copy_from_slice(&copied));
                }
            }
            Operation::Fill(target, pattern) => {
                let repeat = |run: &mut [u8]| run.chunks_mut(pattern.len()).for_each(|it| it.copy_from_slice(&pattern));
                target.extent.runs(0..target.extent.bytes()).for_each(|run| target.storage.access(run, repeat));
            }
            // The session sends the rest only to a device whose description asks for them.
            _ => return Err(Failure::unsupported().into()),
        }
        Ok(())
    }
}
