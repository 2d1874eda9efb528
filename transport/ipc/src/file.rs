//! Files of shared memory, such as the one that `ShareMemory` gives a buffer.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};

/// The alignment of every buffer: that of the largest OpenCL C type.
pub const BUFFER_ALIGNMENT: usize = 128;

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
pub fn sealed(name: &str, length: u64) -> io::Result<OwnedFd> {
    check_length(length)?;
    let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, length)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// Fails if a file may not grow this long. Linux would answer the attempt with `SIGXFSZ`, which kills the process.
pub fn check_length(length: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(most) if length > most => Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it needs a file of {length} bytes, and `ulimit -f` allows {most}"),
        )),
        _ => Ok(()),
    }
}
