//! What a driver takes for granted in its process: a home, standard output, signals and an exit.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::{env, io, ptr};

use rustix::fs::{self, FallocateFlags, MemfdFlags, OFlags};

/// Output that has been sent is given back to the system in steps of this size.
const FORGET_BYTES: u64 = 1 << 20;

/// The name of the kernel that a crash is blamed on. It ends at a zero byte, or fills the array.
static BLAMED: [AtomicU8; 128] = [const { AtomicU8::new(0) }; 128];

/// Points drivers' caches and temporary files at `dir`. The sandbox has just found this to be the only thread.
pub fn make_home(dir: &Path) {
    for name in ["HOME", "TMPDIR", "XDG_CACHE_HOME"] {
        // SAFETY: no other thread exists.
        unsafe { env::set_var(name, dir) };
    }
    // SAFETY: the same.
    unsafe { env::set_var("PATH", "/usr/bin:/bin") };
}

/// Ends the process without the driver's exit handlers, which may wait for a kernel that never ends.
pub fn exit(success: bool) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(i32::from(!success)) }
}

pub fn blame(kernel: &str) {
    BLAMED.iter().zip(kernel.bytes().chain([0])).for_each(|(place, byte)| place.store(byte, Relaxed));
}

/// Ends the session for a fault in the driver. It allocates nothing, so a signal handler may call it.
pub fn report_fault(what: std::fmt::Arguments<'_>) -> ! {
    let name = BLAMED.each_ref().map(|byte| byte.load(Relaxed));
    match name.split(|&byte| byte == 0).next().and_then(|name| str::from_utf8(name).ok()).unwrap_or_default() {
        "" => ferricl_core::report_fault(what, &[]),
        name => ferricl_core::report_fault(format_args!("{what}, in kernel `{name}` or a command after it"), &[]),
    }
}

/// Has a crash end the session with a reason. Drivers catch `SIGFPE` themselves, for division by zero.
pub fn report_crashes() -> io::Result<()> {
    extern "C" fn report(signal: libc::c_int, _: *mut libc::siginfo_t, _: *mut libc::c_void) {
        let name = match signal {
            libc::SIGSEGV => "SIGSEGV",
            libc::SIGBUS => "SIGBUS",
            _ => "SIGILL",
        };
        report_fault(format_args!("the OpenCL driver crashed with {name}"));
    }
    // SAFETY: the handler allocates nothing.
    unsafe { ferricl_core::catch_signals(&[libc::SIGSEGV, libc::SIGBUS, libc::SIGILL], report) }
}

/// Standard output, where a driver writes what kernels print.
///
/// It is a file in memory and not a pipe, because a driver may write from the thread that would have to empty the pipe.
pub struct Printed {
    file: File,
    taken: u64,
    forgotten: u64,
    piece: Vec<u8>,
}

impl Printed {
    pub fn capture() -> io::Result<Self> {
        let file = File::from(fs::memfd_create("printed", MemfdFlags::CLOEXEC)?);
        fs::fcntl_setfl(&file, OFlags::APPEND)?;
        rustix::stdio::dup2_stdout(&file)?;
        Ok(Self { file, taken: 0, forgotten: 0, piece: vec![0; 64 << 10] })
    }

    /// Passes on what has been written since the last call.
    pub fn take(&mut self, mut send: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        // SAFETY: a null stream means every stream.
        unsafe { libc::fflush(ptr::null_mut()) };
        while let count @ 1.. = self.file.read_at(&mut self.piece, self.taken)? {
            self.taken += count as u64;
            send(&self.piece[..count])?;
        }
        if self.taken - self.forgotten > FORGET_BYTES {
            fs::fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, self.taken)?;
            self.forgotten = self.taken;
        }
        Ok(())
    }
}
