//! Watches a process through `ptrace`, to learn what its sandbox refuses. It needs Linux 5.3.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use libc::{c_int, c_uint, pid_t};
use syscalls::Sysno;

/// What a process did once its sandbox had closed.
#[derive(Default)]
pub struct Trace {
    pub succeeded: bool,
    /// The paths that it was told do not exist.
    pub absent: BTreeSet<PathBuf>,
    /// The paths for which it was told that it has no permission.
    pub forbidden: BTreeSet<PathBuf>,
    pub opened: BTreeSet<PathBuf>,
    /// The system calls that failed as a filtered one does.
    pub refused_calls: BTreeSet<&'static str>,
}

/// Runs `command` to its end. The calling process must have no other child.
pub fn trace(command: &mut Command) -> io::Result<Trace> {
    const OPTIONS: c_int = libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_EXITKILL;
    // SAFETY: the closure makes one system call.
    let first = unsafe { command.pre_exec(|| request(libc::PTRACE_TRACEME, 0, 0, 0)) }.spawn()?.id().cast_signed();
    request(libc::PTRACE_SETOPTIONS, wait()?.0, 0, OPTIONS.cast_unsigned() as usize)?;
    request(libc::PTRACE_SYSCALL, first, 0, 0)?;
    let mut tracer = Tracer::default();
    loop {
        let (thread, status) = wait()?;
        let signal = match libc::WIFSTOPPED(status).then(|| libc::WSTOPSIG(status)) {
            None if thread == first => return Ok(Trace { succeeded: status == 0, ..tracer.trace }),
            None => continue,
            Some(signal) if signal == libc::SIGTRAP | 0x80 => tracer.note_call(thread).map(|()| 0)?,
            // An event of tracing, or a new thread's first stop.
            Some(libc::SIGTRAP | libc::SIGSTOP) => 0,
            Some(signal) => signal.cast_unsigned(),
        };
        // Another thread may have ended the process meanwhile.
        drop(request(libc::PTRACE_SYSCALL, thread, 0, signal as usize));
    }
}

#[derive(Default)]
struct Tracer {
    trace: Trace,
    is_confined: bool,
    /// The call that each thread is in, and its path.
    calls: HashMap<pid_t, (Sysno, Option<PathBuf>)>,
}

impl Tracer {
    fn note_call(&mut self, thread: pid_t) -> io::Result<()> {
        // SAFETY: the type holds only integers.
        let mut info: libc::ptrace_syscall_info = unsafe { std::mem::zeroed() };
        match request(libc::PTRACE_GET_SYSCALL_INFO, thread, size_of_val(&info), (&raw mut info).expose_provenance()) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(()),
            other => other?,
        }
        // SAFETY: the same.
        let (entry, exit) = unsafe { (info.u.entry, info.u.exit) };
        if info.op == libc::PTRACE_SYSCALL_INFO_ENTRY {
            if let Some(call) = usize::try_from(entry.nr).ok().and_then(Sysno::new) {
                self.calls.insert(thread, (call, path_index(call).and_then(|at| read_path(thread, entry.args[at]))));
            }
        } else if let Some((call, path)) = self.calls.remove(&thread) {
            let (trace, error) = (&mut self.trace, (exit.is_error != 0).then(|| c_int::try_from(-exit.sval).ok()));
            match error.flatten() {
                _ if !self.is_confined => self.is_confined = call == Sysno::seccomp,
                None if call.name().starts_with("open") => trace.opened.extend(path),
                Some(libc::ENOENT) => trace.absent.extend(path),
                Some(libc::EACCES) => trace.forbidden.extend(path),
                Some(libc::EPERM) => drop(trace.refused_calls.insert(call.name())),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Which argument is a path.
fn path_index(call: Sysno) -> Option<usize> {
    match call.name() {
        "access" | "execve" | "lstat" | "open" | "readlink" | "stat" | "statfs" => Some(0),
        "faccessat" | "faccessat2" | "fstatat" | "newfstatat" | "openat" | "readlinkat" | "statx" => Some(1),
        _ => None,
    }
}

fn read_path(thread: pid_t, address: u64) -> Option<PathBuf> {
    let mut bytes = [0; 4096];
    File::open(format!("/proc/{thread}/mem")).ok()?.read_at(&mut bytes, address).ok()?;
    let path = PathBuf::from(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes()));
    path.is_absolute().then_some(path)
}

fn request(request: c_uint, thread: pid_t, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the only request here that writes to memory is given an address and its size.
    if unsafe { libc::ptrace(request, thread, address, data) } < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The next thread to stop or end, and its status.
fn wait() -> io::Result<(pid_t, c_int)> {
    let mut status = 0;
    // SAFETY: the pointer is to an integer.
    match unsafe { libc::waitpid(-1, &mut status, libc::__WALL) } {
        -1 => Err(io::Error::last_os_error()),
        thread => Ok((thread, status)),
    }
}
