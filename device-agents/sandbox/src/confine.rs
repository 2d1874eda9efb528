//! Closes the layers of the sandbox, in order.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
    path_beneath_rules,
};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};

use crate::seccomp::{self, Policy};

/// The most private memory of an emulator, with its translated code.
const EMULATOR_MEMORY_BYTES: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("only `ferricl` can start this program: its standard input must be a socket")]
    NoDaemon,
    #[error("the sandbox cannot close: a thread was started before it")]
    Threads,
    #[error("the sandbox cannot close: the kernel refuses a seccomp filter: {0}")]
    Seccomp(#[from] seccompiler::Error),
    #[error("{0} names {1:?}, which is no system call of this machine")]
    UnknownCall(&'static str, String),
    #[error("the sandbox cannot close: {0}")]
    System(#[from] io::Error),
}

/// The socket to the daemon, which is this process's standard input.
pub fn control_socket() -> Result<UnixStream, Error> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().map_err(|_| Error::NoDaemon)?;
    Ok(socket)
}

/// Confines a worker that may write to `memory_bytes` of memory, and ties its life to the
/// daemon's. Returns a sentence for each layer that the kernel lacks.
pub fn confine_worker(memory_bytes: u64) -> Result<Vec<String>, Error> {
    let missing = isolate()?;
    limit(Resource::Data, memory_bytes)?;
    seccomp::restrict(Policy::Computation)?;
    Ok(missing)
}

/// Confines a process that is about to become `emulator`, which may read only itself and the
/// system's libraries. What it emulates must give up even those, by limiting its descriptors to none.
pub fn confine_emulator(emulator: &Path) -> Result<(), Error> {
    let system = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache", "/proc/self/maps"];
    isolate_but_for(&[&system.map(Path::new)[..], &[emulator]].concat())?;
    limit(Resource::Data, EMULATOR_MEMORY_BYTES)?;
    Ok(seccomp::restrict(Policy::Emulator)?)
}

/// Closes every layer but seccomp.
pub(crate) fn isolate() -> Result<Vec<String>, Error> {
    isolate_but_for(&[])
}

fn isolate_but_for(readable: &[&Path]) -> Result<Vec<String>, Error> {
    let parent = prepare()?;
    let allowed = readable.iter().map(|path| (path, AccessFs::ReadFile | AccessFs::Execute));
    let missing = [
        enter_namespaces().map_err(|cause| format!("user namespaces are unavailable: {cause}")),
        deny_files(allowed).map_err(|cause| format!("Landlock is unavailable: {cause}")),
    ];
    // Last, because a change of credentials clears it.
    die_with(parent)?;
    Ok(missing.into_iter().filter_map(Result::err).collect())
}

/// Prepares the process for the layers, and returns its parent.
pub(crate) fn prepare() -> Result<Option<Pid>, Error> {
    // Namespaces and Landlock bind the calling thread alone.
    if fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1) {
        return Err(Error::Threads);
    }
    let parent = process::getppid();
    // When memory runs out, the kernel should take this process before the daemon.
    drop(fs::write("/proc/self/oom_score_adj", "500"));
    limit(Resource::Core, 0)?;
    Ok(parent)
}

pub(crate) fn die_with(parent: Option<Pid>) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != parent {
        return Err(io::Error::other("the parent process has gone"));
    }
    Ok(())
}

/// Sets a limit for good, or keeps the hard limit if that is lower.
pub(crate) fn limit(resource: Resource, value: u64) -> io::Result<()> {
    let value = Some(process::getrlimit(resource).maximum.map_or(value, |most| most.min(value)));
    Ok(process::setrlimit(resource, Rlimit { current: value, maximum: value })?)
}

pub(crate) fn enter_namespaces() -> io::Result<()> {
    let kinds = libc::CLONE_NEWUSER | libc::CLONE_NEWNET | libc::CLONE_NEWIPC;
    // SAFETY: none of these flags affects the process's memory or descriptors.
    match unsafe { libc::unshare(kinds) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn deny_files(
    allowed: impl Iterator<Item = (impl AsRef<Path>, BitFlags<AccessFs>)>,
) -> Result<(), Box<dyn std::error::Error>> {
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(allowed.flat_map(|(path, access)| path_beneath_rules([path], access)))?
        .restrict_self()?;
    match status.ruleset {
        RulesetStatus::NotEnforced => Err("the kernel does not have it enabled".into()),
        _ => Ok(()),
    }
}
