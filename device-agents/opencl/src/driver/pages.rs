//! Pages of the worker's that only the driver reads and writes.

use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::{io, ptr};

use ferricl_core::Failure;
use opencl_sys::CL_MEM_OBJECT_ALLOCATION_FAILURE;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::context::Result;

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

pub struct HostPages {
    address: usize,
    size: usize,
}

impl HostPages {
    /// Zeros, which take no memory until they are touched.
    pub fn fresh(size: usize) -> Result<Self> {
        // SAFETY: a new mapping, which replaces no other.
        Self::mapped(unsafe { mm::mmap_anonymous(ptr::null_mut(), size, ACCESS, MapFlags::PRIVATE) }, size)
    }

    /// The start of a client's file.
    pub fn of_file(file: &OwnedFd, size: usize) -> Result<Self> {
        // SAFETY: a new mapping, which replaces no other. A file that is too short ends only its own client's session.
        Self::mapped(unsafe { mm::mmap(ptr::null_mut(), size, ACCESS, MapFlags::SHARED, file, 0) }, size)
    }

    fn mapped(start: rustix::io::Result<*mut c_void>, size: usize) -> Result<Self> {
        start.map(|start| Self { address: start.expose_provenance(), size }).map_err(|cause| {
            let reason = format!("the server cannot map {size} bytes: {}", io::Error::from(cause));
            Failure::new(CL_MEM_OBJECT_ALLOCATION_FAILURE, reason)
        })
    }

    pub fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for HostPages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and whoever gave it to the driver has held it until the driver was done.
        let _ = unsafe { mm::munmap(self.start().cast(), self.size) };
    }
}
