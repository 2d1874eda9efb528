//! A board's cores: remoteproc powers them, rpmsg carries their messages, and a reserved region is their memory.

mod install;
mod region;
mod remoteproc;
mod sysfs;

use std::error::Error;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

pub(crate) use self::install::install_firmware;
use self::remoteproc::Remoteproc;
use crate::config::Board;
use crate::launcher::{self, Power};
use crate::links::Links;
use crate::map::Map;
use crate::shared::Shared;

/// The argument that makes the worker's executable the launcher of a board's cores.
pub const LAUNCH_BOARD: &str = "launch-board";

/// Takes the configured cores and their memory, in which an earlier session's bytes may remain.
pub(crate) fn take(board: &Board, map: &Map) -> Result<(Links, Shared), Box<dyn Error>> {
    let locks = board.cores.iter().map(|core| Remoteproc::find(board, core)?.lock()).collect::<Result<Vec<_>, _>>()?;
    let shared = region::map(board, map)?;
    // The daemon kills a worker's whole process group, and the launcher must outlive that to stop the cores. Until it
    // has, it holds their locks, and keeps Linux from reusing a dma-heap's pages.
    let mut launcher = Command::new(std::env::current_exe()?);
    launcher.arg(LAUNCH_BOARD).process_group(0).stdout(shared.file().try_clone_to_owned()?).stderr(Stdio::null());
    Ok((Links::launch(launcher, &Vec::from_iter(locks.iter().map(AsFd::as_fd)))?, shared))
}

/// A core, and its lock.
struct Locked {
    core: Result<Remoteproc, String>,
    _lock: OwnedFd,
}

impl Power for Locked {
    fn start(&mut self) -> Result<OwnedFd, String> {
        self.core.as_mut().map_err(|reason| reason.clone())?.start()
    }

    fn stop(&mut self) -> Result<(), String> {
        self.core.as_mut().map_or(Ok(()), Power::stop)
    }
}

/// The launcher's `main`.
pub fn launch_cores() -> Result<(), Box<dyn Error>> {
    let board = Board::from_environment()?.ok_or("no board is configured")?;
    Ok(launcher::serve(|number, _lock| Locked { core: Remoteproc::find(&board, &board.cores[number]), _lock })?)
}
