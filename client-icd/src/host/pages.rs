//! Host memory of the library's own, which costs nothing until it is touched.

use std::io;

/// Pages of zeros.
pub struct Pages {
    address: usize,
    size: usize,
}

impl Pages {
    pub fn new(size: usize) -> io::Result<Self> {
        Self::map(0, size, 0)
    }

    /// Fails with `AlreadyExists` if the program has something there.
    pub fn at(address: usize, size: usize) -> io::Result<Self> {
        let pages = Self::map(address, size, libc::MAP_FIXED_NOREPLACE)?;
        // Kernels before 4.17 take the address as a hint.
        if pages.address == address { Ok(pages) } else { Err(io::ErrorKind::AlreadyExists.into()) }
    }

    fn map(address: usize, size: usize, flags: i32) -> io::Result<Self> {
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let hint = std::ptr::without_provenance_mut(address);
        // SAFETY: without `MAP_FIXED`, the call replaces nothing.
        let mapped = unsafe { libc::mmap(hint, size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        if mapped == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { address: mapped.expose_provenance(), size })
    }

    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every region within it keeps it alive.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.address), self.size) };
    }
}
