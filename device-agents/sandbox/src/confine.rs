//! Closes the layers of the sandbox, in order.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{fs, io};

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetStatus, Scope};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};

use crate::syscalls::{self, Policy};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("only `ferricl` can start this program: its standard input must be a socket")]
    NoDaemon,
    #[error("the sandbox cannot close: a thread was started before it")]
    Threads,
    #[error("the sandbox cannot close: the kernel refuses a seccomp filter: {0}")]
    Seccomp(#[from] seccompiler::Error),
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
    syscalls::restrict(Policy::Leaf)?;
    Ok(missing)
}

/// Closes every layer but seccomp.
pub(crate) fn isolate() -> Result<Vec<String>, Error> {
    // Namespaces and Landlock bind the calling thread alone.
    if fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1) {
        return Err(Error::Threads);
    }
    let parent = process::getppid();
    // When memory runs out, the kernel should take this process before the daemon.
    drop(fs::write("/proc/self/oom_score_adj", "500"));
    limit(Resource::Core, 0)?;
    let missing = [
        enter_namespaces().map_err(|cause| format!("user namespaces are unavailable: {cause}")),
        deny_files().map_err(|cause| format!("Landlock is unavailable: {cause}")),
    ];
    // Last, because a change of credentials clears it.
    die_with(parent)?;
    Ok(missing.into_iter().filter_map(Result::err).collect())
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

fn enter_namespaces() -> io::Result<()> {
    let kinds = libc::CLONE_NEWUSER | libc::CLONE_NEWNET | libc::CLONE_NEWIPC;
    // SAFETY: none of these flags affects the process's memory or descriptors.
    match unsafe { libc::unshare(kinds) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn deny_files() -> Result<(), Box<dyn std::error::Error>> {
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .restrict_self()?;
    match status.ruleset {
        RulesetStatus::NotEnforced => Err("the kernel does not have it enabled".into()),
        _ => Ok(()),
    }
}
