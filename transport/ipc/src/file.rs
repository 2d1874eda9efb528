//! Files of shared memory, such as the one that `ShareMemory` gives a buffer.

use std::io;
#[cfg(target_os = "linux")]
use std::os::fd::OwnedFd;

#[cfg(target_os = "linux")]
use rustix::fs::{self, MemfdFlags, SealFlags};
#[cfg(target_os = "linux")]
use rustix::process::{Resource, getrlimit};

/// The alignment of every buffer: that of the largest OpenCL C type.
pub const BUFFER_ALIGNMENT: usize = 128;

pub const HUGE_PAGE: usize = 2 << 20;

/// Linux 6.1 has it; the `libc` crate does not for every target.
#[cfg(target_os = "linux")]
const MADV_COLLAPSE: libc::c_int = 25;

pub struct Layout {
    pub length: usize,
    /// How many bytes come before the buffer's, whose end is then next to a guard page.
    pub lead: usize,
}

impl Layout {
    pub fn of(size: usize, page_size: usize) -> Self {
        let length = size.next_multiple_of(page_size);
        Self { length, lead: length - size.next_multiple_of(BUFFER_ALIGNMENT) }
    }
}

/// A file in memory whose length cannot change. A peer that could shrink it could raise `SIGBUS` here.
#[cfg(target_os = "linux")]
pub fn sealed(name: &str, length: u64) -> io::Result<OwnedFd> {
    check_length(length)?;
    let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, length)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// Asks for a huge page, which Linux gives to shared memory only in this way, and only where a page has been touched.
///
/// # Safety
///
/// A file must be mapped at the [`HUGE_PAGE`] bytes from `start` on.
#[cfg(target_os = "linux")]
pub unsafe fn make_huge(start: *mut u8) {
    // SAFETY: the caller's promise. The advice changes no byte.
    unsafe {
        start.read_volatile();
        libc::madvise(start.cast(), HUGE_PAGE, MADV_COLLAPSE);
    }
}

/// Fails if a file may not grow this long. Linux would answer the attempt with `SIGXFSZ`, which kills the process.
#[cfg(target_os = "linux")]
pub fn check_length(length: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(most) if length > most => Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it needs a file of {length} bytes, and `ulimit -f` allows {most}"),
        )),
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
pub fn check_length(_length: u64) -> io::Result<()> {
    Ok(())
}
