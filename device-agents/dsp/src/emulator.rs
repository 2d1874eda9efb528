//! [`RemoteProcessors`] made of qemu processes, one for each core.
//!
//! A sandboxed worker cannot start a process, so it first starts a launcher, which does nothing but start and stop
//! cores when asked. Each core closes a sandbox of its own before it becomes qemu.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use ferricl_ipc::descriptors;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, set_parent_process_death_signal, waitid};

use crate::cores::{Event, RemoteProcessors};
use crate::message::REPLY_BYTES;

/// The arguments that make the worker's executable a launcher, or a core.
pub const LAUNCH_CORES: &str = "launch-cores";
pub const BECOME_CORE: &str = "become-core";

const START: u8 = b'S';
const STOP: u8 = b'K';

pub(crate) struct Emulator {
    /// No core from this one on has ever run, so none needs watching.
    started: usize,
    cores: Vec<Channels>,
}

struct Channels {
    /// Messages to and from the monitor.
    link: OwnedFd,
    /// Requests to the launcher, which answers with a byte whenever the core has stopped.
    power: UnixStream,
}

fn emulated() -> Result<ferricl_dsp_monitor::Emulated, String> {
    let processor = crate::config::Config::from_environment()?.map.processor;
    ferricl_dsp_monitor::emulated(processor).ok_or("this processor cannot be emulated".into())
}

pub(crate) fn qemu() -> Result<PathBuf, String> {
    let program = emulated()?.program;
    let chosen = std::env::var_os("FERRICL_DSP_QEMU").map(|path| vec![path.into()]);
    let places: Vec<PathBuf> =
        chosen.unwrap_or(["/usr/bin", "/usr/local/bin"].map(|dir| PathBuf::from(dir).join(program)).into());
    let missing = format!("{} is missing: install qemu-user, or set FERRICL_DSP_QEMU", places[0].display());
    places.into_iter().find(|path| path.is_file()).ok_or(missing)
}

impl Emulator {
    pub fn start(cores: u32, memory: BorrowedFd<'_>) -> Result<Self, Box<dyn Error>> {
        qemu()?;
        let (to_launcher, from_worker) = UnixStream::pair()?;
        let mut launcher = Command::new(std::env::current_exe()?);
        launcher.arg(LAUNCH_CORES).stdin(OwnedFd::from(from_worker)).stdout(memory.try_clone_to_owned()?).spawn()?;
        let channel = |_| -> io::Result<Channels> {
            let (link, far_link) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
            let (power, far_power) = UnixStream::pair()?;
            descriptors::send(&to_launcher, [far_link.as_fd(), far_power.as_fd()])?;
            Ok(Channels { link, power })
        };
        Ok(Self { started: 0, cores: (0..cores).map(channel).collect::<io::Result<_>>()? })
    }
}

impl RemoteProcessors for Emulator {
    fn start(&mut self, core: usize) -> io::Result<()> {
        self.started = self.started.max(core + 1);
        self.cores[core].power.write_all(&[START])
    }

    fn stop(&mut self, core: usize) -> io::Result<()> {
        self.cores[core].power.write_all(&[STOP])
    }

    fn send(&mut self, core: usize, message: &[u8]) -> io::Result<()> {
        Ok(send(&self.cores[core].link, message, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).map(drop)?)
    }

    fn receive(&mut self, also: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> io::Result<Vec<(usize, Event)>> {
        let channels =
            self.cores[..self.started].iter().flat_map(|channels| [channels.link.as_fd(), channels.power.as_fd()]);
        let mut watched: Vec<_> =
            channels.chain(also).map(|channel| PollFd::from_borrowed_fd(channel, PollFlags::IN)).collect();
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
        let mut events = Vec::new();
        for (core, ready) in watched.as_chunks::<2>().0.iter().enumerate() {
            let mut bytes = [0; REPLY_BYTES];
            // A core's last messages are delivered before its stop.
            let Some(channel) = ready.iter().position(|channel| !channel.revents().is_empty()) else { continue };
            match recv(&ready[channel], &mut bytes, RecvFlags::DONTWAIT)?.0 {
                0 if channel == 1 => return Err(io::Error::other("the launcher of the cores has gone")),
                _ if channel == 1 => events.push((core, Event::Stopped)),
                count => events.push((core, Event::Message(bytes[..count].to_vec()))),
            }
        }
        Ok(events)
    }
}

/// The launcher's `main`. Its standard output is the shared memory.
pub fn launch_cores() -> Result<(), Box<dyn Error>> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    std::thread::scope(|threads| {
        while let Some([link, power]) = descriptors::receive(io::stdin())? {
            threads.spawn(move || {
                supervise_core(&link, power.into()).inspect_err(|error| eprintln!("a core is lost: {error}"))
            });
        }
        Ok(())
    })
}

fn supervise_core(link: &OwnedFd, mut power: UnixStream) -> io::Result<()> {
    let mut request = [0];
    while power.read(&mut request)? > 0 {
        if request != [START] {
            continue;
        }
        let mut core =
            Command::new(std::env::current_exe()?).arg(BECOME_CORE).stdin(Stdio::from(link.try_clone()?)).spawn()?;
        // A pidfd would do this, but came only in Linux 5.3.
        let (pid, (ended, running)) = (Pid::from_child(&core), io::pipe()?);
        let watcher = std::thread::spawn(move || {
            let _running = running;
            retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)).is_ok()
        });
        let mut watched = [PollFd::new(&ended, PollFlags::IN), PollFd::new(&power, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, None))?;
        core.kill()?;
        drop(watcher.join());
        core.wait()?;
        // The next monitor must not find messages that were meant for this one.
        while recv(link, &mut [0], RecvFlags::DONTWAIT).is_ok_and(|(count, _)| count > 0) {}
        power.write_all(&[STOP])?;
    }
    Ok(())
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
