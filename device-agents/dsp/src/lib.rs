//! The DSP device: Hexagon cores, emulated by qemu, and driven as a board's would be.
//!
//! Each core runs the monitor of `ferricl-dsp-monitor`. The host links a program into [`memory`] that all share,
//! puts a launch's arguments there, and sends each core a short [`message`]. Only [`emulator`] knows about qemu.

mod config;
mod cores;
mod device;
pub mod emulator;
mod firmware;
mod job;
mod link;
mod map;
mod memory;
mod message;
mod plugin;
mod program;
mod units;

use std::cell::RefCell;
use std::error::Error;
use std::process::ExitCode;
use std::rc::Rc;

use bytes::Bytes;
use ferricl_core::host::{DeviceBlock, Ended, Executor, HostMemory};
use ferricl_core::{Failure, Host, Launch, Progress, Wait};
use ferricl_proto::v1::{Device, ProgramInfo};

use config::Config;
use cores::Cores;
use emulator::Emulator;
use memory::Memory;
pub use plugin::DspPlugin;
pub use program::Program;

pub struct Dsp {
    device: Device,
    memory: Rc<Memory>,
    cores: Rc<RefCell<Cores>>,
}

impl Dsp {
    /// Reads the configuration. A core starts only when there is work for it.
    pub fn power_on() -> Result<Self, Box<dyn Error>> {
        let config = Config::from_environment()?;
        let memory = Memory::new(config.map.clone())?;
        let remote = Emulator::start(config.cores, memory.file())?;
        let mut cores = Cores::new(Box::new(remote), &memory, &config)?;
        if std::env::var_os(config::SELF_TEST_VARIABLE).is_some() && !cores.self_test()? {
            return Err(format!("{} cannot run a core", emulator::qemu()?.display()).into());
        }
        Ok(Self { device: device::describe(&config, &memory), memory, cores: Rc::new(RefCell::new(cores)) })
    }

    /// Serves one session.
    pub fn serve(self) -> ExitCode {
        let device = Device { tracks_changes: true, ..self.device.clone() };
        ferricl_core::run_worker(|| Ok((HostMemory::new(self), ferricl_core::confine(device)?)))
    }
}

impl Executor for Dsp {
    type Program = Program;

    fn load_program(&mut self, binary: Bytes) -> Result<(Program, ProgramInfo), Failure> {
        Program::load(&binary, &self.memory, &self.cores)
    }

    fn launch(&mut self, program: &mut Program, launch: &Launch<'_>, _: &mut dyn Host) -> Result<Progress, Failure> {
        let job = job::for_launch(launch, &program.entries[launch.kernel_index], &self.memory)?;
        self.cores.borrow_mut().submit(job);
        Ok(Progress::Running)
    }

    fn poll(&mut self, wait: Wait) -> (Vec<u8>, Vec<Ended>) {
        self.cores.borrow_mut().poll(wait)
    }

    fn allocate(&mut self, size: usize, on_chip: bool) -> Result<Option<Box<dyn DeviceBlock>>, Failure> {
        Ok(Some(Box::new(self.memory.allocate_buffer(size, on_chip)?)))
    }
}

/// Loads programs as a worker does, but with no cores.
pub struct Linker(Rc<Memory>, link::Runtime);

impl Linker {
    pub fn new() -> Result<Self, Box<dyn Error>> {
        let memory = Memory::new(Config::from_environment()?.map)?;
        let runtime = link::Runtime::load(&memory).map_err(|failure| failure.to_string())?;
        Ok(Self(memory, runtime))
    }

    pub fn check(&self, binary: &Bytes) -> Result<(), Failure> {
        program::place(binary, &self.0, &self.1, &[]).map(drop)
    }
}

/// The configured memory map, as a linker script. For a board, that is the script of one core's firmware.
pub fn linker_script(core: usize) -> Result<String, String> {
    let map = Config::from_environment()?.map;
    if map.is_board() || core > 0 { firmware::linker_script(&map, core) } else { Ok(map.linker_script()) }
}

/// Links the firmware of one core of the configured map.
pub fn link_firmware(core: usize, port: Option<&str>, objects: &[Vec<u8>]) -> Result<Vec<u8>, String> {
    firmware::build(&Config::from_environment()?.map, core, port, objects)
}
