//! The DSP device: a board's coprocessors, or cores that qemu emulates.
//!
//! Each core runs the monitor of `ferricl-dsp-monitor`. The host links a program into [`memory`] that all share,
//! puts a launch's arguments there, and sends each core a short [`message`] over its link. Only [`board`] and
//! [`emulator`] know how a core is started, and where that memory comes from.

pub mod board;
mod config;
mod cores;
mod device;
pub mod emulator;
mod firmware;
mod handshake;
mod job;
mod launcher;
mod link;
mod links;
mod map;
mod memory;
mod message;
mod plugin;
mod program;
mod shared;
mod units;

use std::cell::RefCell;
use std::error::Error;
use std::process::ExitCode;
use std::rc::Rc;

use bytes::Bytes;
use ferricl_abi::dsp::{self, UnitKernel};
use ferricl_core::host::{DeviceBlock, Ended, Executor, HostMemory};
use ferricl_core::{Failure, Host, Launch, Progress, Wait};
use ferricl_proto::agent::v1::WorkerReady;
use ferricl_proto::v1::{Device, ProgramInfo};

use config::{Board, Config};
use cores::Cores;
use links::Links;
use memory::Memory;
pub use plugin::DspPlugin;
pub use program::Program;
use shared::Shared;

pub struct Dsp {
    device: Device,
    memory: Rc<Memory>,
    cores: Rc<RefCell<Cores>>,
    /// Why a board cannot be used now. Such a device is only described.
    failure: String,
}

impl Dsp {
    /// Reads the configuration. A board's cores start now, and an emulated core only when there is work for it.
    pub fn power_on() -> Result<Self, Box<dyn Error>> {
        let config = Config::from_environment()?;
        if config.map.is_board() {
            return Self::on_board(&config).or_else(|failure| {
                let described = Self::new(&config, Links::default(), Shared::in_file(&config.map)?, Vec::new())?;
                Ok(Self { failure: failure.to_string(), ..described })
            });
        }
        let (mut links, shared) = emulator::prepare(&config)?;
        if std::env::var_os(config::SELF_TEST_VARIABLE).is_some() {
            let qemu = emulator::qemu()?;
            handshake::greet(&mut links, 1, &config)
                .map_err(|reason| format!("{} cannot run a core: {reason}", qemu.display()))?;
            handshake::dismiss(&mut links, 0)?;
        }
        Self::new(&config, links, shared, Vec::new())
    }

    fn on_board(config: &Config) -> Result<Self, Box<dyn Error>> {
        let board =
            Board::from_environment()?.ok_or("the memory map is a board's: name its cores in `dsp.remoteproc`")?;
        if board.cores.len() != config.map.cores.len() {
            return Err("the memory map no longer has a `[[cores]]` for each of `dsp.remoteproc`".into());
        }
        let (mut links, shared) = board::take(&board, &config.map)?;
        let kernels = handshake::greet(&mut links, board.cores.len(), config)?;
        Self::new(config, links, shared, kernels)
    }

    fn new(config: &Config, links: Links, shared: Shared, kernels: Vec<UnitKernel>) -> Result<Self, Box<dyn Error>> {
        let memory = Memory::new(config.map.clone(), shared);
        let mut cores = Cores::new(links, &memory, config)?;
        cores.firmware_kernels = kernels;
        let (device, cores) = (device::describe(config, &memory), Rc::new(RefCell::new(cores)));
        Ok(Self { device, memory, cores, failure: String::new() })
    }

    /// Serves one session.
    pub fn serve(self) -> ExitCode {
        let (device, failure) = (Device { tracks_changes: true, ..self.device.clone() }, self.failure.clone());
        let resident_unit = match &self.cores.borrow().firmware_kernels[..] {
            [] => Bytes::new(),
            kernels => dsp::firmware_binary(self.memory.map.processor, kernels),
        };
        ferricl_core::run_worker(|| {
            Ok((HostMemory::new(self), WorkerReady { failure, resident_unit, ..ferricl_core::confine(device)? }))
        })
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
        self.memory.allocate_buffer(size, on_chip).map(Some)
    }
}

/// Loads programs as a worker does, but with no cores.
pub struct Linker(Rc<Memory>, link::Runtime);

impl Linker {
    pub fn new() -> Result<Self, Box<dyn Error>> {
        let map = Config::from_environment()?.map;
        let memory = Memory::new(map.clone(), Shared::in_file(&map)?);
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
