//! Emulated cores: each is a qemu process, which closes a sandbox of its own before it becomes qemu.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::ioctl_fionbio;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::config::Config;
use crate::launcher::{self, Power};
use crate::links::Links;
use crate::shared::Shared;

/// The arguments that make the worker's executable a launcher, or a core.
pub const LAUNCH_CORES: &str = "launch-cores";
pub const BECOME_CORE: &str = "become-core";

struct Emulator {
    memory: OwnedFd,
    process: Option<Child>,
}

fn emulated() -> Result<ferricl_dsp_monitor::Emulated, String> {
    let processor = Config::from_environment()?.map.processor;
    ferricl_dsp_monitor::emulated(processor).ok_or("this processor cannot be emulated".into())
}

/// Looks for an emulator where packages put it, and then on the `PATH`.
pub(crate) fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let dirs = ["/usr/bin".into(), "/usr/local/bin".into()].into_iter().chain(std::env::split_paths(&path));
    dirs.map(|dir| dir.join(program)).find(|file| file.is_absolute() && file.is_file())
}

pub(crate) fn qemu() -> Result<PathBuf, String> {
    let program = emulated()?.program;
    let chosen = std::env::var_os("FERRICL_DSP_QEMU").map(PathBuf::from).or_else(|| find(program));
    let name = chosen.as_deref().unwrap_or(program.as_ref());
    let missing = format!("{} is missing: install qemu-user, or set FERRICL_DSP_QEMU", name.display());
    chosen.filter(|path| path.is_file()).ok_or(missing)
}

/// Makes the cores' memory, and their launcher.
pub(crate) fn prepare(config: &Config) -> Result<(Links, Shared), Box<dyn Error>> {
    qemu()?;
    let (shared, mut launcher) = (Shared::in_file(&config.map)?, Command::new(std::env::current_exe()?));
    launcher.arg(LAUNCH_CORES);
    Ok((Links::launch(launcher, &vec![shared.file(); config.cores as usize])?, shared))
}

impl Power for Emulator {
    fn start(&mut self) -> Result<OwnedFd, String> {
        let mut start = || -> io::Result<OwnedFd> {
            let (link, far_end) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
            ioctl_fionbio(&link, true)?;
            let mut core = Command::new(std::env::current_exe()?);
            self.process = Some(core.arg(BECOME_CORE).stdin(far_end).stdout(self.memory.try_clone()?).spawn()?);
            Ok(link)
        };
        start().map_err(|error| format!("cannot run the emulator: {error}"))
    }

    fn stop(&mut self) -> Result<(), String> {
        let Some(mut process) = self.process.take() else { return Ok(()) };
        process.kill().and_then(|()| process.wait()).map(drop).map_err(|error| error.to_string())
    }
}

/// The launcher's `main`.
pub fn launch_cores() -> Result<(), Box<dyn Error>> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(launcher::serve(|_, memory| Emulator { memory, process: None })?)
}

/// A core's `main`. It returns only if the core cannot start.
pub fn become_core() -> Box<dyn Error> {
    let run = || -> Result<io::Error, Box<dyn Error>> {
        let (qemu, mut monitor) = (qemu()?, File::from(memfd_create("monitor", MemfdFlags::empty())?));
        let emulated = emulated()?;
        monitor.write_all(emulated.image)?;
        ferricl_sandbox::confine_emulator(&qemu)?;
        Ok(Command::new(qemu)
            .env_clear()
            .args(emulated.arguments)
            .arg(format!("/proc/self/fd/{}", monitor.as_raw_fd()))
            .exec())
    };
    run().map_or_else(|error| error, Into::into)
}
